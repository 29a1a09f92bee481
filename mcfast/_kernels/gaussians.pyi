from numpy import ndarray

def posteriors(
    matrices: ndarray, shared: ndarray, vectors: ndarray, n_threads: int
) -> float: ...
def means(
    matrices: ndarray, shared: ndarray, vectors: ndarray, n_threads: int
) -> float: ...
