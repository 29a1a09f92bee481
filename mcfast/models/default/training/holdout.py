"""Which entries to hide from the sources, so that the rankers learn to find them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast.data.blockwise import Sharded, look_up
from mcfast.data.sparse import SparseRows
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
    """Hide a random share of some users' pairs. None if that would be too few."""
    entries = log.entries
    rng = np.random.default_rng(seed)
    users = rng.permutation(np.flatnonzero(entries.counts > 1))[
        : settings.held_out_users
    ]
    most_pairs = (
        settings.held_out_users_ratings
        if isinstance(log.feedback, ExplicitFeedback)
        else settings.held_out_users_pairs
    )
    n_users = 1 + np.searchsorted(np.cumsum(entries.counts[users]), most_pairs)
    users = np.sort(users[:n_users]).astype(np.int32)
    if share * entries.counts[users].sum() < settings.least_hits:
        return None
    is_sampled = np.bincount(users, minlength=entries.n_rows).astype(np.int32)
    is_hidden = entries.draw(share, seed % 2**63)
    is_hidden = is_hidden & (look_up(is_sampled, entries.rows()) > 0)
    train = entries.select(~is_hidden)
    if isinstance(train, Sharded):
        # On a cluster, only these users' entries come to this process.
        rows = np.arange(len(users), dtype=np.int32)
        histories = Users(users, train.take_rows(users), rows, entries.n_columns)
    else:
        histories = Users(users, train, users, entries.n_columns)
    return HoldOut(
        replace(log, entries=train, all_events=train),
        histories,
        log.feedback.relevance(entries.select(is_hidden).take_rows(users)),
    )


def hold_out_future(
    log: Log, cutoff: float | None, settings: Settings, seed: int
) -> HoldOut | None:
    """Hide the events from the cutoff on or, without one, each user's last visits."""
    events = log.events
    rng = np.random.default_rng(seed)
    if cutoff is not None:
        is_hidden = known_times(events) >= cutoff
    else:
        is_hidden = _last_visits(events, settings)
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


def _last_visits(events: SparseRows, settings: Settings) -> np.ndarray:
    """The mask of each user's last visits: one of two, and of more at most a fifth."""
    ago = visits_ago(events)
    active = events.counts > 0
    n_visits = np.ones(events.n_rows, np.int32)
    n_visits[active] += np.maximum.reduceat(ago, events.indptr[:-1][active])
    n_wanted = math.ceil(settings.wanted_hits / np.count_nonzero(ago == 0))
    n_hidden = np.clip(n_visits // 5, 1, min(n_wanted, settings.most_visits))
    return ago < (n_hidden * (n_visits > 1)).repeat(events.counts)
