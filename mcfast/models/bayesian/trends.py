"""Straight lines through a user's or an item's own span of time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import timeline
from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import residuals
from mcfast.scoring.factors import Factors
from mcfast.solvers.holdout import hold_out
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import solve_rows

_TREND_PENALTIES = (2.0, 10.0, 40.0, 160.0)
_TREND_REACH = 2.0  # in standard deviations of a row's times: a trend goes no further


@blockwise(per_row=("own",))
def residuals_of(
    entries: SparseRows, own: Factors, other: Factors, offset: float, n_jobs: int | None
) -> np.ndarray:
    """The values less these sides' scores, unweighted."""
    biases = own.biases + offset, other.biases
    return residuals(
        replace(entries, weights=None), own.rows, other.rows, n_jobs, biases
    )[0]


@dataclass
class Trend:
    # Each row's mean time, and the inverse of their standard deviation.
    spans: np.ndarray
    slopes: Factors


def lateness_of(
    spans: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    dtype: DTypeLike = np.float64,
) -> np.ndarray:
    """How far each time lies after its row's mean time, in the row's standard
    deviations.
    """
    lateness = np.empty(len(times), dtype)
    timeline.lateness(spans, rows, times, _TREND_REACH, lateness)
    return lateness


@blockwise(np.concatenate)
def _time_moments(entries: SparseRows) -> np.ndarray:
    assert entries.times is not None
    return timeline.row_moments(entries.indptr, entries.times)


@blockwise(per_row=("spans",))
def _over_lateness(left: SparseRows, spans: np.ndarray) -> SparseRows:
    """(value - lateness x slope)^2 is lateness^2 (value / lateness - slope)^2, which
    ALS's half sweep minimises.
    """
    assert left.times is not None
    lateness = lateness_of(spans, left.rows(), left.times, left.values.dtype)
    lateness *= np.abs(lateness) >= 1e-3
    targets = np.divide(
        left.values, lateness, out=np.zeros_like(lateness), where=lateness != 0
    )
    return replace(
        left,
        values=targets,
        weights=left.with_values(np.square(lateness, out=lateness)).weighted_values(),
        times=None,
    )


def as_regression(left: SparseRows) -> tuple[SparseRows, np.ndarray]:
    """From residuals with their times, return the entries whose weighted means are the
    slopes, and the rows' spans.
    """
    means, spread = _time_moments(left).T
    # A few minutes show no trend, however they are stretched.
    spans = np.column_stack(
        [means, 1 / (spread + (np.median(spread) + 0.1 * spread.mean() or 1.0))]
    )
    return _over_lateness(left, spans), spans


def fit_trend(
    scaled: SparseRows,
    spans: np.ndarray,
    other: Factors,
    rank: int,
    seed: int,
    n_jobs: int | None,
) -> Trend:
    """Ridge regression on lateness x (1, the other side's factors), keeping what pays
    on held-out entries.
    """
    dtype = scaled.values.dtype
    other = replace(other, biases=np.zeros_like(other.biases))

    def fitted(entries: SparseRows, rank: int, penalty: float) -> Factors:
        basis = other if rank else Factors.zeros(len(other), 0, dtype)
        slopes = Factors.zeros(entries.n_rows, rank, dtype)
        solve_rows(
            entries,
            slopes,
            basis,
            rank,
            penalty,
            bias_penalty=penalty,
            cg_steps=2,
            n_jobs=n_jobs,
        )
        return slopes

    none = Factors.zeros(scaled.n_rows, 0, dtype)
    if (split := hold_out(Problem(scaled, 0.0, 1.0, dtype, n_jobs), 0.1, seed)) is None:
        return Trend(spans, none)
    train, held_out = split.train.kept(), split.held_out

    def error(slopes: Factors, rank: int) -> float:
        basis = other if rank else Factors.zeros(len(other), 0, dtype)
        return float(
            np.sum(
                held_out.weights
                * residuals_of(held_out, slopes, basis, 0.0, n_jobs) ** 2
            )
        )

    errors = {
        (r, penalty): error(fitted(train, r, penalty), r)
        for r in sorted({0, rank})
        for penalty in _TREND_PENALTIES
    }
    best = min(errors, key=errors.__getitem__)
    return Trend(
        spans, fitted(scaled, *best) if errors[best] < error(none, 0) else none
    )
