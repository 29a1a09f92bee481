"""Finding the identities that hold in a table's observed rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mcfast.tables.draws.identities import Function, Identity
from mcfast.tables.statistics import column_range, count_observed, moments, standardised


def find_identities(values: np.ndarray, columns: np.ndarray) -> list[Identity]:
    """The sums, products, squares and logarithms among these columns that are exact."""
    # A total is larger than its parts, and a product or ratio comes after its factors.
    by_size = columns[np.argsort(moments(np.abs(values[:, columns]))[0], kind="stable")]
    sums = [
        Identity(column, sources, _weighted_sum(sources, weights), "a sum of")
        for column, sources, weights in _linear_relations(values, by_size)
    ]
    copies = [identity.column for identity in sums if len(identity.sources) == 1]
    positive = np.setdiff1d(columns[column_range(values[:, columns])[0] > 0], copies)
    # The totals go first, so that none is taken for a product as well.
    totals = np.isin(positive, [identity.column for identity in sums])
    positive = np.append(positive[totals], positive[~totals])
    logs = np.log(np.where(values > 0, values, np.nan))
    found = sums + [
        Identity(column, sources, _product(sources, powers), "a product or ratio of")
        for column, sources, powers in _linear_relations(logs, positive)
    ]
    free = np.setdiff1d(columns, [identity.column for identity in found]).astype(int)
    return found + _transformed_copies(values, free)


def _linear_relations(
    values: np.ndarray, columns: np.ndarray
) -> list[tuple[int, list[int], np.ndarray]]:
    """Each column that earlier ones give exactly, with those and (their weights, a
    constant).
    """
    columns = columns[moments(values[:, columns])[1] > 0]
    complete = ~np.isnan(values[:, columns]).any(axis=1)
    # Exactness shows only in many more complete rows than columns.
    while len(columns) > 1 and np.count_nonzero(complete) < 2 * len(columns) + 10:
        counts = count_observed(values[:, columns])
        columns = np.delete(
            columns, np.argsort(counts, kind="stable")[: 1 + len(columns) // 10]
        )
        complete = ~np.isnan(values[:, columns]).any(axis=1)
    if len(columns) < 2:
        return []
    rows = values[np.flatnonzero(complete)[:5000]][:, columns]
    centres, units = moments(rows)
    scores = (rows - centres) / np.where(units > 0, units, 1)
    gram = scores.T @ scores / len(scores)
    relations = []
    free: list[int] = []
    for k in np.flatnonzero(units > 0).tolist():
        slopes = np.linalg.solve(gram[np.ix_(free, free)], gram[free, k])
        unexplained = gram[k, k] - gram[k, free] @ slopes
        # The first tolerance allows for float32, and the second for rounding.
        exact = unexplained <= 1e-11
        weights = None
        if unexplained <= 1e-4:
            used = columns[np.array(free)[np.abs(slopes) > (1e-5 if exact else 0.01)]]
            weights = _checked_weights(values[:, used], values[:, columns[k]], exact)
        if weights is not None:
            relations.append((int(columns[k]), used.tolist(), weights))
        elif not exact:
            free.append(k)
    return relations


def _checked_weights(
    sources: np.ndarray, target: np.ndarray, exact: bool
) -> np.ndarray | None:
    """The weights and the constant of a relation, if it holds in every row that shows
    it.

    One that is not `exact` must have whole weights, as rounded parts of a total do.
    """
    terms = np.column_stack([sources, np.ones(len(target))])
    known = ~np.isnan(terms).any(axis=1) & ~np.isnan(target)
    terms = terms[known]
    target = target[known]
    weights = np.linalg.lstsq(terms, target)[0]
    if not exact:
        slopes = np.rint(weights[:-1])
        if not slopes.all() or not np.allclose(weights[:-1], slopes, atol=0.005):
            return None
        weights = np.append(slopes, np.median(target - terms[:, :-1] @ slopes))
    tolerance = (1e-4 if exact else 0.05) * target.std()
    return weights if np.abs(terms @ weights - target).max() < tolerance else None


def _transformed_copies(values: np.ndarray, columns: np.ndarray) -> list[Identity]:
    """The columns that are the square of another, or whose logarithm is another."""
    # The search takes the square of the number of columns.
    columns = columns[:500]
    cells = values[:, columns]
    found: dict[int, Identity] = {}

    def add(
        column: int,
        source: int,
        curve: Callable[[np.ndarray], np.ndarray],
        formula: str,
    ) -> None:
        if source not in found:
            found.setdefault(
                column,
                Identity(
                    column, [source], lambda rows, _: curve(rows[:, source]), formula
                ),
            )

    for x, y, line in _proportional(cells**2, cells):
        add(columns[y], columns[x], partial(_square, line), "the square of")
    # The logarithm is the one that is drawn, since it is the more symmetric.
    for shift in (0, 1):
        logs = np.log(np.where(column_range(cells)[0] > -shift, cells + shift, np.nan))
        for x, y, line in _proportional(cells, logs):
            add(
                columns[y],
                columns[x],
                partial(_exponential, line, shift),
                "the exponential of",
            )
    return list(found.values())


def _proportional(
    first: np.ndarray, second: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each column of `first` that gives another of `second`, with the slope and
    constant.
    """
    sample = slice(None, None, 1 + len(first) // 2000)
    x, y = (np.nan_to_num(standardised(each[sample])) for each in (first, second))
    has_x, has_y = (1.0 * ~np.isnan(each[sample]) for each in (first, second))
    # The correlations over the rows that have both.
    counts = (has_x.T @ has_y).clip(1)
    sums_x = x.T @ has_y
    sums_y = has_x.T @ y
    cross = x.T @ y - sums_x * sums_y / counts
    squares = ((x**2).T @ has_y - sums_x**2 / counts) * (
        has_x.T @ y**2 - sums_y**2 / counts
    )
    close = (cross**2 > (1 - 1e-9) * squares) & (squares > 1e-6) & (counts >= 12)
    for i, j in np.argwhere(close).tolist():
        # Any function of two values is a line, and any of one narrow range is near one.
        if not close[i, i] and not close[j, j]:
            line = _checked_weights(first[:, [i]], second[:, j], exact=True)
            if line is not None:
                yield i, j, line


def _square(line: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return line[0] * cells**2 + line[1]


def _exponential(line: np.ndarray, shift: float, cells: np.ndarray) -> np.ndarray:
    return np.exp(line[0] * cells + line[1]) - shift


def _weighted_sum(sources: list[int], weights: np.ndarray) -> Function:
    return lambda values, _: values[:, sources] @ weights[:-1] + weights[-1]


def _product(sources: list[int], powers: np.ndarray) -> Function:
    return lambda values, _: np.exp(
        np.log(values[:, sources].clip(1e-300)) @ powers[:-1] + powers[-1]
    )
