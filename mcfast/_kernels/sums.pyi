from numpy import ndarray

def row_sums(
    indptr: ndarray, indices: ndarray, entries: ndarray, vector: ndarray, n_threads: int
) -> ndarray: ...
def column_sums(
    indptr: ndarray,
    indices: ndarray,
    entries: ndarray,
    vector: ndarray,
    n_columns: int,
    n_threads: int,
) -> ndarray: ...
def standardize(
    values: ndarray, offset: float, scale: float, out: ndarray, n_threads: int
) -> None: ...
def moments(
    values: ndarray, weights: ndarray, centre: float, unit: float, n_threads: int
) -> ndarray: ...
def shift_and_scale(
    indptr: ndarray,
    indices: ndarray,
    entries: ndarray,
    of_rows: ndarray,
    of_columns: ndarray,
    out: ndarray,
    n_threads: int,
) -> None: ...
