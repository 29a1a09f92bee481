"""Lists that give up some score for diversity and novelty, and the measures of both."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mcfast._checks import check_number
from mcfast._kernels import threads, topn
from mcfast._kernels.padding import padded_zeros
from mcfast.data.sparse import SparseRows
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.protocols import embedding_of, require_embedding
from mcfast.scoring.scorer import Filter, Lists, Users, blocks
from mcfast.serving.candidates import best_among
from mcfast.serving.fitted import Fitted

_CANDIDATES_A_PLACE, _LEAST_CANDIDATES = 10, 100
# A longer list is chosen a page at a time, each among the best candidates that are
# left, so that its time is linear.
_PAGE = 100
_POOL = _CANDIDATES_A_PLACE * _PAGE


@dataclass(frozen=True)
class Variety:
    diversity: float = 0.0
    novelty: float = 0.0

    def __post_init__(self) -> None:
        check_number("diversity", self.diversity, 0, 1)
        check_number("novelty", self.novelty, 0, 1)

    def __bool__(self) -> bool:
        return bool(self.diversity or self.novelty)


def best_items(
    fitted: Fitted,
    users: Users,
    n: int,
    skip: Filter,
    variety: Variety | None = None,
    among: SparseRows | None = None,
) -> Lists:
    """The scorer's own lists or, for some variety, a choice from longer ones. `among`
    has each user's candidates.
    """
    scorer, most = (
        fitted.scorer,
        users.n_items if among is None else int(among.counts.max(initial=1)),
    )
    n = min(n, most)

    def top(block: slice, n: int) -> Lists:
        if among is None:
            return scorer.top_n(users.take(block), n, skip.take(block), fitted.n_jobs)
        candidates = among.take_rows(np.arange(len(users))[block])
        return best_among(
            scorer, users.take(block), n, candidates, skip.take(block), fitted.n_jobs
        )

    if not variety or not len(users):
        return top(slice(None), n)
    # They play no part in novelty alone.
    directions = padded_zeros(users.n_items, 0, np.float32)
    if variety.diversity:
        directions = require_embedding(scorer, "item", fitted.entries).directions
    rarity = (
        surprisal(fitted.training_ratings("novelty needs").by_user)
        if variety.novelty
        else None
    )
    check_list_size(len(users), n)
    n_candidates = min(
        max(_CANDIDATES_A_PLACE * n, _LEAST_CANDIDATES), n + _POOL - _PAGE, most
    )
    items, scores = np.empty((len(users), n), np.int32), np.empty((len(users), n))
    for block in blocks(len(users), n_candidates):
        candidates, found = top(block, n_candidates)
        gains = _stretched(found, candidates >= 0)
        if rarity is not None:
            gains += variety.novelty * (
                _stretched(rarity[candidates], candidates >= 0) - gains
            )
        # Carbonell and Goldstein's greedy choice. At diversity=1 the gains still choose
        # the first item.
        gains = (max(1 - variety.diversity, 1e-4) * gains).astype(directions.dtype)
        chosen = _choose(
            gains, candidates, directions, variety.diversity, n, fitted.n_jobs
        )
        items[block] = np.where(
            chosen >= 0, np.take_along_axis(candidates, chosen, 1), -1
        )
        scores[block] = np.take_along_axis(found, chosen, 1)
    return items, scores


def _choose(
    gains: np.ndarray,
    candidates: np.ndarray,
    directions: np.ndarray,
    penalty: float,
    n: int,
    n_jobs: int | None,
) -> np.ndarray:
    """The places of `n` of each row's candidates, and -1 once none is left."""
    width, rows, pages = (
        min(candidates.shape[1], _POOL),
        np.arange(len(gains))[:, None],
        [],
    )
    # An empty place at the end fills the pool once the candidates have run out.
    gains, candidates = (
        np.hstack([gains, gains[:, :1]]),
        np.hstack([candidates, np.full_like(candidates[:, :1], -1)]),
    )
    pool = np.tile(np.arange(width), (len(gains), 1))
    for start in range(0, n, _PAGE):
        slots = np.empty((len(gains), min(_PAGE, n - start)), np.int32)
        n_threads = threads(n_jobs, slots.size * width * directions.shape[1])
        topn.diversify(
            gains[rows, pool],
            candidates[rows, pool],
            directions,
            penalty,
            slots,
            n_threads,
        )
        pages.append(np.where(slots >= 0, pool[rows, slots], -1))
        pool[rows, slots] = np.minimum(
            width + start + np.arange(slots.shape[1]), gains.shape[1] - 1
        )
    return np.hstack(pages)


def _stretched(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each row from 0 to 1, so that the trade means the same for any user and any
    scale.
    """
    values = np.where(present, values, np.where(present[:, :1], values[:, :1], 0))
    values -= values.min(axis=1, keepdims=True)
    highest = values.max(axis=1, keepdims=True)
    return values / np.where(highest > 0, highest, 1)


def surprisal(train: SparseRows) -> np.ndarray:
    """Each item's -log2 of the share of users who have it. An item that nobody has
    counts as one user's.
    """
    return np.log2(np.count_nonzero(train.counts) / np.maximum(train.column_counts, 1))


def variety_measures(fitted: Fitted, lists: np.ndarray) -> dict[str, float]:
    """Those of "diversity" and "novelty" that this model and these lists (item
    positions, -1 for none) define.
    """
    present, measures = lists >= 0, {}
    lengths = present.sum(axis=1)
    if lengths.max() > 1 and (
        embedding := embedding_of(fitted.scorer, "item", fitted.entries)
    ):
        # The cosines of all pairs add up to |sum of the directions|^2, less each
        # direction's own.
        sums = np.zeros((len(lists), embedding.directions.shape[1]))
        for items, filled in zip(lists.T, present.T, strict=True):
            sums += embedding.directions[items] * filled[:, None]
        cosines = np.einsum("ij,ij->i", sums, sums) - (
            embedding.has_direction[lists] & present
        ).sum(axis=1)
        measures["diversity"] = float(
            1 - np.mean(cosines[lengths > 1] / (lengths * (lengths - 1))[lengths > 1])
        )
    if lengths.any() and fitted.ratings is not None:
        measures["novelty"] = float(
            surprisal(fitted.ratings.by_user)[lists[present]].mean()
        )
    return measures
