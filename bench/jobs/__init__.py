"""One module a family of jobs. Its docstring opens its page of results, and `@job`
marks the functions to run.
"""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable
from typing import NamedTuple

from bench.rows import Row


class Job(NamedTuple):
    name: str
    family: str
    summary: str
    rows: Callable[[], Iterable[Row]]


def job(rows: Callable[[], Iterable[Row]]) -> Job:
    """Make a job of a function that yields rows. `als_cg_32` is run as `als-cg-32`."""
    summary = (inspect.getdoc(rows) or "").partition("\n\n")[0].replace("\n", " ")
    return Job(
        rows.__name__.replace("_", "-"),
        rows.__module__.rpartition(".")[2],
        summary,
        rows,
    )


def families() -> dict[str, tuple[str, list[Job]]]:
    """Each family's description and jobs."""
    modules = {
        info.name: importlib.import_module(f"{__name__}.{info.name}")
        for info in pkgutil.iter_modules(__path__)
    }
    return {
        name: (
            inspect.getdoc(module) or name,
            [value for value in vars(module).values() if isinstance(value, Job)],
        )
        for name, module in modules.items()
    }
