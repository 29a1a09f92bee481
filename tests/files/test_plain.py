"""The short cut for files of plain numbers must give what the general reader gives, or decline."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcfast
from mcfast.data.files import delimited, plain

TYPES = {0: pa.int32(), 2: pa.int64(), 3: pa.float32(), 4: pa.float64()}
ODD_CELLS = ["007", "+7", "-0", "-3", "", " 4", "4 ", "1e3", "0.1", ".5", "5.", "1.2.3", "NA", "x", "9" * 10, "9" * 19]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_every_digit_is_read_as_python_reads_it(line_end, ending, monkeypatch):
    monkeypatch.setattr(plain, "_PART_BYTES", 300)
    rng = np.random.default_rng(0)
    rows = [
        [str(rng.integers(10 ** (k % 10))), "é" * (k % 3), str(rng.integers(10**18)), str(k / 4), f"{x:.{k % 12}f}"]
        for k, x in enumerate(rng.normal(0, 99, 500))
    ]
    text = "head\n" + line_end.join(map(";".join, rows)) + ending
    for column, (k, type_) in zip(plain.read_plain(text.encode(), 5, ";", 5, TYPES), TYPES.items(), strict=True):
        assert (column.type, column.to_pylist()) == (type_, [(int if k < 3 else float)(row[k]) for row in rows])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from([*ODD_CELLS, "1,2", "1\n", "1\r2", "1\n\n1,1"]), st.sampled_from([250, 299]), st.integers(0, 3))
def test_an_odd_cell_gives_the_general_readers_result(tmp_path_factory, cell, row, column):
    rows = [[str(k // 9), str(k % 9), str(k % 5), "note"] for k in range(300)]
    rows[row][column] = cell
    path = tmp_path_factory.getbasetemp() / "plain.csv"
    path.write_bytes(("user,item,rating,remark\n" + "\n".join(map(",".join, rows))).encode())

    def outcome():
        try:
            return mcfast.read_ratings(path).to_frame().to_dict("list")
        except ValueError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "read_plain", lambda *_: None)
        expected = outcome()
    assert outcome() == expected


def test_frames_that_were_read_can_be_changed(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,x\n1,2,0.5\n3,4,1.5\n")
    for frame in (mcfast.read_pairs(tmp_path / "a.csv"), mcfast.read_table(tmp_path / "a.csv")):
        frame.iloc[0, -1] = 9
        assert frame.iloc[0, -1] == 9
