"""The limits on files, lowered where they can be so that the files stay small."""

import bz2
import csv
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mcfast import read_ratings, read_table
from mcfast.io import delimited, limits


@pytest.mark.parametrize("sep", [",", "\t", " "])
def test_too_many_columns(saved, sep):
    with pytest.raises(
        ValueError, match="line 1 has more than the limit of 500,000 columns"
    ):
        read_table(saved((sep.join("1" * 2**19) + "\n") * 2))


def test_a_long_line(saved, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE_BYTES", 1000)
    text = "user,item,rating,review\n" + "".join(
        f"1,{k},3,{'x' * 990}\n" for k in range(5)
    )
    assert (
        len(read_ratings(saved(text)))
        == len(read_ratings(saved(text.replace("\n", "\r"))))
        == 5
    )
    with pytest.raises(ValueError, match="line 7 is longer than the limit"):
        read_ratings(saved(text + "2,1,3," + "x" * 1000))


def test_a_long_cell(saved):
    before = csv.field_size_limit()
    with pytest.raises(
        ValueError, match="line 2 has a cell past the limit of 16,000,000"
    ):
        read_ratings(saved("user,item,rating,review\n1,2,3," + "x" * 16_000_001))
    assert csv.field_size_limit() == before


def test_what_a_file_may_expand_to(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_ANY_RATIO_BYTES", 10_000)
    text = b"user,item\n" + b"1,2\n" * 50_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    book = openpyxl.Workbook()
    book.active.append([f"{k}" + "x" * 30_000 for k in range(200)])
    book.save(tmp_path / "a.xlsx")
    packed = [
        saved(codec.compress(text), codec.__name__) for codec in (gzip, bz2, lzma)
    ]
    for path in (*packed, tmp_path / "a.zip", tmp_path / "a.xlsx"):
        with pytest.raises(
            ValueError, match=r"expands to more than its limit.*unpack it"
        ):
            read_ratings(path)
    assert len(read_ratings(saved(gzip.compress(text, 0)))) == 1


def test_a_wide_table_is_read_as_its_columns_would_be_alone(saved):
    frame = pd.DataFrame(
        np.random.default_rng(0).integers(1, 99, (4, 3000)) / 8
    ).add_prefix("c")
    frame["c700"], frame["c701"], frame["c2999"] = (
        ["a", "b", "a", "c"],
        ["007", "8", "9", "10"],
        [1, np.nan, 2, 3],
    )
    pd.testing.assert_frame_equal(read_table(saved(frame.to_csv(index=False))), frame)
    frame["c1500"] = [1, 2, "three", 4]
    with pytest.raises(ValueError, match="line 4: the 'c1500' value 'three'"):
        read_table(saved(frame.to_csv(index=False)))
