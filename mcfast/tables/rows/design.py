"""The design matrix: a table's numbers as they are, and its labels as numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mcfast.tables.scales import Scale, symmetric_powers
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import column_range, random_effects


@dataclass
class Layout:
    """Which of the table's variables each column of a design matrix belongs to."""

    owners: np.ndarray  # in rising order
    dummies: np.ndarray  # whether the column marks one label with 1 and others with 0

    @classmethod
    def of_numbers(cls, n_columns: int) -> Layout:
        return cls(np.arange(n_columns), np.zeros(n_columns, bool))

    @cached_property
    def starts(self) -> np.ndarray:
        """The first column of each variable that has any."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.owners))

    @cached_property
    def variables(self) -> np.ndarray:
        """The variables that have any columns."""
        return self.owners[self.starts]

    def block(self, variable: int) -> slice:
        """A variable's columns."""
        start, stop = np.searchsorted(self.owners, [variable, variable + 1]).tolist()
        return slice(start, stop)


class Design:
    """Turns encoded values into a design matrix.

    A category with few labels gets a dummy for each but the first. One with many gets
    an embedding: a few numbers that sum up the other columns' means for each label, as
    in target encoding. A constant gets no column.
    """

    def __init__(
        self,
        values: np.ndarray,
        n_labels: np.ndarray,
        settings: Settings,
        keep_constants: bool = False,
    ) -> None:
        """`n_labels` is 0 for a column of numbers."""
        lowest, highest = column_range(values)
        varies = lowest < highest
        self.numbers = np.flatnonzero((varies | keep_constants) & (n_labels == 0))
        self.constants = np.where(n_labels > 0, 0, np.where(varies, np.nan, lowest))
        few = n_labels <= settings.most_dummies
        # For each category, a row of the design matrix's values for each label.
        self.codes = {
            k: np.eye(n_labels[k])[:, 1:]
            for k in np.flatnonzero(varies & few & (n_labels > 0)).tolist()
        }
        self.embedded = np.flatnonzero(varies & ~few).tolist()
        self._projections: dict[int, np.ndarray] = {}
        self._set_layout(len(n_labels))
        if self.embedded:
            self._embed(values, n_labels, settings)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """The design matrix, with NaN in all the columns of a missing value."""
        if len(self.numbers) == values.shape[1]:
            return values
        matrix = np.empty((len(values), len(self.layout.owners)))
        matrix[:, self.number_columns] = values[:, self.numbers]
        for variable, codes in self.codes.items():
            matrix[:, self.layout.block(variable)] = _look_up(
                codes, values[:, variable]
            )
        return matrix

    def expand_for_fit(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """As `expand`, but each row's embeddings come from the other folds.

        A row's own values would otherwise leak into the columns that predict them.
        """
        matrix = self.expand(values)
        if not self.embedded:
            return matrix
        scores = self._scores(matrix)
        for variable in self.embedded:
            labels = values[:, variable]
            for fold in np.unique(folds):
                inside = folds == fold
                means = _label_means(
                    scores[~inside], labels[~inside], len(self.codes[variable])
                )
                codes = means @ self._projections[variable]
                matrix[inside, self.layout.block(variable)] = _look_up(
                    codes, labels[inside]
                )
        return matrix

    def decode(self, matrix: np.ndarray) -> np.ndarray:
        """The values whose design matrix is nearest to this one. NaN stays NaN."""
        values = np.tile(self.constants, (len(matrix), 1))
        values[:, self.numbers] = matrix[:, self.number_columns]
        for variable, codes in self.codes.items():
            if codes.shape[1]:
                cells = matrix[:, self.layout.block(variable)]
                known = ~np.isnan(cells[:, 0])
                values[:, variable] = np.nan
                if variable in self.embedded:
                    values[known, variable] = KDTree(codes).query(cells[known])[1]
                else:
                    values[known, variable] = label_shares(cells[known]).argmax(axis=1)
        return values

    def _set_layout(self, n_variables: int) -> None:
        widths = np.zeros(n_variables, int)
        widths[self.numbers] = 1
        widths[list(self.codes)] = [codes.shape[1] for codes in self.codes.values()]
        owners = np.repeat(np.arange(n_variables), widths)
        with_dummies = [k for k in self.codes if k not in self.embedded]
        self.layout = Layout(owners, np.isin(owners, with_dummies))
        self.number_columns = np.searchsorted(owners, self.numbers)

    def _scores(self, matrix: np.ndarray) -> np.ndarray:
        """The standardised columns that embeddings sum up."""
        plain = ~np.isin(self.layout.owners, self.embedded)
        columns = matrix[:, plain]
        powers = symmetric_powers(columns, ~self.layout.dummies[plain])
        return Scale(columns, powers).forward(columns)

    def _embed(
        self, values: np.ndarray, n_labels: np.ndarray, settings: Settings
    ) -> None:
        """Give each label the leading principal components of its shrunk means."""
        scores = self._scores(self.expand(values))
        for variable in self.embedded:
            labels = values[:, variable]
            means = _label_means(scores, labels, n_labels[variable])
            counts = np.bincount(
                labels[~np.isnan(labels)].astype(int), minlength=len(means)
            )
            weighted = means * np.sqrt(counts / counts.sum())[:, None]
            _, deviations, directions = np.linalg.svd(weighted, full_matrices=False)
            # A component that explains under 1% of one column is not worth a column.
            size = min(settings.embedding_size, np.count_nonzero(deviations > 0.1))
            self._projections[variable] = directions[:size].T
            self.codes[variable] = means @ self._projections[variable]
        self._set_layout(len(n_labels))


def _label_means(scores: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    known = ~np.isnan(labels)
    return random_effects(scores[known], labels[known].astype(int), n_labels)


def _look_up(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows of `codes` for these labels, and NaN for a missing one."""
    with_gap = np.vstack([codes, np.full(codes.shape[1], np.nan)])
    return with_gap[np.nan_to_num(labels, nan=len(codes)).astype(int)]


def label_shares(dummies: np.ndarray) -> np.ndarray:
    """From the expected values of one category's dummies to those of all its labels."""
    return np.column_stack([1 - dummies.sum(axis=1), dummies])
