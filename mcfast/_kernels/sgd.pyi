from numpy import ndarray

def epoch(
    cell_starts: ndarray,
    users: ndarray,
    items: ndarray,
    values: ndarray,
    weights: ndarray | None,
    shifts: ndarray,
    rate: float,
    bias_rate: float,
    l2: float,
    l1: float,
    user_factors: ndarray,
    item_factors: ndarray,
    user_biases: ndarray,
    item_biases: ndarray,
    squared_errors: ndarray,
    n_threads: int,
) -> float: ...
