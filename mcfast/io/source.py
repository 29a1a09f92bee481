"""From a path to bytes: mapped into memory where possible, unpacked where compressed,
and as UTF-8 where text.
"""

import codecs
import io
import json
import lzma
import math
import mmap
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from mcfast.io.limits import check_unpacked
from mcfast.io.options import FilePath

Bytes = bytes | mmap.mmap

_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh[1-9]1AY": "bz2",
    b"\xfd7zXZ": "xz",
    # The second is a skippable frame, with which pzstd begins.
    b"\\(\xb5/\xfd|[P-_]\\*M\x18": "zstd",
}
_ZIP = b"PK\x03\x04"
_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|(readme|licen[cs]e)\b)|/$", re.IGNORECASE)
_PIECE_BYTES = 1 << 23


def read_bytes(path: FilePath, member: str | None = None) -> Bytes:
    """The file's content. Compression is told by the first bytes, whatever the file is
    called.
    """
    file = Path(path).expanduser()
    with file.open("rb") as stream:
        mappable = file.is_file() and file.stat().st_size > 0
        data = (
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            if mappable
            else _joined(_pieces(stream), math.inf)
        )
    n_packed = len(data)
    try:
        if data[:4] == _ZIP and not is_workbook(data):
            with zipfile.ZipFile(pa.BufferReader(data)) as archive:
                name = _choose_member(archive.namelist(), member)
                check_unpacked(archive.getinfo(name).file_size, n_packed)
                data = _joined(_pieces(archive.open(name)), n_packed)
        elif member is not None:
            raise ValueError(
                f"member={member!r} was given, but this is not a zip archive"
            )
        if codec := next(
            (codec for magic, codec in _CODECS.items() if re.match(magic, data[:8])),
            None,
        ):
            pieces = (
                _xz_pieces(data)
                if codec == "xz"
                else _pieces(pa.input_stream(pa.BufferReader(data), codec))
            )
            data = _joined(pieces, n_packed)
        if is_workbook(data):
            check_unpacked(
                sum(
                    part.file_size
                    for part in zipfile.ZipFile(pa.BufferReader(data)).filelist
                ),
                n_packed,
            )
    except (
        OSError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise ValueError(
            f"the file is damaged, and cannot be unpacked: {error}"
        ) from None
    return data


def _pieces(stream: Any) -> Iterator[bytes]:
    return iter(partial(stream.read, _PIECE_BYTES), b"")


def _xz_pieces(data: Bytes) -> Iterator[bytes]:
    """Zeros may stand between a file's streams. `LZMAFile` silently stops there."""
    stream = None
    for packed in _pieces(pa.BufferReader(data)):
        while stream or (packed := packed.lstrip(b"\0")):
            stream = stream or lzma.LZMADecompressor(lzma.FORMAT_XZ)
            yield stream.decompress(packed, _PIECE_BYTES)
            packed = stream.unused_data
            if stream.eof:
                stream = None
            elif stream.needs_input:
                break
    if stream:
        raise EOFError("it is cut off")


def _joined(pieces: Iterator[bytes], n_packed: float) -> Bytes:
    """Join the pieces, and stop as soon as there is too much."""
    content = io.BytesIO()
    for piece in pieces:
        content.write(piece)
        check_unpacked(content.tell(), n_packed)
    return content.getvalue()


def is_workbook(data: Bytes) -> bool:
    return (
        data[:4] == _ZIP
        and "xl/workbook.xml" in zipfile.ZipFile(pa.BufferReader(data)).namelist()
    )


def _choose_member(names: list[str], member: str | None) -> str:
    files = [name for name in names if not _NOT_DATA.search(name)]
    if member is not None:
        matches = (
            [member]
            if member in names
            else [name for name in names if name.endswith(f"/{member}")]
        )
    else:
        matches = [
            name
            for name in files
            if re.match(r"ratings\.|u\.data$", PurePosixPath(name).name.lower())
        ] or files
    if len(matches) != 1:
        raise ValueError(
            f"choose one of the archive's files with member=: {files[:30]}"
        )
    return matches[0]


def as_cell(data: Bytes, start: int = 0, end: int | None = None) -> pa.Array:
    """These bytes as an Arrow array of one element, without a copy, for Arrow's fast
    scans.
    """
    offsets = pa.py_buffer(
        np.array([start, len(data) if end is None else end], np.int64)
    )
    return pa.Array.from_buffers(
        pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)]
    )


def as_utf8(data: Bytes, encoding: str | None) -> Bytes:
    """Valid UTF-8 with no byte-order mark. Without `encoding`, that mark or UTF-8 is
    what the text is taken to be.
    """
    try:
        codec = codecs.lookup(encoding or json.detect_encoding(data[:4])).name
        if codec.startswith("utf-8") and _is_utf8(data):
            return data[3:] if data[:3] == codecs.BOM_UTF8 else data
        return str(data, codec).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(
            f"encoding={encoding!r} is not the name of a text encoding"
        ) from None
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        advice = 'name its encoding, such as encoding="cp1252" or encoding="latin-1"'
        raise ValueError(f"line {line} is not {codec} text: {advice}") from None


def _is_utf8(data: Bytes) -> bool:
    try:
        as_cell(data).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
