"""How a `Blend` learns: which pairs are held out, the examples that they make, and
which parts are worth keeping.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast._kernels import distinct
from mcfast.data.blockwise import look_up
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import chosen_products, holds, picking
from mcfast.models.ensemble.blend import Blend, gains_of
from mcfast.models.ensemble.parts import Known
from mcfast.models.ensemble.ranker import Examples, Ranker
from mcfast.scoring.scorer import Filter, Users, blocks

# Pairs are held out of a sample of the users, of at most this size. More gained nothing
# on validation shares.
_MOST_USERS, _MOST_PAIRS = 16_000, 500_000
_MOST_RATINGS = 300_000  # since `BayesianMF` takes its share of the time
_LEAST_HITS = 300  # with fewer, the usual weights do as well as learned ones
_LEAST_HITS_TO_DROP = 2000  # with fewer, chance would decide which parts go
_LEAST_GAIN = 2e-4  # of a part that stays, in the logarithm of a hit's chance
_PILOT_USERS, _PILOT_STEPS, _LEAST_STEPS, _MOST_STEPS = 4000, 120, 200, 1200
_HITS_A_STEP = 30
_USERS_ALONE = 2500  # enough for the few signals of the factors alone
# Beside the shortlist, a few held-out and random items teach the ranker how to order
# the rest, at a small weight.
_N_MISSED, _N_RANDOM, _WEIGHT_OF_REST = 4, 12, 0.1


class HeldOut(NamedTuple):
    drawn: np.ndarray  # a mask of the entries
    users: np.ndarray  # the positions of those from whom they were drawn


def hold_out(
    entries: SparseRows, share: float, seed: int, of_ratings: bool
) -> HeldOut | None:
    """None if there are too few pairs to learn weights from."""
    users = np.random.default_rng(seed).permutation(np.flatnonzero(entries.counts > 1))[
        :_MOST_USERS
    ]
    most = _MOST_RATINGS if of_ratings else _MOST_PAIRS
    users = np.sort(
        users[: 1 + np.searchsorted(np.cumsum(entries.counts[users]), most)]
    ).astype(np.int32)
    if share * entries.counts[users].sum() < _LEAST_HITS:
        return None
    is_sampled = np.bincount(users, minlength=entries.n_rows).astype(np.int32)
    return HeldOut(
        entries.draw(share, seed % 2**63) & (look_up(is_sampled, entries.rows()) > 0),
        users,
    )


def learned(
    blend: Blend,
    users: Users,
    held_out: SparseRows,
    seed: int,
    n_jobs: int | None,
    prune: bool = True,
) -> Blend:
    """The blend with rankers that find the `held_out` entries of these users, and
    without parts that do not help.
    """
    hits = gains_of(held_out, blend.taste)
    if blend.taste is not None:
        hits = hits.with_values(blend.taste.hits(hits.values))
        hits = hits.select(hits.values > 0)
    judged = np.flatnonzero((hits.counts > 0) & (users.histories.counts > 0))
    users, hits = users.take(judged), hits.take_rows(judged)
    if len(hits) < _LEAST_HITS:
        return blend
    examples = _examples(blend, users, hits, True, seed, n_jobs)
    if prune and examples.n_hits >= _LEAST_HITS_TO_DROP:
        blend, examples = _without_idle_parts(
            blend, examples, users, hits, seed, n_jobs
        )
    few = np.arange(0, len(users), 1 + len(users) // _USERS_ALONE)
    alone = _examples(blend, users.take(few), hits.take_rows(few), False, seed, n_jobs)
    rankers = [
        _ranker(blend, its, blend.cases[k], seed, n_jobs)
        for k, its in ((0, alone), (-1, examples))
    ]
    shares = _shares(blend, rankers[-1], examples, n_jobs)
    # The parts that need them come last, and propose nothing.
    if Known.EVERYBODY in blend.cases:
        rows = slice(
            *(
                blend.rows_of(known)[-1].stop
                for known in (Known.HISTORIES, Known.EVERYBODY)
            )
        )
        rankers.insert(
            1,
            _ranker(blend, examples.without(rows, rows), Known.HISTORIES, seed, n_jobs),
        )
    return replace(blend, rankers=rankers, shares=shares)


def _ranker(
    blend: Blend, examples: Examples, known: Known, seed: int, n_jobs: int | None
) -> Ranker:
    usual = blend.usual_ranker(known)
    if examples.n_hits < _LEAST_HITS:
        return usual
    n_steps = (
        int(np.clip(examples.n_hits // _HITS_A_STEP, _LEAST_STEPS, _MOST_STEPS))
        if known
        else _LEAST_STEPS
    )
    return usual.learned(
        examples, np.flatnonzero(examples.targets.any(axis=1)), n_steps, seed, n_jobs
    )


def _examples(
    blend: Blend,
    users: Users,
    hits: SparseRows,
    with_histories: bool,
    seed: int,
    n_jobs: int | None,
) -> Examples:
    random = np.random.default_rng(seed)
    pieces: list[tuple[np.ndarray, ...]] = []
    for block in blocks(len(users), 2000):
        some, wanted = users.take(block), hits.take_rows(np.arange(len(users))[block])
        seen, rows = some.histories, np.arange(len(some), dtype=np.int32)
        short = blend.shortlist(
            blend.batch(some if with_histories else replace(some, entries=None), n_jobs)
        )
        listed = (
            short.items
            if with_histories
            else blend.propose(short.batch, 100, Filter(seen, rows))
        )
        items = np.hstack(
            [listed, _some_of(wanted, _N_MISSED, random), _random_items(seen, random)]
        )
        distinct.drop_repeats(items, users.n_items)
        n = listed.shape[1]
        n_known = n if with_histories else 0
        if not pieces:
            signals = np.empty(
                (len(short.signals), len(users), items.shape[1]), np.float32
            )
        signals[:, block, :n_known] = short.signals[:, :, :n_known]
        others = np.ascontiguousarray(items[:, n_known:])
        signals[:, block, n_known:] = blend.signals(short.batch, others, short.scales)[
            0
        ]
        targets = chosen_products(
            picking(rows, len(rows)), wanted, items, n_jobs=n_jobs
        )[0]
        # The rest is thinned alike in its hits and in its other items, which leaves
        # their odds as they are.
        thinning = _WEIGHT_OF_REST * np.minimum(1, _N_MISSED / wanted.counts)
        offsets = np.zeros_like(targets)
        offsets[:, n:-_N_RANDOM] = np.log(_WEIGHT_OF_REST)
        offsets[:, -_N_RANDOM:] = np.log(thinning * users.n_items / _N_RANDOM)[:, None]
        offsets[:, -_N_RANDOM:][targets[:, -_N_RANDOM:] > 0] = -np.inf
        offsets[items < 0] = -np.inf
        targets[:, n:-_N_RANDOM] *= _WEIGHT_OF_REST
        targets[:, -_N_RANDOM:] = 0
        pieces.append((short.context, offsets, targets))
    return Examples(signals, *map(np.concatenate, zip(*pieces, strict=True)))


def _some_of(entries: SparseRows, n: int, random: np.random.Generator) -> np.ndarray:
    """Up to `n` evenly spaced columns of each row, none of which is empty. A short
    row's are repeated.
    """
    places = (
        (random.random((entries.n_rows, 1)) + np.arange(n))
        / n
        * entries.counts[:, None]
    )
    return entries.indices[entries.indptr[:-1, None] + places.astype(np.int64)]


def _random_items(seen: SparseRows, random: np.random.Generator) -> np.ndarray:
    items = random.integers(
        seen.n_columns, size=(seen.n_rows, _N_RANDOM), dtype=np.int32
    )
    return np.where(holds(seen, np.arange(seen.n_rows), items, 1), -1, items)


def _without_idle_parts(
    blend: Blend,
    examples: Examples,
    users: Users,
    hits: SparseRows,
    seed: int,
    n_jobs: int | None,
) -> tuple[Blend, Examples]:
    """From the last part on, drop each without which a short run on some users surely
    does as well on the others.
    """
    with_hits = np.flatnonzero(examples.targets.any(axis=1))
    with_hits = with_hits[:: 1 + len(with_hits) // _PILOT_USERS]
    sample, usual = examples.of_users(with_hits), blend.usual_ranker(Known.EVERYBODY)
    is_check, n_signals = np.arange(len(sample)) % 2 == 0, len(sample.signals)

    def losses(muted: np.ndarray) -> np.ndarray:
        pilot = usual.learned(
            sample, np.flatnonzero(~is_check), _PILOT_STEPS, seed, n_jobs, muted
        )
        return (
            pilot.losses(sample, n_jobs)[is_check]
            / sample.targets[is_check].sum(axis=1).mean()
        )

    muted, fewer = np.zeros(n_signals + sample.context.shape[1], bool), blend
    kept = losses(muted)
    for k in reversed(range(1, len(blend.parts))):
        also = muted.copy()
        also[:n_signals] |= blend.without_part(k)[1]
        # The scales of its signals.
        also[n_signals:][blend.rows_of(Known.EVERYBODY)[k]] = True
        gains = (without := losses(also)) - kept
        if gains.mean() + gains.std() / np.sqrt(len(gains)) < _LEAST_GAIN:
            fewer, muted, kept = fewer.without_part(k)[0], also, without
    fewer = replace(fewer, rankers=fewer.rankers[: len(fewer.cases)])
    # The shortlists have changed.
    if any(part.n_proposed and part not in fewer.parts for part in blend.parts):
        return fewer, _examples(fewer, users, hits, True, seed, n_jobs)
    return fewer, examples.without(
        muted[:n_signals], muted[n_signals:]
    ) if muted.any() else examples


def _shares(
    blend: Blend, ranker: Ranker, examples: Examples, n_jobs: int | None
) -> np.ndarray:
    """How much the order of the shortlists changes without each part's signals, as
    shares of the whole.
    """
    sample = examples.of_users(np.arange(0, len(examples), 1 + len(examples) // 500))
    logits, changes = ranker.score(sample.signals, sample.context, n_jobs), []
    for rows in blend.rows_of(Known.EVERYBODY):
        signals = sample.signals.copy()
        signals[rows] = ranker.centres[rows, None, None]
        change = np.ma.array(
            logits - ranker.score(signals, sample.context, n_jobs),
            mask=sample.offsets != 0,
        )
        changes.append(change.std(axis=1).mean() + 1e-9)
    return np.array(changes) / np.sum(changes)
