from numpy import ndarray

def half_sweep(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    other: ndarray,
    other_biases: ndarray,
    other_variances: ndarray,
    other_precisions: ndarray,
    size: int,
    precisions: ndarray,
    prior_precisions: ndarray,
    prior_scales: ndarray,
    prior_means: ndarray,
    means: ndarray,
    biases: ndarray,
    variances: ndarray,
    errors: ndarray,
    longest_row: int,
    n_threads: int,
) -> float: ...
def posteriors(matrices: ndarray, shared: ndarray, vectors: ndarray, n_threads: int) -> float: ...
