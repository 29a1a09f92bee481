# requires: implicit==0.7.3
"""implicit's ALS, which takes the values as confidences."""

from functools import cache, partial

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import bm25_weight

from bench.quality import ndcg, recall
from bench.worker import THREADS, Entries, Result, Split, timed


def implicit_als(
    data: Split, rank: int, max_iter: int, reg: float, solver: str = "cg"
) -> Result:
    model = AlternatingLeastSquares(
        factors=rank,
        regularization=reg,
        iterations=max_iter,
        use_cg=solver == "cg",
        num_threads=THREADS,
        random_state=0,
    )
    matrix = data.matrix()
    _, seconds = timed(lambda: model.fit(matrix, show_progress=False))
    return {
        "name": "implicit 0.7.3",
        "seconds": seconds,
        "recall": recall(data, model.user_factors, model.item_factors),
    }


def one_list(data: Split, factors: str) -> Result:
    """The median times of a known user's list and of a new user's."""
    model, matrix = (
        AlternatingLeastSquares(factors=64, num_threads=THREADS),
        data.matrix(),
    )
    with np.load(factors) as saved:
        model.user_factors, model.item_factors = saved["users"], saved["items"]
    rows = list(matrix[:300])
    return {"name": "implicit 0.7.3"} | {
        who: np.median(
            [
                timed(partial(model.recommend, k, row, recalculate_user=new))[1]
                for k, row in enumerate(rows)
            ]
        )
        for who, new in (("known", False), ("new", True))
    }


# Searched one setting at a time, in this order, from the start below.
CHOICES = [
    ("confidence", ["binary", "log", "linear", "bm25"]),
    ("reg", [10, 20, 30, 50]),
    ("alpha", [1, 3, 6, 12]),
    ("rank", [32, 64, 128, 256]),
    ("reg", [10, 20, 30, 50]),
]
START = {"confidence": "log", "alpha": 3, "reg": 30, "rank": 64}


def _ndcg_with(
    data: Split, confidence: str, alpha: float, reg: float, rank: int
) -> float:
    matrix = data.matrix()
    if confidence == "bm25":
        matrix = bm25_weight(matrix.T, K1=100, B=0.8).T.tocsr()
    typical = matrix.data / np.median(matrix.data)
    evidence = {"binary": np.ones_like(typical), "log": np.log2(1 + typical)}.get(
        confidence, typical
    )
    matrix.data = (1 + alpha * evidence).astype(np.float32)
    model = AlternatingLeastSquares(
        factors=rank, regularization=reg, num_threads=THREADS, random_state=0
    )
    model.fit(matrix, show_progress=False)
    return ndcg(data, model.user_factors, model.item_factors)


def tuned(data: Split) -> Result:
    """The test NDCG of the settings that do best on the last eighth of the training
    entries.
    """
    cut = len(data.train.values) * 7 // 8
    inner = Split(
        *(
            Entries(*(array[part] for array in data.train))
            for part in (slice(cut), slice(cut, None))
        ),
        data.shape,
    )
    validated = cache(lambda **settings: _ndcg_with(inner, **settings))
    best = START
    for name, values in CHOICES:
        best = max(
            (best | {name: value} for value in values),
            key=lambda settings: validated(**settings),
        )
    described = ", ".join(f"{name} {value}" for name, value in best.items())
    return {"name": f"implicit 0.7.3 ({described})", "ndcg": _ndcg_with(data, **best)}
