"""Whatever is wrong with an array in a model file, `load` refuses it; and no failure of
`save` harms the old file.
"""

import os
import signal

import numpy as np
import pytest
from interpreter import python
from saved.specimens import CURRENT, NAMES, answers, specimen

import mcfast
from mcfast.persistence import model_file
from mcfast.persistence.archive import read_archive, write_archive

HARMLESS = {("times", "NaN"), ("times", "absent"), ("directions", "longer on axis 0")}


def arrays_in(branch, path=()):
    for key, part in branch.items() if isinstance(branch, dict) else enumerate(branch):
        if isinstance(part, np.ndarray):
            yield branch, key, (*path, key)
        elif isinstance(part, dict | list) and key != "params":
            yield from arrays_in(part, (*path, key))


def damaged_forms(array, path):
    yield "absent", None
    yield "deeper", array[..., None]
    if not array.size:
        return
    if path[-1] != "ids":
        yield "text", array.astype(str)
    for axis in range(array.ndim):
        yield f"longer on axis {axis}", np.concatenate([array, array, array], axis)
        yield f"shorter on axis {axis}", np.delete(array, 0, axis)
    if array.dtype.kind == "f":
        yield "NaN", np.full_like(array, np.nan)
    if array.dtype == np.int32:
        yield "negative", np.full_like(array, -1)
        if path[-1] != "serial":
            yield "out of range", array + 10**6


@pytest.mark.parametrize("name", NAMES)
def test_any_array_that_disagrees_is_refused(name, tmp_path, monkeypatch):
    """It walks whatever the file holds, so a new array fails here until its annotation
    describes it.
    """
    specimen(name).save(tmp_path / "model")
    tree = read_archive(tmp_path / "model")
    monkeypatch.setattr(model_file, "read_archive", lambda _: tree)
    assert answers(mcfast.load("model")) == answers(specimen(name))
    accepted = []
    for branch, key, path in list(arrays_in(tree)):
        whole = branch[key]
        for damage, branch[key] in damaged_forms(whole, path):
            # Any number of knots will do.
            if (key, damage) in HARMLESS or ("knots" in path and "axis" in damage):
                continue
            try:
                mcfast.load("model")
                accepted.append((path, damage))
            except ValueError as error:
                assert "cannot load" in str(error)
        branch[key] = whole
    assert not accepted


def numbers_in(branch):
    for key, part in branch.items() if isinstance(branch, dict) else enumerate(branch):
        if isinstance(part, dict | list):
            yield from numbers_in(part)
        elif isinstance(part[0] if isinstance(part, tuple) else part, int | float):
            yield branch, key


@pytest.mark.parametrize("name", NAMES)
def test_a_fitted_number_of_another_type_is_refused(name, tmp_path, monkeypatch):
    specimen(name).save(tmp_path / "model")
    tree = read_archive(tmp_path / "model")
    monkeypatch.setattr(model_file, "read_archive", lambda _: tree)
    for branch, key in list(numbers_in(tree["scorer"])):
        whole = branch[key]
        for branch[key] in ("1", [], np.ones(3)):
            field = (
                "(weights|following|near|directions)" if key == "n_columns" else key
            )  # a sparse matrix is refused as a whole
            with pytest.raises(ValueError, match=f"cannot load .*/{field}"):
                mcfast.load("model")
        branch[key] = whole


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_file_is_refused_and_a_changed_byte_too_unless_it_is_never_read(
    name, tmp_path
):
    whole, path = (CURRENT / f"{name}.mcfast").read_bytes(), tmp_path / "model"
    for at in np.random.default_rng(len(whole)).integers(len(whole), size=4):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="cannot load"):
            mcfast.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            model = mcfast.load(path)
        except ValueError as error:
            assert "cannot load" in str(error)
        else:
            assert answers(model) == answers(mcfast.load(CURRENT / f"{name}.mcfast"))


@pytest.mark.parametrize("name", NAMES)
def test_a_file_of_a_newer_version_is_refused(name, tmp_path):
    specimen(name).save(path := tmp_path / "model")
    tree = read_archive(path)
    write_archive(path, tree | {"format": tree["format"] + 1})
    with pytest.raises(ValueError, match="upgrade mcfast"):
        mcfast.load(path)


def test_a_header_that_ends_an_array_early_is_refused(tmp_path):
    mcfast.Baseline().fit(np.ones((9000, 2))).save(path := tmp_path / "model")
    whole = path.read_bytes()
    # The header's length.
    start = (
        whole.index(b"{'descr': '<f4', 'fortran_order': False, 'shape': (18000,)") - 2
    )
    path.write_bytes(whole[:start] + bytes([whole[start] - 4]) + whole[start + 1 :])
    with pytest.raises(ValueError, match="damaged"):
        mcfast.load(path)


@pytest.mark.parametrize(
    "content", [b"", b"user,item,rating\n", b"\x80\x04N.", b"PK\x05\x06" + bytes(18)]
)
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ValueError, match="not an mcfast model file"):
        mcfast.load(tmp_path / "other")


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_save_that_runs_out_of_room_or_is_killed_leaves_the_old_file(tmp_path):
    code = """
import errno, os, resource, signal, sys, mcfast
models = [mcfast.load(path) for path in sys.argv[1:]]
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for model in models:
    try:
        model.save("model")
    except OSError as error:
        print(error.errno == errno.EFBIG, os.listdir(), flush=True)
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
model.save("model")
"""
    (path := tmp_path / "model").write_bytes(b"old")
    result = python(
        "-Bc", code, *(CURRENT / f"{name}.mcfast" for name in NAMES), cwd=tmp_path
    )
    assert (result.stdout, result.returncode) == (
        "True ['model']\n" * len(NAMES),
        -signal.SIGKILL,
    )
    assert path.read_bytes() == b"old"
