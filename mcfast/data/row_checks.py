"""What each row of the input must satisfy, with errors that name the row."""

from typing import Any

import numpy as np

from mcfast.data.matrices import Cells
from mcfast.errors import RowError

MAX_RATINGS = 2**32 - 1


def usable_rows(
    cells: Cells, times: np.ndarray | None, weights: np.ndarray | None, kind: str, missing_ids: str
) -> np.ndarray | None:
    """Check each row, and return the mask of those that stay, or None if all do."""
    usable = checked_rows(cells, times, weights, kind, missing_ids)
    check_something_is_left(len(usable), bool(usable.any()), weights is None or bool(weights[usable].any()))
    return None if usable.all() else usable


def check_something_is_left(n_rows: int, any_usable: bool, any_weight: bool) -> None:
    if not any_usable:
        raise ValueError("there are no ratings: " + ("every row is incomplete" if n_rows else "the input is empty"))
    if not any_weight:
        raise ValueError("every weight is zero")


def checked_rows(
    cells: Cells, times: np.ndarray | None, weights: np.ndarray | None, kind: str, missing_ids: str
) -> np.ndarray:
    """The checks that any part of the input can make alone. Returns the mask of the rows that stay."""
    given = {"users": cells.rows, "items": cells.columns, "values": cells.values, "times": times, "weights": weights}
    lengths = {name: len(column) for name, column in given.items() if column is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    if len(cells.rows) > MAX_RATINGS:
        raise ValueError(f"one process holds at most {MAX_RATINGS:,} ratings; got {len(cells.rows):,}")
    usable = ~np.isnan(cells.values)

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if (wrong := wrong & usable).any():
            raise RowError(int(wrong.argmax()), problem)

    for side, positions in (("user", cells.rows), ("item", cells.columns)):
        if positions.min(initial=0) < 0:
            if missing_ids == "raise":
                refuse(positions < 0, f'the {side} id is empty; missing_ids="drop" leaves such rows out')
            usable &= positions >= 0
    if kind == "counts":
        refuse(cells.values < 0, "the count is negative; leave out returns and refunds, or subtract them beforehand")
    if weights is not None:
        refuse(~(weights >= 0), "the weight is negative or missing")
    return usable


def checked_scale(scale: Any, values: np.ndarray) -> tuple[float, float]:
    if np.shape(scale) != (2,) or not float(scale[0]) < float(scale[1]):
        raise ValueError(f"scale must be (lowest, highest); got {scale!r}")
    low, high = map(float, scale)
    if (outside := (values < low) | (values > high)).any():
        raise RowError(
            int(outside.argmax()), f"the value {values[outside.argmax()]:g} is outside the scale {low, high}"
        )
    return low, high


def repeat_error(cells: Cells, row: int, n_repeats: int) -> RowError:
    user, item = cells.users.labels[[cells.rows[row]]].tolist()[0], cells.items.labels[[cells.columns[row]]].tolist()[0]
    return RowError(
        row,
        f"the pair (user {user!r}, item {item!r}) is repeated ({n_repeats:,} repeats in all); choose "
        'duplicates="last", "mean" or "sum", or kind="counts" for clicks and purchases',
    )
