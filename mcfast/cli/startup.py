"""A quicker start and end for the command's own process, most of whose time on small
files goes on imports.

A library must not do any of this to its caller's process, so only `main` does, and only
when it is the program.
"""

import atexit
import gc
import os


def trim_overheads() -> None:
    # Imports make some 250,000 objects and no garbage, and what is left at the end goes
    # with the process.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # OpenBLAS starts its threads as it loads, and by default they spin for 2 ** 28
    # cycles beside the imports.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
