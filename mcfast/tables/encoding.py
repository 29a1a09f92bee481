"""From a table's columns to the matrix of floats that the models work on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_floats
from mcfast.data.inference.dates import DAY
from mcfast.data.inference.kinds import Column, column_seconds
from mcfast.data.inference.structure import Structure
from mcfast.data.table import Table


class Labels:
    """A category, as the number of each cell's label. The commonest is 0."""

    width = 1

    def __init__(self, cells: pd.Series, least_rows: int) -> None:
        """A label with fewer than `least_rows` is treated as unknown."""
        codes, labels = pd.factorize(cells)
        counts = np.bincount(codes[codes >= 0], minlength=len(labels))
        order = np.argsort(-counts, kind="stable")
        self.labels = np.asarray(labels, object)[order[counts[order] >= least_rows]]

    def encode(self, cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        places = {label: k for k, label in enumerate(self.labels)}
        numbers = [places.get(label, np.nan) for label in distinct]
        return np.append(numbers, np.nan)[codes, None]

    def decode(self, values: np.ndarray) -> np.ndarray:
        return self.labels[values[:, 0].astype(int)]


class Ranks:
    """Ordered labels, as their values if they are numbers, and otherwise as 1, 2, 3."""

    width = 1

    def __init__(self, cells: pd.Series) -> None:
        self.labels = pd.Categorical(cells).categories
        numeric = self.labels.dtype.kind in "iuf"
        self.ranks = (
            self.labels.to_numpy(np.float64)
            if numeric
            else 1.0 + np.arange(len(self.labels))
        )

    def encode(self, cells: pd.Series) -> np.ndarray:
        return np.append(self.ranks, np.nan)[
            self.labels.get_indexer(cells.astype(object)), None
        ]

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.labels, object)[
            np.abs(values - self.ranks).argmin(axis=1)
        ]


class Angles:
    """Degrees, as their sine and cosine, so that 359 lies next to 1."""

    width = 2

    def encode(self, cells: pd.Series) -> np.ndarray:
        radians = np.radians(as_floats(cells, "value"))
        return np.column_stack([np.sin(radians), np.cos(radians)])

    def decode(self, values: np.ndarray) -> np.ndarray:
        return np.degrees(np.arctan2(values[:, 0], values[:, 1])) % 360


class Dates:
    """Dates, as a trend and as sines and cosines of the day, week and year."""

    def __init__(self, cells: pd.Series, column: Column) -> None:
        self.column = column
        seconds = np.unique(column_seconds(cells, column, local=True))
        seconds = seconds[~np.isnan(seconds)]
        step = np.diff(seconds).min(initial=np.inf)
        span = np.diff(seconds).sum()
        periods = [DAY, 7 * DAY, 365.2425 * DAY]
        self.periods = [
            period
            for period in periods
            if 2 * step < period < span and np.ptp(seconds % period) > 0
        ]
        self.width = 1 + 2 * len(self.periods)

    def encode(self, cells: pd.Series) -> np.ndarray:
        seconds = column_seconds(cells, self.column, local=True)[:, None]
        angles = 2 * np.pi * (seconds % self.periods) / self.periods
        return np.hstack([seconds, np.sin(angles).round(9), np.cos(angles).round(9)])


class Encoding:
    """How each field of a table becomes columns of the encoded values.

    Attributes
    ----------
    owners : the field that each encoded column comes from.
    n_labels : each encoded column's number of labels, or 0 for numbers.
    fills : whether its gaps are to be filled, or it only predicts.
    units : what it was divided by, so that no square overflows. This is usually 1.
    """

    def __init__(self, table: Table, structure: Structure, least_rows: int = 1) -> None:
        """With `least_rows` above 1, the encoding may be shared.

        It then drops ids, and a category's labels that have fewer rows. That number is
        lower in a small column.
        """
        width = table.shape[1]
        self.coders: dict[int, Any] = {}
        self.numbers = []
        placing = (
            structure.time_fields + structure.key_fields if least_rows == 1 else ()
        )
        for position, column in enumerate(structure.fields):
            if position >= width and position not in placing:
                continue
            if column.kind == "number" and position < width:
                self.numbers.append(position)
            elif coder := _coder(table.field(position), column, least_rows):
                self.coders[position] = coder
        self.codes = {
            k: structure.fields[k].codes
            for k in self.numbers
            if structure.fields[k].codes
        }
        widths = np.zeros(len(structure.fields), int)
        widths[self.numbers] = 1
        widths[list(self.coders)] = [coder.width for coder in self.coders.values()]
        self.owners = np.repeat(np.arange(len(widths)), widths)
        self.starts = np.cumsum(widths) - widths
        self.n_labels = np.zeros(len(self.owners), int)
        for position, coder in self.coders.items():
            if isinstance(coder, Labels):
                self.n_labels[self.starts[position]] = len(coder.labels)
        fills = np.array([column.fills for column in structure.fields])
        self.fills = fills[self.owners] & (self.owners < width)
        self.units = np.ones(len(self.owners))
        self.units[self.starts[self.numbers]] = _magnitudes(table.numbers(self.numbers))

    def block(self, position: int) -> slice:
        """A field's encoded columns."""
        width = self.coders[position].width if position in self.coders else 1
        return slice(self.starts[position], self.starts[position] + width)

    def encode(self, table: Table) -> np.ndarray:
        """The encoded values, with NaN for gaps, codes and unknown labels."""
        values = np.empty((table.shape[0], len(self.owners)))
        if self.coders:
            values[:, self.starts[self.numbers]] = table.numbers(self.numbers)
        else:
            values[:] = table.numbers(self.numbers)
        for position, coder in self.coders.items():
            values[:, self.block(position)] = coder.encode(table.field(position))
        for position, codes in self.codes.items():
            cells = values[:, self.starts[position]]
            cells[np.isin(cells, codes)] = np.nan
        if (self.units != 1).any():
            values /= self.units
        return values

    def decode(self, values: np.ndarray, position: int) -> np.ndarray:
        """The cells of one field, from rows of its encoded columns."""
        if position in self.coders:
            return self.coders[position].decode(values)
        return values[:, 0] * self.units[self.starts[position]]


class _Numbers:
    """Numbers in a level of the index."""

    width = 1

    def encode(self, cells: pd.Series) -> np.ndarray:
        return as_floats(cells, "value")[:, None]


def _coder(cells: pd.Series, column: Column, least_rows: int) -> Any:
    """The coder of a field, or None if the field tells nothing about the others."""
    if column.kind == "number":
        return _Numbers()
    if column.kind == "ordinal":
        return Ranks(cells)
    if column.kind == "angle":
        return Angles()
    if column.kind == "date":
        return Dates(cells, column)
    if column.kind == "category":
        # In a tiny table, every label is rare.
        labels = Labels(cells, min(least_rows, 1 + cells.count() // 20))
        return labels if len(labels.labels) else None
    if column.kind == "id" and least_rows == 1:
        # An id predicts if most of its cells repeat.
        labels = Labels(cells, 2)
        return labels if np.isnan(labels.encode(cells)).mean() < 0.5 else None
    return None


def _magnitudes(matrix: np.ndarray) -> np.ndarray:
    """Each column's largest size if that is extreme, and otherwise 1.

    Ordinary columns keep their units, since they may share them.
    """
    peaks = np.fmax.reduce(np.abs(matrix), axis=0, initial=0).astype(np.float64)
    return np.where((peaks > 1e50) | ((peaks < 1e-50) & (peaks > 0)), peaks, 1.0)
