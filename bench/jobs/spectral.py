"""Spectral models.

All in float64. Soft-Impute minimises 1/2 |P(R - A)|^2 + lambda |R|_* on the training
ratings minus their mean, with no biases and the rank capped at 50. rsparse runs to the
tolerance shown, and mcfast for the fewest steps that reach its objective; mcfast's time
includes building `Ratings` and the duality gap. The matrices to recover are products of
Gaussian factors, oversampling is entries over degrees of freedom, and errors are
relative, over the whole matrix. The published figures are table 5.1 of Cai, Candes and
Shen (2010). "Plain SciPy" is the same algorithm in `bench/peers/scipy.py`.
"""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mcfast
from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.environments import Unavailable
from bench.jobs import job
from bench.rows import Row, at_least, at_most, duration, faster
from bench.tasks import peak_bytes
from bench.worker import Entries, Result, Split, best_time, timed
from mcfast.data.synthetic import low_rank_sample

CONVEX = {
    "SoftImpute": {},
    'SoftImpute, solver="svd"': {"solver": "svd"},
    "PFBS": {},
    "APG": {},
    "FPC": {},
    "ADMM": {},
}
# size, rank, oversampling, iterations, error
SVT_TABLE = [
    (1000, 10, 6, 117, 1.64e-4),
    (1000, 50, 4, 114, 1.59e-4),
    (1000, 100, 3, 129, 1.68e-4),
    (5000, 10, 6, 123, 1.73e-4),
    (10_000, 10, 6, 123, 1.73e-4),
    (30_000, 10, 6, 125, 1.73e-4),
]
FIRST_ROW = {"size": 1000, "true_rank": 10, "oversampling": 6}


def centred(split: Split) -> Entries:
    values = split.train.values.astype(np.float64)
    return split.train._replace(values=values - values.mean())


def minimise(split: Split, model: str, repeats: int = 1, **parameters: Any) -> Result:
    entries = centred(split)
    tasks.warm_up(split, model, max_iter=2, reg=parameters["reg"])
    fitted, seconds = best_time(
        lambda: tasks.fit_arrays(entries, model, biases=False, **parameters), repeats
    )
    return {
        "seconds": seconds,
        "objective": fitted.objective_,
        "steps": fitted.n_iter_,
        "gap": fitted.gap_,
    }


def reach(split: Split, objective: float, repeats: int, **parameters: Any) -> Result:
    """The shortest fit of SoftImpute that reaches `objective`, or the longest one
    tried.
    """
    history = tasks.fit_arrays(
        centred(split), "softimpute", biases=False, max_iter=30, tol=0, **parameters
    ).history_
    steps = 1 + int(np.argmax(np.append(history["objective"][:-1] <= objective, True)))
    return minimise(split, "softimpute", repeats, max_iter=steps, tol=0, **parameters)


def recover(
    _: None,
    model: str,
    size: int,
    true_rank: int,
    oversampling: float,
    condition: float | None = None,
    seed: int = 0,
    **parameters: Any,
) -> Result:
    mcfast.fit(np.ones((4, 4)), model)
    sample = low_rank_sample(
        (size, size),
        true_rank,
        oversampling=oversampling,
        condition=condition,
        random_state=seed,
    )
    fitted, seconds = timed(lambda: mcfast.fit(sample.observed, model, **parameters))
    return {
        "seconds": seconds,
        "steps": fitted.n_iter_,
        "rank": fitted.rank_,
        "error": sample.relative_error(fitted.user_factors_, fitted.item_factors_),
        "bytes": peak_bytes(),
    }


def box_memory(split: Split) -> Result:
    ratings, model = mcfast.Ratings(*split.train), mcfast.BoxLowRank()
    tracemalloc.start()
    model.fit(ratings)
    return {
        "bytes": tracemalloc.get_traced_memory()[1],
        "cells": ratings.n_users * ratings.n_items,
    }


def paper_settings(size: int, true_rank: int, oversampling: float) -> dict[str, float]:
    density = oversampling * true_rank * (2 * size - true_rank) / size**2
    return {"tau": 5 * size, "step": 1.2 / density, "tol": 1e-4}


def against_rsparse(
    label: str, folder: Path, reg: float, tols: list[float], times: float, repeats: int
) -> Iterator[Row]:
    for tol in tols:
        peer = Peer(
            "rsparse.soft_impute", folder, rank=50, reg=reg, tol=tol, max_iter=1000
        ).best_of(min(repeats, 2))
        if not peer:
            raise Unavailable(
                "the objective to reach is rsparse's, so run this job once with its "
                "peer"
            )
        ours = Ours(
            reach,
            folder,
            objective=peer["objective"],
            repeats=repeats,
            rank=50,
            reg=reg,
        ).best_of()
        yield faster(
            f"Soft-Impute, {label}, lambda {reg:g}, tolerance {tol:g} "
            f"({ours['steps']} steps)",
            ours,
            peer,
            times,
        )


def with_error(result: Result) -> str:
    return f"{result['steps']} steps, error {result['error']:.2e}"


@job
def soft_impute_100k() -> Iterator[Row]:
    """Soft-Impute on MovieLens 100K, to rsparse's objective at its default tolerance
    and at a tight one.
    """
    yield from against_rsparse(
        "100K u1", data.movielens_100k(1), 15, [1e-3, 1e-7], times=5, repeats=3
    )


@job
def soft_impute_1m() -> Iterator[Row]:
    """The same on MovieLens 1M."""
    yield from against_rsparse(
        "1M", data.movielens_1m(), 20, [1e-3, 1e-6], times=10, repeats=2
    )


@job
def soft_impute_large() -> Iterator[Row]:
    """The same on the large matrix."""
    yield from against_rsparse(
        "large", data.large(), 50, [1e-3, 1e-4], times=10, repeats=1
    )


@job
def convex_solvers() -> Iterator[Row]:
    """Each solver of the nuclear-norm problem at its default tolerance, with no cap on
    the rank.
    """
    for label, options in CONVEX.items():
        model = label.partition(",")[0]
        ours = Ours(
            minimise, data.movielens_100k(1), model=model, reg=15, repeats=2, **options
        ).best_of()
        quality = f"{duration(ours)}, {ours['steps']} steps, gap {ours['gap']:.1e}"
        row = at_most(
            f"{label}: objective on 100K u1, lambda 15",
            ours["objective"],
            38_976,
            "{:,.1f}",
        )
        yield row._replace(mcfast_quality=quality)


@job
def spectral_defaults() -> Iterator[Row]:
    """Test RMSE with default settings, as the mean over MovieLens 100K's five folds."""
    for model in (
        "SoftImpute",
        "SVT",
        "LMaFit",
        "MinNuclearNorm",
        "MinRank",
        "BoxLowRank",
    ):
        folds = [
            Ours(tasks.fit, data.movielens_100k(fold), model=model).best_of()
            for fold in range(1, 6)
        ]
        rmse, seconds = (
            float(np.mean([fold[key] for fold in folds])) for key in ("rmse", "seconds")
        )
        what = f"{model}: RMSE on 100K"
        row = (
            at_most(what, rmse, 0.92)
            if model == "SoftImpute"
            else Row(what, mcfast=f"{rmse:.4f}")
        )
        yield row._replace(
            mcfast_quality=(
                f"{duration({'seconds': seconds})}; on u1 {folds[0]['rmse']:.4f}"
            )
        )


@job
def svt_table() -> Iterator[Row]:
    """SVT with the paper's settings, against its table."""
    for size, rank, oversampling, steps, error in SVT_TABLE:
        problem = {"size": size, "true_rank": rank, "oversampling": oversampling}
        ours = Ours(
            recover,
            None,
            model="svt",
            **problem,
            **paper_settings(size, rank, oversampling),
        ).best_of()
        yield Row(
            f"SVT, {size:,} x {size:,}, rank {rank}, oversampling {oversampling}",
            peer="Published",
            mcfast=duration(ours),
            peer_quality=with_error({"steps": steps, "error": error}),
            mcfast_quality=with_error(ours),
            target="steps within 10%, error < 2.5e-4",
            verdict="met"
            if abs(ours["steps"] / steps - 1) <= 0.1 and ours["error"] < 2.5e-4
            else "short",
        )
    yield at_most("The last row's time", ours["seconds"], 60, "{:.1f} s")
    yield at_most(
        "The last row's peak memory, the whole process",
        ours["bytes"] / 1e6,
        1000,
        "{:,.0f} MB",
    )


@job
def plain_scipy() -> Iterator[Row]:
    """SVT, APG and LMaFit on the table's first row, against the same algorithms in
    plain SciPy.
    """
    for model, shared, own in (
        ("SVT", paper_settings(1000, 10, 6), {}),
        ("APG", {"reg": 0.01, "tol": 1e-3}, {"biases": False}),
        ("LMaFit", {"rank": 10, "tol": 1e-4}, {}),
    ):
        peer = Peer(
            "scipy.recover", None, model=model.lower(), **FIRST_ROW, **shared
        ).best_of(3)
        ours = Ours(recover, None, model=model, **FIRST_ROW, **shared, **own).best_of(5)
        row = faster(f"{model}, 1,000 x 1,000, rank 10", ours, peer, times=5)
        yield row._replace(
            mcfast_quality=with_error(ours),
            peer_quality=with_error(peer) if peer else "",
        )


@job
def unknown_rank() -> Iterator[Row]:
    """LMaFit and MinRank, not told the rank."""
    ours = Ours(recover, None, model="lmafit", **FIRST_ROW).best_of(2)
    yield Row(
        "LMaFit, 1,000 x 1,000, rank 10, oversampling 6",
        mcfast=duration(ours),
        mcfast_quality=f"rank {ours['rank']}, {with_error(ours)}",
        target="rank 10, ≤ 40 steps, error < 2e-4",
        verdict="met"
        if ours["rank"] == 10 and ours["steps"] <= 40 and ours["error"] < 2e-4
        else "short",
    )
    for oversampling, condition in ((1.5, 10), (1.6, 1e5)):
        problem = {
            "size": 1000,
            "true_rank": 5,
            "oversampling": oversampling,
            "condition": condition,
        }
        runs = Ours(recover, None, model="minrank", **problem).results(
            [{"seed": seed} for seed in range(10)]
        )
        what = (
            f"MinRank, rank 5, oversampling {oversampling}, condition {condition:g}: "
            "seeds recovered to 1e-4 in 10 s"
        )
        row = at_least(
            what,
            sum(run["error"] < 1e-4 and run["seconds"] < 10 for run in runs),
            8,
            "{} of 10",
        )
        yield row._replace(
            mcfast_quality=(
                f"slowest {duration(max(runs, key=lambda run: run['seconds']))}"
            )
        )


@job
def box_1m() -> Iterator[Row]:
    """BoxLowRank on MovieLens 1M."""
    ours, memory = (
        Ours(tasks.fit, data.movielens_1m(), model="boxlowrank"),
        Ours(box_memory, data.movielens_1m()),
    )
    result, used = ours.best_of(), memory.best_of()
    row = at_most(
        "BoxLowRank on 1M: peak memory, against one dense array",
        used["bytes"] / 1e6,
        8 * used["cells"] / 1e6,
        "{:.0f} MB",
    )
    yield row._replace(mcfast_quality=f"{duration(result)}, RMSE {result['rmse']:.4f}")
