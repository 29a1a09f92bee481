"""The default model.

`mcfast.fit` with no arguments, timed from three arrays to the fitted model. myFM samples on one thread.
"""

from collections.abc import Iterator

from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.rows import Row, at_most, faster


@job
def bayesian_1m() -> Iterator[Row]:
    """The default fit of MovieLens 1M, against 40 sweeps of myFM at rank 32."""
    peer = Peer("myfm.gibbs", data.movielens_1m(), rank=32, max_iter=40).best_of()
    ours = Ours(tasks.fit, data.movielens_1m()).best_of(3)
    yield faster("Default fit, MovieLens 1M", ours, peer, times=20)
    yield at_most("RMSE, MovieLens 1M", ours["rmse"], 0.818)
