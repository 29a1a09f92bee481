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
from mcfast.data.building import Facts, Parts, Rules, build
from mcfast.data.cells import as_numbers, as_pandas, name_of, without_codes
from mcfast.data.event_types import EventTypes, has_types, of_types
from mcfast.data.events import in_time_order
from mcfast.data.ids import IdIndex
from mcfast.data.log_columns import frame_columns, resolve_columns
from mcfast.data.matrices import Cells, cell_error, cell_weights, matrix_cells
from mcfast.data.sparse import SparseRows, gather
from mcfast.data.subsets import among, reindexed, selected, selected_events
from mcfast.errors import RowError

if TYPE_CHECKING:
    import scipy.sparse


class Ratings:
    """Observed (user, item, value) entries: checked, immutable, and kept in the order
    in which they were given.

    Parameters
    ----------
    users, items : array-like
        The ids of each row, such as integers or text.
    values : array-like, default=None
        Numbers or ordered categories. Rows with no value are dropped. Without values,
        each row is a count of one.
    time : array-like, default=None
        Dates, ISO text or numbers. Unix time in milliseconds or finer units becomes
        seconds.
    weight : array-like, default=None
        How much each row counts in a fit; 1 by default.
    event : array-like, default=None
        Each row's type, such as "view" or "buy", in any letter case. The rows are then
        counts, and one with no value counts 1.
    target : event type or list, default=None
        What lists should predict, and leave out where the user has it. By default any.
    kind : {"ratings", "counts"}, default=None
        Counts are clicks, plays and purchases, whose repeats add up. By default the
        values are counts if they are all 1, are a series named like plays or quantity,
        or are whole numbers with a long tail.
    duplicates : {"last", "mean", "sum"}, default=None
        What to do with a repeated pair. By default it is an error among ratings.
    missing : number, str or list, default=None
        Codes that stand for no value, such as -1 or 99.
    missing_ids : {"raise", "drop"}, default="raise"
        What to do with a row that has an empty id.
    scale : (float, float), default=None
        The lowest and highest value, to which predictions are clipped. Without it, a
        value far off the scale of the others, such as 9999 among stars, is an error.

    Attributes
    ----------
    kind : str
        "ratings" or "counts".
    kind_reason : str or None
        Why that kind was inferred. None if it was given.
    scale : (float, float) or None
        As given.
    n_dropped : int
        The number of rows left out for having no value or no id.
    event_types : EventTypes or None
        Their `names`, and the `targets` among them.
    user_index, item_index : IdIndex
        From ids to positions.
    by_user : SparseRows
        The entries by position, with one for each pair.

    Examples
    --------
    >>> import mcfast
    >>> mcfast.Ratings(
    ...     ["ann", "ann", "bo", "bo"], [7, 9, 7, 9], [4.0, 2.5, 5.0, 99], missing=99
    ... )
    Ratings(3 ratings, 2 users, 2 items; 1 rows dropped)
    >>> mcfast.Ratings(["ann", "ann"], ["tea", "tea"]).values
    array([2.])
    """

    user_index: IdIndex
    item_index: IdIndex
    by_user: SparseRows
    kind: str
    kind_reason: str | None
    may_be_ratings: bool  # `Facts` explains this and the next
    is_thinned: bool
    scale: tuple[float, float] | None
    n_dropped: int
    event_types: EventTypes | None
    _parts: Parts

    def __init__(
        self,
        users: Any,
        items: Any,
        values: Any = None,
        *,
        time: Any = None,
        weight: Any = None,
        event: Any = None,
        target: Any = None,
        kind: str | None = None,
        duplicates: str | None = None,
        missing: Any = None,
        missing_ids: str = "raise",
        scale: tuple[float, float] | None = None,
    ) -> None:
        rules = Rules(kind, duplicates, missing_ids, scale)
        (user_index, rows), (item_index, columns) = (
            IdIndex.encode(users),
            IdIndex.encode(items),
        )
        numbers = (
            np.ones(len(rows), np.float32)
            if values is None
            else as_numbers(without_codes(values, missing), "value")
        )
        cells = Cells(user_index, item_index, rows, columns, numbers)
        parts, facts = build(
            cells,
            name_of(values),
            values is not None,
            rules,
            time=time,
            weight=weight,
            event=event,
        )
        self._set(parts, _with_target(facts, target))

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: Any = None,
        item: Any = None,
        value: Any = None,
        time: Any = None,
        weight: Any = None,
        event: Any = None,
        **options: Any,
    ) -> Ratings:
        """Build from a table with one rating a row.

        Parameters
        ----------
        frame : pandas, Polars or Arrow table
            It is not modified.
        user, item, value, time : column name or position, default=None
            By default a column is found by its usual name, and the time may also be the
            only column of dates. `value=False` or `time=False` reads none, and `time`
            may also be an array.
        weight : column name, position or array-like, default=None
            No column is taken for weights unasked.
        event : column name, position or array-like, default=None
            The event types. By default a column such as event or action is, unless the
            values are ratings. False reads none.
        **options
            Those of `Ratings`.

        Returns
        -------
        Ratings

        Examples
        --------
        >>> import pandas as pd
        >>> import mcfast
        >>> mcfast.Ratings.from_frame(
        ...     pd.DataFrame(
        ...         {"userId": [1, 2], "artist": ["Abba", "Abba"], "plays": [3, 40]}
        ...     )
        ... )
        Ratings(2 counts, 2 users, 1 items)
        """
        frame = as_pandas(frame)
        given = {"user": user, "item": item, "value": value}
        given |= {"time": time, "weight": weight, "event": event}
        columns = resolve_columns(*frame_columns(frame, given), given, options)
        users = columns.pop("user")
        items = columns.pop("item")
        return cls(users, items, columns.pop("value", None), **columns, **options)

    @classmethod
    def from_matrix(
        cls, matrix: Any, *, weight: Any = None, missing: Any = None, **options: Any
    ) -> Ratings:
        """Build from a matrix with users as rows. Ids are a frame's labels, and
        otherwise positions.

        Parameters
        ----------
        matrix : array, masked array, wide frame or SciPy sparse matrix
            NaN and masked cells are missing. In a sparse matrix, whatever is stored is
            observed, zeros too.
        weight : matrix of the same shape, default=None
            How much each cell counts. Two pandas frames are matched by their labels.
        missing : number or list, default=None
            Codes that stand for no value.
        **options
            Those of `Ratings`.

        Returns
        -------
        Ratings

        Examples
        --------
        >>> import mcfast
        >>> mcfast.Ratings.from_matrix([[4.0, float("nan")], [0.0, 2.5]]).values
        array([4. , 0. , 2.5])
        """
        target = options.pop("target", None)
        cells = matrix_cells(matrix)
        cells = cells._replace(values=without_codes(cells.values, missing))
        weights = None if weight is None else cell_weights(matrix, weight)
        try:
            parts, facts = build(cells, None, True, Rules(**options), weight=weights)
        except RowError as error:
            raise cell_error(matrix, error) from None
        return cls._of(parts, _with_target(facts, target))

    @classmethod
    def from_parts(
        cls,
        user_index: IdIndex,
        item_index: IdIndex,
        by_user: SparseRows,
        kind: str = "ratings",
        scale: tuple[float, float] | None = None,
        order: np.ndarray | None = None,
        events: SparseRows | None = None,
        event_types: EventTypes | None = None,
    ) -> Ratings:
        """Build from parts that are known to be valid, with no checks and no copies.

        Parameters
        ----------
        user_index, item_index : IdIndex
            The ids of the rows and of the columns.
        by_user : SparseRows
            The entries, with one for each pair.
        kind : {"ratings", "counts"}, default="ratings"
            What the values are.
        scale : (float, float), default=None
            The lowest and highest value.
        order : uint32 array, default=None
            Where each entry stood in the input.
        events : SparseRows, default=None
            Every event, with just the pairs of `by_user`.
        event_types : EventTypes, default=None
            What the entries' types stand for, if they have any.

        Returns
        -------
        Ratings
        """
        parts = Parts(user_index, item_index, by_user, order, events)
        return cls._of(parts, Facts(kind, scale, event_types=event_types))

    @classmethod
    def _of(cls, parts: Parts, facts: Facts) -> Ratings:
        ratings = cls.__new__(cls)
        ratings._set(parts, facts)
        return ratings

    def _set(self, parts: Parts, facts: Facts) -> None:
        for entries in (parts.by_user, parts.events):
            for name in ("indptr", "indices", "values", "weights", "times", "types"):
                if (array := getattr(entries, name, None)) is not None:
                    array.flags.writeable = False
        vars(self).update(facts._asdict(), _parts=parts)
        vars(self).update(
            user_index=parts.user_index,
            item_index=parts.item_index,
            by_user=parts.by_user,
        )

    @property
    def _facts(self) -> Facts:
        return Facts(*(getattr(self, name) for name in Facts._fields))

    def _with(self, parts: Parts, **changes: Any) -> Ratings:
        return Ratings._of(parts, self._facts._replace(n_dropped=0, **changes))

    def _thinned(self) -> Ratings:
        return self._with(self._parts, is_thinned=True)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("Ratings cannot be changed; build new ones")

    def __len__(self) -> int:
        return len(self.by_user)

    def __repr__(self) -> str:
        dropped = f"; {self.n_dropped:,} rows dropped" if self.n_dropped else ""
        return (
            f"Ratings({len(self):,} {self.kind}, {self.n_users:,} users, "
            f"{self.n_items:,} items{dropped})"
        )

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of users and of items."""
        return self.by_user.shape

    @property
    def n_users(self) -> int:
        """The number of distinct users."""
        return len(self.user_index)

    @property
    def n_items(self) -> int:
        """The number of distinct items."""
        return len(self.item_index)

    @property
    def user_ids(self) -> np.ndarray:
        """The distinct users, sorted."""
        return self.user_index.labels

    @property
    def item_ids(self) -> np.ndarray:
        """The distinct items, sorted."""
        return self.item_index.labels

    @property
    def users(self) -> np.ndarray:
        """The user of each rating."""
        return self.user_ids[self.in_given_order(self.by_user.rows())]

    @property
    def items(self) -> np.ndarray:
        """The item of each rating."""
        return self.item_ids[self.in_given_order(self.by_user.indices)]

    @property
    def values(self) -> np.ndarray:
        """The value of each rating, as float64."""
        return self.in_given_order(self.by_user.values).astype(np.float64)

    @property
    def times(self) -> np.ndarray | None:
        """The time of each rating, or None. Dates are seconds since 1970, and repeated
        counts have their last time.
        """
        return (
            None
            if self.by_user.times is None
            else self.in_given_order(self.by_user.times)
        )

    @property
    def weights(self) -> np.ndarray | None:
        """The weight of each rating, or None."""
        return (
            None
            if self.by_user.weights is None
            else self.in_given_order(self.by_user.weights).astype(np.float64)
        )

    @cached_property
    def by_item(self) -> SparseRows:
        """`by_user`, transposed."""
        return self.by_user.transposed()

    @property
    def events(self) -> SparseRows:
        """Every row of counts with times or types. It is as `by_user`, but a pair may
        repeat, and a negative value is a return.

        A pair's events stand together, in no set order. Where nothing was merged, this
        is `by_user` itself.
        """
        return self.by_user if self._parts.events is None else self._parts.events

    @property
    def target_bits(self) -> int:
        """The bits of the event types to predict, or 0 if any event is."""
        return 0 if self.event_types is None else self.event_types.target_bits

    @cached_property
    def seen(self) -> SparseRows:
        """The entries that lists leave out: those with an event of the target."""
        return of_types(self.by_user, self.target_bits)

    def with_target(self, target: Any) -> Ratings:
        """The same events, of which this type is the one to predict.

        Parameters
        ----------
        target : event type, list or None
            None keeps the present target.

        Returns
        -------
        Ratings
        """
        if target is None:
            return self
        return Ratings._of(self._parts, _with_target(self._facts, target))

    def with_types(self, event_types: EventTypes | None) -> Ratings:
        """The same events under another log's types and targets.

        Parameters
        ----------
        event_types : EventTypes or None
            The events' own types are added to them. With None, the types are dropped.

        Returns
        -------
        Ratings
            Events that have no types stay so.
        """
        own = self.event_types
        if own is None:
            return self
        wider = event_types and event_types.union(own)

        def retyped(entries: SparseRows) -> SparseRows:
            assert entries.types is not None
            types = None if wider is None else wider.translated(entries.types, own)
            return replace(entries, types=types)

        events = None if self._parts.events is None else retyped(self._parts.events)
        parts = self._parts._replace(by_user=retyped(self.by_user), events=events)
        return Ratings._of(parts, self._facts._replace(event_types=wider))

    def in_given_order(self, per_entry: np.ndarray) -> np.ndarray:
        """Rearrange an array that follows `by_user` into the order in which the ratings
        were given.

        Parameters
        ----------
        per_entry : array
            An element for each entry of `by_user`.

        Returns
        -------
        array
        """
        if self._parts.order is None:
            return per_entry
        given = np.empty_like(per_entry)
        given[self._places] = per_entry
        return given

    @cached_property
    def _places(self) -> np.ndarray:
        """The entries' order, with the gaps closed that merging and splitting leave. A
        fit never needs it.
        """
        order = self._parts.order
        assert order is not None
        n_places = int(order.max(initial=0)) + 1
        if n_places == len(self):
            return order
        present = np.zeros(n_places, bool)
        present[order] = True
        return gather(np.cumsum(present, dtype=np.uint32), order) - np.uint32(1)

    def to_frame(self) -> pd.DataFrame:
        """The ratings as a table with one row for each pair or, if the events have
        types, for each event.

        Returns
        -------
        DataFrame
            The columns user, item and value, and time, weight and event if there are
            any.
        """
        if self.event_types is None:
            columns = {"user": self.users, "item": self.items, "value": self.values}
            extras = {"time": self.times, "weight": self.weights}
        else:
            events = self.events
            assert events.types is not None
            columns = {
                "user": self.user_ids[events.rows()],
                "item": self.item_ids[events.indices],
                "value": events.values.astype(np.float64),
                "event": self.event_types.named(events.types),
            }
            extras = {"time": events.times, "weight": events.weights}
        return pd.DataFrame(
            columns
            | {name: extra for name, extra in extras.items() if extra is not None}
        )

    def to_sparse(self) -> scipy.sparse.csr_array:
        """The ratings as a matrix of users by items, in the order of `user_ids` and
        `item_ids`.

        Returns
        -------
        scipy.sparse.csr_array
        """
        return self.by_user.to_scipy().astype(np.float64, copy=True)

    def select(self, keep: np.ndarray, *, keep_ids: bool = False) -> Ratings:
        """Keep some of the entries, with their events.

        Parameters
        ----------
        keep : boolean array
            A mask in the order of `by_user`.
        keep_ids : bool, default=False
            Whether ids that are left with no entry stay. Positions always do.

        Returns
        -------
        Ratings
        """
        return self._with(selected(self._parts, keep, keep_ids))

    def select_events(self, keep: np.ndarray, *, keep_ids: bool = False) -> Ratings:
        """Keep some of the events.

        Parameters
        ----------
        keep : boolean array
            A mask in the order of `events`.
        keep_ids : bool, default=False
            As in `select`.

        Returns
        -------
        Ratings
        """
        return self._with(selected_events(self._parts, keep, keep_ids))

    def among(self, users: np.ndarray, items: np.ndarray) -> Ratings:
        """Keep only some of the ids, and their entries.

        Parameters
        ----------
        users, items : int32 array
            Their ascending positions.

        Returns
        -------
        Ratings
        """
        return self._with(among(self._parts, users, items))

    def only_targets(self) -> Ratings:
        """The events of the target, under the same ids. With no target, all are.

        Returns
        -------
        Ratings
        """
        if not self.target_bits:
            return self
        return self.select_events(self._are_targets, keep_ids=True)

    def reindexed(self, user_index: IdIndex, item_index: IdIndex) -> Ratings:
        """The same ratings under indexes that hold these ids and more.

        Parameters
        ----------
        user_index, item_index : IdIndex
            The larger indexes.

        Returns
        -------
        Ratings
        """
        if user_index is self.user_index and item_index is self.item_index:
            return self
        return self._with(reindexed(self._parts, user_index, item_index))

    def split(
        self,
        test_size: float | None = None,
        random_state: int | None = 0,
        *,
        by: str = "random",
        at: Any = None,
    ) -> tuple[Ratings, Ratings]:
        """Split into training and test data. The result does not depend on the order of
        the rows.

        Parameters
        ----------
        test_size : float or int, default=None
            A share or a number: by default 0.1, or 1 for `by="last"`.
        random_state : int or None, default=0
            The seed of the random choices.
        by : {"random", "user", "last", "time", "new_users"}, default="random"
            What goes to test: random ratings; random ones of each user; the last ones
            of each user; all from some time on; or all ratings of some users. "last"
            and "time" cut between events, so an item that was bought before the cut and
            again after it is on both sides. With a target, only its events are chosen,
            and the events that led up to them stay in training.
        at : date, ISO text or number, default=None
            With `by="time"`, the moment at which the test begins, in place of
            `test_size`.

        Returns
        -------
        train, test : Ratings

        Examples
        --------
        >>> import mcfast
        >>> bought = mcfast.Ratings(
        ...     ["ann"] * 3,
        ...     ["tea", "jam", "tea"],
        ...     time=["2024-01-05", "2024-01-20", "2024-02-03"],
        ... )
        >>> [part.items.tolist() for part in bought.split(by="time", at="2024-02-01")]
        [['jam', 'tea'], ['tea']]
        """
        check_choice("by", by, splits.WAYS)
        if at is not None and (by != "time" or test_size is not None):
            raise ValueError(
                'at= goes with by="time", and takes the place of test_size='
            )
        test_size = (1 if by == "last" else 0.1) if test_size is None else test_size
        if by == "new_users":
            test = splits.whole_users(self.by_user, test_size, random_state)
            return self.select(~test), self.select(test)
        if by in ("random", "user"):
            return self._cut(splits.WAYS[by](self.seen, test_size, random_state))
        whole = self
        if self._parts.events is not None:
            whole = self._with(self._parts._replace(events=in_time_order(self.events)))
        events = whole.events
        if at is None:
            counted = whole._are_targets
            if self.kind == "counts":
                counted = counted & (events.values >= 0)
            test = splits.later_events(events, counted, by, test_size, random_state)
        else:
            test = splits.from_moment(events, at)
        return whole.select_events(~test), whole.select_events(test)

    @property
    def _are_targets(self) -> np.ndarray:
        """The mask of the `events` to predict."""
        return has_types(self.events, self.target_bits)

    def _cut(self, test: np.ndarray) -> tuple[Ratings, Ratings]:
        """Split by a mask of the entries in `seen`, and mark training as thinned."""
        if not self.target_bits:
            return self.select(~test)._thinned(), self.select(test)
        is_chosen = has_types(self.by_user, self.target_bits)
        is_chosen[is_chosen] = test
        test = splits.targets_of_pairs(self.events, is_chosen, self.target_bits)
        return self.select_events(~test)._thinned(), self.select_events(test)

    def folds(
        self, k: int = 5, random_state: int | None = 0
    ) -> Iterator[tuple[Ratings, Ratings]]:
        """Random splits for cross-validation, in which each rating is tested once.

        Parameters
        ----------
        k : int, default=5
            The number of splits.
        random_state : int or None, default=0
            The seed of the random choices.

        Returns
        -------
        iterator of (train, test)

        Examples
        --------
        >>> import mcfast
        >>> [
        ...     len(test)
        ...     for train, test in mcfast.Ratings(
        ...         [1, 1, 2, 2], [7, 9, 7, 9], [4, 2, 5, 3]
        ...     ).folds(2)
        ... ]
        [2, 2]
        """
        numbers = splits.fold_numbers(self.seen, k, random_state)
        return (self._cut(numbers == fold) for fold in range(k))


def _with_target(facts: Facts, target: Any) -> Facts:
    if target is None:
        return facts
    if facts.event_types is None:
        raise ValueError(
            f"target={target!r} needs events with types: name their column with event="
        )
    return facts._replace(event_types=facts.event_types.with_target(target))
