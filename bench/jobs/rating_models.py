"""SVD++ and the other models of ratings.

Accuracy is the test RMSE at default settings: on MovieLens 100K the mean over the
published folds u1 to u5, and on 1M on a random tenth of the ratings. `KernelRefit` and
`NeuralSVD` stand beside their default base, `ALS`. Surprise runs on one thread. The
quality beside an epoch's time is that of four epochs, on both sides.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.rows import Row, at_most, duration, faster, slower

# Each model, and the one that it stands beside.
REFERENCES = {
    "SVDpp": "SGD",
    "GaussianPLSA": "Baseline",
    "ImputedSVD": "Baseline",
    "KernelRefit": "ALS",
    "NeuralSVD": "ALS",
}


def defaults(name: str, splits: list[Path], svdpp_limit: float) -> Iterator[Row]:
    models = sorted({*REFERENCES, *REFERENCES.values()})
    by_split = [
        Ours(tasks.fit, split).results([{"model": model} for model in models])
        for split in splits
    ]
    means = {
        model: {
            key: mean(result[key] for result in results) for key in ("rmse", "seconds")
        }
        for model, results in zip(models, zip(*by_split, strict=True), strict=True)
    }
    for model, reference in REFERENCES.items():
        what, rmse, other = (
            f"`{model}`, {name}",
            means[model]["rmse"],
            means[reference]["rmse"],
        )
        limit = {"SVDpp": min(svdpp_limit, other), "GaussianPLSA": other}.get(model)
        yield (Row(what) if limit is None else at_most(what, rmse, limit))._replace(
            peer=f"`{reference}`",
            peer_figure=duration(means[reference]),
            mcfast=duration(means[model]),
            peer_quality=f"RMSE {other:.4f}",
            mcfast_quality=f"RMSE {rmse:.4f} ({rmse - other:+.4f})",
        )


@job
def svdpp_epoch() -> Iterator[Row]:
    """An SVD++ epoch on MovieLens 1M at rank 20, against Surprise."""
    peer = Peer("surprise.svdpp", data.movielens_1m(), rank=20).sweep(1, 4)
    ours = Ours(tasks.fit, data.movielens_1m(), model="SVDpp", rank=20, tol=0)
    result = ours.sweep(2, 22, repeats=3) | {
        "rmse": ours.results([{"max_iter": 4}])[0]["rmse"]
    }
    yield faster("`SVDpp` epoch, MovieLens 1M, rank 20", result, peer, times=500)


@job
def svdpp_large() -> Iterator[Row]:
    """An SVD++ epoch against an SGD epoch, on the large matrix at rank 32."""
    ours, sgd = (
        Ours(tasks.fit, data.large(), model=model, tol=0).sweep(2, 14, repeats=2)
        for model in ("SVDpp", "SGD")
    )
    yield slower(
        "`SVDpp` epoch, large matrix, rank 32", ours, sgd | {"name": "`SGD`"}, times=4
    )


@job
def models_100k() -> Iterator[Row]:
    """SVDpp, GaussianPLSA, ImputedSVD, KernelRefit and NeuralSVD on MovieLens 100K."""
    yield from defaults(
        "MovieLens 100K",
        [data.movielens_100k(fold) for fold in range(1, 6)],
        svdpp_limit=0.912,
    )


@job
def models_1m() -> Iterator[Row]:
    """The same on MovieLens 1M."""
    yield from defaults("MovieLens 1M", [data.movielens_1m()], svdpp_limit=0.848)
