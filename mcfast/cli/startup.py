"""A quicker start and end for the command's own process, most of whose time on small files goes on imports.

A library must not do any of this to its caller's process, so only `main` does, and only when it is the program.
"""

import atexit
import gc
import importlib
import os
import sys
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands in for a module until something in it is used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":  # `inspect` and `warnings` ask these of every module
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def trim_overheads() -> None:
    # scikit-learn imports scipy.stats for one function that no model calls. That is a quarter of a second.
    sys.modules.setdefault("scipy.stats", _Deferred("scipy.stats"))
    # Imports make many objects and no garbage, and what is left at the end goes with the process.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # OpenBLAS starts its threads as it loads, and by default they spin for 2 ** 28 cycles beside the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
