from numpy import ndarray

def count_lower(
    indptr: ndarray,
    indices: ndarray,
    column_indptr: ndarray,
    column_indices: ndarray,
    gram: ndarray,
    n_threads: int,
) -> None: ...
