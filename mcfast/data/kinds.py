"""Whether values are ratings or counts. Frames, arrays, sparse matrices, files and
clusters all ask here.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from mcfast.data.columns import name_words
from mcfast.data.levels import MAX_LEVELS, off_scale

KINDS = ("ratings", "counts")

_QUANTITY_WORDS = {"quantity", "qty"}
_COUNT_STEMS = (
    "count play playcount click view pageview purchase listen visit scrobble stream "
    "download order unit"
)
_COUNT_WORDS = {stem + end for stem in _COUNT_STEMS.split() for end in ("", "s")} | {
    "cnt",
    "frequency",
    "freq",
}
_RATING_WORDS = {"rating", "ratings", "score", "stars", "overall", "grade", "vote"}
_AMOUNT_WORDS = {
    "amount",
    "spend",
    "spent",
    "price",
    "cost",
    "revenue",
    "income",
    "sales",
    "rate",
    "mean",
    "avg",
}
# The shape of the values is trusted only with enough of them, and only in a matrix as
# empty as clicks leave it.
_MIN_VALUES, _MAX_DENSITY = 100, 0.3
# The 99th percentile over the median is 28 in Last.fm's plays and 20 in a retailer's
# quantities. It is under 2 in ratings, and 10 in a metro's passenger numbers, which are
# measurements to fill in.
_LONG_TAIL = 12


class Inference(NamedTuple):
    kind: str
    reason: str | None  # None if the kind was given


def kind_by_name(name: Hashable) -> str | None:
    words = name_words(name)
    if (_RATING_WORDS | _AMOUNT_WORDS).intersection(words):
        return "ratings"
    return (
        "counts"
        if may_hold_returns(name) or _COUNT_WORDS.intersection(words[-1:])
        else None
    )


def may_hold_returns(name: Hashable) -> bool:
    """On an invoice, a negative quantity is goods sent back. Any other negative count
    is a mistake.
    """
    return bool(_QUANTITY_WORDS.intersection(name_words(name)))


def infer_kind(sample: np.ndarray | None, name: Hashable, density: float) -> Inference:
    """From a `sample_of` the values (None if there are none), their column's name, and
    the share of cells observed.
    """
    if sample is None:
        return Inference("counts", "there are no values")
    if len(sample) and (sample == 1).all():
        return Inference("counts", "every value is 1")
    if kind := kind_by_name(name):
        return Inference(kind, f"the column of values is named {name!r}")
    if len(sample) >= _MIN_VALUES and density <= _MAX_DENSITY:
        if are_like_counts(sample):
            reason = "the values are whole numbers, mostly small and a few far larger"
            return Inference("counts", reason)
        # The lowest rating is never the usual one, but a mere view is the usual event.
        if np.mean(sample == 1) > 0.5 and sample.min() == 1:
            return Inference("counts", "most values are 1, and none is lower")
    return Inference("ratings", "the values do not look like counts")


def are_like_counts(sample: np.ndarray) -> bool:
    """Whole numbers with a long tail, or that thin out steadily from 1. Codes and typos
    are left out first.
    """
    if sample.min() < 0 or (sample % 1).any():
        return False
    sample = sample[~np.isin(sample, off_scale(sample))]
    levels, frequencies = np.unique(sample[sample > 0], return_counts=True)
    if len(levels) > MAX_LEVELS:
        median, high = np.quantile(sample[sample > 0], [0.5, 0.99])
        if high >= _LONG_TAIL * median:
            return True
    thins_out = (
        levels[:3].tolist() == [1, 2, 3]
        and frequencies[0] > frequencies[1] > frequencies[2]
    )
    # The top of a rating scale is used, whereas the upper part of the range of counts
    # is nearly empty.
    return bool(
        thins_out
        and sample.min() > 0
        and np.mean(sample == 1) > 0.1
        and np.mean(sample > 0.7 * levels[-1]) < 0.04
    )
