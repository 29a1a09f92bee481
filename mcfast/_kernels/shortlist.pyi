from numpy import ndarray

def dots(
    queries: ndarray,
    factors: ndarray,
    candidates: ndarray,
    products: ndarray,
    n_threads: int,
) -> float: ...
def closeness(
    queries: ndarray,
    factors: ndarray,
    inverse_lengths: ndarray,
    indptr: ndarray,
    indices: ndarray,
    gains: ndarray,
    candidates: ndarray,
    signals: ndarray,
    n_threads: int,
) -> float: ...
def rescale(
    signals: ndarray, scales: ndarray, find_scales: bool, n_threads: int
) -> float: ...
