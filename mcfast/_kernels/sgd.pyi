from numpy import ndarray

def epoch(
    cell_starts: ndarray,
    users: ndarray,
    items: ndarray,
    values: ndarray,
    weights: ndarray | None,
    n_bands: int,
    first_shift: int,
    bias_share: float,
    l1: float,
    user_factors: ndarray,
    item_factors: ndarray,
    user_scalars: ndarray,
    item_scalars: ndarray,
    squared_errors: ndarray,
    n_threads: int,
    user_centres: ndarray | None = None,
) -> float: ...
