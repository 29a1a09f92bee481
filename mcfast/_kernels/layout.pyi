from numpy import ndarray

def bucket(
    keys: ndarray,
    n_keys: int,
    label_indptr: ndarray | None,
    payload: ndarray,
    labels_out: ndarray,
    payload_out: ndarray,
    n_threads: int,
) -> ndarray: ...
def in_order(rows: ndarray, columns: ndarray) -> bool: ...
def draw_entries(
    indptr: ndarray,
    indices: ndarray,
    first_row: int,
    share: float,
    seed: int,
    drawn: ndarray,
    n_threads: int,
) -> None: ...
def kept_indptr(indptr: ndarray, keep: ndarray, n_threads: int) -> ndarray: ...
def compress(source: ndarray, keep: ndarray, out: ndarray, n_threads: int) -> None: ...
def gather(
    source: ndarray, positions: ndarray, out: ndarray, n_threads: int
) -> None: ...
def locate(
    indptr: ndarray, indices: ndarray, rows: ndarray, columns: ndarray
) -> tuple[ndarray, ndarray]: ...
def splice(source: ndarray, places: ndarray, more: ndarray, out: ndarray) -> None: ...
def in_columns(
    indptr: ndarray, indices: ndarray, columns: ndarray
) -> tuple[ndarray, ndarray]: ...
