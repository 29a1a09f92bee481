from numpy import ndarray

def fit(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    ridges: ndarray,
    directions: ndarray,
    rank: int,
    gamma: float,
    coefficients: ndarray,
    n_threads: int,
) -> float: ...
def score(
    users: ndarray,
    items: ndarray,
    lengths: ndarray,
    supports: ndarray,
    coefficients: ndarray,
    directions: ndarray,
    queries: ndarray,
    gamma: float,
    scores: ndarray,
    n_threads: int,
) -> float: ...
