"""A tree of plain values and arrays in one NumPy zip file. Nothing in it is pickled, so
opening one runs no code.
"""

import datetime
import decimal
import json
import os
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mcfast._atomic import atomic_write

_TREE = "tree"
# Types that ids come in, with how each is read back from its text. Subclasses stand
# before their bases.
_AS_TEXT: dict[type, Callable[[str], Any]] = {
    pd.Timestamp: pd.Timestamp,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
}


def write_archive(path: str | os.PathLike[str], tree: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    arrays[_TREE] = np.frombuffer(json.dumps(_encode(tree, arrays)).encode(), np.uint8)
    with atomic_write(path) as stream:
        np.savez(stream, **arrays)


def read_archive(path: str | os.PathLike[str]) -> Any:
    with zipfile.ZipFile(Path(path).expanduser()) as archive:
        return _decode(json.loads(_read_array(archive, _TREE).tobytes()), archive)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # The checksum is compared at the member's end, which a damaged header may stop
        # short of.
        if member.read(1):
            raise ValueError(f"{name} is longer than its header says")
    return array


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """JSON has scalars and lists. Anything else becomes {its type: its content}."""

    def each(elements: Any) -> list[Any]:
        return [
            element if type(element) is str else _encode(element, arrays)
            for element in elements
        ]

    match value:
        case np.number() | np.bool_():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case bytes():
            return {"bytes": value.hex()}
        case dict():
            return {"dict": dict(zip(value, each(value.values()), strict=True))}
        case np.ndarray() if value.dtype == object:
            return {"objects": each(value.tolist())}
        case np.ndarray():
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        case pd.Series():
            return _encode(value.to_numpy(), arrays)
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case pd.Interval():
            return {"interval": each([value.left, value.right, value.closed])}
        case pd.DataFrame():
            return {
                "frame": _encode(
                    {name: column.to_numpy() for name, column in value.items()}, arrays
                )
            }
    if scipy.sparse.issparse(value):
        stored = value.tocoo()
        return {"sparse": each([stored.data, stored.row, stored.col, stored.shape])}
    for kind in _AS_TEXT:
        if isinstance(value, kind):
            return {kind.__name__: str(value)}
    raise TypeError(
        f"{value!r} cannot be saved: a model file has no place for the type "
        f"{type(value).__name__}"
    )


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [
            element if type(element) is str else _decode(element, archive)
            for element in node
        ]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    match kind:
        case "tuple":
            return tuple(_decode(content, archive))
        case "bytes":
            return bytes.fromhex(content)
        case "dict":
            return {name: _decode(value, archive) for name, value in content.items()}
        case "objects":
            return np.fromiter(_decode(content, archive), object, len(content))
        case "array":
            return _read_array(archive, content)
        case "period":
            return pd.Period(ordinal=content[0], freq=content[1])
        case "interval":
            return pd.Interval(*_decode(content, archive))
        case "frame":
            return pd.DataFrame(_decode(content, archive))
        case "sparse":
            data, rows, columns, shape = _decode(content, archive)
            return scipy.sparse.coo_array((data, (rows, columns)), shape=shape)
    return {cls.__name__: read for cls, read in _AS_TEXT.items()}[kind](content)
