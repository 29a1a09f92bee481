"""EASE.

Both libraries fit the 0/1 matrix of the training pairs with a penalty of 300, irspack
with two BLAS threads. The weights are compared on the first 100 items. The data sets
are MovieLens 1M and those of
[the models of counts](counts.md).
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mcfast
from bench import data
from bench.contestants import Ours, Peer, instruction_sets
from bench.jobs import counts, job
from bench.rows import Row, at_most, faster
from bench.worker import THREADS, Result, Split, best_time


def fit_ease(split: Split, reg: float | str, weights: str) -> Result:
    clicks = (split.matrix() > 0).astype(np.float64)
    model, seconds = best_time(lambda: mcfast.EASE(reg).fit(clicks), 2)
    np.save(weights, model.item_weights_[:100])
    return {"seconds": seconds}


def beside_irspack(name: str, split: Path) -> Iterator[Row]:
    our_file, their_file = (
        data.CACHE / f"ease-weights-{who}.npy" for who in ("mcfast", "irspack")
    )
    peer = Peer(
        "irspack.ease", split, blas_threads=THREADS, reg=300, weights=their_file
    ).best_of()
    auto = Ours(fit_ease, split, weights=our_file, reg="auto").best_of()
    for isa in instruction_sets():
        ours = Ours(fit_ease, split, weights=our_file, reg=300).best_of()
        yield faster(f"`EASE(reg=300)`, {name}", ours, peer, 2).on(isa)
    if peer:
        difference = np.abs(np.load(our_file) - np.load(their_file)).max()
        yield at_most("The largest difference of a weight", difference, 1e-3, "{:.0e}")
    yield Row("The same, choosing `reg`", mcfast=f"{auto['seconds']:.3g} s")


@job
def ease_1m() -> Iterator[Row]:
    """EASE on MovieLens 1M as clicks."""
    yield from beside_irspack("MovieLens 1M", data.movielens_1m())


@job
def ease_retail() -> Iterator[Row]:
    """EASE on a shop's invoices."""
    yield from beside_irspack("retail", counts.retail())


@job
def ease_lastfm() -> Iterator[Row]:
    """EASE on Last.fm, which has far more items than users."""
    yield from beside_irspack("Last.fm", counts.lastfm())
