"""The cluster, and the few kinds of task that it is given.

All that a task needs is in Dask's graph and nothing is scattered, so Dask can always
compute again what a dead worker held. That is the whole of the fault tolerance.
"""

from __future__ import annotations

import logging
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from itertools import chain, zip_longest
from operator import getitem
from typing import Any
from weakref import WeakSet

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, default_client

_LOOPBACK = "127.0.0.1"
_FAN_IN = 8
_CONNECT_SECONDS, _FIRST_WORKER_SECONDS, _CHECK_SECONDS = 10, 120, 5.0
_ADVICE = "if they ran out of memory, add workers or lower the rank"


def local_cluster(**options: Any) -> LocalCluster:
    """Worker processes that only this machine can reach, with no dashboard. `options`
    are `LocalCluster`'s.
    """
    # The scheduler serves HTTP even with no dashboard, by default on a fixed port.
    scheduler = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    options = {"silence_logs": logging.ERROR, "scheduler_kwargs": scheduler} | options
    return LocalCluster(
        host=_LOOPBACK, processes=True, dashboard_address=None, **options
    )


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """A spawned process runs the user's script again, unless it passes for a package's
    `__main__`.

    Workers need nothing from it, and with no `if __name__ == "__main__"` each would
    start a cluster of its own.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def connect(client: Client | str | None) -> Iterator[Workers]:
    """The workers of a client, of a scheduler's address, of the current client, or else
    of a new local cluster.
    """
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set(
                {"distributed.admin.large-graph-warning-threshold": sys.maxsize}
            )
        )
        if client is None:
            with suppress(ValueError):
                client = default_client()
        if client is None:
            stack.enter_context(_main_script_hidden())
            client = stack.enter_context(local_cluster()).scheduler_address
        if isinstance(client, str):
            client = stack.enter_context(
                Client(client, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
        if not isinstance(client, Client):
            raise TypeError(
                "client must be a Dask Client or a scheduler's address; got "
                f"{type(client).__name__}"
            )
        workers = Workers(client)
        stack.callback(workers.release)
        try:
            yield workers
        except KilledWorker as error:
            raise ChildProcessError(
                f"one worker after another died in the task {error.task}: {_ADVICE}"
            ) from error


class Workers:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._started: WeakSet[Future] = WeakSet()
        self.seats: list[str] = []  # a worker's address for each of its threads
        # An adaptive cluster starts no worker until it has a task, and keeps one while
        # that task's result is held.
        self._first_task = self.submit(None, int, name="start")
        try:
            self._first_task.result(timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError:
            self.release()
            raise TimeoutError(
                f"no worker of the cluster took a task within {_FIRST_WORKER_SECONDS} s"
            ) from None
        self.count_seats()

    def count_seats(self) -> None:
        """Take in the workers that have joined. Blocks keep their seat's number, so
        call this before making any.
        """
        turns = zip_longest(
            *([address] * n for address, n in sorted(self.client.nthreads().items()))
        )
        self.seats = [address for address in chain(*turns) if address] or self.seats

    def submit(
        self, seat: int | None, function: Callable[..., Any], *args: Any, name: str = ""
    ) -> Future:
        """Start a task. Tasks of one `seat` prefer one worker, which spreads blocks
        evenly and keeps them in place.
        """
        home = (
            {}
            if seat is None
            else {
                "workers": [self.seats[seat % len(self.seats)]],
                "allow_other_workers": True,
            }
        )
        key = f"{(name or function.__name__).strip('_')}-{uuid.uuid4().hex}"
        return self._keep_track([self.client.submit(function, *args, key=key, **home)])[
            0
        ]

    def compute(self, delayed: list[Any]) -> list[Future]:
        return self._keep_track(self.client.compute(delayed))

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        """The futures' values. Raises an error rather than wait for tasks that will
        never run.
        """
        was_stranded = False
        for future in futures:
            while not future.done():
                try:
                    future.exception(timeout=_CHECK_SECONDS)
                except TimeoutError:
                    if (stranded := self._stranded()) and was_stranded:
                        raise ChildProcessError(
                            f"all the workers died at once: {_ADVICE}"
                        ) from None
                    was_stranded = stranded
            if future.status == "error":
                break
        return self.client.gather(list(futures))

    def _stranded(self) -> bool:
        """Whether new workers stand idle: Dask never gives them a dead one's tasks that
        once had no worker at all.
        """
        running = self.client.processing()
        return (
            bool(running)
            and not any(running.values())
            and not running.keys() >= set(self.seats)
        )

    def ask(
        self, function: Callable[[Any], Any], futures: Sequence[Future]
    ) -> list[Any]:
        """What `function` says of each future's value."""
        return self.gather([self.submit(None, function, future) for future in futures])

    def reduce(
        self, combine: Callable[[list[Any]], Any], futures: Sequence[Future]
    ) -> Any:
        """Combine many values a few at a time, in a fixed order, so that no process
        holds them all.
        """
        while len(futures) > _FAN_IN:
            groups = (
                list(futures[k : k + _FAN_IN]) for k in range(0, len(futures), _FAN_IN)
            )
            futures = [self.submit(None, combine, group) for group in groups]
        return combine(self.gather(futures))

    def exchange(self, cuts: Sequence[Future], n_blocks: int) -> list[list[Future]]:
        """From lists that hold a piece for each block, each block's pieces."""
        token = uuid.uuid4().hex
        # By this name Dask knows that the task is instant, and never moves the whole
        # list to another worker for it.
        keys = [
            [("split-taskshuffle-" + token, block, k) for k in range(len(cuts))]
            for block in range(n_blocks)
        ]
        graph = {key: (getitem, cuts[key[2]], key[1]) for key in chain(*keys)}
        return [
            self._keep_track(pieces)
            for pieces in self.client.get(graph, keys, sync=False)
        ]

    def release(self) -> None:
        """Free the workers' memory and stop their tasks, even while an error's
        traceback still holds the futures.
        """
        for future in list(self._started):
            future.release()

    def _keep_track(self, futures: Sequence[Future]) -> list[Future]:
        self._started.update(futures)
        return list(futures)
