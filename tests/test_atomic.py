import os
import stat

import pytest

from mcfast._atomic import atomic_write


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as stream:
            stream.write(b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_link_and_a_private_mode_are_kept(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert (
        link.is_symlink(),
        target.read_bytes(),
        stat.S_IMODE(target.stat().st_mode),
    ) == (True, b"new", 0o600)


def test_a_missing_folder_is_named(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match="its folder does not exist"),
        atomic_write(tmp_path / "no" / "file"),
    ):
        pass


def test_a_read_only_file_is_not_replaced(tmp_path):
    (target := tmp_path / "target").write_bytes(b"old")
    target.chmod(0o444)
    with (
        pytest.raises(PermissionError, match="read-only"),
        atomic_write(target) as stream,
    ):
        stream.write(b"new")
    assert (target.read_bytes(), list(tmp_path.iterdir())) == (b"old", [target])


@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root may give a file away"
)
def test_the_owner_is_kept(tmp_path):
    (target := tmp_path / "target").touch()
    os.chown(target, 1234, 5678)
    with atomic_write(target) as stream:
        stream.write(b"new")
    assert (target.stat().st_uid, target.stat().st_gid) == (1234, 5678)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs names for descriptors")  # noqa: PTH112
def test_a_descriptor_is_continued_and_not_replaced(tmp_path):
    (log := tmp_path / "log").write_bytes(b"earlier ")
    with log.open("ab") as appended:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{appended.fileno()}")
        with atomic_write(link) as stream:
            stream.write(b"now")
            stream.seek(1)  # as an archive does, to finish its header
            stream.write(b"e")
    assert log.read_bytes() == b"earlier new"
