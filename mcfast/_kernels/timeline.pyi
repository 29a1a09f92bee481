from numpy import ndarray

def period_keys(
    serials: ndarray, times: ndarray, lasts_until: float, width: float, first: float
) -> ndarray: ...
def time_order(
    indptr: ndarray, times: ndarray, longest_row: int, n_threads: int
) -> ndarray: ...
def mark_periods(
    indptr: ndarray, order: ndarray, times: ndarray, width: float, n_threads: int
) -> ndarray: ...
def shrink(
    indptr: ndarray,
    order: ndarray,
    marks: ndarray,
    residuals: ndarray,
    weights: ndarray,
    effects: ndarray,
    penalty: float,
    steps: ndarray,
    n_threads: int,
) -> ndarray: ...
def row_moments(indptr: ndarray, times: ndarray) -> ndarray: ...
def lateness(
    spans: ndarray, rows: ndarray, times: ndarray, reach: float, out: ndarray
) -> None: ...
