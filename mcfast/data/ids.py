"""`IdIndex`: the users' own ids on one side, positions 0..n-1 on the other."""

from __future__ import annotations

import numbers
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast._checks import check_memory
from mcfast._kernels import idmap, threads
from mcfast.data.cells import as_column

MAX_IDS = 2**31 - 2
# Integer ids go through a direct table while it takes no more than this many slots an
# id.
_SLOTS_PER_ID = 32


def _is_machine_integer(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype in (np.int32, np.int64)


def _through_table(ids: np.ndarray, lowest: int, table: np.ndarray) -> np.ndarray:
    positions = np.empty(len(ids), np.int32)
    idmap.look_up(ids, lowest, table, positions, threads(work=2 * len(ids)))
    return positions


def _plain_labels(distinct: Any) -> np.ndarray:
    """Distinct ids as int64 where all are whole numbers, and otherwise as they came."""
    if pd.api.types.infer_dtype(distinct) == "string":
        return np.asarray(distinct, object)
    index = pd.Index(distinct, tupleize_cols=False)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_numpy(), tupleize_cols=False)
    labels = index.infer_objects().to_numpy()
    if pd.api.types.infer_dtype(labels) == "decimal" and all(
        label == int(label) for label in labels
    ):
        # As databases export their integers.
        labels = as_column([int(label) for label in labels], "ids")
    # A column of integers turns to floats as soon as one cell is empty.
    whole = labels.dtype.kind == "f" and np.all(
        (labels == np.rint(labels)) & (np.abs(labels) <= 2**53)
    )
    if whole or (labels.dtype.kind in "iu" and labels.max(initial=0) < 2**63):
        return labels.astype(np.int64)
    return labels


def _sort_order(labels: np.ndarray) -> np.ndarray:
    """The positions of the labels in sorted order, without those that are
    blank text.
    """
    if labels.dtype != object:
        return np.argsort(labels)
    if pd.api.types.infer_dtype(labels) == "string":
        with suppress(UnicodeError):  # Arrow gives Python's order, several times sooner
            texts = pa.array(labels, pa.large_string())
            order = pc.sort_indices(texts).to_numpy()
            return order[
                pc.binary_length(pc.utf8_trim_whitespace(texts)).to_numpy()[order] > 0
            ]
    items = labels.tolist()
    kept = [
        k for k, item in enumerate(items) if not isinstance(item, str) or item.strip()
    ]
    try:
        return np.array(sorted(kept, key=items.__getitem__), np.intp)
    except TypeError:  # ids of several types
        return np.array(
            sorted(kept, key=lambda k: (type(items[k]).__name__, str(items[k]))),
            np.intp,
        )


class IdIndex:
    """Distinct ids. `positional` ones are the row numbers of a matrix, which keep their
    place even when empty.
    """

    def __init__(self, labels: np.ndarray, positional: bool = False) -> None:
        self.labels = labels
        self.labels.flags.writeable = False
        self.positional = positional

    @classmethod
    def positions(cls, n: int) -> IdIndex:
        if n > MAX_IDS:
            raise ValueError(
                f"a matrix may have at most {MAX_IDS:,} rows or columns; got {n:,}"
            )
        # Each has an id, an offset and a count.
        check_memory(32 * n, f"a matrix with {n:,} rows or columns")
        return cls(np.arange(n, dtype=np.int64), positional=True)

    @classmethod
    def encode(cls, ids: Any) -> tuple[IdIndex, np.ndarray]:
        """Return the sorted distinct ids and each element's position among them, -1
        where it is empty.
        """
        column = as_column(ids, "ids")
        if _is_machine_integer(column) and len(column):
            lowest = int(column.min())
            n_slots = int(column.max()) - lowest + 1
            if n_slots <= len(column) + 1024:
                present = np.zeros(n_slots, np.uint8)
                idmap.mark(column, lowest, present, threads(work=len(column)))
                table = np.cumsum(present, dtype=np.int32) - 1
                return cls(np.flatnonzero(present) + lowest), _through_table(
                    column, lowest, table
                )
        if isinstance(column, pd.Categorical):
            used, codes = cls.encode(column.codes.astype(np.int32))
            has_gaps = int(len(used) > 0 and used.labels[0] < 0)
            codes -= has_gaps
            distinct = column.categories[used.labels[has_gaps:]]
        else:
            codes, distinct = pd.factorize(column)
        labels = _plain_labels(distinct)
        order = _sort_order(labels)
        table = np.full(len(labels), -1, np.int32)
        table[order] = np.arange(len(order))
        return cls(_plain_labels(labels[order])), _through_table(codes, 0, table)

    def __len__(self) -> int:
        return len(self.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return IdIndex, (self.labels, self.positional)

    def look_up(self, ids: Any, side: str = "id") -> np.ndarray:
        """The position of each id, -1 for those that are not here. `side` names them in
        errors.
        """
        column = as_column(ids, f"{side}s")
        if _is_machine_integer(column) and self._table is not None:
            return _through_table(column, *self._table)
        # Categories and Arrow's text, whose distinct ids are quickly found.
        if not isinstance(column, np.ndarray):
            codes, distinct = pd.factorize(column)
            return _through_table(codes, 0, self.look_up(_plain_labels(distinct), side))
        positions = self._index.get_indexer(
            pd.Index(column, tupleize_cols=False)
        ).astype(np.int32)
        if (unknown := positions < 0).any() and not (
            _is_machine_integer(column) and self.labels.dtype == np.int64
        ):
            self._refuse_other_type(
                pd.unique(np.asarray(column[unknown], object)), side
            )
        return positions

    def union(self, ids: Any, side: str = "id") -> IdIndex:
        """The index of these ids and the given ones, sorted as far as they compare.
        These keep their order.
        """
        column = as_column(ids, f"{side}s")
        labels, new = (
            self.labels,
            IdIndex.encode(column[self.look_up(column, side) < 0])[0].labels,
        )
        if not len(new):
            return self
        if new.dtype != labels.dtype:
            labels, new = (
                pd.Index(part, tupleize_cols=False).to_numpy(object)
                for part in (labels, new)
            )
        try:
            labels = np.insert(labels, np.searchsorted(labels, new), new)
        except TypeError:  # ids of several types
            labels = np.concatenate([labels, new])
        return IdIndex(
            labels, self.positional and np.array_equal(labels, np.arange(len(labels)))
        )

    def restricted(self, used: np.ndarray) -> tuple[IdIndex, np.ndarray]:
        """Return the index of the ids marked in `used`, and the new position of each
        old one.
        """
        if self.positional or used.all():
            return self, np.arange(len(self), dtype=np.int32)
        return IdIndex(self.labels[used]), np.cumsum(used, dtype=np.int32) - 1

    @cached_property
    def _index(self) -> pd.Index:
        index = pd.Index(self.labels, dtype=self.labels.dtype, tupleize_cols=False)
        # Pandas fills its hash table on first use, which threads must not race for.
        index.get_indexer(index[:1])
        return index

    @cached_property
    def _table(self) -> tuple[int, np.ndarray] | None:
        if self.labels.dtype != np.int64 or not len(self):
            return None
        lowest = int(self.labels.min())
        n_slots = int(self.labels.max()) - lowest + 1
        if n_slots > _SLOTS_PER_ID * len(self) + 1024:
            return None
        table = np.full(n_slots, -1, np.int32)
        table[self.labels - lowest] = np.arange(len(self))
        return lowest, table

    def _refuse_other_type(self, unknown: np.ndarray, side: str) -> None:
        """Asking for "7" where 7 is known is a mistake, and the fallback for unknown
        ids would hide it.
        """
        texts = (
            [label for label in unknown if isinstance(label, str)]
            if self.labels.dtype.kind in "iuf"
            else []
        )
        numerals = [label for label in unknown if isinstance(label, numbers.Integral)]
        asked = texts + numerals
        twins = [
            *pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce"),
            *map(str, numerals),
        ]
        found = self._index.get_indexer(pd.Index(twins, dtype=object))
        if len(hits := np.flatnonzero(found >= 0)):
            given, known = asked[hits[0]], self.labels[found[hits[:1]]].tolist()[0]
            given, kind = (
                (given, "numbers") if isinstance(given, str) else (int(given), "text")
            )
            raise ValueError(
                f"{side} {given!r} is unknown, but {side} {known!r} is known: these "
                f"ids are {kind}"
            )
