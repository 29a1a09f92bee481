"""Matrix Market files. SciPy reads them, but silently reads "4,5" as 4, so their lines
are checked first.
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mcfast._checks import check_memory
from mcfast.io.source import Bytes, as_cell, as_utf8

_BANNER = re.compile(
    rb"\s*%%matrixmarket +matrix +(coordinate|array) +([\w-]+) +([\w-]+)[ \t]*",
    re.IGNORECASE,
)
_SIZES = re.compile(
    rb"(?:\s*%[^\n]*)*+\s*(\d+)[ \t]+(\d+)[ \t]*(\d*)[ \t]*\r?$", re.MULTILINE
)
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?|(?i:nan|inf|infinity))"


def is_matrix_market(data: Bytes) -> bool:
    """By its first word, after any byte-order mark and in UTF-16 too."""
    return (
        data[:80]
        .replace(b"\0", b"")
        .lstrip(b"\xef\xbb\xbf\xff\xfe \r\n")
        .lower()
        .startswith(b"%%matrixmarket")
    )


def read_matrix_market(data: Bytes, encoding: str | None) -> Any:
    """A sparse matrix or an array. A file of the type "pattern" gives ones."""
    import scipy.io

    # Comments may hold any bytes.
    data = as_utf8(data, encoding or (None if data[:1] != b"%" else "latin-1"))
    banner = _BANNER.match(data)
    if not banner or not (sizes := _SIZES.match(data, banner.end())):
        raise ValueError(
            "a Matrix Market file must begin with a line that names its type, and one "
            "of its sizes"
        )
    layout, field, symmetry = (word.decode().lower() for word in banner.groups())
    if field not in ("real", "double", "integer", "unsigned-integer", "pattern"):
        raise ValueError(
            f"line 1 says that the values are {field}, and only real ones can be read"
        )
    n_entries = (
        int(sizes[3] or 0) if layout == "coordinate" else int(sizes[1]) * int(sizes[2])
    )
    if n_entries > len(data):
        raise ValueError(
            f"the file is cut off: it has no room for the {n_entries:,} entries that "
            "it announces"
        )
    check_memory(32 * max(int(sizes[1]), int(sizes[2])), "a matrix of this shape")
    words = [r"\d+"] * 2 * (layout == "coordinate") + [_NUMBER] * (field != "pattern")
    _check_lines(data, sizes.end(), words, f"{layout} {field}")
    # Integers are read as reals, since writers mislabel them. Fortran writes 4.5D+01.
    first = (
        f"%%MatrixMarket matrix {layout} "
        f"{'pattern' if field == 'pattern' else 'real'} {symmetry}"
    ).encode()
    body = data[sizes.end() :].translate(bytes.maketrans(b"dD", b"ee"), b"+")
    return scipy.io.mmread(
        pa.BufferReader(
            b"".join([first, data[banner.end() : sizes.end()], body, b"\n"])
        )
    )


def _check_lines(data: Bytes, start: int, words: list[str], kind: str) -> None:
    line = r"[ \t]*(?:" + r"[ \t]+".join(words) + r")?[ \t\r]*"
    if pc.match_substring_regex(as_cell(data, start), rf"\A(?:{line}\n)*{line}\z")[
        0
    ].as_py():
        return
    wrong = re.compile(rf"^(?!{line}$).*".encode(), re.MULTILINE).search(data, start)
    assert wrong is not None
    number, text = (
        data[: wrong.start()].count(b"\n") + 1,
        wrong[0][:60].decode(errors="replace").strip(),
    )
    raise ValueError(
        f"line {number}, {text!r}, is not the {len(words)} plain numbers of a {kind} "
        "matrix"
    )
