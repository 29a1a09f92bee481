"""Writing frames as CSV or Parquet, so that the readers give back what was written."""

import csv
import gzip
import os
import re
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcfast._atomic import atomic_write
from mcfast.data.text import guard_formulas, in_parallel
from mcfast.io.options import FilePath

PARQUET_ENDINGS = (".parquet", ".pq", ".parq")
_NOT_WRITTEN = re.compile(
    r"\.(xls[xmb]?|ods|zip|bz2|xz|zstd?|lz4|7z|tar|tgz|mtx|(nd)?jsonl?|xml|html?|pdf"
    r"|feather|arrow|ipc|orc|avro"
    r"|h5|hdf5?|pkl|pickle|np[yz]|mat|dta|sav|rds|db|sqlite|mcfast)(\.gz)?$|\.(parquet"
    r"|pq|parq)\.gz$"
)
_PIECE_CELLS, _PIECE_ROWS = 1 << 17, 1024


def write_table(frame: pd.DataFrame, path: FilePath, *, sep: str = ",") -> None:
    """Write a frame as CSV in UTF-8, or in the format that the path's ending names.

    The file appears whole or not at all. Numbers keep every digit. Text that a
    spreadsheet would run as a formula gets an apostrophe in front, which the readers
    take off again.

    Parameters
    ----------
    frame : DataFrame
        Its row labels are written unless they are unnamed positions, and so are its
        column labels.
    path : str or path-like
        It may end in .tsv, .csv.gz, .tsv.gz or .parquet. The ending of another format,
        such as .xlsx, is an error.
    sep : str, default=","
        The separator, unless the ending is .tsv.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pandas as pd
    >>> import mcfast
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "scores.csv")
    ...     mcfast.write_table(
    ...         pd.DataFrame({"user": ["007", "=1+1"], "score": [4.5, 3.0]}), path
    ...     )
    ...     path.read_text().splitlines()
    ['user,score', '007,4.5', "'=1+1,3"]
    """
    name = check_ending(path)
    sep = "\t" if name.removesuffix(".gz").endswith(".tsv") else sep
    with atomic_write(path) as stream:
        if name.endswith(PARQUET_ENDINGS):
            mixed = {
                k: "string"
                for k, cells in frame.items()
                if pd.api.types.infer_dtype(cells).startswith("mixed")
            }
            frame.astype(mixed).to_parquet(stream)
        elif name.endswith(".gz"):
            with gzip.GzipFile(
                "", "wb", compresslevel=6, fileobj=stream, mtime=0
            ) as packed:
                write_csv(frame, packed, sep)  # type: ignore[arg-type]
        else:
            write_csv(frame, stream, sep)


def check_ending(path: FilePath) -> str:
    """Refuse a name that promises a format which is not written, and return it in lower
    case.
    """
    name = os.fspath(path).lower()
    if _NOT_WRITTEN.search(name):
        raise ValueError(
            f"cannot write {os.fspath(path)}: tables are written as .csv, .tsv, "
            ".csv.gz or .parquet"
        )
    return name


def write_csv(frame: pd.DataFrame, stream: BinaryIO, sep: str = ",") -> None:
    index = frame.index
    labelled = any(name is not None for name in index.names) or not isinstance(
        index, pd.RangeIndex
    )
    labels = (
        [index.get_level_values(k) for k in range(index.nlevels)] if labelled else []
    )
    if not pd.api.types.is_integer_dtype(frame.columns) or not _are_positions(
        frame.columns, len(labels)
    ):
        stream.write(_header([label.name for label in labels], frame.columns, sep))
    columns = in_parallel(
        _as_arrow, [*labels, *(cells for _, cells in frame.items())], len(frame)
    )
    quoted = any(
        _needs_quotes(column, sep)
        for column in columns
        if pa.types.is_string(column.type)
    )
    style = "needed" if quoted else "none"  # Arrow quotes either all text or none
    all_text = all(pa.types.is_string(column.type) for column in columns)
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=sep, quoting_style=style, batch_size=16384
    )
    table, step = (
        pa.table(columns, names=[""] * len(columns)),
        max(_PIECE_ROWS, _PIECE_CELLS // max(len(columns), 1)),
    )

    def as_text(start: int) -> pa.Buffer | bytes:
        # Cells as they were typed, whose numbers must not gain quotes.
        if quoted and all_text:
            return _as_lines(
                zip(
                    *(
                        column.to_pylist()
                        for column in table.slice(start, step).columns
                    ),
                    strict=True,
                ),
                sep,
            )
        pyarrow.csv.write_csv(
            table.slice(start, step), piece := pa.BufferOutputStream(), options
        )
        return piece.getvalue()

    # Arrow writes on one thread, so each of ours turns a piece into text. Only a few
    # pieces are held at a time.
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        pieces: deque[Future[pa.Buffer]] = deque()
        for start in range(0, len(table), step):
            pieces.append(pool.submit(as_text, start))
            if len(pieces) > 2 * pa.cpu_count():
                stream.write(pieces.popleft().result())
        stream.writelines(piece.result() for piece in pieces)


def _needs_quotes(texts: pa.Array | pa.ChunkedArray, sep: str) -> bool:
    for chunk in getattr(texts, "chunks", [texts]):
        joined = pc.binary_join(
            pa.ListArray.from_arrays([0, len(chunk)], chunk.fill_null("")), ""
        )
        # One scan is quicker than one a cell.
        if pc.match_substring_regex(joined, f'[{sep}"\r\n]')[0].as_py():
            return True
    return False


def _are_positions(columns: pd.Index, n_labels: int) -> bool:
    """Whether the columns are labelled as a file with no header labels them."""
    return list(columns) == list(range(n_labels, n_labels + len(columns)))


def _header(label_names: list[Any], columns: pd.Index, sep: str) -> bytes:
    rows = []
    for level in range(columns.nlevels):
        corner = [
            name[level] if isinstance(name, tuple) else name if level == 0 else None
            for name in label_names
        ]
        names = [
            "" if name is None else str(name)
            for name in (*corner, *columns.get_level_values(level))
        ]
        rows.append(guard_formulas(pa.array(names, pa.string())).to_pylist())
    return _as_lines(rows, sep)


def _as_lines(rows: Iterable[Iterable[str | None]], sep: str) -> bytes:
    # The writer quotes the characters of its line ending, so that must have both.
    lines: list[str] = []
    sink = SimpleNamespace(write=lines.append)
    csv.writer(sink, delimiter=sep, lineterminator="\r\n").writerows(rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines).encode()


def _as_arrow(cells: pd.Series | pd.Index) -> pa.Array | pa.ChunkedArray:
    if cells.dtype.kind not in "biuf":
        return guard_formulas(pa.array(cells.astype("string"), pa.string()))
    return pa.array(cells, from_pandas=True)
