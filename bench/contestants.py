"""Run a task of mcfast or of a peer in a process of its own, and take times from it."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

from bench.data import CACHE
from bench.environments import ROOT, interpreter, release
from bench.worker import THREADS, Result

RELEASES = {"0.1.0": "d364ce5", "0.2.0": "429152c"}


class TaskFailed(Exception):
    """A task crashed, or gave no usable time."""


class Contestant(ABC):
    """A task, `task(data: Split, **options) -> Result`, with its data and options.

    A result holds `seconds` and the measures of quality that `bench.rows.QUALITY`
    names.
    """

    def __init__(
        self,
        task: str,
        data: Path | None,
        *,
        threads: int = THREADS,
        blas_threads: int = 1,
        **options: Any,
    ) -> None:
        self.task, self.data, self.options = task, data, options
        self.threads, self.blas_threads = threads, blas_threads

    def best_of(self, repeats: int = 1) -> Result:
        """The result of the quickest of several calls."""
        return _quickest(self.results([{}] * repeats))

    def sweep(self, short: int, long: int, repeats: int = 1) -> Result:
        """The long fit's result, with `seconds` for one sweep: the slope between two
        values of `max_iter`.
        """
        results = self.results([{"max_iter": short}, {"max_iter": long}] * repeats)
        if not results:
            return {}
        first, last = _quickest(results[::2]), _quickest(results[1::2])
        if last["seconds"] <= first["seconds"]:
            raise TaskFailed(
                f"{long} sweeps took no longer than {short}: is the machine busy?"
            )
        return last | {"seconds": (last["seconds"] - first["seconds"]) / (long - short)}

    @abstractmethod
    def results(self, calls: list[dict[str, Any]]) -> list[Result]:
        """Call the task once for each set of further options, all in one
        new process.
        """

    def _request(self, calls: list[dict[str, Any]]) -> str:
        calls = [self.options | call for call in calls]
        return json.dumps(
            {"task": self.task, "data": self.data, "calls": calls}, default=str
        )

    def _run(
        self, command: list[str | Path], request: str, **variables: str
    ) -> list[Result]:
        # An inherited setting such as OPENBLAS_CORETYPE would keep OpenBLAS from its
        # best kernels.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OPENBLAS_")
        }
        environment |= dict.fromkeys(
            ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(self.threads)
        )
        environment |= {"OPENBLAS_NUM_THREADS": str(self.blas_threads)} | variables
        with tempfile.TemporaryDirectory() as folder:
            request_file, reply_file = (
                Path(folder, "request.json"),
                Path(folder, "reply.json"),
            )
            request_file.write_text(request)
            command = [*command, request_file, reply_file]
            done = subprocess.run(
                command,
                cwd=ROOT,
                env=environment,
                capture_output=True,
                text=True,
                check=False,
            )
            if done.returncode:
                raise TaskFailed(
                    f"{self.task} ended with status {done.returncode}:\n"
                    f"{done.stderr[-4000:]}"
                )
            return json.loads(reply_file.read_text())


class Ours(Contestant):
    """A task for mcfast: a top-level function of `bench.tasks` or of a job's module."""

    def __init__(
        self, task: Callable[..., Result], data: Path | None, **options: Any
    ) -> None:
        super().__init__(task.__name__, data, **options)
        self.module = task.__module__

    def results(self, calls: list[dict[str, Any]]) -> list[Result]:
        return self._run(
            [sys.executable, "-m", "bench.worker", self.module], self._request(calls)
        )


class Rival(Contestant):
    """What mcfast is measured against.

    While rivals are skipped, the figures of the last identical call stand in, or else
    the result is empty.
    """

    skipped: ClassVar[bool] = False

    def _run_or_recall(
        self, label: str, command: list[str | Path], request: str, **variables: str
    ) -> list[Result]:
        key = hashlib.sha256(f"{request}{self.blas_threads}".encode()).hexdigest()[:16]
        last_run = CACHE / "peers" / f"{label}-{key}.json"
        if self.skipped:
            earlier = json.loads(last_run.read_text()) if last_run.exists() else []
            return [
                result | {"name": f"{result.get('name')}, earlier run"}
                for result in earlier
            ]
        results = self._run(command, request, **variables)
        last_run.parent.mkdir(parents=True, exist_ok=True)
        last_run.write_text(json.dumps(results))
        return results


class Released(Rival):
    """A task of `Ours`, run by a released version of mcfast. Its module may import only
    what that version has.
    """

    def __init__(
        self,
        task: Callable[..., Result],
        data: Path | None,
        version: str = "0.1.0",
        **options: Any,
    ) -> None:
        super().__init__(task.__name__, data, **options)
        self.module, self.version = task.__module__, version

    def results(self, calls: list[dict[str, Any]]) -> list[Result]:
        # -P keeps the working folder, and so the code under test, from coming first on
        # the path.
        command = [sys.executable, "-P", "-m", "bench.worker", self.module]
        path = os.pathsep.join(map(str, (release(RELEASES[self.version]), ROOT)))
        label = f"{self.module}-{self.version}-{os.environ.get('MCFAST_ISA', 'best')}"
        results = self._run_or_recall(
            label, command, self._request(calls), PYTHONPATH=path
        )
        return [
            result | {"name": f"mcfast {self.version}" + ", earlier run" * self.skipped}
            for result in results
        ]


class Peer(Rival):
    """A task for another library, named "script.function" after a script in
    bench/peers.
    """

    def __init__(self, name: str, data: Path | None, **options: Any) -> None:
        script, task = name.split(".")
        super().__init__(task, data, **options)
        (self.script,) = (ROOT / "bench" / "peers").glob(f"{script}.*")

    def results(self, calls: list[dict[str, Any]]) -> list[Result]:
        module = f"bench.peers.{self.script.stem}"
        arguments = (
            [self.script]
            if self.script.suffix == ".R"
            else ["-m", "bench.worker", module]
        )
        command = [] if self.skipped else [interpreter(self.script), *arguments]
        return self._run_or_recall(self.script.stem, command, self._request(calls))


def instruction_sets() -> Iterator[str]:
    """Each of AVX-512 and AVX2 that this machine has, or else its best. Until the next,
    mcfast's tasks run on it.
    """
    from mcfast._kernels.machine import ISA, USABLE_ISAS

    wide = [isa for isa in ("avx512", "avx2") if isa in USABLE_ISAS]
    for isa in wide if wide and "MCFAST_ISA" not in os.environ else [ISA]:
        with mock.patch.dict(os.environ, MCFAST_ISA=isa):
            yield isa


def _quickest(results: list[Result]) -> Result:
    return min(results, key=lambda result: result.get("seconds", 0), default={})
