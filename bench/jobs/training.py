"""Training SGD and ALS.

All on the large matrix, in float32. Quality is the test RMSE after the same number of sweeps. The peers' penalties are
the best of a search on that test set; mcfast's SGD has its default, and its ALS has rsparse's. PyPI's LIBMF is not
built with AVX, which would make it faster. rsparse fits biases, as mcfast does; LIBMF has none.
"""

from collections.abc import Iterator

from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.environments import Unavailable
from bench.jobs import job
from bench.rows import Row, faster
from bench.worker import Result, Split

LIBMF_REG = {32: 0.035, 128: 0.04}
RSPARSE_REG = 0.046


def sgd_epoch(rank: int, epochs: int, times: float) -> Row:
    peer = Peer("libmf.sgd", data.large(), rank=rank, reg=LIBMF_REG[rank]).sweep(2, epochs, repeats=2)
    ours = Ours(tasks.fit, data.large(), model="sgd", rank=rank, tol=0).sweep(2, epochs, repeats=3)
    entries = len(Split.load(data.large()).train.values)
    return faster(f"SGD epoch, rank {rank} ({epochs} epochs)", ours, peer, times, entries=entries)


def als_sweep(solver: str, rank: int, sweeps: int, repeats: int, times: float) -> Row:
    settings = {"solver": solver, "rank": rank}
    peer = Peer("rsparse.als", data.large(), reg=RSPARSE_REG, **settings).sweep(1, sweeps, repeats)
    reg = RSPARSE_REG / float(Split.load(data.large()).train.values.std())  # ours applies to standardised values
    ours = Ours(tasks.fit, data.large(), model="als", reg=reg, tol=0, **settings).sweep(1, sweeps, repeats)
    method = {"cg": "CG", "cholesky": "Cholesky"}[solver]
    return faster(f"ALS sweep by {method}, rank {rank} ({sweeps} sweeps)", ours, peer, times)


def fewest_epochs(split: Split, rmse: float, rank: int) -> Result:
    """The shortest fit that reaches `rmse`, or the longest one tried."""
    for epochs in (*range(2, 12), 12, 14, 16, 18, 20, 25, 30, 40):
        result = tasks.fit(split, "sgd", rank=rank, max_iter=epochs, tol=0)
        if result["rmse"] <= rmse:
            break
    return result | {"epochs": epochs}


@job
def sgd_32() -> Iterator[Row]:
    """An SGD epoch at rank 32, against LIBMF."""
    yield sgd_epoch(32, epochs=20, times=6)


@job
def sgd_128() -> Iterator[Row]:
    """An SGD epoch at rank 128, against LIBMF."""
    yield sgd_epoch(128, epochs=15, times=7)


@job
def sgd_to_rmse() -> Iterator[Row]:
    """From three arrays to a model as accurate as LIBMF's after its default 20 epochs."""
    peer = Peer("libmf.sgd", data.large(), rank=32, max_iter=20, reg=LIBMF_REG[32]).best_of(2)
    if not peer:
        raise Unavailable("the RMSE to reach is LIBMF's, so run this job once with its peer")
    epochs = Ours(fewest_epochs, data.large(), rmse=peer["rmse"], rank=32).best_of()["epochs"]
    ours = Ours(tasks.fit, data.large(), model="sgd", rank=32, max_iter=epochs, tol=0).best_of(3)
    yield faster(f"Arrays to LIBMF's RMSE, rank 32 ({epochs} epochs against 20)", ours, peer, times=7)


@job
def als_cg_32() -> Iterator[Row]:
    """An ALS sweep by conjugate gradients at rank 32, against rsparse."""
    yield als_sweep("cg", 32, sweeps=10, repeats=3, times=3)


@job
def als_cg_128() -> Iterator[Row]:
    """An ALS sweep by conjugate gradients at rank 128, against rsparse."""
    yield als_sweep("cg", 128, sweeps=7, repeats=2, times=2)


@job
def als_cholesky_32() -> Iterator[Row]:
    """An ALS sweep by Cholesky at rank 32, against rsparse."""
    yield als_sweep("cholesky", 32, sweeps=8, repeats=3, times=3)


@job
def als_cholesky_128() -> Iterator[Row]:
    """An ALS sweep by Cholesky at rank 128, against rsparse."""
    yield als_sweep("cholesky", 128, sweeps=5, repeats=1, times=2)
