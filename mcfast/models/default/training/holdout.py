"""Which entries to hide from the sources, so that the rankers learn to find them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast._kernels import layout
from mcfast.data.blockwise import Sharded, look_up
from mcfast.data.event_types import conversion_rates, has_types
from mcfast.data.events import totals
from mcfast.data.sparse import SparseRows
from mcfast.data.splits import from_first_marked, targets_of_pairs
from mcfast.data.timeline import by_pair, known_times, visits_ago
from mcfast.models.default.feedback import ExplicitFeedback
from mcfast.models.default.settings import Settings
from mcfast.models.default.sources.base import Log
from mcfast.scoring.scorer import Users


class HoldOut(NamedTuple):
    log: Log  # what the sources may learn from
    users: Users  # with their histories in that log
    hits: SparseRows  # for each of those users, how much each hidden item counts


def hold_out_pairs(
    log: Log, share: float, settings: Settings, seed: int
) -> HoldOut | None:
    """Hide a random share of some users' pairs. None if that would be too few.

    With a target only its events are hidden, and those that led up to them stay.
    """
    entries = log.entries
    wanted = log.feedback.of_target(entries)
    rng = np.random.default_rng(seed)
    users = np.flatnonzero((entries.counts > 1) & (wanted.counts > 0))
    users = rng.permutation(users)[: settings.held_out_users]
    most_pairs = (
        settings.held_out_users_ratings
        if isinstance(log.feedback, ExplicitFeedback)
        else settings.held_out_users_pairs
    )
    n_users = 1 + np.searchsorted(np.cumsum(entries.counts[users]), most_pairs)
    users = np.sort(users[:n_users]).astype(np.int32)
    if share * wanted.counts[users].sum() < settings.least_hits:
        return None
    is_sampled = np.bincount(users, minlength=entries.n_rows).astype(np.int32)
    is_hidden = entries.draw(share, seed % 2**63)
    is_hidden = is_hidden & (look_up(is_sampled, entries.rows()) > 0)
    hits = log.feedback.relevance(entries.select(is_hidden).take_rows(users))
    train = events = entries.select(~is_hidden)
    if entries.types is not None:
        bits = log.feedback.target_bits
        events = log.all_events.select(
            ~targets_of_pairs(log.all_events, is_hidden, bits)
        )
        train = totals(events)
    if isinstance(train, Sharded):
        # On a cluster, only these users' entries come to this process.
        rows = np.arange(len(users), dtype=np.int32)
        histories = Users(users, train.take_rows(users), rows, entries.n_columns)
    else:
        histories = Users(users, train, users, entries.n_columns, events=events)
    return HoldOut(replace(log, entries=train, all_events=events), histories, hits)


def hold_out_future(
    log: Log, cutoff: float | None, settings: Settings, seed: int
) -> HoldOut | None:
    """Hide the events from the cutoff on or, without one, each user's last visits."""
    events = log.events
    rng = np.random.default_rng(seed)
    if cutoff is not None:
        is_hidden = known_times(events) >= cutoff
    else:
        is_hidden = (
            _from_last_targets(events, log.feedback.target_bits, settings)
            if log.feedback.target_bits
            else _last_visits(events, settings)
        )
        if isinstance(log.feedback, ExplicitFeedback):
            is_hidden |= events.draw(settings.random_share_of_ratings, seed % 2**63)
        # The users who will not be examples keep all their events.
        asked = rng.permutation(np.unique(events.rows()[is_hidden]))
        is_hidden &= np.isin(events.rows(), asked[: settings.future_users])
    if is_hidden.all():
        return None
    past = events.select(~is_hidden)
    train = by_pair(past)
    future = by_pair(events.select(is_hidden))
    # No list could hold an item that came later.
    future = future.select(train.column_counts[future.indices] > 0)
    users = np.flatnonzero((future.counts > 0) & (train.counts > 0))
    users = rng.permutation(users)[: settings.future_users]
    users = np.sort(users).astype(np.int32)
    hits = log.feedback.relevance(future.take_rows(users))
    if log.feedback.target_bits and len(hits) < settings.wanted_hits:
        weight = 1 - len(hits) / settings.wanted_hits
        hits = _with_near_hits(future, train, log, weight).take_rows(users)
    if cutoff is not None and log.half_life is not None and len(hits):
        # A list is for the time just ahead, so a hit counts less the later it comes.
        delays = (known_times(hits) - cutoff) / log.half_life
        weights = 1 / (1 + delays / settings.hit_half_lives)
        hits = hits.with_values(
            (hits.values * weights / weights.mean()).astype(np.float32)
        )
    return HoldOut(
        replace(log, entries=train, all_events=past),
        Users(users, train, users, train.n_columns, events=past),
        hits,
    )


def _with_near_hits(
    future: SparseRows, past: SparseRows, log: Log, weight: float
) -> SparseRows:
    """The pairs of the target as hits of 1, and others at their conversion rates.

    A rare target alone would give the ranker too few examples.
    """
    target_bits = log.feedback.target_bits
    rates = weight * conversion_rates(past, log.types, target_bits)
    masks = np.array([has_types(future, bit) for bit in log.types])
    values = np.max(rates[:, None] * masks, axis=0)
    owned = log.feedback.of_target(past)
    _, is_owned = layout.locate(
        owned.indptr, owned.indices, future.rows(), future.indices
    )
    values[is_owned] = 0
    values[has_types(future, target_bits)] = 1
    hits = replace(future, values=values.astype(np.float32), weights=None)
    return hits.select(values > 0)


def _last_visits(events: SparseRows, settings: Settings) -> np.ndarray:
    """The mask of each user's last visits: one, or up to a fifth of them.

    A user with one visit keeps it.
    """
    ago = visits_ago(events)
    active = events.counts > 0
    n_visits = np.ones(events.n_rows, np.int32)
    n_visits[active] += np.maximum.reduceat(ago, events.indptr[:-1][active])
    n_wanted = math.ceil(settings.wanted_hits / np.count_nonzero(ago == 0))
    n_hidden = np.clip(n_visits // 5, 1, min(n_wanted, settings.most_visits))
    return ago < (n_hidden * (n_visits > 1)).repeat(events.counts)


def _from_last_targets(
    events: SparseRows, target_bits: int, settings: Settings
) -> np.ndarray:
    """The mask of each user's last visits with a target, and of all events after them.

    A user's first visit stays.
    """
    is_target = has_types(events, target_bits)
    targets = events.select(is_target)
    if not len(targets):
        return is_target
    is_last = is_target.copy()
    is_last[is_target] = _last_visits(targets, settings) | (visits_ago(targets) == 0)
    times = known_times(events)
    starts = np.full(events.n_rows, np.inf)
    np.minimum.at(starts, events.rows(), times)
    is_last &= times > starts[events.rows()]
    return from_first_marked(is_last, times, events.rows())
