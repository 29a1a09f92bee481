# requires: implicit==0.7.3
"""implicit's ALS, which takes the values as confidences."""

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
