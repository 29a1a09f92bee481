from numpy import ndarray

def search(
    queries: ndarray,
    query_norms: ndarray,
    seen_rows: ndarray,
    seen_indptr: ndarray,
    seen_items: ndarray,
    panels: ndarray,
    biases: ndarray,
    items: ndarray,
    bounds: ndarray,
    scores: ndarray,
    best: ndarray,
    sketches: ndarray | None,
    sketch_scales: ndarray | None,
    n_threads: int,
) -> float: ...
def diversify(
    gains: ndarray,
    candidates: ndarray,
    directions: ndarray,
    penalty: float,
    chosen: ndarray,
    n_threads: int,
) -> float: ...
