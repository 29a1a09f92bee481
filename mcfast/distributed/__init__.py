"""The same models on a Dask cluster: `fit` and `recommend`.

    files, parts           the input's files or partitions, each read and checked alone
    loading, exchange      from parts to blocks of users, and from those to blocks of
    items
    sharded, tasks         stand-ins for `SparseRows` and its arrays, on which the
    ordinary solvers run blocks, serialisation  one function call on every block
    workers                the cluster, and the few kinds of task that it is given

Names load on first use, so that a worker imports only what its tasks need.
"""

from importlib.util import find_spec

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__ and find_spec("distributed") is None:
        raise ImportError(
            'mcfast.distributed needs Dask: install the "distributed" extra of '
            "mcfast-lowrank"
        )
    return _load(name)
