"""The compiled kernels: `from mcfast._kernels import als` gives the build that suits
this processor.

Kernels in src/scalar are built once and are ordinary submodules. The others are built
for each instruction set and precision; the first floating-point array of a call decides
which precision runs.
"""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mcfast._kernels.machine import ISA as ISA
from mcfast._kernels.machine import KERNEL_NAMES
from mcfast._kernels.machine import info as info
from mcfast._kernels.machine import single_threaded_blas as single_threaded_blas
from mcfast._kernels.machine import threads as threads


@cache
def _build(name: str, code: str) -> Any:
    return importlib.import_module(f"{__name__}.{ISA}.{np.dtype(code).name}.{name}")


class _Kernel:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> Callable[..., Any]:
        if function.startswith("_"):
            raise AttributeError(function)

        def call(*args: Any, **kwargs: Any) -> Any:
            for arg in (*args, *kwargs.values()):
                if isinstance(arg, np.ndarray) and arg.dtype.kind == "f":
                    return getattr(_build(self._name, arg.dtype.char), function)(
                        *args, **kwargs
                    )
            raise TypeError(
                f"{function} needs a floating-point array, which decides the precision"
            )

        setattr(self, function, call)
        return call


globals().update({name: _Kernel(name) for name in KERNEL_NAMES})
