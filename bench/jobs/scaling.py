"""Sizes and shapes.

Each call is timed once, at default settings unless a row says otherwise. Those that use
a fitted model use the default, `Ensemble`. The three sizes are 3,000 ratings in a 100 x
100 matrix, the large matrix (9 million), and between them one from the same generator
with an eleventh of the users. Time is in line with the job where it grows about as the
ratings do. Peaks are those of the whole process.

Three sweeps include the model's set-up. They are at rank 32 and, in the nuclear-norm
models, `reg=50`. The second stages fit their base in full. Sweeps by rank are the
median of three, on the middle size.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import Row, duration
from bench.tasks import peak_bytes
from bench.worker import Entries, Result, Split, timed

FITTED = ("Baseline", "ALS", "SGD", "BayesianMF", "Ensemble")
RANKS = (7, 31, 33, 50, 100)
SHAPES = {
    "Very tall, 60,000 x 20": (60_000, 20),
    "Very wide, 20 x 60,000": (20, 60_000),
    "Nearly full, 670 x 670": (670, 670),
    "Very sparse, 100,000 x 100,000": (100_000, 100_000),
    "Ordinary, 8,000 x 2,000": (8000, 2000),
}


def stars(shape: tuple[int, int], n: int) -> Entries:
    rng = np.random.default_rng(0)
    users, items = np.divmod(
        rng.choice(shape[0] * shape[1], n, replace=False), shape[1]
    )
    x, y = (rng.normal(size=(size, 3)) for size in shape)
    return Entries(
        users,
        items,
        np.rint(rng.normal(3 + 0.5 * (x[users] * y[items]).sum(axis=1), 0.5)).clip(
            1, 5
        ),
    )


def _tiny() -> Entries:
    return stars((100, 100), 3000)


def _ratings_in(folder: str | None) -> Entries:
    return _tiny() if folder is None else Split.load(Path(folder)).train


def time_calls(entries: Entries, models: Sequence[str] = FITTED) -> dict[str, float]:
    """The seconds of each model's fit, and of the common calls on the last of them."""
    import mcfast

    seconds: dict[str, float] = {}

    def call(name: str, action: Callable[[], Any]) -> Any:
        result, seconds[name] = timed(action)
        return result

    ratings = call("`Ratings`", lambda: mcfast.Ratings(*entries))
    train, test = call("`split`", ratings.split)
    del ratings
    for name in models:
        model = call(f"`{name}.fit`", lambda name=name: mcfast.fit(train, name))
    user, item = model.user_ids_[0], model.item_ids_[0]
    call("`predict`, a tenth", lambda: model.predict(test))
    call(
        "`predict` with `return_std`, a tenth",
        lambda: model.predict(test, return_std=True),
    )
    call(
        "`evaluate`, a tenth", lambda: mcfast.evaluate(model, test, unknown="baseline")
    )
    call(
        "`evaluate` with `n=10`, a tenth",
        lambda: mcfast.evaluate(model, test, n=10, unknown="baseline"),
    )
    call("`recommend`, all users", model.recommend)
    call("`similar_items`, one", lambda: model.similar_items(item))
    call("`similar_users`, one", lambda: model.similar_users(user))
    call("`recommend_for`, one", lambda: model.recommend_for({item: 5.0}))
    call("`explain`, one", lambda: model.explain(user, item))
    with tempfile.TemporaryDirectory() as folder:
        call("`save`", lambda: model.save(Path(folder, "model")))
        call("`load`", lambda: mcfast.load(Path(folder, "model")))
    few = mcfast.Ratings(test.users[:100], test.items[:100], test.values[:100])
    call("`update`, 100 ratings", lambda: model.update(few))
    return seconds


def at_size(_: None, folder: str | None, models: Sequence[str] = FITTED) -> Result:
    time_calls(_tiny(), models)  # loads the lazy imports
    return {
        "calls": time_calls(_ratings_in(folder), models),
        "gigabytes": peak_bytes() / 1e9,
    }


def in_shape(_: None, shape: list[int], text_ids: bool = False) -> Result:
    time_calls(_tiny())
    entries = stars((shape[0], shape[1]), 400_000)
    if text_ids:
        entries = Entries(
            *(np.char.add("id", ids.astype(str)).astype(object) for ids in entries[:2]),
            entries.values,
        )
    with warnings.catch_warnings(action="ignore"):
        return time_calls(entries)


def _sittings(users: np.ndarray) -> np.ndarray:
    """Unix times: each user begins on some day of ten years, and rates in five sittings
    of half an hour.
    """
    rng = np.random.default_rng(0)
    times = rng.integers(10**9, 1.3e9, users.max() + 1).astype(np.float64)[users]
    times += 864_000 * rng.integers(5, size=len(users), dtype=np.int32)
    times += rng.integers(1800, size=len(users), dtype=np.int32)
    return times


def one_fit(
    _: None, folder: str | None, model: str, with_times: bool = False, **parameters: Any
) -> Result:
    """A model's fit alone. Those `parameters` that it does not have are left out."""
    import mcfast

    chosen = getattr(mcfast, model)()
    chosen.set_params(
        **{
            name: value
            for name, value in parameters.items()
            if name in chosen.get_params()
        }
    )
    with warnings.catch_warnings(action="ignore"):
        for entries in (_tiny(), _ratings_in(folder)):
            times = _sittings(entries.users) if with_times else None
            ratings = mcfast.Ratings(*entries, time=times, kind=chosen.input_kind)
            del times
            try:
                _, seconds = timed(lambda ratings=ratings: chosen.fit(ratings))
            except MemoryError:
                return {}
    sweeps = np.diff(chosen.history_.get("seconds", [])).tolist()
    return {"seconds": seconds, "sweeps": sweeps, "gigabytes": peak_bytes() / 1e9}


def _growth(what: str, results: list[Result]) -> Row:
    """A row of times at the three sizes. An empty result is a refusal."""
    figures = ", ".join(duration(result) if result else "refused" for result in results)
    medium, large = results[1:]
    if not (medium and large):
        return Row(what, mcfast=figures)
    memory = f"peak {large['gigabytes']:.1f} GB" if "gigabytes" in large else ""
    ratio = f"{large['seconds'] / medium['seconds']:.1f}x for 11x the ratings"
    return Row(what, mcfast=figures, mcfast_quality=memory, ratio=ratio)


def _three_sizes(**fixed: Any) -> list[dict[str, Any]]:
    """The calls of a task at each size. The tiny one is spared the
    `fixed` parameters.
    """
    return [
        {"folder": None},
        *({"folder": folder} | fixed for folder in (data.medium(), data.large())),
    ]


@job
def sizes() -> Iterator[Row]:
    """Every common call on 3,000, 820,000 and 9 million ratings."""
    runs = Ours(at_size, None).results(_three_sizes())
    for name in runs[0]["calls"]:
        yield _growth(name, [{"seconds": run["calls"][name]} for run in runs])
    yield Row(
        "Peak memory of the process",
        mcfast=f"{runs[1]['gigabytes']:.1f} GB, {runs[2]['gigabytes']:.1f} GB",
    )
    with_times = Ours(one_fit, None, model="BayesianMF", with_times=True).results(
        _three_sizes()
    )
    yield _growth("`BayesianMF.fit` with times", with_times)


@job
def every_model() -> Iterator[Row]:
    """The other models that make sweeps: a whole fit of 3,000 ratings, and three sweeps
    of 820,000 and 9 million.
    """
    from mcfast.models.registry import model_class, model_names

    for model in model_names():
        if model in FITTED or "max_iter" not in model_class(model)().get_params():
            continue
        fixed = {"rank": 32, "max_iter": 3, "tol": 0} | (
            {"reg": 50} if hasattr(model_class(model), "path") else {}
        )
        fits = Ours(one_fit, None, model=model).results(_three_sizes(**fixed))
        yield _growth(f"`{model}`", fits)


@job
def ranks() -> Iterator[Row]:
    """A sweep at odd ranks, and in float64."""
    for model in ("SGD", "ALS", "ImplicitALS", "BayesianMF"):
        for dtype in ("float32", "float64"):
            fits = Ours(
                one_fit,
                None,
                folder=data.medium(),
                model=model,
                dtype=dtype,
                max_iter=4,
                tol=0,
            )
            sweeps = (
                np.median(fit["sweeps"])
                for fit in fits.results([{"rank": rank} for rank in RANKS])
            )
            figures = (
                f"{rank}: {duration({'seconds': each})}"
                for rank, each in zip(RANKS, sweeps, strict=True)
            )
            yield Row(f"`{model}` sweep in {dtype}, by rank", mcfast=", ".join(figures))


@job
def shapes() -> Iterator[Row]:
    """400,000 ratings in shapes that nothing was tuned to."""
    cases = {name: {"shape": shape} for name, shape in SHAPES.items()}
    cases["The same, with text ids"] = {
        "shape": [*SHAPES.values()][-1],
        "text_ids": True,
    }
    for name, seconds in zip(
        cases, Ours(in_shape, None).results(list(cases.values())), strict=True
    ):
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:5]
        yield Row(
            f"{name}: the slowest calls",
            mcfast=", ".join(f"{call} {seconds[call]:.2f} s" for call in slowest),
        )
