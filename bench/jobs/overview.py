"""Accuracy against time.

Each library fits MovieLens 1M at several settings. mcfast's models have their defaults.
LIBMF and rsparse have rank 32 and the best penalty of a search on this test set. myFM
needs no penalty, and uses one thread. It has rank 16 and a prior for each side, and
needs about 200 sweeps.
"""

from collections.abc import Iterator

from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.rows import Row, duration

LIBMF_REG, RSPARSE_REG = 0.07, 0.07


@job
def accuracy_and_time() -> Iterator[Row]:
    """Fits of MovieLens 1M."""
    split = data.movielens_1m()
    for model in ("BayesianMF", "SVDpp", "SGD", "ALS"):
        result = Ours(tasks.fit, split, model=model).best_of(3)
        yield Row(
            f"`{model}`",
            mcfast=duration(result),
            mcfast_quality=f"RMSE {result['rmse']:.4f}",
        )
    for peer, sweeps in (
        (Peer("libmf.sgd", split, rank=32, reg=LIBMF_REG), (10, 20, 60)),
        (Peer("rsparse.als", split, rank=32, reg=RSPARSE_REG, solver="cg"), (3, 6, 20)),
        (Peer("myfm.gibbs", split, rank=16), (40, 200)),
    ):
        # A peer's first fit also loads its libraries, so it is left out.
        for n, result in zip(
            sweeps,
            peer.results([{"max_iter": n} for n in (1, *sweeps)])[1:],
            strict=False,
        ):
            yield Row(
                f"{n} sweeps",
                result["name"],
                duration(result),
                peer_quality=f"RMSE {result['rmse']:.4f}",
            )
