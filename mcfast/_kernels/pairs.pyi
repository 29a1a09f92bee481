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
def add_network(
    of_users: ndarray,
    of_items: ndarray,
    layers: ndarray,
    users: ndarray,
    items: ndarray,
    offset: float,
    unit: float,
    bias: float,
    scores: ndarray,
    n_threads: int,
) -> float: ...
