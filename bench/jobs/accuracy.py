"""Accuracy of the factor models at default settings.

Test RMSE: on MovieLens 100K the mean over the published folds u1 to u5, and elsewhere
on a random tenth of the ratings.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from bench import data, tasks
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import QUALITY, Row, at_most

MODELS = ("Baseline", "ALS", "SGD")


def defaults(
    name: str, splits: list[Path], limit: float | None = None
) -> Iterator[Row]:
    """Each model's mean RMSE over the splits. With no `limit`, ALS and SGD must beat
    `Baseline` or tie with it.
    """
    by_split = [
        Ours(tasks.fit, split).results([{"model": model} for model in MODELS])
        for split in splits
    ]
    baseline, *others = (
        mean(result["rmse"] for result in results)
        for results in zip(*by_split, strict=True)
    )
    yield Row(f"RMSE of `Baseline`, {name}", mcfast=f"{baseline:.4f}")
    for model, rmse in zip(MODELS[1:], others, strict=True):
        yield at_most(
            f"RMSE of `{model}`, {name}", rmse, limit or baseline + QUALITY["rmse"].tie
        )


@job
def defaults_100k() -> Iterator[Row]:
    """Baseline, ALS and SGD on MovieLens 100K."""
    yield from defaults(
        "MovieLens 100K",
        [data.movielens_100k(fold) for fold in range(1, 6)],
        limit=0.920,
    )


@job
def defaults_1m() -> Iterator[Row]:
    """Baseline, ALS and SGD on MovieLens 1M."""
    yield from defaults("MovieLens 1M", [data.movielens_1m()], limit=0.855)


@job
def defaults_sparse() -> Iterator[Row]:
    """Baseline, ALS and SGD on the very sparse MovieTweetings."""
    yield from defaults("MovieTweetings", [data.movietweetings()])
