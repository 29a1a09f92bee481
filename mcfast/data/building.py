"""From cells in any order, some incomplete or repeated, to the sorted and distinct entries that `Ratings` holds."""

from typing import NamedTuple

import numpy as np

from mcfast.data.ids import IdIndex
from mcfast.data.matrices import Cells
from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.row_checks import repeat_error
from mcfast.data.sparse import SparseRows, compress, gather, sort_entries


class Parts(NamedTuple):
    user_index: IdIndex
    item_index: IdIndex
    by_user: SparseRows
    order: np.ndarray | None  # where each entry stood in the input; None if they stood in this order


def sort_cells(cells: Cells, weights: np.ndarray | None, times: np.ndarray | None) -> Parts:
    indptr, indices, order = sort_entries(cells.rows, cells.columns, (len(cells.users), len(cells.items)))
    weights, times = (None if extra is None else gather(extra, order) for extra in (weights, times))
    entries = SparseRows(indptr, indices, gather(cells.values, order), len(cells.items), weights, times)
    return Parts(cells.users, cells.items, entries, order)


def build_parts(
    cells: Cells, weights: np.ndarray | None, times: np.ndarray | None, usable: np.ndarray | None, merge: str | None
) -> Parts:
    """Sort the rows marked `usable`, or all. Repeats are merged as `merge` says, and without it are an error."""
    if usable is None:
        parts = sort_cells(cells, weights, times)
    else:
        weights, times = (None if extra is None else extra[usable] for extra in (weights, times))
        parts = sort_cells(_kept_cells(cells, usable), weights, times)
    repeat, order = find_repeats(parts.by_user), parts.order
    if not repeat.any():
        return parts
    if merge is None:
        place = repeat.argmax() if order is None else order[repeat].min()
        raise repeat_error(cells, int(place if usable is None else np.flatnonzero(usable)[place]), repeat.sum())
    entries, kept = merge_repeats(parts.by_user, repeat, merge)
    return parts._replace(by_user=entries, order=None if order is None else compress(order, kept))


def _kept_cells(cells: Cells, keep: np.ndarray) -> Cells:
    rows, columns = cells.rows[keep], cells.columns[keep]
    users, new_row = cells.users.restricted(np.bincount(rows, minlength=len(cells.users)) > 0)
    items, new_column = cells.items.restricted(np.bincount(columns, minlength=len(cells.items)) > 0)
    return Cells(users, items, new_row[rows], new_column[columns], cells.values[keep])
