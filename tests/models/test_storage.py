import datetime
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import stars

import mcfast
from mcfast._archive import read_archive, write_archive


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "model"
    mcfast.ALS(rank=2).fit(stars(shape=(12, 8))).save(path)
    return path


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "é\0"],
        [1, "1", 2.5],
        [2**64 + 1, 3, -1],
        [(1, "a"), (1, "b"), (2, "a")],
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.time(hour) for hour in (1, 2, 3)],
        pd.period_range("2020", periods=3, freq="M"),
        pd.interval_range(0, 3),
        [uuid.UUID(int=k) for k in range(3)],
    ],
)
def test_ids_of_any_kind_survive(ids, tmp_path):
    model = mcfast.Baseline().fit(mcfast.Ratings(ids, [1, 2, 3], [1.0, 2.5, 5.0]))
    model.save(tmp_path / "model")
    assert_array_equal(mcfast.load(tmp_path / "model").predict(ids, 1, unknown="raise"), model.predict(ids, 1))


def test_without_ratings_lists_never_silently_include_seen_items(saved, tmp_path):
    mcfast.load(saved).save(tmp_path / "bare", keep_ratings=False)
    assert read_archive(tmp_path / "bare")["ratings"] is None
    bare = mcfast.load(tmp_path / "bare")
    with pytest.raises(ValueError, match="keep_ratings"):
        bare.recommend()
    assert len(bare.recommend(0, n=8, exclude_seen=False)) == 8


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        (None, "format", lambda version: version + 1, "upgrade mcfast"),
        ("model", "class", lambda _: "Future", "Future"),
        ("users", "factors", lambda factors: factors[1:], "disagree"),
        ("items", "factors", lambda factors: factors[:, :1], "disagree"),
        ("items", "biases", lambda biases: biases * np.nan, "not finite"),
        ("items", "ids", lambda ids: ids * 0, "distinct"),
        ("ratings", "indices", lambda indices: indices + 1, "out of range"),
        ("ratings", "indptr", lambda indptr: indptr[::-1].copy(), "out of range"),
        ("ratings", "values", lambda values: values[1:], "disagree"),
    ],
)
def test_inconsistent_files_are_refused(saved, tmp_path, part, name, change, message):
    tree = read_archive(saved)
    branch = tree if part is None else tree[part]
    branch[name] = change(branch[name])
    write_archive(tmp_path / "bad", tree)
    with pytest.raises(ValueError, match=message):
        mcfast.load(tmp_path / "bad")


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_refused_or_harmless(saved, place, truncate):
    data = bytearray(saved.read_bytes())
    at = int(place * len(data))
    data[at] ^= 0x55
    (damaged := saved.with_name("damaged")).write_bytes(data[:at] if truncate else data)
    try:
        model = mcfast.load(damaged)
    except ValueError as error:
        assert "cannot load" in str(error)
    else:
        assert_array_equal(model.to_dense(), mcfast.load(saved).to_dense())


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def disk_full(stream, **_):
        stream.write(b"half")
        raise OSError("No space left on device")

    (target := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        mcfast.load(saved).save(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
