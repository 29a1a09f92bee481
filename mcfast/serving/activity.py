"""How much each user is about to pick, whatever the item."""

from __future__ import annotations

import numpy as np

from mcfast.data.event_types import of_types
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import bounded_scales, by_pair, known_times, present

# The regression learns to predict this latest share of the events.
_FUTURE_SHARE = 0.15
# Half-lives, as shares of the log's span.
_HALF_LIVES = (np.inf, 1 / 4, 1 / 16, 1 / 64)
# With fewer users who come back, it would follow chance.
_LEAST_RETURNING = 50
_MOST_EXAMPLES = 100_000


def expected_activity(ratings: Ratings) -> np.ndarray:
    """Each user's expected number of picks, where the average user's is 1.

    With times it is a Poisson regression on the user's recent items and visits. Without
    them it follows the length of the history.
    """
    activity = None
    if ratings.events.times is not None and not ratings.is_thinned:
        activity = _by_regression(ratings.events, ratings.target_bits)
    if activity is None:
        # Those who have no target yet may still reach one.
        rate = (len(ratings.seen) + 1) / (len(ratings) + 1)
        activity = ratings.seen.counts + rate * np.maximum(ratings.by_user.counts, 1)
    return activity / activity.mean()


def _by_regression(events: SparseRows, target_bits: int) -> np.ndarray | None:
    from sklearn.linear_model import PoissonRegressor

    times = known_times(events)
    now = present(events)
    dated = times[~np.isnan(events.times)] if events.times is not None else times
    if not len(dated):
        return None
    start, cutoff = np.quantile(dated, [0.01, 1 - _FUTURE_SHARE])
    past = events.select(times < cutoff)
    picks = by_pair(of_types(events.select(times >= cutoff), target_bits)).counts
    known = np.flatnonzero(past.counts)
    known = known[:: 1 + len(known) // _MOST_EXAMPLES]
    if np.count_nonzero(picks[known]) < _LEAST_RETURNING or not now > start:
        return None
    picks = (picks * bounded_scales(picks))[known]
    inputs = _features(past.take_rows(known), cutoff, now - start, target_bits)
    regression = PoissonRegressor(alpha=0.01, solver="newton-cholesky")
    regression.fit(inputs, picks / picks.mean())
    # A user far beyond all the examples counts as the most active of them.
    latest = _features(events, now, now - start, target_bits)
    return regression.predict(np.minimum(latest, inputs.max(axis=0)))


def _features(
    events: SparseRows, now: float, span: float, target_bits: int
) -> np.ndarray:
    """The logarithms of each user's items, visits and targets, at each half-life."""
    times = known_times(events)
    rows = events.rows()
    order = np.lexsort((times, rows))
    starts_visit = np.ones(len(events), bool)
    starts_visit[order[1:]] = (np.diff(rows[order]) != 0) | (
        times[order][1:] != times[order][:-1]
    )
    counted = [by_pair(events), events.select(starts_visit)]
    if target_bits:
        counted.append(by_pair(of_types(events, target_bits)))
    sums = []
    for entries in counted:
        ages = now - known_times(entries).clip(now - 10 * span, now)
        for half_life in _HALF_LIVES:
            sums.append(entries.row_sums(np.exp2(-ages / (span * half_life))))
    return np.log1p(np.column_stack(sums))
