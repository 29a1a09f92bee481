from numpy import ndarray

def with_shared_gram(
    gram: ndarray,
    targets: ndarray,
    l1: float,
    n_sweeps: int,
    tol: float,
    rows: ndarray,
    momentum: float,
    ahead: ndarray | None,
    overlaps: ndarray,
    n_threads: int,
) -> float: ...
def with_own_grams(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    other: ndarray,
    ridges: ndarray,
    l1: float,
    n_sweeps: int,
    tol: float,
    rows: ndarray,
    squares: ndarray,
    n_threads: int,
) -> float: ...
