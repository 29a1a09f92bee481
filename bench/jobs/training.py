"""Training SGD and ALS.

All on the large matrix, in float32. Quality is the test RMSE after the same number of
sweeps. The peers' penalties are the best of a search on that test set; mcfast's SGD has
its default, and its ALS has rsparse's. LIBMF is built with AVX. rsparse fits biases, as
mcfast does; LIBMF has none.
"""

from collections.abc import Iterator

from bench import data, tasks
from bench.contestants import Ours, Peer, instruction_sets
from bench.jobs import job
from bench.rows import Row, faster
from bench.worker import Split

LIBMF_REG = {32: 0.035, 128: 0.04}
RSPARSE_REG = 0.046


def sgd_epoch(rank: int, epochs: int, times: float) -> Iterator[Row]:
    peer = Peer("libmf.sgd", data.large(), rank=rank, reg=LIBMF_REG[rank]).sweep(
        2, epochs, repeats=2
    )
    entries = len(Split.load(data.large()).train.values)
    for isa in instruction_sets():
        ours = Ours(tasks.fit, data.large(), model="sgd", rank=rank, tol=0).sweep(
            2, epochs, repeats=3
        )
        yield faster(f"An epoch, of {epochs}", ours, peer, times, entries=entries).on(
            isa
        )


def als_sweep(
    solver: str, rank: int, sweeps: int, repeats: int, times: float
) -> Iterator[Row]:
    settings = {"solver": solver, "rank": rank}
    peer = Peer("rsparse.als", data.large(), reg=RSPARSE_REG, **settings).sweep(
        1, sweeps, repeats
    )
    # Ours applies to standardised values.
    reg = RSPARSE_REG / float(Split.load(data.large()).train.values.std())
    for isa in instruction_sets():
        ours = Ours(
            tasks.fit, data.large(), model="als", reg=reg, tol=0, **settings
        ).sweep(1, sweeps, repeats)
        yield faster(f"A sweep, of {sweeps}", ours, peer, times).on(isa)


@job
def sgd_32() -> Iterator[Row]:
    """An SGD epoch at rank 32, against LIBMF."""
    yield from sgd_epoch(32, epochs=20, times=3)


@job
def sgd_128() -> Iterator[Row]:
    """An SGD epoch at rank 128, against LIBMF."""
    yield from sgd_epoch(128, epochs=15, times=2.5)


@job
def als_cg_32() -> Iterator[Row]:
    """An ALS sweep by conjugate gradients at rank 32, against rsparse."""
    yield from als_sweep("cg", 32, sweeps=10, repeats=2, times=3)


@job
def als_cg_128() -> Iterator[Row]:
    """An ALS sweep by conjugate gradients at rank 128, against rsparse."""
    yield from als_sweep("cg", 128, sweeps=7, repeats=2, times=2)


@job
def als_cholesky_32() -> Iterator[Row]:
    """An ALS sweep by Cholesky at rank 32, against rsparse."""
    yield from als_sweep("cholesky", 32, sweeps=8, repeats=2, times=3)


@job
def als_cholesky_128() -> Iterator[Row]:
    """An ALS sweep by Cholesky at rank 128, against rsparse."""
    yield from als_sweep("cholesky", 128, sweeps=5, repeats=1, times=2)
