"""Summaries of the columns of a matrix that has NaN in its gaps."""

from __future__ import annotations

import numpy as np
import scipy.sparse


def count_observed(matrix: np.ndarray, axis: int = 0) -> np.ndarray:
    return matrix.shape[axis] - np.isnan(matrix).sum(axis=axis)


def moments(matrix: np.ndarray, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations of the observed cells, or 0 without any."""
    missing = np.isnan(matrix)
    counts = np.maximum(matrix.shape[axis] - missing.sum(axis=axis), 1)
    cells = np.where(missing, 0.0, matrix)
    means = cells.sum(axis=axis) / counts
    cells -= np.expand_dims(means, axis)
    np.putmask(cells, missing, 0.0)
    return means, np.sqrt(np.square(cells, out=cells).sum(axis=axis) / counts)


def standardised(matrix: np.ndarray) -> np.ndarray:
    """Each column less its mean, over its standard deviation if it has one."""
    means, deviations = moments(matrix)
    return (matrix - means) / np.where(deviations > 0, deviations, 1)


def column_range(matrix: np.ndarray) -> np.ndarray:
    """Each column's lowest and highest value, as two rows. They are NaN without any."""
    lowest = np.fmin.reduce(matrix, axis=0, initial=np.nan)
    highest = np.fmax.reduce(matrix, axis=0, initial=np.nan)
    return np.array([lowest, highest], np.float64)


def quantile(matrix: np.ndarray, share: float) -> np.ndarray:
    """The observed value of each column that has this share below it, or NaN.

    On many columns this is far quicker than `np.nanquantile`.
    """
    places = (share * (count_observed(matrix) - 1)).astype(int)
    return np.sort(matrix, axis=0)[places, np.arange(matrix.shape[1])]


def group_sums(
    matrix: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sums and the counts of the observed cells, with a row for each group."""
    n_rows = len(groups)
    members = scipy.sparse.csc_array(
        (np.ones(n_rows), groups, np.arange(n_rows + 1)), (n_groups, n_rows)
    )
    observed = ~np.isnan(matrix)
    return members @ np.where(observed, matrix, 0), members @ observed


def random_effects(
    centred: np.ndarray, groups: np.ndarray, n_groups: int
) -> np.ndarray:
    """Each group's mean of each centred column, shrunk towards zero.

    This is the best linear unbiased prediction of a random intercept, with the
    variances between and within the groups taken from a one-way analysis of variance.
    """
    sums, counts = group_sums(centred, groups, n_groups)
    n_cells = np.maximum(counts.sum(axis=0), 1)
    n_seen = np.count_nonzero(counts, axis=0)
    explained = np.sum(sums**2 / counts.clip(1), axis=0)
    unexplained = (np.nansum(centred**2, axis=0) - explained).clip(0)
    within = unexplained / np.maximum(n_cells - n_seen, 1)
    between = (explained - n_seen * within).clip(0) / n_cells
    # Without repeats, the two variances cannot be told apart.
    between[n_cells == n_seen] = 0
    return sums * between / (counts * between + within + 1e-300)
