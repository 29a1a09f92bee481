"""New ratings, users and items for a fitted model: the rows that they touch are fitted again, and no others."""

from __future__ import annotations

import threading
import weakref
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mcfast._kernels import layout, single_threaded_blas
from mcfast._kernels.padding import bits
from mcfast.data.ids import IdIndex
from mcfast.data.inputs import as_ratings
from mcfast.data.levels import even_scale
from mcfast.data.merging import merged
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows, gather
from mcfast.errors import DivergenceError
from mcfast.models.fitted import Fitted, FittedAccess
from mcfast.models.form import Form, Side
from mcfast.models.serving.histories import check_within_scale

# Beside the models, which must stay picklable.
_locks: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()
# What a row's features or times told the fit counts for about this many ratings more than the row has.
_CONTEXT_RATINGS = 10
# See `_items_due`.
_AFFORDABLE_RATINGS, _SETTLED_RATINGS, _GROWTH = 200_000, 100, 1.2


class Updating(FittedAccess):
    def update(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Add ratings, and with them users and items, without a full refit. Returns the model, changed in place.

        The input is as for `fit`; `options`, such as `duplicates`, are those of `Ratings`. A new value for a known pair
        replaces the old one, and counts add up. If this fails, the model stays as it was. Calls in other threads see
        either the old model or the new one.
        """
        with _locks.setdefault(self, threading.Lock()):
            before = self._snapshot()
            before._training_ratings("update needs")
            new = before._checked_news(X, y, options)
            if new is not None:
                with single_threaded_blas():
                    self._set_fitted(before._updated(new))
        return self

    def _checked_news(self, X: Any, y: Any, options: dict[str, Any]) -> Ratings | None:
        """None if there is nothing to add."""
        if options and isinstance(X, Ratings):
            raise ValueError(f"{', '.join(options)} must be given when the Ratings are built")
        if (len(X) if isinstance(X, list) else getattr(X, "shape", (1,))[0]) == 0:
            return None
        of_counts = self._holds_counts()
        new = as_ratings(X, y, **{"kind": "counts" if of_counts else None, **options})
        if new.kind == "counts" and not of_counts:
            raise ValueError("this model holds ratings, and the new data has counts or no values")
        values = new.by_user.values
        if of_counts and values.min() < 0:
            raise ValueError(f"this model holds counts, which cannot be negative; got {values.min():g}")
        check_within_scale(values, self.fitted)
        if of_counts and self.input_kind == "counts" and not values.all():  # a zero is no interaction
            return new.select(values != 0) if values.any() else None
        return new

    def _updated(self, new: Ratings) -> Fitted:
        old, form = self.fitted, self.fitted.form
        assert old.ratings is not None
        ratings, added = merged(old.ratings, new)
        sources = {
            "user": _sources(old.user_index.labels, ratings.user_index),
            "item": _sources(old.item_index.labels, ratings.item_index),
        }
        touched_users = np.flatnonzero((added.counts > 0) | (sources["user"] < 0))
        touched_items = np.flatnonzero(
            _items_due(old.ratings, ratings, added, sources["item"], self.input_kind == "counts")
        )
        of_items = _columns(ratings.by_user, touched_items, self.n_jobs)

        # New items start from the users that are known, so that everybody who rated them has something to go by.
        items = form.items
        if (is_new := sources["item"] < 0).any():
            first = of_items.take_rows(np.flatnonzero(is_new[touched_items]))
            first = _renumbered(first, sources["user"], len(form.users))
            items = _placed(
                form.items, sources["item"], np.flatnonzero(is_new), self._fold_in(first, "item", form.users)
            )
        users = self._refitted("user", _rows(ratings.by_user, touched_users), touched_users, sources["user"], items)
        items = self._refitted("item", of_items, touched_items, sources["item"], users)

        form = Form(form.rank, users, items, form.offset, form.extras)
        form.extras = self._extras_after_update(form, ratings, sources)
        scale, values = old.scale, added.values
        if scale is not None and not scale[0] <= values.min() <= values.max() <= scale[1]:
            scale = ratings.scale or even_scale(ratings.by_user.values)
        return Fitted(form, ratings.user_index, ratings.item_index, ratings, scale, old.attributes)

    def _refitted(self, side: str, entries: SparseRows, touched: np.ndarray, sources: np.ndarray, other: Side) -> Side:
        """One side at its new positions, with the `touched` rows fitted to their `entries`."""
        own = self.fitted.form.users if side == "user" else self.fitted.form.items
        if not len(touched):
            return own
        folded = self._fold_in(entries, side, other)
        if self._has_context() and (known := np.flatnonzero(sources[touched] >= 0)).size:
            self._keep_context(side, folded, known, sources[touched[known]], entries.counts[known])
        if settled := self._settled_extras():
            before = own.take(sources[touched]).extras
            folded.extras |= {name: before[name] for name in settled}
        if not folded.is_finite():
            raise DivergenceError(f"the new values are too large for this {type(self).__name__}; it is unchanged")
        return _placed(own, sources, touched, folded)

    def _has_context(self) -> bool:
        """Whether more than the values shaped the fit: features, times or an early stop. Folding in sees none."""
        return self._stops_short or bool(getattr(self, "encodings_", None)) or self._uses_time()

    def _keep_context(self, side: str, folded: Side, rows: np.ndarray, before: np.ndarray, counts: np.ndarray) -> None:
        """Give `rows` of `folded` what only the fit knew: how they stood apart from a fold-in of their old entries.

        That difference fades as new ratings outnumber the old. Whatever comes out of both fold-ins alike does not
        depend on the entries at all (a row's trend in time, a part made from its features), and stays as it was.
        """
        form, train = self.fitted.form, self._training_ratings("update needs").by_user
        if side == "user":
            own, entries, other = form.users.take(before), _rows(train, before), form.items
        else:
            own, entries, other = form.items.take(before), _columns(train, before, self.n_jobs), form.users
        again = self._fold_in(entries, side, other)
        share = (entries.counts + _CONTEXT_RATINGS) / (counts + _CONTEXT_RATINGS)
        for name in ("rows", "biases"):
            new, old, refolded = getattr(folded, name), getattr(own, name), getattr(again, name)
            shifted = new[rows] + ((old - refolded).T * share).T
            new[rows] = np.where(new[rows] == refolded, old, shifted)
        for name, extra in folded.extras.items():
            extra[rows] = np.where(extra[rows] == again.extras[name], own.extras[name], extra[rows])


def _sources(old_ids: np.ndarray, index: IdIndex) -> np.ndarray:
    """The old position of each id, -1 for a new one."""
    if len(index) == len(old_ids):
        return np.arange(len(index), dtype=np.int32)
    sources = np.full(len(index), -1, np.int32)
    sources[index.look_up(old_ids)] = np.arange(len(old_ids))
    return sources


def _items_due(old: Ratings, ratings: Ratings, added: SparseRows, sources: np.ndarray, of_counts: bool) -> np.ndarray:
    """The mask of the items to fit again.

    A large batch reaches nearly every item, and barely moves those with many ratings. They wait until their number
    of ratings passes the next of a series of marks, so none falls further behind than one step, however ratings arrive.
    A model of counts learns from that very number, so its items never wait.
    """
    touched, counts = (added.column_counts > 0) | (sources < 0), ratings.by_user.column_counts
    if of_counts or counts[touched].sum() <= _AFFORDABLE_RATINGS:
        return touched
    before = np.where(sources < 0, 0, old.by_user.column_counts[sources])
    marks_before, marks = (np.log(np.maximum(each, 1)) // np.log(_GROWTH) for each in (before, counts))
    has_replaced = before + added.column_counts > counts
    return touched & ((before < _SETTLED_RATINGS) | (marks > marks_before) | has_replaced)


def _placed(side: Side, sources: np.ndarray, rows: np.ndarray, new: Side) -> Side:
    """A copy of a side at its new positions, with `new` in `rows`."""
    placed = side.take(sources)
    placed.rows[rows], placed.biases[rows] = new.rows, new.biases
    for name, extra in placed.extras.items():
        extra[rows] = new.extras[name]
    return placed


def _rows(entries: SparseRows, rows: np.ndarray) -> SparseRows:
    """`take_rows` for ascending rows, which is quicker where they are many."""
    if 8 * len(rows) < entries.n_rows:
        return entries.take_rows(rows)
    if len(rows) == entries.n_rows:
        return entries
    keep = np.zeros(entries.n_rows, bool)
    keep[rows] = True
    kept = entries.select(np.repeat(keep, entries.counts))
    return replace(kept, indptr=np.append(kept.indptr[rows], len(kept)))


def _renumbered(entries: SparseRows, columns: np.ndarray, n_columns: int) -> SparseRows:
    """The entries with column c at columns[c], which ascend but for -1: those entries go."""
    indptr, places = layout.in_columns(entries.indptr, entries.indices, columns)
    indices = gather(columns, bits(gather(entries.indices, places)))
    weights, times = (None if extra is None else gather(extra, places) for extra in (entries.weights, entries.times))
    return SparseRows(indptr, indices, gather(entries.values, places), n_columns, weights, times)


def _columns(entries: SparseRows, columns: np.ndarray, n_jobs: int | None) -> SparseRows:
    """These ascending columns, as rows."""
    table = np.full(entries.n_columns, -1, np.int32)
    table[columns] = np.arange(len(columns))
    return _renumbered(entries, table, len(columns)).transposed(n_jobs)
