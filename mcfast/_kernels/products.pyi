from numpy import ndarray

def multiply(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    right: ndarray,
    product: ndarray,
    n_threads: int,
) -> float: ...
def residuals(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    left: ndarray,
    right: ndarray,
    row_biases: ndarray | None,
    column_biases: ndarray | None,
    out: ndarray | None,
    product: ndarray | None,
    squares: ndarray,
    n_threads: int,
) -> float: ...
