"""Catches a model that is about to be scored on its training data, or on its past."""

from dataclasses import replace

import numpy as np

from mcfast._kernels import layout
from mcfast.data.ratings import Ratings
from mcfast.scoring.scorer import Users
from mcfast.serving.fitted import Fitted


def refuse_training_pairs(
    fitted: Fitted,
    test: Ratings,
    unless_all: bool = False,
    place: str = "the model's training data",
) -> None:
    """A pair that was rated again at another time is new. A model without its ratings
    cannot tell.

    With `unless_all`, a test that is exactly the training data passes: it is meant for
    a training score.
    """
    if fitted.ratings is None:
        return
    train = fitted.ratings.only_targets().by_user
    entries = test.by_user
    users = np.repeat(fitted.user_index.look_up(test.user_ids, "user"), entries.counts)
    items = fitted.item_index.look_up(test.item_ids, "item")[entries.indices]
    places, same = layout.locate(train.indptr, train.indices, users, items)
    if train.times is not None and entries.times is not None:
        same[same] = ~(np.abs(train.times[places[same]] - entries.times[same]) > 0)
    tolerated, n_tested = 0, len(test)
    if "counts" in (fitted.ratings.kind, test.kind):
        # People do come back to an item, so only a majority with the very same counts
        # shows a slip.
        same[same] = train.values[places[same]] == entries.values[same]
        tolerated = len(test) // 2
        if fitted.input_kind == "counts":  # which keeps no zeros
            n_tested = int(np.count_nonzero(entries.values))
    n_same = np.count_nonzero(same)
    if n_same <= tolerated or (unless_all and n_same == len(train) == n_tested):
        return
    first = [int(same.argmax())]
    user, item = (
        fitted.user_index.labels[users[first]].tolist()[0],
        fitted.item_index.labels[items[first]].tolist()[0],
    )
    raise ValueError(
        f"{n_same:,} of these {len(test):,} pairs are in {place}, "
        f"such as (user {user!r}, item "
        f"{item!r}), so the score would mislead. Split before fitting, or pass "
        "allow_training_pairs=True"
    )


def refuse_history_pairs(fitted: Fitted, test: Ratings, users: Users) -> None:
    """The same for the histories of the test's users, in their order."""
    histories = Ratings.from_parts(
        test.user_index,
        fitted.item_index,
        users.histories,
        "counts" if fitted.holds_counts else "ratings",
        events=users.events and users.events.take_rows(users.rows),
        event_types=fitted.event_types,
    )
    as_training = replace(fitted, user_index=test.user_index, ratings=histories)
    refuse_training_pairs(as_training, test, place="the history")


def is_interleaved(train: Ratings, test: Ratings) -> bool:
    """Whether the test's events lie among the training ones, as after a random split.

    That is so if over a quarter come before their user's last training event. After a
    split by time none do.
    """
    events = train.by_user
    tested = test.by_user
    if events.times is None or tested.times is None:
        return False
    active = events.counts > 0
    # The last place is for users with no training event.
    last_times = np.full(events.n_rows + 1, np.nan)
    last_times[:-1][active] = np.fmax.reduceat(events.times, events.indptr[:-1][active])
    users = train.user_index.look_up(test.user_ids, "user").repeat(tested.counts)
    return bool(np.mean(tested.times < last_times[users]) > 0.25)


def refuse_test_of_the_past(fitted: Fitted, test: Ratings) -> None:
    """Lists of what comes next cannot be judged by earlier events."""
    if fitted.ratings is None or not fitted.lists_follow_time:
        return
    if is_interleaved(fitted.ratings, test):
        raise ValueError(
            "these test events lie among the training events in time, as after a "
            "random split, and this model lists what comes next, so the score would "
            "mislead. Split by time instead, or read the training data with time=False"
        )
