"""`Ratings`: the one validated form that all input takes before a model sees it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcfast._checks import check_choice
from mcfast.data import splits
from mcfast.data.building import Parts, build_parts, sort_cells
from mcfast.data.cells import as_numbers, as_pandas, as_times
from mcfast.data.columns import rating_columns
from mcfast.data.ids import IdIndex
from mcfast.data.matrices import Cells, cell_error, cell_weights, matrix_cells
from mcfast.data.row_checks import checked_scale, usable_rows
from mcfast.data.sparse import SparseRows, compress, gather
from mcfast.errors import RowError

if TYPE_CHECKING:
    import scipy.sparse

KINDS = ("ratings", "counts")


def check_rules(kind: str, duplicates: str | None, missing_ids: str) -> None:
    check_choice("kind", kind, KINDS)
    check_choice("duplicates", duplicates, (None, "last", "mean", "sum"))
    check_choice("missing_ids", missing_ids, ("raise", "drop"))


class Ratings:
    """Observed (user, item, value) entries: checked, immutable, and kept in the order in which they were given.

    Parameters
    ----------
    users, items : sequences of ids, such as integers or text.
    values : numbers or ordered categories. Rows with no value are dropped and counted in `n_dropped`.
        Without values, each row is a count of one.
    time : dates, or numbers such as Unix seconds.
    weight : how much each row counts in a fit; 1 by default.
    kind : "ratings", or "counts" for clicks, plays and purchases, whose repeats add up.
    duplicates : what to do with a repeated pair: "last", "mean" or "sum". By default it is an error.
    missing_ids : "raise", or "drop" to leave out the rows with an empty id.
    scale : (lowest, highest), to which predictions are clipped.
    """

    user_index: IdIndex
    item_index: IdIndex
    by_user: SparseRows
    kind: str
    scale: tuple[float, float] | None
    n_dropped: int
    _order: np.ndarray | None  # as `Parts.order`. Entries that were merged or split off leave gaps in it

    def __init__(
        self,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        time: Any = None,
        weight: Any = None,
        kind: str | None = None,
        duplicates: str | None = None,
        missing_ids: str = "raise",
        scale: tuple[float, float] | None = None,
    ) -> None:
        (user_index, rows), (item_index, columns) = IdIndex.encode(users), IdIndex.encode(items)
        numbers = np.ones(len(rows), np.float32) if values is None else as_numbers(values, "value")
        cells = Cells(user_index, item_index, rows, columns, numbers)
        kind = kind or ("counts" if values is None else "ratings")
        self._build(cells, time, weight, kind=kind, duplicates=duplicates, missing_ids=missing_ids, scale=scale)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: Any = None,
        item: Any = None,
        value: Any = None,
        time: Any = None,
        weight: Any = None,
        **options: Any,
    ) -> Ratings:
        """From a pandas, Polars or Arrow table with one rating a row.

        Columns are found by their usual names unless named here; `value=False` or `time=False` reads none.
        `time` and `weight` may also be arrays. `options` are the constructor's.
        """
        frame = as_pandas(frame)
        roles = {"time": time, "weight": weight}
        arrays = {role: it for role, it in roles.items() if not isinstance(it, tuple) and np.ndim(it) == 1}
        roles |= dict.fromkeys(arrays, False)
        found = rating_columns(list(frame.columns), user=user, item=item, value=value, **roles)
        column = ({role: frame[name] for role, name in found.items()} | arrays).get
        return cls(
            column("user"), column("item"), column("value"), time=column("time"), weight=column("weight"), **options
        )

    @classmethod
    def from_matrix(cls, matrix: Any, *, weight: Any = None, **options: Any) -> Ratings:
        """From a matrix with users as rows. `weight` is a matrix of the same shape; `options` are the constructor's.

        In an array or a wide frame, NaN and masked cells are missing. In a SciPy sparse matrix, whatever is stored is
        observed, zeros too. Ids are a frame's labels, and otherwise positions.
        """
        cells = matrix_cells(matrix)
        weights = None if weight is None else cell_weights(matrix, weight)
        ratings = cls.__new__(cls)
        try:
            ratings._build(cells, None, weights, **options)
        except RowError as error:
            raise cell_error(matrix, error) from None
        return ratings

    @classmethod
    def from_parts(
        cls,
        user_index: IdIndex,
        item_index: IdIndex,
        by_user: SparseRows,
        kind: str = "ratings",
        scale: tuple[float, float] | None = None,
        order: np.ndarray | None = None,
    ) -> Ratings:
        """From parts that are known to be valid, with no checks and no copies."""
        ratings = cls.__new__(cls)
        ratings._set(Parts(user_index, item_index, by_user, order), kind, scale, n_dropped=0)
        return ratings

    def _set(self, parts: Parts, kind: str, scale: tuple[float, float] | None, n_dropped: int) -> None:
        user_index, item_index, by_user, order = parts
        for array in (by_user.indptr, by_user.indices, by_user.values, by_user.weights, by_user.times):
            if array is not None:
                array.flags.writeable = False
        vars(self).update(user_index=user_index, item_index=item_index, by_user=by_user, _order=order)
        vars(self).update(kind=kind, scale=scale, n_dropped=n_dropped)

    def _build(
        self,
        cells: Cells,
        time: Any,
        weight: Any,
        *,
        kind: str | None = None,
        duplicates: str | None = None,
        missing_ids: str = "raise",
        scale: tuple[float, float] | None = None,
    ) -> None:
        kind = kind or "ratings"
        check_rules(kind, duplicates, missing_ids)
        times = None if time is None else as_times(time)
        weights = None if weight is None else as_numbers(weight, "weight")
        usable = usable_rows(cells, times, weights, kind, missing_ids)
        scale = None if scale is None else checked_scale(scale, cells.values)
        parts = build_parts(cells, weights, times, usable, duplicates or ("sum" if kind == "counts" else None))
        self._set(parts, kind, scale, n_dropped=0 if usable is None else int(np.count_nonzero(~usable)))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("Ratings cannot be changed; build new ones")

    def __len__(self) -> int:
        return len(self.by_user)

    def __repr__(self) -> str:
        dropped = f"; {self.n_dropped:,} rows dropped" if self.n_dropped else ""
        return f"Ratings({len(self):,} {self.kind}, {self.n_users:,} users, {self.n_items:,} items{dropped})"

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_user.shape

    @property
    def n_users(self) -> int:
        return len(self.user_index)

    @property
    def n_items(self) -> int:
        return len(self.item_index)

    @property
    def user_ids(self) -> np.ndarray:
        """The distinct users, sorted."""
        return self.user_index.labels

    @property
    def item_ids(self) -> np.ndarray:
        return self.item_index.labels

    @property
    def users(self) -> np.ndarray:
        """The user of each rating."""
        return self.user_ids[self.in_given_order(self.by_user.rows())]

    @property
    def items(self) -> np.ndarray:
        return self.item_ids[self.in_given_order(self.by_user.indices)]

    @property
    def values(self) -> np.ndarray:
        return self.in_given_order(self.by_user.values).astype(np.float64)

    @property
    def times(self) -> np.ndarray | None:
        """Numbers as they were given, and dates as seconds since 1970."""
        return None if self.by_user.times is None else self.in_given_order(self.by_user.times)

    @property
    def weights(self) -> np.ndarray | None:
        return None if self.by_user.weights is None else self.in_given_order(self.by_user.weights).astype(np.float64)

    @cached_property
    def by_item(self) -> SparseRows:
        return self.by_user.transposed()

    def in_given_order(self, per_entry: np.ndarray) -> np.ndarray:
        """Rearrange an array that follows `by_user` into the order in which the ratings were given."""
        if self._order is None:
            return per_entry
        given = np.empty_like(per_entry)
        given[self._places] = per_entry
        return given

    @cached_property
    def _places(self) -> np.ndarray:
        """`_order` with its gaps closed. This waits for its first use, because a fit never needs it."""
        assert self._order is not None
        n_places = int(self._order.max(initial=0)) + 1
        if n_places == len(self):
            return self._order
        present = np.zeros(n_places, bool)
        present[self._order] = True
        return gather(np.cumsum(present, dtype=np.uint32), self._order) - np.uint32(1)

    def to_frame(self) -> pd.DataFrame:
        columns = {"user": self.users, "item": self.items, "value": self.values}
        extras = {"time": self.times, "weight": self.weights}
        return pd.DataFrame(columns | {name: extra for name, extra in extras.items() if extra is not None})

    def to_sparse(self) -> scipy.sparse.csr_array:
        """Users by items, in the order of `user_ids` and `item_ids`."""
        return self.by_user.to_scipy().astype(np.float64, copy=True)

    def select(self, keep: np.ndarray) -> Ratings:
        """The entries of `by_user` marked in a boolean mask. Ids left with no rating go, unless they are positions."""
        entries = self.by_user.select(keep)
        user_index, _ = self.user_index.restricted(entries.counts > 0)
        item_index, new_column = self.item_index.restricted(entries.column_counts > 0)
        indptr = (
            entries.indptr if user_index is self.user_index else entries.indptr[np.append(True, entries.counts > 0)]
        )
        indices = (
            entries.indices if item_index is self.item_index else gather(new_column, entries.indices.view(np.uint32))
        )
        entries = SparseRows(indptr, indices, entries.values, len(item_index), entries.weights, entries.times)
        order = None if self._order is None else compress(self._order, keep)
        return Ratings.from_parts(user_index, item_index, entries, self.kind, self.scale, order)

    def reindexed(self, user_index: IdIndex, item_index: IdIndex) -> Ratings:
        """The same ratings under indexes that hold more ids."""
        if user_index is self.user_index and item_index is self.item_index:
            return self
        rows, columns, old = user_index.look_up(self.user_ids), item_index.look_up(self.item_ids), self.by_user
        if (np.diff(rows) < 0).any() or (np.diff(columns) < 0).any():  # ids of several types have no common order
            cells = Cells(user_index, item_index, rows[old.rows()], columns[old.indices], old.values)
            _, _, entries, moves = sort_cells(cells, old.weights, old.times)
            order = moves if self._order is None else gather(self._order, moves)
            return Ratings.from_parts(user_index, item_index, entries, self.kind, self.scale, order)
        counts = np.zeros(len(user_index) + 1, np.int64)
        counts[rows + 1] = old.counts
        indices = old.indices if columns[-1] == self.n_items - 1 else gather(columns, old.indices.view(np.uint32))
        entries = replace(old, indptr=counts.cumsum(), indices=indices, n_columns=len(item_index))
        return Ratings.from_parts(user_index, item_index, entries, self.kind, self.scale, self._order)

    def split(
        self, test_size: float | None = None, random_state: int | None = 0, *, by: str = "random"
    ) -> tuple[Ratings, Ratings]:
        """Return (train, test). `test_size` is a share or a number: by default 0.1, or 1 for `by="last"`.

        `by` says what goes to test: "random" ratings; random ones of each "user"; the "last" ones of each user; all
        from some "time" on; or all ratings of some users, who are then "new_users".
        """
        check_choice("by", by, splits.WAYS)
        test_size = (1 if by == "last" else 0.1) if test_size is None else test_size
        test = splits.WAYS[by](self.by_user, test_size, random_state)
        return self.select(~test), self.select(test)

    def folds(self, k: int = 5, random_state: int | None = 0) -> Iterator[tuple[Ratings, Ratings]]:
        """`k` random (train, test) splits, in which each rating is tested once."""
        numbers = splits.fold_numbers(self.by_user, k, random_state)
        return ((self.select(numbers != fold), self.select(numbers == fold)) for fold in range(k))
