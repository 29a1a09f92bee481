"""The command line.

The wall time of `python -m mcfast` in a new process, from CSV files to a file, imports
included. The model is the default, `Ensemble`, unless a row names another. The tiny
input is 3,000 ratings, and the usual one a generated matrix with 820,000 to fit and
90,000 to predict. `complete` gets tables of 100 x 10 and 20,000 x 100 with a fifth of
the cells empty, and `links` networks of 30 x 20 and 600 x 400. Each command runs once,
after one that fills Python's caches.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.contestants import Ours
from bench.environments import ROOT
from bench.jobs import job
from bench.jobs.scaling import stars
from bench.rows import Row, duration
from bench.worker import Entries, Result, Split, timed

COMMANDS = {
    "`fit`": "fit train.csv -o model",
    "`predict`": "predict model test.csv -o out.csv",
    "`recommend`, one user": "recommend model --user 1",
    "`recommend`, all users": "recommend model -o out.csv",
    "`fit --model als`": "fit train.csv -o als --model als",
    "`recommend --history`": "recommend model --history mine.csv",
    "`similar`, all items": "similar model -o out.csv",
    "`evaluate`": "evaluate model test.csv",
    "`update`, 100 ratings": "update model new.csv -o newer",
    "`info`, of a model": "info model",
    "`compare --model baseline,als,sgd`": "compare train.csv --model baseline,als,sgd",
    "`complete`": "complete table.csv -o out.csv",
    "`links`": "links links.csv rows.csv columns.csv -o out.csv",
}


def write_ratings(folder: Path, train: Entries, test: Entries) -> None:
    for name, entries in (("train", train), ("test", test)):
        frame = pd.DataFrame(
            dict(zip(("user", "item", "rating"), entries, strict=True)), copy=False
        )
        mcfast.write_table(frame, folder / f"{name}.csv")
    mcfast.write_table(frame[:100], folder / "new.csv")
    mcfast.write_table(
        frame[:20].groupby("item", as_index=False)["rating"].first(),
        folder / "mine.csv",
    )


def write_tables(
    folder: Path, table_shape: tuple[int, int], network_shape: tuple[int, int]
) -> None:
    rng = np.random.default_rng(0)
    table = rng.normal(
        rng.normal(size=(table_shape[0], 5)) @ rng.normal(size=(5, table_shape[1]))
    ).round(3)
    table[rng.random(table_shape) < 0.2] = np.nan
    mcfast.write_table(pd.DataFrame(table).add_prefix("x"), folder / "table.csv")
    places = {
        side: pd.Series(rng.random(n)).add_prefix(side)
        for side, n in zip("rc", network_shape, strict=True)
    }
    for name, sides in {"rows": "rr", "columns": "cc", "links": "rc"}.items():
        left, right = (places[side] for side in sides)
        near = np.exp(
            -20 * np.abs(np.subtract.outer(left.to_numpy(), right.to_numpy()))
        )
        cells = 1 * (3 * rng.random(near.shape) < near) if name == "links" else near
        mcfast.write_table(
            pd.DataFrame(cells, left.index, right.index), folder / f"{name}.csv"
        )


def time_commands(folder: Path) -> Result:
    # An installed package has its bytecode, so the first run may write it, though not
    # into the checkout.
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
    environment["PYTHONPYCACHEPREFIX"] = str(data.CACHE / "bytecode")
    # The worker's own setting, which a user would not have.
    environment.pop("OPENBLAS_NUM_THREADS", None)

    def run(line: str) -> None:
        command = [sys.executable, "-m", "mcfast", *line.split()]
        subprocess.run(
            command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
        )

    run("fit test.csv -o model")
    return {
        name: timed(lambda line=line: run(line))[1] for name, line in COMMANDS.items()
    }


def every_command(split: Split, tiny: bool) -> Result:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if tiny:
            train, test = zip(
                *(np.split(array, [3000]) for array in stars((100, 100), 3300)),
                strict=True,
            )
            write_ratings(folder, Entries(*train), Entries(*test))
            write_tables(folder, (100, 10), (30, 20))
        else:
            write_ratings(folder, split.train, split.test)
            write_tables(folder, (20_000, 100), (600, 400))
        return time_commands(folder)


@job
def commands_usual() -> Iterator[Row]:
    """Every command on a tiny input and a usual one."""
    sizes = Ours(every_command, data.medium()).results(
        [{"tiny": True}, {"tiny": False}]
    )
    for name in sizes[0]:
        yield Row(
            f"{name}: tiny, usual",
            mcfast=", ".join(duration({"seconds": size[name]}) for size in sizes),
        )
