"""Straight lines through a user's or an item's own span of time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast.data.blockwise import blockwise, look_up
from mcfast.data.sparse import SparseRows
from mcfast.models.form import Form, Side
from mcfast.models.ridge import solve_rows

_TREND_PENALTIES = (2.0, 10.0, 40.0, 160.0)
_TREND_REACH = 2.0  # in standard deviations of a row's times: a trend goes no further


@blockwise(per_row=("users",))
def residuals_of(
    entries: SparseRows, users: Side, items: Side, rank: int, offset: float, n_jobs: int | None
) -> np.ndarray:
    return entries.values - Form(rank, users, items, offset).score(entries.rows(), entries.indices, n_jobs)


@dataclass
class Trend:
    spans: np.ndarray  # each row's mean time, and the inverse of their standard deviation
    slopes: Side


def lateness_of(spans: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.nan_to_num((times - spans[:, 0]) * spans[:, 1]).clip(-_TREND_REACH, _TREND_REACH)


def fit_trend(left: SparseRows, other: Side, rank: int, seed: int, n_jobs: int | None) -> Trend:
    """Ridge regression on lateness x (1, the other side's factors), keeping what pays on held-out entries."""
    assert left.times is not None
    dtype, rows, timed = left.values.dtype, left.rows(), ~np.isnan(left.times)
    counts = left.row_sums(timed.astype(np.float32), n_jobs=n_jobs).clip(1)
    means = left.row_sums(np.nan_to_num(left.times), n_jobs=n_jobs) / counts
    late = np.nan_to_num(left.times - look_up(means, rows))
    spread = np.sqrt(left.row_sums(late**2, n_jobs=n_jobs) / counts)
    # A few minutes show no trend, however they are stretched.
    spans = np.column_stack([means, 1 / (spread + (np.median(spread) + 0.1 * spread.mean() or 1.0))])
    lateness = np.clip(late * look_up(spans[:, 1], rows), -_TREND_REACH, _TREND_REACH).astype(dtype)
    del late
    lateness *= np.abs(lateness) >= 1e-3
    targets = np.divide(left.values, lateness, out=np.zeros_like(lateness), where=lateness != 0)
    scaled = replace(
        left, values=targets, weights=lateness**2 * (1 if left.weights is None else left.weights), times=None
    )
    other = replace(other, biases=np.zeros_like(other.biases))

    def fitted(entries: SparseRows, rank: int, penalty: float) -> Side:
        basis = other if rank else Side.zeros(len(other), 0, dtype)
        slopes = Side.zeros(entries.n_rows, rank, dtype)
        solve_rows(entries, slopes, basis, rank, penalty, bias_penalty=penalty, cg_steps=2, n_jobs=n_jobs)
        return slopes

    drawn = scaled.draw(0.1, seed)
    train, held_out = scaled.select(~drawn), scaled.select(drawn)

    def error(slopes: Side, rank: int) -> float:
        basis = other if rank else Side.zeros(len(other), 0, dtype)
        return float(np.sum(held_out.weights * residuals_of(held_out, slopes, basis, rank, 0.0, n_jobs) ** 2))

    errors = {
        (r, penalty): error(fitted(train, r, penalty), r) for r in sorted({0, rank}) for penalty in _TREND_PENALTIES
    }
    best = min(errors, key=errors.__getitem__)
    none = Side.zeros(left.n_rows, 0, dtype)
    return Trend(spans, fitted(scaled, *best) if errors[best] < error(none, 0) else none)
