from numpy import ndarray

def neighbour_sums(
    history_indptr: ndarray,
    history_items: ndarray,
    residuals: ndarray,
    neighbour_indptr: ndarray,
    neighbours: ndarray,
    similarities: ndarray,
    users: ndarray,
    items: ndarray,
    n_threads: int,
) -> ndarray: ...
