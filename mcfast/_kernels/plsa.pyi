from numpy import ndarray

def step(
    indptr: ndarray,
    indices: ndarray,
    values: ndarray,
    weights: ndarray | None,
    gaussian: bool,
    users: ndarray,
    items: ndarray,
    update_users: bool,
    item_sums: ndarray | None,
    log_likelihoods: ndarray,
    n_threads: int,
) -> float: ...
