"""A cluster reads the same ratings as one machine, and refuses the same."""

import datetime
import decimal
import uuid

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from samples import star_frame

import mcfast
from mcfast.distributed import files, parts
from mcfast.distributed.fitting import split_options
from mcfast.distributed.loading import load
from mcfast.distributed.workers import connect

STARS = star_frame(shape=(30, 20))


def read(client, source, **options):
    """The ratings as a cluster reads them, brought here."""
    if isinstance(source, pd.DataFrame):
        with dask.config.set({"dataframe.convert-string": False}):
            return read(client, dd.from_pandas(source, 4, sort=False), **options)
    reading, rules = split_options(options)
    with connect(client) as workers:
        sharded = load(workers, parts.find_parts(source, reading), rules)
        return mcfast.Ratings.from_parts(
            sharded.user_index,
            sharded.item_index,
            sharded.by_user.gathered(),
            sharded.kind,
        )


def assert_same(ratings, expected):
    assert ratings.kind == expected.kind
    in_order = mcfast.Ratings.from_parts(
        expected.user_index, expected.item_index, expected.by_user
    )
    pd.testing.assert_frame_equal(
        ratings.to_frame(), in_order.to_frame(), check_exact=True
    )


def changed(row, **cells):
    frame = STARS.astype(dict.fromkeys(cells, object))
    frame.loc[row, list(cells)] = list(cells.values())
    return frame


REPEATED = pd.concat(
    [STARS, STARS.iloc[[200, 3, 90, 3]].assign(rating=[1, 2, 3, 4.5])],
    ignore_index=True,
)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (
            STARS.assign(user=STARS.user.map("{:03}".format), item=STARS.item + 2**60),
            {},
        ),
        (changed(200, user="guest", item=0.5), {}),
        (
            STARS.assign(
                user=STARS.user.astype(str).astype("category"), time=STARS.index
            ),
            {},
        ),
        (
            STARS.assign(
                rating=pd.Categorical.from_codes(
                    STARS.item % 3, ["low", "mid", "high"], ordered=True
                )
            ),
            {},
        ),
        (
            STARS.assign(
                rating=STARS.rating.where((STARS.index > 100) & (STARS.user > 3))
            ),
            {},
        ),
        (changed(150, user=None), {"missing_ids": "drop"}),
        (REPEATED, {"duplicates": "last"}),
        (REPEATED, {"duplicates": "mean"}),
        (REPEATED, {"kind": "counts"}),
    ],
)
def test_frames(client, frame, options):
    assert_same(
        read(client, frame, **options), mcfast.Ratings.from_frame(frame, **options)
    )


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (changed(150, rating=np.inf), {}),
        (changed(220, rating="good"), {}),
        (changed(99, item=" "), {}),
        (changed(99, rating=-1), {"kind": "counts"}),
        (changed(170, rating=7), {"scale": (1, 5)}),
        (REPEATED, {}),
        (STARS.assign(rating=np.nan), {}),
        (STARS.iloc[:0], {}),
        (STARS.assign(w=0), {"weight": "w"}),
        (STARS.rename(columns={"user": "who"}), {}),
        (STARS.rename(columns={"rating": "x"}), {}),
        (STARS, {"duplicates": "first"}),
    ],
)
def test_bad_frames_get_the_same_error(client, frame, options):
    with pytest.raises(ValueError) as here:
        mcfast.Ratings.from_frame(frame, **options)
    with pytest.raises(type(here.value)) as there:
        read(client, frame, **options)
    assert str(there.value) == str(here.value)


def test_csv_parts_agree_on_the_type_of_ids_and_go_in_numeric_order(client, tmp_path):
    frame = REPEATED.astype({"user": object})
    frame.loc[5, "user"], frame.loc[210, "user"] = "007", "NA"
    frame.to_csv(tmp_path / "whole.csv", index=False)
    (folder := tmp_path / "parts").mkdir()
    for name, part in {
        "9.csv": frame[:100],
        "10.csv.gz": frame[100:],
        "11.csv": frame[:0],
    }.items():
        part.to_csv(folder / name, index=False, sep=";")
    (folder / "_SUCCESS").write_text("done")
    expected = mcfast.read_ratings(tmp_path / "whole.csv", duplicates="last")
    assert {"007", "7", "NA"} <= set(expected.user_ids)
    assert_same(read(client, folder, duplicates="last"), expected)
    assert_same(read(client, f"{folder}/*.csv*", duplicates="last"), expected)
    with pytest.raises(
        ValueError,
        match=rf"10\.csv\.gz: line {len(STARS) - 98}: the pair .* \(4 repeats in all\)",
    ):
        read(client, folder)


def test_a_large_parquet_file_is_read_in_runs_of_row_groups(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "_ROWS_A_RUN", 70)
    STARS.to_parquet(path := tmp_path / "all.parquet", row_group_size=30)
    assert len(parts.find_parts(path, {})) > 3
    assert_same(read(client, path), mcfast.read_ratings(path))
    STARS.assign(rating=STARS.rating.mask(STARS.index == 200, np.inf)).to_parquet(
        path, row_group_size=30
    )
    with pytest.raises(ValueError, match=r"all\.parquet: row 201: the value"):
        read(client, path)


@pytest.mark.parametrize("top", ["", "Ratings of May\r\n\r\nuser;item;rating\r\n"])
def test_a_large_text_file_is_read_in_runs_of_lines(client, tmp_path, monkeypatch, top):
    monkeypatch.setattr(files, "_ROWS_A_RUN", 70)
    monkeypatch.setattr(files, "_BYTES_A_RUN", 500)
    path, layout = (
        tmp_path / "all.csv",
        {"index": False, "header": False, "sep": ";", "lineterminator": "\r\n"},
    )
    path.write_bytes((top + STARS.to_csv(**layout)).encode())
    assert len(parts.find_parts(path, {})) > 3
    assert_same(read(client, path), mcfast.read_ratings(path))
    path.write_bytes((top + REPEATED.to_csv(**layout)).encode())
    with pytest.raises(ValueError, match="is repeated") as here:
        mcfast.read_ratings(path)
    with pytest.raises(ValueError) as there:
        read(client, path)
    assert str(there.value) == str(here.value)


def test_parts_that_would_be_misread_are_refused(client, tmp_path):
    with pytest.raises(FileNotFoundError, match="no files"):
        read(client, tmp_path)
    STARS[:100].to_parquet(tmp_path / "a.parquet")
    STARS[100:].drop(columns="rating").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match="the parts differ in their columns"):
        read(client, tmp_path)
    STARS.to_parquet(tmp_path / "hive", partition_cols=["rating"])
    with pytest.raises(ValueError, match="holds the value in its name"):
        read(client, tmp_path / "hive")
    with pytest.raises(TypeError, match=r"use mcfast\.fit"):
        mcfast.distributed.fit(STARS, "als", client)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (STARS.assign(rating=1), {}),
        (STARS.rename(columns={"rating": "plays"}), {}),
        (
            REPEATED.assign(quantity=np.resize([2, 3, -4], len(REPEATED))).drop(
                columns="rating"
            ),
            {},
        ),
        (
            STARS.assign(rating=np.where(STARS.index == 9, 99, STARS.rating)),
            {"missing": 99},
        ),
    ],
)
def test_kinds_returns_and_codes_are_those_of_one_machine(client, frame, options):
    assert_same(
        read(client, frame, **options), mcfast.Ratings.from_frame(frame, **options)
    )


def test_a_value_off_the_scale_is_named(client):
    with pytest.raises(ValueError, match="missing=9999"):
        read(client, changed(9, rating=9999))


@pytest.mark.parametrize(
    "as_ids",
    [
        lambda users: pa.array(
            [uuid.UUID(int=2**127 + k).bytes for k in users], pa.uuid()
        ),
        lambda users: pa.array([b"u%d" % k for k in users]),
        lambda users: pa.array([decimal.Decimal(k) / 4 for k in users]),
        lambda users: pa.array([decimal.Decimal(k) for k in users]),
        lambda users: pa.array(
            [datetime.date(2024, 1, 1) + datetime.timedelta(k) for k in users]
        ),
    ],
    ids=["uuid", "bytes", "decimal", "whole decimal", "date"],
)
def test_lists_know_ids_of_any_type(tmp_path, as_ids):
    columns = {
        "user": as_ids(STARS.user.tolist()),
        "item": as_ids(STARS.item.tolist()),
        "rating": STARS.rating,
    }
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "ratings.parquet")
    model = mcfast.Baseline().fit(mcfast.read_ratings(path))
    expected = model.recommend(n=1).set_index("user")[["item", "score"]].to_dict()
    for source in (path, dd.read_parquet(path)):
        lists = mcfast.distributed.recommend(model, source, n=1).compute(
            scheduler="sync"
        )
        assert lists.set_index("user")[["item", "score"]].to_dict() == expected
