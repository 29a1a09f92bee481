"""`complete_tensor`."""

import warnings
from typing import Any

import numpy as np

from mcfast._checks import check_choice, check_memory, check_number
from mcfast.solvers.tensors import TensorSolver

# Slices are taken to be in different units if their deviations, or the distances
# between their means, differ by so much. Along a long axis, such as stations, they
# differ by a good deal in one unit, and the large ones matter most.
_FEW_SLICES, _AMONG_FEW, _AMONG_MANY = 16, 5.0, 30.0
_LEAST_ENTRIES = 10  # for a slice's deviation to be known


def complete_tensor(
    array: Any,
    method: str = "factor",
    *,
    max_iter: int = 2000,
    tol: float = 1e-4,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> np.ndarray:
    """Return a copy of an array of three or more axes, with its gaps filled and the
    other entries as they were.

    If the slices along an axis are in different units, such as a sensor's channels,
    each is standardised first.

    Parameters
    ----------
    array : array-like
        Gaps are NaN or masked.
    method : {"factor", "nuclear"}, default="factor"
        "factor" keeps one factorisation for each unfolding (TMac), with ranks that grow
        until held-out entries gain no more. "nuclear" minimises a weighted sum of the
        unfoldings' nuclear norms (HaLRTC), which is convex, but slower and in need of
        more entries.
    max_iter : int, default=2000
        The most steps to make.
    tol : float, default=1e-4
        The change in a step, relative to the entries' spread, at which to stop.
    n_jobs : int, default=-1
        The number of threads; -1 is all cores.
    random_state : int, Generator or None, default=0
        The seed.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, once the work has
        proved long.

    Returns
    -------
    ndarray
        Of float32 if the array is, and else of float64.

    References
    ----------
    Xu, Hao, Yin and Su, "Parallel matrix factorization for low-rank tensor completion",
    2015. Liu, Musialski, Wonka and Ye, "Tensor completion for estimating missing values
    in visual data", 2013.

    Examples
    --------
    >>> import numpy as np, mcfast
    >>> tensor = np.einsum("i,j,k->ijk", *np.tile(np.arange(4.0, 10), (3, 1)))
    >>> tensor[1, 1, 1] = np.nan
    >>> round(mcfast.complete_tensor(tensor)[1, 1, 1])
    125
    """
    check_choice("method", method, ("factor", "nuclear"))
    check_number("max_iter", max_iter, 1, integer=True)
    check_number("tol", tol)
    filled = _as_floats(array)
    missing = np.isnan(filled)
    if missing.all():
        raise ValueError("the array has no value to go by")
    peak = float(np.nanmax(np.abs(filled))) or 1.0  # so that no square overflows
    values = np.divide(filled, peak, dtype=float)
    if not missing.any() or not np.nanstd(values):
        filled[missing] = peak * np.nanmean(values)
        return filled

    centres, units = _standardisation(values)
    solver = TensorSolver(
        np.random.default_rng(random_state), n_jobs, method, max_iter, tol, verbose
    )
    estimate, settled = solver.fill((values - centres) / units)
    if not settled:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"the tensor had not settled after max_iter={max_iter} steps",
            ConvergenceWarning,
            stacklevel=2,
        )
    filled[missing] = peak * (centres + units * estimate)[missing]
    return filled


def _standardisation(values: np.ndarray) -> tuple[Any, Any]:
    """The centres and units of the slices along the axis where they differ the most, or
    else those of all entries.
    """
    seen = ~np.isnan(values)
    best, most = (np.nanmean(values), np.nanstd(values)), 1.0
    for axis, length in enumerate(values.shape):
        others: Any = {
            "axis": tuple(np.delete(np.arange(values.ndim), axis)),
            "keepdims": True,
            "where": seen,
        }
        counts = np.sum(seen, **others)
        centres = np.sum(values, **others) / counts.clip(1)
        units = np.sqrt(np.sum((values - centres) ** 2, **others) / counts.clip(1))
        if (
            np.count_nonzero(
                known := (counts >= _LEAST_ENTRIES) & (units > 1e-9 * np.abs(centres))
            )
            < 2
        ):
            continue
        small, middle, large = np.quantile(units[known], [0.1, 0.5, 1], method="lower")
        ratio = max(large, np.std(centres[known])) / (
            small if length <= _FEW_SLICES else np.sqrt(small * middle)
        )
        if (
            excess := ratio / (_AMONG_FEW if length <= _FEW_SLICES else _AMONG_MANY)
        ) > most:
            centres = np.where(counts > 0, centres, np.median(centres[known]))
            best, most = (
                (centres, np.where(units > 1e-9 * np.abs(centres), units, small)),
                excess,
            )
    return best


def _as_floats(array: Any) -> np.ndarray:
    array = np.ma.asarray(array)
    if array.ndim < 3:
        raise ValueError(
            f"a tensor has three or more axes, and this has {array.ndim}: for a "
            "matrix use mcfast.complete"
        )
    if array.dtype.kind not in "biufO":
        raise ValueError(f"the array must hold real numbers, not {array.dtype}")
    check_memory(
        8 * (6 + 2 * array.ndim) * array.size,
        f"completing an array of shape {array.shape}",
    )
    values = array.astype(np.float32 if array.dtype == np.float32 else float).filled(
        np.nan
    )
    if np.isinf(values).any():
        raise ValueError(
            f"the entry at {tuple(np.argwhere(np.isinf(values))[0].tolist())} is "
            "infinite"
        )
    return values
