"""What a user does first, run against an installed mcfast: a file of ratings to a
model, lists and a filled table.

Arguments such as `OpenMP=yes kernels=baseline` state how entries of `mcfast info`, or
`machine`, must begin.
"""

import io
import platform
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mcfast
from mcfast._kernels import info

NOISE = 0.1


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def command(*arguments: object) -> str:
    program = Path(sysconfig.get_path("scripts"), "mcfast")
    return subprocess.run(
        [program, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def check_installation(expectations: list[str]) -> None:
    home = Path(mcfast.__file__).resolve()
    assert home.is_relative_to(Path(sysconfig.get_path("platlib")).resolve()), (
        f"not an installed copy: {home}"
    )
    found = info() | {"machine": platform.machine()}
    print(sys.version.split()[0], found)
    for name, _, start in (expectation.partition("=") for expectation in expectations):
        assert str(found[name]).startswith(start), (
            f"{name} is {found[name]}, not {start}"
        )


def check_main_job(folder: Path) -> None:
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 120))
    seen = rng.random(truth.shape) < 0.3
    table = np.where(seen, truth + rng.normal(scale=NOISE, size=truth.shape), np.nan)
    users, items = np.nonzero(seen)
    pd.DataFrame({"user": users, "item": items, "rating": table[seen]}).to_csv(
        folder / "ratings.csv", index=False
    )

    mcfast.fit(mcfast.read_ratings(folder / "ratings.csv")).save(
        folder / "model.mcfast"
    )
    model = mcfast.load(folder / "model.mcfast")
    errors = {
        "ratings": rmse(model.predict(*np.nonzero(~seen)) - truth[~seen]),
        "table": rmse((mcfast.complete(table) - truth)[~seen]),
    }
    print("RMSE on unseen entries:", errors)
    assert all(error < NOISE for error in errors.values())

    command("fit", folder / "ratings.csv", "-o", folder / "again.mcfast")
    best = pd.read_csv(
        io.StringIO(command("recommend", folder / "again.mcfast", "--user", 0, "-n", 5))
    )["item"]
    assert best.tolist() == model.recommend([0], n=5)["item"].tolist()
    assert not seen[0, best].any()


if __name__ == "__main__":
    check_installation(sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        check_main_job(Path(scratch))
