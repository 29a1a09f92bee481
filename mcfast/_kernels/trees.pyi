from numpy import ndarray

def grow(
    features: ndarray,
    targets: ndarray,
    rows: ndarray,
    n_tried: int,
    least_rows: int,
    seed: int,
    links: ndarray,
    thresholds: ndarray,
    values: ndarray,
) -> None: ...
def add_predictions(
    features: ndarray,
    links: ndarray,
    thresholds: ndarray,
    values: ndarray,
    out: ndarray,
) -> None: ...
