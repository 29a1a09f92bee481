"""A way out for alternating steps that have stalled far from the best fit."""

from __future__ import annotations

import math

import numpy as np

from mcfast.linalg.products import residuals
from mcfast.models.spectral.iterate import Iterate, freedom, norm_of
from mcfast.solvers.least_squares import fit_low_rank
from mcfast.solvers.loop import Loop
from mcfast.solvers.problem import Problem

# With a larger residual the data is noisy, and its best fit would predict badly.
_LARGEST_RESIDUAL = 0.1
# Entries times the squared rank. Beyond it, the search would take more than seconds.
_MOST_WORK = 5_000_000


def unstalled(
    result: Iterate, problem: Problem, rank: int, seed: int
) -> Iterate | None:
    """The least-squares fit of this rank, if it is clearly better than the result.

    That is so if its error in the gaps, by generalised cross-validation, is below the
    result's error even on the entries.
    """
    entries = problem.by_user
    # Generalised cross-validation divides the residual by this share.
    spare = 1 - freedom(rank, problem) / len(entries)
    is_affordable = len(entries) * rank**2 <= _MOST_WORK
    if not (is_affordable and spare > 0 and result.residual < _LARGEST_RESIDUAL):
        return None
    loop = Loop("Variable projection", max_iter=300, tol=1e-6, verbose=False)
    left, right, _ = fit_low_rank(
        entries, rank, 0, False, loop, seed, problem.n_jobs
    ).state
    exact = entries.with_values(entries.values.astype(np.float64))
    residual = math.sqrt(residuals(exact, left, right, problem.n_jobs)[1]) / norm_of(
        entries
    )
    if residual / spare >= result.residual:
        return None
    return Iterate(left, right, residual, change=0.0)
