# requires: implicit==0.7.3
"""implicit's ALS, which takes the values as confidences."""

from functools import partial

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares

from bench.worker import THREADS, Result, Split, recall, timed


def implicit_als(data: Split, rank: int, max_iter: int, reg: float, solver: str = "cg") -> Result:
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
    model, matrix = AlternatingLeastSquares(factors=64, num_threads=THREADS), data.matrix()
    with np.load(factors) as saved:
        model.user_factors, model.item_factors = saved["users"], saved["items"]
    rows = list(matrix[:300])
    return {"name": "implicit 0.7.3"} | {
        who: np.median([timed(partial(model.recommend, k, row, recalculate_user=new))[1] for k, row in enumerate(rows)])
        for who, new in (("known", False), ("new", True))
    }
