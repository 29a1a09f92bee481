"""First looks at a panel: whether its order matters, and on which scale it moves
evenly.
"""

from __future__ import annotations

import numpy as np

from mcfast.tables.scales import LOG, PLAIN, ROOT
from mcfast.tables.series.panel import Panel
from mcfast.tables.statistics import count_observed, moments, standardised


def previous_values(matrix: np.ndarray, panel: Panel) -> np.ndarray:
    """For each cell, the last observed value before it in its series, or NaN."""
    rows = np.arange(len(matrix), dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(np.isnan(matrix), -1, rows), axis=0)
    last = np.vstack([np.full(matrix.shape[1], -1, np.int32), last[:-1]])
    inside = last >= panel.starts[panel.groups, None]
    return np.where(inside, np.take_along_axis(matrix, last, axis=0), np.nan)


def steady_powers(matrix: np.ndarray, panel: Panel, margin: float = 0.01) -> np.ndarray:
    """For each column, the power under which its changes are likeliest, as by Box and
    Cox.

    A root or a logarithm must gain the `margin` in log likelihood for each change.
    """
    powers = np.full(matrix.shape[1], PLAIN)
    # Many zeros would give a power a likelihood that it has not earned.
    few_zeros = np.sum(matrix == 0, axis=0) <= 0.2 * count_observed(matrix)
    allowed = few_zeros & ~(matrix < 0).any(axis=0)
    rows = panel.first_rows(matrix.shape[1])
    cells = matrix[rows][:, allowed]
    cells += np.where((cells == 0).any(axis=0), 0.02 * moments(cells)[0], 0) + 1e-300
    before = previous_values(cells, panel.select(rows))
    mean_log = moments(np.log(cells))[0]

    def cost(transform: np.ufunc) -> np.ndarray:
        """Minus the log likelihood of the changes under a Laplace distribution."""
        return np.log(moments(np.abs(transform(cells) - transform(before)))[0] + 1e-300)

    # Each transform's log slope is its Jacobian.
    costs = [
        cost(np.positive),
        cost(np.sqrt) + np.log(2) + mean_log / 2 + margin,
        cost(np.log) + mean_log + margin,
    ]
    powers[allowed] = np.choose(np.argmin(costs, axis=0), [PLAIN, ROOT, LOG])
    return powers


def resembles_neighbours(scaled: np.ndarray, panel: Panel) -> bool:
    """Whether cells resemble the last observed ones of their series, beyond chance."""
    rows = panel.first_rows(scaled.shape[1])
    scores = standardised(scaled[rows].clip(-3, 3))
    products = scores * previous_values(scores, panel.select(rows))
    counts = count_observed(products)
    # Each column's autocorrelation, in its standard errors.
    evidence = np.nansum(products, axis=0) / np.sqrt(counts.clip(1))
    # A short series cannot show much, and is given the benefit of the doubt.
    needed = min(3, 0.15 * (counts.max() - 6))
    return bool(
        np.abs(evidence).max() > 4 or evidence.sum() > needed * np.sqrt(len(evidence))
    )


def related_columns(filled: np.ndarray, n_columns: int) -> np.ndarray:
    """For each column, the others whose levels or changes it follows most closely."""
    sample = filled[:20_000]
    closeness = np.zeros((filled.shape[1], filled.shape[1]))
    for terms in (sample, np.diff(sample, axis=0)):
        scores = standardised(terms)
        closeness += np.abs(scores.T @ scores)
    np.fill_diagonal(closeness, -1)
    return np.argsort(-closeness, axis=1, kind="stable")[
        :, : min(n_columns, len(closeness) - 1)
    ]
