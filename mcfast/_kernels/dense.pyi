from numpy import ndarray

def cross(
    left: ndarray,
    left_rank: int,
    right: ndarray,
    right_rank: int,
    weights: ndarray | None,
    upper: bool,
    parts: ndarray,
    n_threads: int,
) -> float: ...
def transform(rows: ndarray, small: ndarray, out: ndarray, n_threads: int) -> float: ...
