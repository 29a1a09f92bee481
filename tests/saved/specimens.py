"""One small model of each kind, on generated data, and the answers that it gives.

`PYTHONPATH=tests python -m saved.specimens` adds the files that the current format's
folder lacks. It never rewrites one: they stand for the files that users have, which
every later version must open. The files beside this module are older, and most are of
format 1.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from samples import count_triples, shop_log, star_triples

import mcfast
from mcfast.models.registry import model_class, model_names
from mcfast.persistence.model_file import FORMAT_VERSION

FOLDER = Path(__file__).parent
CURRENT = FOLDER / f"format-{FORMAT_VERSION}"
N_USERS, N_ITEMS, START, DAY = 24, 15, 1e9, 86400
# A name is a model's class, and then what else it was fitted with.
NAMES = [
    *model_names(),
    "BayesianMF-times-features",
    "Ensemble-counts",
    "Ensemble-counts-seasons",
    "Ensemble-counts-features",
    "Ensemble-counts-types",
    "Ensemble-picks-closeness",
    "Popular-personal",
    "Inductive-features",
    "KernelRefit-nested",
    "BoxLowRank-bounds",
    "ADMM-nonnegative",
]
_PARAMETERS = {
    "KernelRefit-nested": {"base": mcfast.BayesianMF(rank=3)},
    "KernelRefit": {"base": mcfast.ALS(rank=3)},
    "NeuralSVD": {"base": mcfast.ALS(rank=3), "hidden": 6, "validation_fraction": 0.3},
    "BoxLowRank-bounds": {"lower": np.linspace(0, 1, N_ITEMS), "upper": None},
    "ADMM-nonnegative": {"constraint": "nonnegative"},
    "Popular-personal": {"personal": True},
}


@cache
def specimen(name):
    cls, rng = model_class(name.partition("-")[0]), np.random.default_rng(0)
    shape = N_USERS, N_ITEMS
    kind = "counts" if "counts" in name else cls.input_kind
    users, items, values = (
        count_triples(shape) if kind == "counts" else star_triples(shape, density=0.8)
    )
    times, features = None, {}
    if "times" in name:
        days = rng.integers(4, size=len(users))
        times, values = (
            START + DAY * days,
            values + rng.standard_normal((N_USERS, 4))[users, days],
        )
    if "seasons" in name:  # with an order, a trend and repeats
        users, days = rng.integers(80, size=900), rng.integers(100, size=900)
        items, values, times = (
            np.abs(days // 3 + rng.integers(-2, 3, 900)),
            np.ones(900),
            START + DAY * days,
        )
    types = {}
    if "types" in name:
        log = shop_log(N_USERS)
        users, items, values = log["user"], log["item"] % 30, None
        types = {"event": log["event"], "target": "buy"}
    names = [f"u{user:02}" for user in users]
    ratings = mcfast.Ratings(names, 100 + items, values, time=times, kind=kind, **types)
    if "features" in name:
        features = {
            "user_features": pd.DataFrame(
                {"age": rng.random(N_USERS), "town": list("abc") * 8}, ratings.user_ids
            ),
            "item_features": pd.DataFrame(
                {"year": rng.random(N_ITEMS)}, ratings.item_ids
            ),
        }
    small = {"rank": 3} if isinstance(cls().get_params().get("rank"), int) else {}
    return cls(**small | _PARAMETERS.get(name, {})).fit(ratings, **features)


def answers(model):
    """Predictions that between them read all that a model holds. Nothing is fitted, so
    better solvers change none.
    """
    users, items = (
        ["u00", "u07", "u23", "nobody", "u03", "nobody"],
        [100, 114, 105, 101, 5, 5],
    )
    found = {
        "pairs": model.predict(users, items),
        "at a time": model.predict(users, items, times=START + DAY),
        "list": model.recommend("u07", n=3)["score"],
    }
    if getattr(model, "encodings_", None):
        newcomer = pd.DataFrame({"age": [0.5], "town": ["b"]}, ["nobody"])
        found["from features"] = model.predict(users, items, user_features=newcomer)
    if isinstance(model, mcfast.BayesianMF):
        found["deviations"] = model.predict(users, items, return_std=True)[1]
    return {
        question: [float(f"{value:.7g}") for value in values]
        for question, values in found.items()
    }


if __name__ == "__main__":
    CURRENT.mkdir(exist_ok=True)
    for name in NAMES:
        if not (path := CURRENT / f"{name}.mcfast").exists():
            specimen(name).save(path)
            path.with_suffix(".json").write_text(
                json.dumps(answers(specimen(name))) + "\n"
            )
            print("added", path.name)
