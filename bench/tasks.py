"""mcfast's side of the jobs: the tasks that several families share."""

import re
import warnings
from pathlib import Path
from typing import Any

import mcfast
from bench.worker import Entries, Result, Split, timed


def fit_arrays(entries: Entries, model: str | None = None, **parameters: Any) -> Any:
    """What a user with three arrays does. With no `model`, the default one."""
    return mcfast.fit(mcfast.Ratings(*entries), model, **parameters)


def warm_up(data: Split, model: str | None = None, **parameters: Any) -> None:
    """Load mcfast's lazy imports by fitting a few entries, since no peer's imports are
    measured either.
    """
    with warnings.catch_warnings(action="ignore"):
        fit_arrays(
            Entries(*(array[:2000] for array in data.train)), model, **parameters
        )


def fit(data: Split, model: str | None = None, **parameters: Any) -> Result:
    """The time from arrays to a fitted model, and its test error."""
    warm_up(data, model, **parameters)
    fitted, seconds = timed(lambda: fit_arrays(data.train, model, **parameters))
    return {
        "seconds": seconds,
        "rmse": data.rmse(fitted.predict(data.test.users, data.test.items)),
    }


def peak_bytes() -> int:
    """The process's peak resident set."""
    # getrusage will not do: its peak cannot be reset, and starts at the parent's.
    (kilobytes,) = re.findall(
        r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()
    )
    return 1024 * int(kilobytes)
