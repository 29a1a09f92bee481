"""Every model under threads, forks, process pools and Ctrl-C, and many fits in one
process.
"""

import _thread
import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import threadpoolctl
from all_models import (
    NAMES,
    every_model,
    taken_by,
)
from numpy.testing import assert_array_equal
from samples import stars
from sklearn.base import clone

import mcfast
from mcfast._kernels import machine
from mcfast.models.registry import model_class
from mcfast.solvers import loop

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RATINGS = stars(shape=(40, 25))


def brief(name, **params):
    wanted = {
        "max_iter": 2,
        "tol": 0,
        "rank": 4,
        "reg": 1.0,
        "base": mcfast.ALS(4, max_iter=2, tol=0),
    } | params
    return model_class(name)(**taken_by(name, **wanted))


def dense(name, **params):
    return brief(name, **params).fit(RATINGS).to_dense()


@pytest.fixture(scope="module")
def expected():
    return {name: dense(name, n_jobs=1) for name in NAMES}


def test_fits_in_several_threads_share_their_ratings(expected, eager_threads):
    blas, fresh = threadpoolctl.threadpool_info(), stars(shape=(40, 25))
    names = np.repeat(NAMES, 2)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda name: brief(name, n_jobs=2).fit(fresh).to_dense(), names
        )
    for name, result in zip(names, results, strict=True):
        assert_array_equal(result, expected[name], err_msg=name)
    assert threadpoolctl.threadpool_info() == blas


@every_model
@pytest.mark.slow
def test_256_threads(name, expected, eager_threads):
    model = brief(name, n_jobs=256).fit(RATINGS)
    assert_array_equal(model.to_dense(), expected[name])
    pd.testing.assert_frame_equal(
        model.recommend(n=3), model.set_params(n_jobs=1).recommend(n=3)
    )


def test_more_threads_than_a_process_can_start_are_not_started():
    assert machine.threads(10**6) <= max(256, os.cpu_count())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_after_threaded_fits_fits_every_model(expected, eager_threads):
    dense("ALS", n_jobs=2)
    if (child := os.fork()) == 0:
        same = False
        try:
            signal.alarm(120)
            same = all(
                np.array_equal(dense(name, n_jobs=2), expected[name]) for name in NAMES
            )
        finally:
            os._exit(not same)
    assert os.waitpid(child, 0)[1] == 0


@every_model
def test_a_model_and_ratings_that_joblib_maps_read_only(name, expected, tmp_path):
    joblib.dump((brief(name).fit(RATINGS), RATINGS), tmp_path / "both")
    model, ratings = joblib.load(tmp_path / "both", mmap_mode="r")
    assert_array_equal(model.to_dense(), expected[name])
    assert_array_equal(clone(model).fit(ratings).to_dense(), expected[name])
    assert len(model.recommend(0, n=2)) == len(model.recommend_for({0: 4}, n=2)) == 2
    assert np.isfinite(
        model.update(mcfast.Ratings([0, 99], [99, 0], [4.0, 2.0])).predict(99, 99)
    ).all()


def test_fits_in_joblib_workers(expected):
    models = joblib.Parallel(2, max_nbytes=0)(
        joblib.delayed(brief(name).fit)(RATINGS) for name in NAMES
    )
    for name, model in zip(NAMES, models, strict=True):
        assert_array_equal(model.to_dense(), expected[name], err_msg=name)


@pytest.fixture
def ctrl_c():
    """A shell's background jobs start with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
# The others make no sweeps.
@pytest.mark.parametrize("name", [name for name in NAMES if taken_by(name, max_iter=1)])
def test_ctrl_c_ends_a_fit_and_leaves_the_last_one(
    name, expected, eager_threads, monkeypatch
):
    model, blas, sweeps = brief(name).fit(RATINGS), threadpoolctl.threadpool_info(), []
    watch = loop.Loop._watch

    def interrupting(*args):
        for sweep in watch(*args):
            sweeps.append(sweep)
            _thread.interrupt_main()
            yield sweep

    monkeypatch.setattr(loop.Loop, "_watch", interrupting)
    with pytest.raises(KeyboardInterrupt):
        model.fit(stars(shape=(30, 20), seed=1))
    assert len(sweeps) == 1
    assert_array_equal(model.to_dense(), expected[name])
    assert threadpoolctl.threadpool_info() == blas


@pytest.mark.slow
def test_a_thousand_fits_leak_nothing():
    models, process = [brief(name, max_iter=1) for name in NAMES], psutil.Process()

    ratings = stars(shape=(12, 8))

    def after(n_fits):
        for k in range(n_fits):
            models[k % len(models)].fit(ratings).predict(0, 0)
        gc.collect()
        return np.array(
            [sys.getallocatedblocks(), process.memory_info().rss, process.num_threads()]
        )

    before = after(3 * len(models))
    objects, memory, n_threads = after(1000) - before
    assert objects < 1000
    assert n_threads <= 0
    # The sanitizer holds freed memory back.
    assert memory < 8e6 or "asan" in os.environ.get("LD_PRELOAD", "")
