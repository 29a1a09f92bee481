"""The short cut for a large file of plainly written numbers, such as a database exports."""

from functools import partial

import numpy as np
import pyarrow as pa

from mcfast._kernels import digits, threads
from mcfast.data.files.source import Bytes

_KINDS = {pa.int32(): 1, pa.int64(): 2, pa.float32(): 3, pa.float64(): 4}  # as in digits.pyx, where 0 skips a column
_PART_BYTES = 1 << 20


def read_plain(
    data: Bytes, start: int, sep: str, n_columns: int, types: dict[int, pa.DataType]
) -> list[pa.ChunkedArray] | None:
    """These columns of unquoted text, or None unless every row from `start` on has the kernel's strict form."""
    if sep in "0123456789.-" or not all(type_ in _KINDS for type_ in types.values()):
        return None
    if sep == " " and len(types) < n_columns:  # a run of spaces would pass for an empty cell
        return None
    # The last line may lack its line feed or have blank ones after it, so it is read from a copy.
    ending = data[max(start, len(data) - _PART_BYTES) :]
    end = len(data) - len(ending) + len(ending.rstrip(b"\r\n"))
    last = max(start, data.rfind(b"\n", start, end) + 1)
    if end - last > _PART_BYTES:
        return None
    cuts = [data.find(b"\n", at) + 1 for at in range(start + _PART_BYTES, last, _PART_BYTES)]
    text, bounds = np.frombuffer(data, np.uint8), np.unique([start, *cuts, last]).astype(np.int64)
    n_threads, counts = threads(work=len(data)), np.empty(len(bounds) - 1, np.int64)
    digits.count_lines(text, bounds, counts, n_threads)
    rows = np.concatenate([[0], counts.cumsum()], dtype=np.int64)

    columns = {position: np.empty(rows[-1] + 1, type_.to_pandas_dtype()) for position, type_ in types.items()}
    kinds, addresses = np.zeros(n_columns, np.int32), np.zeros(n_columns, np.uintp)
    for position, column in columns.items():
        kinds[position], addresses[position] = _KINDS[types[position]], column.ctypes.data
    line = np.frombuffer(data[last:end] + b"\n", np.uint8)
    read = partial(digits.read_rows, sep=ord(sep), kinds=kinds, columns=addresses, n_threads=n_threads)
    if read(line, np.array([0, len(line)]), np.array([rows[-1], rows[-1] + 1])) and read(text, bounds, rows):
        return [pa.chunked_array([column]) for column in columns.values()]
    return None
