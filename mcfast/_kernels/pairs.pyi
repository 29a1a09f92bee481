from numpy import ndarray

def score(
    users: ndarray,
    user_factors: ndarray,
    user_biases: ndarray,
    unknown_user: ndarray,
    items: ndarray,
    item_factors: ndarray,
    item_biases: ndarray,
    unknown_item: ndarray,
    offset: float,
    scores: ndarray,
    n_threads: int,
) -> float: ...
