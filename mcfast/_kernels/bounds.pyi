from numpy import ndarray

def mark(
    left: ndarray,
    panels: ndarray,
    lower: ndarray,
    upper: ndarray,
    mask: ndarray,
    n_threads: int,
) -> float: ...
def draw(
    errors: ndarray,
    weights: ndarray | None,
    reg: float,
    least: ndarray,
    most: ndarray,
    costs: ndarray,
    n_threads: int,
) -> float: ...
