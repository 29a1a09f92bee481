from numpy import ndarray

def overwrite(
    mask: ndarray, indptr: ndarray, indices: ndarray, value: bool, n_threads: int
) -> None: ...
def list_marked(
    mask: ndarray, indptr: ndarray, indices: ndarray, n_threads: int
) -> None: ...
