"""From the input's parts to `Ratings` whose entries are blocks of users on
the workers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from distributed import Future

from mcfast.data.building import Rules, kept_cells, merge
from mcfast.data.events import totals
from mcfast.data.ids import IdIndex
from mcfast.data.kinds import Inference
from mcfast.data.levels import SAMPLE_SIZE, sample_of
from mcfast.data.ratings import Ratings
from mcfast.data.repeats import find_repeats
from mcfast.data.row_checks import (
    check_something_is_left,
    checked_scale,
    counted_values,
    repeat_error,
    stray_problem,
    stray_ratings,
)
from mcfast.data.sparse import SparseRows
from mcfast.data.text import is_gap
from mcfast.distributed.blocks import Blocks
from mcfast.distributed.exchange import Entries
from mcfast.distributed.parts import Columns, FilePart, FramePart, check_columns
from mcfast.distributed.serialisation import Shared, pack
from mcfast.distributed.sharded import sharded
from mcfast.distributed.workers import Workers
from mcfast.errors import RowError
from mcfast.scoring.scorer import SIDES


class Ids(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    user_counts: np.ndarray


@dataclass
class Report:
    """What the client learns of a part."""

    n_rows: int = 0
    n_usable: int = 0
    has_weight: bool = False
    names: dict[str, Hashable] | None = None
    sample: np.ndarray = field(default_factory=lambda: np.empty(0))  # of the values
    levels: list[Any] | None = None  # of values that are ordered categories
    # In a text file, whether each side's ids were taken for text.
    guessed_text: dict[str, bool | None] | None = None
    # Carried and not raised, so that the first part's wins and workers log nothing.
    error: ValueError | None = None


class Loaded(NamedTuple):
    report: Report
    ids: Ids | None = None
    entries: Entries | None = None


class Repeats(NamedTuple):
    number: int
    # The positions of the pair that is repeated soonest in the input.
    first: tuple[int, int] | None = None


def load(workers: Workers, parts: list[Any], rules: Rules) -> Ratings:
    scale = None if rules.scale is None else checked_scale(rules.scale, np.empty(0))
    parts, loaded, reports = _read_all(workers, parts, rules)
    n_rows, n_usable = (
        sum(getattr(report, name) for report in reports)
        for name in ("n_rows", "n_usable")
    )
    check_something_is_left(
        n_rows, n_usable > 0, any(report.has_weight for report in reports)
    )

    loaded = [
        future
        for future, report in zip(loaded, reports, strict=True)
        if report.n_usable
    ]
    ids = workers.reduce(
        _merge_ids,
        [workers.submit(None, attrgetter("ids"), it, name="ids") for it in loaded],
    )
    users, items = IdIndex(ids.users), IdIndex(ids.items)
    kind, reason = _checked_kind(reports, rules, len(users) * len(items))
    workers.count_seats()  # an adaptive cluster has grown while it read
    blocks = Blocks.balanced(workers, ids.user_counts)
    indexes = workers.submit(None, Shared.open, pack((users, items)), name="share")
    # Many small parts are cut together, or the exchange would be mostly overhead.
    step = math.ceil(len(loaded) / (4 * len(blocks)))
    cuts = [
        workers.submit(
            k // step, _cut_by_user, loaded[k : k + step], indexes, blocks.bounds
        )
        for k in range(0, len(loaded), step)
    ]
    how = rules.merging(kind)
    built = [
        workers.submit(k, _user_block, pieces, *blocks.spans[k], len(items), how)
        for k, pieces in enumerate(workers.exchange(cuts, len(blocks)))
    ]
    del loaded, cuts  # so that the workers free each as soon as it has been used
    repeats = [found for found in workers.ask(_repeats_of, built) if found.number]
    if repeats and how is None:
        _raise_first_repeat(workers, parts, reports, rules, (users, items), repeats)
    entries = sharded(
        blocks,
        [
            workers.submit(k, itemgetter(0), it, name="block")
            for k, it in enumerate(built)
        ],
    )
    ratings = Ratings.from_parts(users, items, entries, kind, scale)
    vars(ratings).update(n_dropped=n_rows - n_usable, kind_reason=reason)
    return ratings


def _checked_kind(reports: list[Report], rules: Rules, n_cells: int) -> Inference:
    """The kind, from a sample of the values to which each part gives its share and its
    extremes.
    """
    n_usable, names = (
        sum(it.n_usable for it in reports),
        next(it.names for it in reports if it.n_rows) or {},
    )
    shares = [
        (it.sample, math.ceil(SAMPLE_SIZE * it.n_usable / n_usable))
        for it in reports
        if len(it.sample)
    ]
    sample = np.concatenate(
        [values[:: max(1, len(values) // share)] for values, share in shares]
    )
    extremes = [extreme(values) for values, _ in shares for extreme in (np.min, np.max)]
    sample = np.append(sample, np.setdiff1d(extremes, sample))
    inference = rules.kind_of(
        sample if "value" in names else None, names.get("value"), n_usable / n_cells
    )
    if (
        inference.kind == "ratings"
        and rules.scale is None
        and len(strays := stray_ratings(sample))
    ):
        raise ValueError(stray_problem(strays[0], sample, strays))
    return inference


def _on_parts(
    workers: Workers, function: Callable[..., Any], parts: Sequence[Any], *args: Any
) -> list[Future]:
    if isinstance(parts[0], FilePart):
        return [
            workers.submit(k, function, part, *args) for k, part in enumerate(parts)
        ]
    # In one graph with the frame's own tasks, so that a partition is freed as soon as
    # it has been read.
    arguments = [dask.delayed(argument, traverse=False) for argument in args]
    return workers.compute([dask.delayed(function)(part, *arguments) for part in parts])


def _read_all(
    workers: Workers, parts: list[Any], rules: Rules
) -> tuple[list[Any], list[Future], list[Report]]:
    loaded = _on_parts(workers, _read, parts, rules)
    reports: list[Report] = workers.ask(_report_of, loaded)
    guesses = [report.guessed_text for report in reports if report.guessed_text]
    is_text = {side: any(guess[side] for guess in guesses) for side in SIDES}
    # "7" is text too, once another part holds "007".
    if any(guess != is_text for guess in guesses):
        known = {
            side: np.empty(0, object if is_text[side] else np.int64) for side in SIDES
        }
        parts = [replace(part, known_ids=known) for part in parts]
        loaded = _on_parts(workers, _read, parts, rules)
        reports = workers.ask(_report_of, loaded)
    for k, report in enumerate(reports):
        if report.error is not None:
            raise _placed(report.error, reports[:k])
    filled = [k for k, report in enumerate(reports) if report.n_rows]
    for k in filled:
        first, other = (
            getattr(parts[j], "path", f"partition {j}") for j in (filled[0], k)
        )
        for name, what in (("names", "columns"), ("levels", "ordered categories")):
            if (ours := getattr(reports[k], name)) != (
                theirs := getattr(reports[filled[0]], name)
            ):
                raise ValueError(
                    f"the parts differ in their {what}: {first} has {theirs}, and "
                    f"{other} has {ours}"
                )
    return parts, loaded, reports


def _placed(error: ValueError, earlier: list[Report]) -> ValueError:
    """A frame's rows are counted across its partitions. A file's error names its line
    already.
    """
    if isinstance(error, RowError):
        return RowError(
            sum(report.n_rows for report in earlier) + error.row, error.problem
        )
    return error


def _read(part: FilePart | FramePart, rules: Rules) -> Loaded:
    guesses = None
    try:
        with part.opened() as columns:
            guesses = (
                {side: _holds_text(columns.by_role[side]) for side in SIDES}
                if columns.is_text
                else None
            )
            loaded = _loaded(columns, rules) if columns.by_role else Loaded(Report())
    except ValueError as error:
        loaded = Loaded(Report(error=error))
    loaded.report.guessed_text = guesses
    return loaded


def _holds_text(ids: Any) -> bool | None:
    """None where they are all gaps, such as NA, and so tell nothing."""
    if not isinstance(ids, pd.Categorical) or ids.categories.dtype.kind == "i":
        return False
    return None if all(map(is_gap, ids.categories)) else True


def _loaded(columns: Columns, rules: Rules) -> Loaded:
    cells, weights, times, usable = check_columns(columns.by_role, rules)
    if not usable.all():
        cells = kept_cells(cells, usable)
        weights, times = (
            None if extra is None else extra[usable] for extra in (weights, times)
        )
    entries = Entries(cells.rows, cells.columns, cells.values, weights, times)
    value_type = getattr(columns.by_role.get("value"), "dtype", None)
    ranked = (
        isinstance(value_type, pd.CategoricalDtype)
        and value_type.categories.dtype.kind not in "iuf"
    )
    report = Report(
        n_rows=len(usable),
        n_usable=len(entries.rows),
        has_weight=entries.weights is None or bool(entries.weights.any()),
        names=columns.names,
        sample=sample_of(counted_values(entries.values, entries.weights, None)),
        levels=list(value_type.categories) if ranked and value_type.ordered else None,  # type: ignore[union-attr]
    )
    return Loaded(
        report,
        Ids(cells.users.labels, cells.items.labels, np.bincount(entries.rows)),
        entries,
    )


def _report_of(loaded: Loaded) -> Report:
    return loaded.report


def _merge_ids(parts: list[Ids]) -> Ids:
    def encoded(labels: list[np.ndarray]) -> tuple[IdIndex, np.ndarray]:
        # NumPy would join integers and floats as floats, which loses digits.
        return IdIndex.encode(
            np.concatenate(
                labels, dtype=object if len({it.dtype for it in labels}) > 1 else None
            )
        )

    (users, places), (items, _) = (
        encoded([ids.users for ids in parts]),
        encoded([ids.items for ids in parts]),
    )
    counts = np.bincount(places, np.concatenate([ids.user_counts for ids in parts]))
    return Ids(users.labels, items.labels, counts.astype(np.int64))


def _cut_by_user(
    parts: list[Loaded], indexes: Shared, bounds: np.ndarray
) -> list[Entries]:
    users, items = indexes.value
    cuts = []
    for _, ids, entries in parts:
        assert ids is not None and entries is not None
        rows, columns = (
            users.look_up(ids.users).take(entries.rows),
            items.look_up(ids.items).take(entries.columns),
        )
        cuts.append(entries._replace(rows=rows, columns=columns).cut(rows, bounds))
    return [Entries.joined(pieces) for pieces in zip(*cuts, strict=True)]


def _user_block(
    pieces: list[Entries], start: int, end: int, n_items: int, duplicates: str | None
) -> tuple[SparseRows, Repeats]:
    """The pieces come in the input's order, which is what "last" goes by."""
    loose = Entries.joined(pieces)
    loose = loose._replace(rows=loose.rows - np.int32(start))
    entries, order = loose.sorted((end - start, n_items))
    if not (repeat := find_repeats(entries)).any():
        return totals(entries) if duplicates == "counts" else entries, Repeats(0)
    place = np.flatnonzero(repeat)[0] if order is None else order[repeat].min()
    repeats = Repeats(
        int(repeat.sum()), (start + int(loose.rows[place]), int(loose.columns[place]))
    )
    return merge(entries, repeat, duplicates) if duplicates else entries, repeats


def _repeats_of(built: tuple[SparseRows, Repeats]) -> Repeats:
    return built[1]


def _raise_first_repeat(
    workers: Workers,
    parts: list[Any],
    reports: list[Report],
    rules: Rules,
    indexes: tuple[IdIndex, IdIndex],
    repeats: list[Repeats],
) -> None:
    """Entries do not remember their place in the input, so the parts are searched for
    each block's first repeat.
    """
    positions = np.array([found.first for found in repeats])
    pairs = tuple(
        index.labels[column] for index, column in zip(indexes, positions.T, strict=True)
    )
    met = set()
    for k, places in enumerate(
        workers.gather(_on_parts(workers, _find_pairs, parts, rules, pairs))
    ):
        for row, pair in places:
            if pair in met:
                count = sum(found.number for found in repeats)
                (error,) = workers.gather(
                    _on_parts(workers, _name_repeat, [parts[k]], rules, row, count)
                )
                raise _placed(error, reports[:k])
            met.add(pair)
    raise ValueError("the ratings changed while they were being read")


def _find_pairs(
    part: FilePart | FramePart, rules: Rules, pairs: tuple[np.ndarray, ...]
) -> list[tuple[int, int]]:
    """(row, which pair) for the first two rows of each of these pairs of ids,
    in order.
    """
    with part.opened() as columns:
        if not columns.by_role:
            return []
        cells, _, _, usable = check_columns(columns.by_role, rules)
    users, items = (
        pd.Index(index.labels).get_indexer(ids)
        for index, ids in zip(cells[:2], pairs, strict=True)
    )
    places = (
        np.flatnonzero(usable & (cells.rows == u) & (cells.columns == i))
        for u, i in zip(users, items, strict=True)
    )
    return sorted(
        (int(row), pair) for pair, rows in enumerate(places) for row in rows[:2]
    )


def _name_repeat(
    part: FilePart | FramePart, rules: Rules, row: int, count: int
) -> ValueError:
    try:
        with part.opened() as columns:
            raise repeat_error(check_columns(columns.by_role, rules).cells, row, count)
    except ValueError as error:
        return error
