"""The principal axes of a penalised least-squares fit to the observed cells."""

from __future__ import annotations

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.decomposition.pca.axes import Axes, as_scales, column_moments
from mcfast.linalg.products import residuals
from mcfast.linalg.tall import product_svd
from mcfast.solvers.least_squares import fit_low_rank
from mcfast.solvers.loop import Loop

# It decides the scores of a row that has fewer cells than there are components.
LEAST_PENALTY = 1e-12


def fitted_axes(
    entries: SparseRows,
    rank: int,
    reg: float,
    center: bool,
    scale: bool,
    loop: Loop,
    seed: int,
    n_jobs: int | None,
) -> Axes:
    n_rows, n_columns = entries.shape
    centres, deviations = column_moments(entries)
    centres = centres * center
    scales = as_scales(deviations, scale)
    columns = entries.indices
    entries = entries.with_values((entries.values - centres[columns]) / scales[columns])
    fit = fit_low_rank(entries, rank, reg, center, loop, seed, n_jobs)
    loop.warn_unless_converged(fit, stacklevel=4)
    left, right, means = fit.state
    # The scores' own mean belongs to the columns' means.
    shift = left.mean(axis=0) * center
    svd = product_svd(left - shift, right)

    n_dof = max(n_rows - 1, 1)
    variances = svd.values**2 / n_dof
    _, squares = residuals(
        entries.with_values(entries.values - means[columns]), left, right, n_jobs
    )
    # The gaps are taken to have the same residual variance as the observed cells.
    rest = squares * n_rows * n_columns / len(entries) / n_dof
    return Axes(
        centres + scales * (means + right @ shift),
        scales,
        svd.right,
        variances,
        variances.sum() + rest,
        ridge_penalties(reg, svd.values),
        len(fit.history),
    )


def ridge_penalties(reg: float, singular_values: np.ndarray) -> np.ndarray:
    """`reg` on two balanced factors is reg / s on a score of singular value s."""
    least = np.finfo(float).eps * singular_values[0] or 1.0
    return reg / np.maximum(singular_values, least) + LEAST_PENALTY
