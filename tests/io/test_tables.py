import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcfast import read_ratings, read_table
from mcfast.io import write_table
from mcfast.io.tables import read_features, read_typed_table

TABLE = (
    "id,zip,sex,weight,height\n007,02460,f,61.5,\n7,48067,NA,,1.8\n"
    "99,10001,,0.1234567890123456,99\n"
)


def test_numbers_become_floats_and_text_stays(saved):
    frame = read_table(saved(TABLE), missing=99)
    assert (frame.index.name, frame.index.tolist()) == ("id", ["007", "7", "99"])
    assert frame["zip"].tolist() == ["02460", "48067", "10001"]
    assert frame["sex"].fillna("gap").tolist() == ["f", "NA", "gap"]
    expected = [[61.5, np.nan], [np.nan, 1.8], [0.1234567890123456, np.nan]]
    np.testing.assert_array_equal(frame[["weight", "height"]], expected)


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "1.5,,3\n4,5,6\n",
        "ann,5,,3\nbob,1,2,4\n",
        ",a,b\nx,1,\ny,2,3\n",
        "name,a,a\nx,1,\nx,2,3\n",
        "0,1,2,3\n5,,7,7\n4,4,9,8\n",
        "country,2001,2002\nFrance,1.5,\nPeru,2,3\n",
        "gene,s1,s2,s3\n,EWS,EWS,RMS\ng1,1,,3\ng2,4,5,6\ng3,4,5,6\n",
        "a,b\n12345678901234567890,1\n9007199254740993,\n",
    ],
)
def test_a_table_is_written_back_as_it_was(saved, tmp_path, content):
    write_table(read_table(saved(content)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == content


def test_headers_of_numbers_and_of_two_rows(saved):
    assert read_table(
        saved("Output\n\ncountry,2001,2002\nFrance,1.5,\nPeru,2,3\n")
    ).columns.tolist() == [
        "2001",
        "2002",
    ]
    frame = read_table(saved("site;mass;length\n;kg;m\na;1,5;\nb;2;3\n"))
    assert (frame.columns.tolist(), frame.iloc[0, 0]) == (
        [("mass", "kg"), ("length", "m")],
        1.5,
    )
    with pytest.raises(ValueError, match="header or data"):
        read_table(saved("ann,1,2,3\nbob,3,2,1\ncy,2,,1\n"))


def test_a_word_among_numbers_is_not_passed_over(saved):
    path = saved("a,b\n1,2\n3,#DIV/0!\n4,5\n6,7\n")
    with pytest.raises(
        ValueError, match=r"line 3: the 'b' value '#DIV/0!' is not a number.*text="
    ):
        read_table(path)
    assert read_table(path, text="b")["b"].tolist() == ["2", "#DIV/0!", "5", "7"]
    assert read_table(path, missing="#DIV/0!")["b"].isna().tolist() == [
        False,
        True,
        False,
        False,
    ]
    codes = ["71053", "85123A", "22752", "C5363", "21730"]
    assert (
        read_table(saved("n,stock\n" + "".join(f"1,{code}\n" for code in codes)))[
            "stock"
        ].tolist()
        == codes
    )


def test_an_empty_row_is_reported_where_rows_are_known_by_place(saved, recwarn):
    assert len(read_table(saved("a,b\n1,2\n\nNA,\n3,4\n,\n"))) == 3
    assert len(read_table(saved("id,b\n1,2\n,\n3,4\n"))) == 2
    assert not recwarn
    with pytest.warns(UserWarning, match="empty row was left out"):
        assert len(read_table(saved("a,b\n1,2\n,\n3,4\n"))) == 2


def test_side_features_with_no_header(saved):
    frame = read_table(saved("1|24|M|85711\n2|53|F|T8H1N\n3|23|M|02460\n"), index=0)
    assert (frame.index.tolist(), frame.loc[3].tolist()) == (
        [1, 2, 3],
        [23, "M", "02460"],
    )


def test_formulas_stay_text(tmp_path):
    frame = pd.DataFrame(
        {"=user": ["=1+1", "@x", "-5", "+a"], "score": [-1.5, 2, 3, 4]}
    )
    write_table(frame, tmp_path / "out.csv")
    assert (
        tmp_path / "out.csv"
    ).read_text() == "'=user,score\n'=1+1,-1.5\n'@x,2\n-5,3\n'+a,4\n"


IDS = st.text("07aZ=+-@',;\"|\t\n é", min_size=1, max_size=5).filter(
    lambda text: text == text.strip()
)


@settings(max_examples=60)
@given(
    st.lists(IDS, min_size=1, max_size=6),
    st.sampled_from([".csv", ".tsv", ".csv.gz", ".parquet"]),
    st.floats(-9, 9),
)
def test_ids_survive_from_file_to_file(tmp_path_factory, ids, ending, value):
    path = tmp_path_factory.getbasetemp() / f"ids{ending}"
    frame = pd.DataFrame(
        {"user": ["ann", *ids], "item": range(len(ids) + 1), "value": value}
    )
    write_table(frame, path)
    assert (
        read_ratings(path).to_frame().to_numpy().tolist() == frame.to_numpy().tolist()
    )


def test_a_failed_write_leaves_the_old_file(saved):
    path = saved("old")
    with pytest.raises(UnicodeError):
        write_table(
            pd.DataFrame({"a": np.array(["\ud800"], object)}, dtype=object), path
        )
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


@pytest.mark.parametrize("ending", [".csv", ".csv.gz"])
def test_a_table_of_many_pieces_is_written_in_order(tmp_path, monkeypatch, ending):
    monkeypatch.setattr("mcfast.io.writing._PIECE_CELLS", 4000)
    frame = pd.DataFrame(
        {"name": ["a"] * 159_999 + ["b,c"], "x": np.arange(160_000) / 8}
    )
    write_table(frame, tmp_path / f"out{ending}")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"out{ending}"), frame)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,inf\n", "line 3: .*infinite"),
        ("%%MatrixMarket matrix array real general\n1 1\n3\n", "only as ratings"),
    ],
)
def test_what_is_no_table_is_named(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(content))


def test_a_large_table_is_read_on_threads_in_its_order(saved):
    numbers = np.random.default_rng(0).integers(999, size=(10_000, 31)) / 8
    text = pd.DataFrame(numbers).add_prefix("q").to_csv(index=False)
    np.testing.assert_array_equal(read_table(saved(text)), numbers)


@pytest.mark.parametrize(
    ("name", "cells", "is_code"),
    [
        ("x", ["+447700900123", "12025550123"], True),
        ("x", ["1E5", "2E3", "317"], True),
        (
            "x",
            ["4006381333931", "5901234123457", "9780306406157", "4012345678901"],
            True,
        ),
        ("Barcode", ["400000000000100", "400000000000217"], True),
        ("homePhone", ["2025550123", "2025550188"], True),
        ("x", ["+1.5", "+20"], False),
        ("x", ["1E+05", "2.5E3"], False),
        (
            "gdp",
            ["4006381333932", "5901234123458", "9780306406151", "4012345678907"],
            False,
        ),
        ("lines of code", ["12", "48000"], False),
    ],
)
def test_codes_are_not_numbers(saved, name, cells, is_code):
    table = read_typed_table(
        saved(f"n,{name}\n" + "".join(f"1.5,{cell}\n" for cell in cells))
    )
    assert table.frame[name].tolist() == (cells if is_code else list(map(float, cells)))
    assert table.codes == [1] * is_code


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            'name,tel,weight,n\n"a, b",+447700900123,61.50,1e3\n007,,{},NA\n'
            "c,+12025550123,70.5,2\n",
            {},
        ),
        ("weight;id;n\n-1,50;007;1.234,5\n{};8;NA\n", {"index": "id"}),
        ("1.50\t2\n{}\tNA\n", {}),
    ],
)
def test_only_the_filled_gaps_differ_from_what_was_typed(
    saved, tmp_path, content, options
):
    table = read_typed_table(saved(content.format("")), **options)
    filled = table.frame.fillna({"weight" if "weight" in content else 0: -2.25})
    write_table(table.as_typed(filled), tmp_path / "out.csv", sep=table.sep)
    assert (tmp_path / "out.csv").read_text() == content.format(
        "-2,25" if ";" in content else "-2.25"
    )


@pytest.mark.parametrize(
    "header", ["", ",name\n", "StockCode,name\n", "code,Description\n"]
)
def test_features_have_ids_like_the_known_ones(header, saved):
    table = read_features(
        saved(header + "7,red cup\n8,blue tin\n"),
        "item",
        np.array(["7", "POST"], object),
    )
    assert table.iloc[:, 0].to_dict() == {"7": "red cup", "8": "blue tin"}
