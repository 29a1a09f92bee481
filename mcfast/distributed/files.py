"""Finding the files at a path, and cutting large ones into runs that one worker can
read.
"""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet

from mcfast.data.columns import role_of
from mcfast.io.formats import open_sheet
from mcfast.io.layout import Expectation
from mcfast.io.options import FileOptions
from mcfast.io.sheet import TextSheet
from mcfast.io.source import Bytes

_ROWS_A_RUN, _BYTES_A_RUN = 4_000_000, 64 << 20
_HEAD_BYTES = 1 << 17


def find_files(path: str | os.PathLike[str]) -> list[Path]:
    """A file, what a pattern matches, or a folder's files, less markers such as
    _SUCCESS. Part 9 comes before 10.
    """
    if "://" in os.fspath(path):
        raise ValueError(
            f"{path} is not a local path: read it with dask.dataframe.read_parquet or "
            "read_csv"
        )
    named = Path(path).expanduser().absolute()
    roots = (
        [named]
        if named.exists()
        else [Path(match) for match in glob.glob(str(named), recursive=True)]  # noqa: PTH207
    )
    files = {
        root
        for root in roots
        if root.is_file() and (root == named or not root.name.startswith(("_", ".")))
    }
    for folder in filter(Path.is_dir, roots):
        inside = (
            file.relative_to(folder) for file in folder.rglob("*") if file.is_file()
        )
        files |= {
            folder / file
            for file in inside
            if not any(name.startswith(("_", ".")) for name in file.parts)
        }
    if not files:
        raise FileNotFoundError(f"there are no files at {os.fspath(path)!r}")
    for name in {
        name for file in files for name in file.parent.parts if "=" in name
    } - set(named.parts):
        if role := role_of(name.partition("=")[0]):
            raise ValueError(
                f"the folder {name!r} holds the {role} in its name: read such parts "
                "with dask.dataframe.read_parquet"
            )
    return sorted(
        files,
        key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)),
    )


def runs(path: Path) -> list[range | None]:
    """Runs of a Parquet file's row groups or of a text file's bytes; or None for the
    whole file.
    """
    size = path.stat().st_size
    if size < _ROWS_A_RUN // 4:
        return [None]
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head[:4] == b"PAR1":
        footer = pyarrow.parquet.read_metadata(path)
        return _cut(
            footer.num_row_groups,
            footer.num_row_groups * _ROWS_A_RUN // (footer.num_rows or 1),
        )
    # And so neither compressed nor UTF-16.
    is_plain_text = b"\0" not in head and b"\n" in head
    return (
        _cut(size, math.ceil(size / math.ceil(size / _BYTES_A_RUN)))
        if is_plain_text
        else [None]
    )


def _cut(n: int, step: int) -> list[range | None]:
    step = max(1, step)
    return (
        [None] if step >= n else [range(k, min(k + step, n)) for k in range(0, n, step)]
    )


@contextmanager
def some_lines(
    data: Bytes, run: range, options: FileOptions, expected: Expectation
) -> Iterator[bytes]:
    """Yield the lines that start in this run of bytes, under the file's header. Errors
    count the whole file's lines.
    """

    def line_start(offset: int) -> int:
        return offset and (data.find(b"\n", offset - 1) + 1 or len(data))

    start, header = line_start(run.start), b""
    if start:
        head = data[: line_start(_HEAD_BYTES)]
        with open_sheet(head, options, expected) as sheet:
            assert isinstance(sheet, TextSheet)
            header = b"".join(head.splitlines(keepends=True)[: sheet.lines_above])
    try:
        yield header + data[start : line_start(run.stop)]
    except ValueError as error:
        chunks = (
            data[k : min(k + _BYTES_A_RUN, start)]
            for k in range(len(header), start, _BYTES_A_RUN)
        )
        skipped = sum(chunk.count(b"\n") for chunk in chunks)
        raise ValueError(
            re.sub(
                r"(?<=\bline )\d+",
                lambda n: str(int(n[0]) + skipped),
                str(error),
                count=1,
            )
        ) from None
