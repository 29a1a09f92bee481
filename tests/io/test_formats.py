import bz2
import datetime
import decimal
import gzip
import lzma
import uuid
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from mcfast import read_ratings, read_table, write_table

TEXT = b"user,item,rating\n007,1,4.5\n7,2,3\n"
ROWS = [["007", 1, 4.5], ["7", 2, 3.0]]


def rows(path, **options):
    return read_ratings(path, **options).to_frame().to_numpy().tolist()


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, pa.Codec("zstd")])
def test_compression_is_told_by_content(saved, codec):
    assert rows(saved(bytes(codec.compress(TEXT)))) == ROWS
    with pytest.raises(ValueError, match=r"data.csv"):
        read_ratings(saved(bytes(codec.compress(TEXT))[:-9]))


def test_zip_members(tmp_path):
    def archive(*names):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as packed:
            for name in names:
                packed.writestr(
                    name, TEXT if "x.csv" in name or "ratings" in name else "other"
                )
        return tmp_path / "a.zip"

    assert rows(archive("d/x.csv", "d/README.txt", "__MACOSX/d/._x.csv")) == ROWS
    assert rows(archive("d/ratings.csv", "d/movies.csv")) == ROWS
    assert rows(archive("d/x.csv", "d/y.csv"), member="x.csv") == ROWS
    with pytest.raises(ValueError, match=r"member=.*d/y\.csv"):
        read_ratings(archive("d/x.csv", "d/y.csv"))


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["See the next sheet"])
    sheet = book.create_sheet("Ratings")
    day = datetime.datetime(2024, 2, 1)
    for row in (
        ["Our films"],
        [],
        ["User", "Item", "Rating", "Date"],
        [7, 1, 4.5, day],
        [],
        ["7", 2.0, "3", day],
    ):
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(path)
    assert rows(path) == [[*row, 1706745600] for row in ROWS]

    sheet.append([None, 8, 1, "#DIV/0!", day])
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(ValueError, match=r"sheet=.*Ratings"):
        read_ratings(path)
    with pytest.raises(ValueError, match="line 7: the value '#DIV/0!'"):
        read_ratings(path, sheet="Ratings")


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "a.parquet"
    answers = pd.Categorical(["agree", "disagree"], ["disagree", "agree"], ordered=True)
    times = pd.to_datetime(["2024-02-01"] * 2)
    frame = pd.DataFrame(
        {"user": ["8", "7"], "item": [2**60 + 1, 2], "rating": answers, "time": times},
        index=[5, 3],
    )
    frame.to_parquet(path)
    assert rows(path) == [["8", 2**60 + 1, 2, 1706745600], ["7", 2, 1, 1706745600]]
    assert read_table(path).index.tolist() == [5, 3]
    frame.assign(item=pd.array([2**60 + 1, None])).to_parquet(path)
    assert rows(path, missing_ids="drop")[0][1] == 2**60 + 1
    with pytest.raises(ValueError, match="row 2: the item id is empty"):
        read_ratings(path)


def test_matrix_market(saved):
    ratings = read_ratings(
        saved(
            "%%MatrixMarket matrix coordinate real general\n% note\n3 4 2\n1 2 0\n2 1 "
            "4.5\n"
        )
    )
    assert (ratings.shape, ratings.to_frame().to_numpy().tolist()) == (
        (3, 4),
        [[0, 1, 0], [1, 0, 4.5]],
    )
    links = read_ratings(
        saved("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1\n")
    )
    assert (links.kind, len(links)) == ("counts", 2)
    with pytest.raises(ValueError, match="repeated"):
        read_ratings(
            saved(
                "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n1 1 2\n"
            )
        )
    with pytest.raises(ValueError, match="Truncated"):
        read_ratings(
            saved("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 1\n")
        )


@pytest.mark.parametrize(
    ("start", "field", "cell", "value"),
    [
        ("", "integer", "4.5", 4.5),
        ("", "real", "+4.5D+01", 45),
        ("\ufeff", "real", "4.5 \r", 4.5),
    ],
)
def test_matrix_market_values_keep_every_digit(saved, start, field, cell, value):
    text = (
        f"{start}%%MatrixMarket matrix coordinate {field} general\r\n% café\n\n2 2 1\n"
        f"1 1 {cell}"
    )
    assert rows(saved(text)) == [[0, 0, value]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real general\n2 2 2\n1 2 3\n1 1 4,5\n", "line 4, '1 1 4,5'"),
        ("real general\n2 2 1\n1 1 4 500\n", "line 3"),
        ("real general\n2 2 1\n1 1.5 4\n", "line 3"),
        ("pattern general\n2 2 1\n1 1 4\n", "line 3"),
        ("complex general\n2 2 1\n1 1 4 1\n", "complex"),
        ("real general\n2 2 99999999999\n1 1 4\n", "cut off"),
        ("real general\n", "sizes"),
    ],
)
def test_matrix_market_lines_are_read_whole_or_refused(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_ratings(saved("%%MatrixMarket matrix coordinate " + text))


def workbook(path, table, changes=()):
    """Save rows, and then replace pieces of the XML, to get what other
    programs write.
    """
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {
            name: archive.read(name).replace(b"<v />", b"<v></v>")
            for name in archive.namelist()
        }
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            for old, new in changes:
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return path


def test_a_formula_gives_its_saved_value_or_an_error(tmp_path):
    table, path = (
        [["user", "item", "rating"], [1, 1, 4], [1, 2, "=2+3"]],
        tmp_path / "a.xlsx",
    )
    zero, calculated = (b"<v></v>", b"<v>0</v>"), (b'fullCalcOnLoad="1"', b"")
    for changes in ([], [zero], [calculated]):
        with pytest.raises(ValueError, match="C3 holds a formula with no saved value"):
            read_ratings(workbook(path, table, changes))
        assert len(read_ratings(path, value=False)) == 2
    assert rows(workbook(path, table, [(b"<v></v>", b"<v>5</v>")]))[1] == [1, 2, 5]
    assert rows(workbook(path, table, [zero, calculated]))[1] == [1, 2, 0]
    assert (
        read_ratings(
            workbook(path, table, [(b'<c r="C3">', b'<c r="C3" t="str">'), calculated])
        ).n_dropped
        == 1
    )


def test_a_workbook_with_a_footer_and_formats_in_its_last_column(tmp_path):
    table = [
        ["Land", "Code", 2008, 2009],
        ["France", "FR", 1.5, 2],
        ["Peru", "PE", None, 3],
        [],
        ["All in tonnes"],
    ]
    path = workbook(
        tmp_path / "a.xlsx",
        table,
        [(b'</row><row r="3"', b'<c r="XFD2" s="0"/></row><row r="3"')],
    )
    assert read_table(path)["2009"].to_dict() == {"France": 2, "Peru": 3}


@pytest.mark.parametrize(
    "change",
    [
        (b"</row>", b"</rw>"),
        (b'<c r="A1"', b'<c r="1A"'),
        (b"sheet1.xml", b"other.xml"),
    ],
)
def test_a_damaged_workbook_is_named(tmp_path, change):
    with pytest.raises(ValueError, match=r"a.xlsx: .*workbook"):
        read_table(workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 2]], [change]))


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(101, 104, name="id"), pd.RangeIndex(9, 0, -3), pd.RangeIndex(3)],
)
def test_parquet_keeps_a_range_of_ids(tmp_path, index):
    frame = pd.DataFrame({"a": [1.0, None, 3.0]}, index)
    write_table(frame, tmp_path / "a.pq")
    assert read_table(tmp_path / "a.pq").equals(frame)
    frame.assign(item=7).rename_axis("user").to_parquet(tmp_path / "a.pq")
    assert read_ratings(tmp_path / "a.pq", value="a").users.tolist() == [
        index[0],
        index[2],
    ]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([uuid.UUID(int=2**127 + k).bytes for k in (1, 2)], pa.uuid()),
        pa.array([b"\xff\0", b"u2"]),
        pa.array([decimal.Decimal(1), decimal.Decimal(2)]),
        pa.array([decimal.Decimal("1.50"), decimal.Decimal(2)]),
        pa.array([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]),
        pa.array([datetime.datetime(2024, 1, 1), datetime.datetime(2024, 1, 2)]),
        pa.array([0.5, 1e-7]),
    ],
    ids=lambda ids: str(ids.type),
)
def test_parquet_ids_of_any_type_are_known_again(tmp_path, ids):
    pyarrow.parquet.write_table(
        pa.table({"user": ids, "item": [1, 2], "rating": [3, 4]}),
        path := tmp_path / "a.pq",
    )
    ratings = read_ratings(path)
    assert ratings.users.tolist() == pd.read_parquet(path)["user"].to_numpy().tolist()
    assert ratings.user_index.look_up(
        read_ratings(path, like=ratings).user_ids
    ).tolist() == [0, 1]


@pytest.mark.parametrize("name", ["a.feather", "a.csv.zst", "a.parquet.gz", "a.XLSX"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="cannot write"):
        write_table(pd.DataFrame({"a": [1.5]}), tmp_path / name)


def test_padded_streams_and_skippable_frames_are_read_whole(saved):
    first, second = lzma.compress(TEXT[:25]), lzma.compress(TEXT[25:])
    assert rows(saved(first + bytes(4) + second + bytes(8))) == ROWS
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0" + bytes(4)
    assert rows(saved(skippable + bytes(pa.Codec("zstd").compress(TEXT)))) == ROWS
    with pytest.raises(ValueError, match="damaged"):
        read_ratings(saved(first + b"some more bytes that are no stream"))


def test_a_strict_workbook_with_a_carriage_return(tmp_path):
    table = pd.DataFrame({"note": ["a_x000D_\nb", "c", "c"], "n": [1.0, 2, 3]})
    table.to_excel(tmp_path / "usual.xlsx", index=False)
    with (
        zipfile.ZipFile(tmp_path / "usual.xlsx") as usual,
        zipfile.ZipFile(tmp_path / "strict.xlsx", "w") as strict,
    ):
        for name in usual.namelist():
            content = usual.read(name)
            for part in (b"spreadsheetml", b"officeDocument"):
                content = content.replace(
                    b"schemas.openxmlformats.org/%s/2006" % part,
                    b"purl.oclc.org/ooxml/%s" % part,
                )
            strict.writestr(name, content)
    assert read_table(tmp_path / "strict.xlsx")["note"].tolist() == ["a\r\nb", "c", "c"]


@pytest.mark.parametrize("version", [114, 118])
def test_stata_is_read_with_its_labels_and_spss_is_named(version, saved, tmp_path):
    table = pd.DataFrame(
        {"age": [30, None, 99], "plan": [1, 2, 1], "town": ["a", "", "a"]}
    )
    labels = {"age": {99: "refused"}, "plan": {1: "basic", 2: "gold"}}
    table.to_stata(
        tmp_path / "wave", write_index=False, version=version, value_labels=labels
    )
    found = read_table(tmp_path / "wave", missing=99)
    assert found["plan"].tolist() == ["basic", "gold", "basic"]
    assert found.isna().sum().tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="Stata file cannot be read"):
        read_table(saved((tmp_path / "wave").read_bytes()[:300]))
    with pytest.raises(ValueError, match="an SPSS file"):
        read_table(saved(b"$FL2@(#) IBM SPSS STATISTICS"))


def test_a_carriage_return_is_quoted_and_a_grouped_number_is_no_formula(tmp_path):
    write_table(pd.DataFrame({"a\rb": ["x\r=1+1", "-1 234,5"]}), tmp_path / "t.tsv")
    assert (tmp_path / "t.tsv").read_bytes() == b'"a\rb"\n"x\r=1+1"\n-1 234,5\n'


def test_an_index_that_dask_names_is_no_column_of_values(tmp_path):
    clicks = pd.DataFrame({"user": [1, 2], "item": 5}, pd.Index([3, 9]))
    clicks.rename_axis("__null_dask_index__").to_parquet(tmp_path / "part")
    assert read_ratings(tmp_path / "part").kind == "counts"
