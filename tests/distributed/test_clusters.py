"""Workers that die, the default cluster and the command line."""

import itertools
import os

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client
from interpreter import python
from samples import star_frame

import mcfast
from mcfast.cli import cli
from mcfast.distributed.workers import Workers, connect, local_cluster

STARS = star_frame()
QUICK = {"rank": 20, "max_iter": 4, "tol": 0}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for k in range(4):
        STARS[k::4].to_parquet(folder / f"{k}.parquet", index=False)
    return folder


def worker_processes(client):
    return [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]


@pytest.mark.slow
def test_killing_workers_loses_nothing(client, folder, monkeypatch):
    submit, turns, killed = Workers.submit, itertools.count(), []

    def submit_and_kill(self, seat, function, *args, name=""):
        future = submit(self, seat, function, *args, name=name)
        # Once in the exchange by item, and once with a half sweep under way.
        name = name or function.__name__
        if (name == "transposed_block" and not killed) or (
            name == "solve_rows" and next(turns) == 10
        ):
            client.wait_for_workers(2)
            killed.append(victims.pop())
            killed[-1].kill()
        return future

    victims = worker_processes(client)
    undisturbed = mcfast.distributed.fit(folder, "als", client, **QUICK)
    monkeypatch.setattr(Workers, "submit", submit_and_kill)
    survivor = mcfast.distributed.fit(folder, "als", client, **QUICK)
    client.wait_for_workers(2)  # their nannies restart them, for the tests that follow
    assert len(killed) == 2
    np.testing.assert_array_equal(survivor.predict(STARS), undisturbed.predict(STARS))


def test_losing_every_worker_at_once_is_an_error_and_no_endless_wait(monkeypatch):
    monkeypatch.setattr("mcfast.distributed.workers._CHECK_SECONDS", 0.1)
    cluster = local_cluster(n_workers=1, threads_per_worker=1)
    with (
        cluster,
        connect(cluster.scheduler_address) as workers,
        pytest.raises(ChildProcessError, match="at once"),
    ):
        workers.gather([workers.submit(0, os._exit, 1)])


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *worker_processes(client)]
    hosts = {
        it.laddr.ip
        for process in processes
        for it in process.net_connections()
        if it.status == "LISTEN"
    }
    assert hosts == {"127.0.0.1"}


def test_a_plain_script_gets_a_cluster_that_ends_with_the_fit(folder, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing, sys, dask.system\n"
        "dask.system.CPU_COUNT = 1\n"
        "import mcfast\n"
        "mcfast.distributed.fit(sys.argv[1], "
        f"mcfast.ALS(**{QUICK})).save(sys.argv[2])\n"
        "print(len(multiprocessing.active_children()))\n"
    )
    done = python(script, folder, tmp_path / "model")
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr
    expected = mcfast.ALS(**QUICK).fit(STARS).predict(STARS)
    np.testing.assert_allclose(
        mcfast.load(tmp_path / "model").predict(STARS), expected, atol=1e-4
    )


def test_the_command_line(client, folder, tmp_path):
    options = [
        "--model",
        "als",
        "--rank",
        "20",
        "--max-iter",
        "4",
        "--tol",
        "0",
        "-o",
        str(tmp_path / "model"),
    ]
    result = CliRunner().invoke(
        cli, ["fit", str(folder), "--scheduler", client.scheduler.address, *options]
    )
    assert result.exit_code == 0, result.output
    assert (
        f"{len(STARS):,} ratings" in result.output
        and "without the training data" in result.output
    )
    expected = mcfast.ALS(**QUICK).fit(STARS).predict(STARS)
    np.testing.assert_allclose(
        mcfast.load(tmp_path / "model").predict(STARS), expected, atol=1e-4
    )


@pytest.mark.slow
def test_an_adaptive_cluster_starts_from_no_workers(folder):
    with (
        local_cluster(n_workers=0, threads_per_worker=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        model = mcfast.distributed.fit(folder, "als", client, **QUICK)
    np.testing.assert_allclose(
        model.predict(STARS), mcfast.ALS(**QUICK).fit(STARS).predict(STARS), atol=1e-4
    )
