from numpy import ndarray

def score(
    signals: ndarray, context: ndarray, layers: ndarray, scores: ndarray, n_threads: int
) -> float: ...
def gradient(
    signals: ndarray,
    context: ndarray,
    layers: ndarray,
    offsets: ndarray,
    targets: ndarray,
    users: ndarray,
    gradients: ndarray,
    losses: ndarray,
    n_threads: int,
) -> float: ...
