"""Opening a file as the kind of sheet that its first bytes show, with errors that name
the file and the line.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mcfast.errors import RowError
from mcfast.io import stata
from mcfast.io.delimited import DelimitedSheet
from mcfast.io.layout import Expectation
from mcfast.io.matrix_market import is_matrix_market
from mcfast.io.options import FileOptions, FilePath, check_options
from mcfast.io.sheet import Sheet
from mcfast.io.source import Bytes, is_workbook, read_bytes
from mcfast.io.workbook import WorkbookSheet

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel workbook: save it as .xlsx or CSV",
    b"MATLAB ": "a MATLAB file: load it with scipy.io.loadmat",
    b"\x93NUMPY": "a NumPy file: load it with numpy.load",
    b"ARROW1": "a Feather file: load it with pandas.read_feather",
    b"$FL2": "an SPSS file: load it with pandas.read_spss",
    b"$FL3": "an SPSS file: load it with pandas.read_spss",
    b"%PDF": "a PDF document, not a table",
    b'{"': "JSON: load it with pandas.read_json",
    b"[{": "JSON: load it with pandas.read_json",
}


@contextmanager
def open_file(path: FilePath, options: FileOptions) -> Iterator[Bytes]:
    """Yield the file's unpacked bytes. Any ValueError of the block is given the file's
    name.
    """
    check_options(options)
    try:
        yield read_bytes(path, options.get("member"))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    except MemoryError as error:
        raise MemoryError(
            f"{os.fspath(path)} is too large for the memory. {error}".strip()
        ) from None


@contextmanager
def open_sheet(
    data: Bytes, options: FileOptions, expected: Expectation
) -> Iterator[Sheet]:
    """Yield the table in these bytes. A RowError of the block is restated with the
    row's place in the file.
    """
    sheet: Sheet
    if what := next(
        (what for magic, what in _UNREADABLE.items() if data[: len(magic)] == magic),
        None,
    ):
        raise ValueError(f"this is {what}")
    if data[257:263] in (b"ustar\0", b"ustar ") and b"\0" in data[:257]:
        raise ValueError("this is a tar archive: unpack it first")
    if is_matrix_market(data):
        raise ValueError("a Matrix Market file can be read only as ratings")
    if stata.is_stata(data):
        data = stata.as_parquet(data)
    if data[:4] == b"PAR1":
        from mcfast.io.parquet import ParquetSheet

        sheet = ParquetSheet(data, options)
    else:
        sheet = (WorkbookSheet if is_workbook(data) else DelimitedSheet)(
            data, options, expected
        )
    try:
        yield sheet
    except RowError as error:
        raise ValueError(f"{sheet.place(error.row)}: {error.problem}") from None
