"""Whole default fits.

From a frame of user, item and rating to the fitted model, beside release 0.1.0 on the
same instruction set. A target is met only if the test RMSE is within 0.1% of the
release's. Each time is the best of two or three fits.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import mcfast
from bench import data
from bench.contestants import Ours, Peer, Released, instruction_sets
from bench.jobs import job
from bench.jobs.counts import published
from bench.jobs.training import LIBMF_REG
from bench.rows import Row, faster
from bench.worker import Result, Split, timed


def fit_frame(split: Split, model: str) -> Result:
    frame = pd.DataFrame(
        dict(zip(("user", "item", "rating"), split.train, strict=True))
    )
    with warnings.catch_warnings(action="ignore"):
        mcfast.fit(frame[:2000], model)  # loads the lazy imports
    fitted, seconds = timed(lambda: mcfast.fit(frame, model))
    return {
        "seconds": seconds,
        "rmse": split.rmse(fitted.predict(split.test.users, split.test.items)),
    }


def beside_release(
    model: str, name: str, split: Path, times: float, repeats: int = 3
) -> Iterator[Row]:
    for isa in instruction_sets():
        ours, release = (
            who(fit_frame, split, model=model).best_of(repeats)
            for who in (Ours, Released)
        )
        yield faster(f"`{model}`, {name}", ours, release, times, rmse_share=0.001).on(
            isa
        )


@job
def sgd_fit() -> Iterator[Row]:
    """SGD on the large matrix, against 30 epochs of LIBMF."""
    peer = Peer(
        "libmf.sgd", data.large(), rank=32, max_iter=30, reg=LIBMF_REG[32]
    ).best_of(3)
    for isa in instruction_sets():
        yield faster(
            "`SGD`", Ours(fit_frame, data.large(), model="SGD").best_of(3), peer, 3.5
        ).on(isa)


@job
def large_fits() -> Iterator[Row]:
    """ALS and BayesianMF on the large matrix."""
    for model in ("ALS", "BayesianMF"):
        yield from beside_release(model, "the large matrix", data.large(), 2)


@job
def slow_fits() -> Iterator[Row]:
    """The slowest models of ratings, on MovieLens 1M."""
    for model in ("SoftImpute", "GaussianPLSA", "SVT", "BoxLowRank", "MinRank"):
        yield from beside_release(
            model, "MovieLens 1M", data.movielens_1m(), 3, repeats=2
        )


@job
def fits_on_two_threads() -> Iterator[Row]:
    """Two threads against one."""
    for model, name, split in (
        ("BayesianMF", "MovieLens 1M", data.movielens_1m()),
        ("ImplicitALS", "Gowalla", published("gowalla")),
        ("SGD", "the large matrix", data.large()),
    ):
        for isa in instruction_sets():
            one, two = (
                Ours(fit_frame, split, model=model, threads=n).best_of(4)["seconds"]
                for n in (1, 2)
            )
            row = faster(
                f"`{model}`, {name}",
                {"seconds": two},
                {"name": "mcfast, one thread", "seconds": one},
                1.9,
            )
            yield row.on(isa)
