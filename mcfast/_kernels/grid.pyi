from numpy import ndarray

def deal(
    indptr: ndarray,
    indices: ndarray,
    payload: ndarray,
    keep: ndarray | None,
    first_users: ndarray,
    item_bands: ndarray,
    window: int,
    seed: int,
    users: ndarray,
    items: ndarray,
    payload_out: ndarray,
    n_threads: int,
) -> ndarray: ...
