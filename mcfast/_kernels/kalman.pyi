import numpy as np

def whiten(
    times: np.ndarray,
    trends: np.ndarray,
    firsts: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    variances: np.ndarray,
) -> None: ...
def smooth(
    times: np.ndarray,
    trends: np.ndarray,
    firsts: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None: ...
def simulate(
    times: np.ndarray,
    trends: np.ndarray,
    firsts: np.ndarray,
    terms: np.ndarray,
    values: np.ndarray,
) -> None: ...
