"""Sizes and shapes.

The public calls at default settings, each timed once. The sizes are a 100 x 100 matrix, the large matrix, and eleven
copies of that under different users. Time is in line with the job where it grows about as the ratings do.
"""

import resource
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench import data
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import Row, duration
from bench.worker import Entries, Result, Split, timed

SHAPES = {
    "Very tall, 300,000 x 20": (300_000, 20),
    "Very wide, 20 x 300,000": (20, 300_000),
    "Nearly full, 1,500 x 1,500": (1500, 1500),
    "Very sparse, 500,000 x 500,000": (500_000, 500_000),
    "Ordinary, 20,000 x 5,000": (20_000, 5000),
}


def stars(shape: tuple[int, int], n: int) -> Entries:
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(shape[0] * shape[1], n, replace=False), shape[1])
    x, y = (rng.normal(size=(size, 3)) for size in shape)
    return Entries(users, items, np.rint(rng.normal(3 + 0.5 * (x[users] * y[items]).sum(axis=1), 0.5)).clip(1, 5))


def time_calls(entries: Entries) -> dict[str, float]:
    import mcfast

    seconds: dict[str, float] = {}

    def call(name: str, action: Callable[[], Any]) -> Any:
        result, seconds[name] = timed(action)
        return result

    ratings = call("`Ratings`", lambda: mcfast.Ratings(*entries))
    train, test = call("`split`", ratings.split)
    del ratings
    for name in ("Baseline", "ALS", "SGD", "BayesianMF"):
        model = call(f"`{name}.fit`", lambda name=name: mcfast.fit(train, name))
    call("`predict`, a tenth", lambda: model.predict(test))
    call("`evaluate`, a tenth", lambda: mcfast.evaluate(model, test, unknown="baseline"))
    call("`recommend`, all users", model.recommend)
    call("`similar_items`, one", lambda: model.similar_items(model.item_ids_[0]))
    call("`recommend_for`, one", lambda: model.recommend_for({model.item_ids_[0]: 5.0}))
    with tempfile.TemporaryDirectory() as folder:
        call("`save`", lambda: model.save(Path(folder, "model")))
        call("`load`", lambda: mcfast.load(Path(folder, "model")))
    call(
        "`update`, 100 ratings",
        lambda: model.update(mcfast.Ratings(test.users[:100], test.items[:100], test.values[:100])),
    )
    return seconds


def at_size(split: Split, copies: int) -> Result:
    tiny = stars((100, 100), 3000)
    time_calls(tiny)  # loads the lazy imports
    users = np.concatenate([split.train.users + k * split.shape[0] for k in range(copies)] or [tiny.users])
    entries = Entries(users, *(np.tile(array, copies) for array in split.train[1:])) if copies else tiny
    return {"calls": time_calls(entries), "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def in_shape(_: None, shape: list[int], text_ids: bool = False) -> Result:
    time_calls(stars((100, 100), 3000))
    entries = stars((shape[0], shape[1]), 2_000_000)
    if text_ids:
        entries = Entries(*(np.char.add("id", ids.astype(str)).astype(object) for ids in entries[:2]), entries.values)
    with warnings.catch_warnings(action="ignore"):
        return time_calls(entries)


@job
def sizes() -> Iterator[Row]:
    """Every common call on 3,000, 9 million and 99 million ratings."""
    tiny, usual, huge = (Ours(at_size, data.large(), copies=copies).best_of() for copies in (0, 1, 11))
    for name in tiny["calls"]:
        times = [size["calls"][name] for size in (tiny, usual, huge)]
        figures = ", ".join(duration({"seconds": seconds}) for seconds in times)
        yield Row(name, mcfast=figures, ratio=f"{times[2] / times[1]:.1f}x for 11x the ratings")
    yield Row("Peak memory of the process", mcfast=f"{usual['gigabytes']:.1f} GB, {huge['gigabytes']:.1f} GB")


@job
def shapes() -> Iterator[Row]:
    """Two million ratings in shapes that nothing was tuned to."""
    cases = {name: {"shape": shape} for name, shape in SHAPES.items()}
    cases["The same, with text ids"] = {"shape": [*SHAPES.values()][-1], "text_ids": True}
    for name, seconds in zip(cases, Ours(in_shape, None).results(list(cases.values())), strict=True):
        slowest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:5]
        yield Row(f"{name}: the slowest calls", mcfast=", ".join(f"{call} {seconds[call]:.2f} s" for call in slowest))
