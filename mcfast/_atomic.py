"""Writing a file so that it is either whole or untouched."""

import errno
import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MAX_LINKS = 40  # as Linux follows


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block has ended
    without an error.
    """
    target = Path(path).expanduser()
    if (descriptor := _descriptor_named(target)) is not None:
        with _continued(descriptor) as stream:
            yield stream
        return
    # A pipe or a device must be written to, never replaced.
    if target.exists() and not target.is_file():
        with target.open("wb") as stream:
            yield stream
        return
    check_writable(path)
    target = target.resolve()
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                _copy_access(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a missing folder, and a read-only file: renaming another over it would get
    round its protection.
    """
    target = Path(path).expanduser()
    if _descriptor_named(target) is not None:
        return
    if not target.resolve().parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {os.fspath(path)}: its folder does not exist"
        )
    if target.is_file() and not (
        os.access(target, os.W_OK) and target.stat().st_mode & 0o222
    ):
        raise PermissionError(
            errno.EACCES,
            "the file is read-only, and was left as it is",
            os.fspath(path),
        )


def _descriptor_named(path: Path) -> int | None:
    """The open descriptor that a name such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MAX_LINKS):
        if re.fullmatch(
            rf"(/dev|/proc/{os.getpid()}(/task/\d+)?)/fd/\d+",
            str(path.parent.resolve() / path.name),
        ):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _continued(descriptor: int) -> Iterator[BinaryIO]:
    """Write at an open descriptor's position. Opening it again by name would empty a
    file that the shell appends to.
    """
    # Archives seek back, which a file that is appended to ignores.
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(draft, stream)


def _copy_access(source: Path, draft: Path) -> None:
    """Copy the group and the owner, as far as this process may, and then the mode and
    any access list.
    """
    if hasattr(os, "chown"):
        status = source.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    shutil.copystat(source, draft)
    os.utime(draft)
