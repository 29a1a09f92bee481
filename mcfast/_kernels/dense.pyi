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
def combine(
    a: float,
    x: ndarray,
    b: float,
    y: ndarray,
    out: ndarray,
    dots: ndarray,
    n_threads: int,
) -> float: ...
