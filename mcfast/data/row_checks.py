"""What each row of the input must satisfy, with errors that name the row."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from mcfast.data.kinds import are_like_counts, may_hold_returns
from mcfast.data.levels import off_scale, sample_of
from mcfast.data.matrices import Cells
from mcfast.errors import RowError

MAX_RATINGS = 2**32 - 1


def usable_rows(
    cells: Cells, times: np.ndarray | None, weights: np.ndarray | None, missing_ids: str
) -> np.ndarray | None:
    """Check each row, and return the mask of those that stay, or None if all do."""
    usable = checked_rows(cells, times, weights, missing_ids)
    check_something_is_left(
        len(usable), bool(usable.any()), weights is None or bool(weights[usable].any())
    )
    return None if usable.all() else usable


def check_something_is_left(n_rows: int, any_usable: bool, any_weight: bool) -> None:
    if not any_usable:
        raise ValueError(
            "there are no ratings: "
            + ("every row is incomplete" if n_rows else "the input is empty")
        )
    if not any_weight:
        raise ValueError("every weight is zero")


def check_lengths(**columns: np.ndarray | None) -> None:
    lengths = {name: len(it) for name, it in columns.items() if it is not None}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")


def checked_rows(
    cells: Cells, times: np.ndarray | None, weights: np.ndarray | None, missing_ids: str
) -> np.ndarray:
    """The checks that any part of the input can make alone. Returns the mask of the
    rows that stay.
    """
    check_lengths(
        users=cells.rows,
        items=cells.columns,
        values=cells.values,
        times=times,
        weights=weights,
    )
    if len(cells.rows) > MAX_RATINGS:
        raise ValueError(
            f"one process holds at most {MAX_RATINGS:,} ratings; got "
            f"{len(cells.rows):,}"
        )
    usable = ~np.isnan(cells.values)

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if (wrong := wrong & usable).any():
            raise RowError(int(wrong.argmax()), problem)

    for side, positions in (("user", cells.rows), ("item", cells.columns)):
        if positions.min(initial=0) < 0:
            if missing_ids == "raise":
                refuse(
                    positions < 0,
                    f'the {side} id is empty; missing_ids="drop" leaves such rows out',
                )
            usable &= positions >= 0
    if weights is not None:
        refuse(~(weights >= 0), "the weight is negative or missing")
    return usable


def check_counts(values: np.ndarray, usable: np.ndarray | None, name: Hashable) -> None:
    if (
        not may_hold_returns(name)
        and (negative := (values < 0) & (True if usable is None else usable)).any()
    ):
        advice = (
            "returns are subtracted only in a column named quantity; if these are no "
            'counts, pass kind="ratings"'
        )
        raise RowError(int(negative.argmax()), f"the count is negative: {advice}")


def counted_values(
    values: np.ndarray, weights: np.ndarray | None, usable: np.ndarray | None
) -> np.ndarray:
    """The values that a fit will see: those of usable rows with a weight above 0."""
    if weights is not None:
        usable = weights > 0 if usable is None else usable & (weights > 0)
    return values if usable is None else values[usable]


def stray_ratings(sample: np.ndarray) -> np.ndarray:
    """As `off_scale`, but none if the values have a long tail, in which isolated large
    values are normal.
    """
    strays = off_scale(sample)
    return strays[:0] if len(strays) and are_like_counts(sample) else strays


def stray_problem(value: float, sample: np.ndarray, strays: np.ndarray) -> str:
    others = sample[~np.isin(sample, strays)]
    return (
        f"the value {value:.10g} is far off the scale of the others, {others.min():g} "
        f"to {others.max():g}. If it "
        f"is a typo or stands for no rating, leave it out with missing={value:.10g}; "
        "if it is real, give scale="
    )


def check_for_strays(
    cells: Cells, sample: np.ndarray, usable: np.ndarray | None
) -> None:
    if not len(strays := stray_ratings(sample)):
        return
    wrong = np.isin(cells.values, strays) & (True if usable is None else usable)
    # A column that is off the scale in every row of a matrix, such as a year, is in
    # other units.
    fills_columns = (
        wrong.sum() > len(cells.users) / 2
        and not np.isin(cells.columns[~wrong], cells.columns[wrong]).any()
    )
    if not fills_columns:
        raise RowError(
            int(wrong.argmax()),
            stray_problem(cells.values[wrong.argmax()], sample, strays),
        )


def check_new_values(new: np.ndarray, old: np.ndarray) -> None:
    """Refuse new ratings that a fit of them together with the old ones would refuse."""
    if not len(new) or old.min() <= new.min() <= new.max() <= old.max():
        return
    sample = np.concatenate([sample_of(old), sample_of(new)])
    strays = stray_ratings(sample)
    if len(
        wrong := new[np.isin(new, strays) & ((new < old.min()) | (new > old.max()))]
    ):
        raise ValueError(stray_problem(wrong[0], sample, strays))


def checked_scale(scale: Any, values: np.ndarray) -> tuple[float, float]:
    if np.shape(scale) != (2,) or not float(scale[0]) < float(scale[1]):
        raise ValueError(f"scale must be (lowest, highest); got {scale!r}")
    low, high = map(float, scale)
    if (outside := (values < low) | (values > high)).any():
        raise RowError(
            int(outside.argmax()),
            f"the value {values[outside.argmax()]:g} is outside the scale {low, high}",
        )
    return low, high


def repeat_error(cells: Cells, row: int, n_repeats: int) -> RowError:
    user, item = (
        cells.users.labels[[cells.rows[row]]].tolist()[0],
        cells.items.labels[[cells.columns[row]]].tolist()[0],
    )
    return RowError(
        row,
        f"the pair (user {user!r}, item {item!r}) is repeated ({n_repeats:,} repeats "
        "in all); choose "
        'duplicates="last", "mean" or "sum", or kind="counts" for clicks and purchases',
    )
