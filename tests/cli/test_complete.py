import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def complete(run):
    def complete(text, options=""):
        Path("in.csv").write_text(text)
        status, out, notes = run(f"complete in.csv {options}")
        assert status == 0, notes
        return out, notes

    return complete


def people():
    rng = np.random.default_rng(0)
    height = rng.normal(170, 10, 60).round()
    frame = pd.DataFrame(
        {"height": height, "weight": height - 100 + rng.normal(0, 2, 60).round(1)}
    )
    frame = frame.assign(size=np.where(height > 170, "large", "small"))
    return (
        frame.mask(np.arange(60)[:, None] % 20 == [0, 1, 2])
        .astype({"height": "Int64"})
        .round(1)
        .to_csv(index=False)
    )


def test_observed_cells_come_back_as_typed_and_no_code_is_invented(complete):
    text = (
        "who,mobile,lot,ean,kg\nx,+4915112345678,2E4,4006381333931,3.50\ny,,7E1,,\n"
        "z,+33612345678,,4012345678901,1e1\n"
    )
    out, notes = complete(text)
    cells = out.replace("'", "").replace("\n", ",").split(",")
    assert 3.5 <= float(cells[14]) <= 10
    assert [*cells[:14], "", *cells[15:]] == text.replace("\n", ",").split(",")
    assert "'mobile', 'lot', 'ean' stay empty" in notes


def test_the_files_style_is_kept(complete):
    text = "id;x;y;note\n" + "".join(f"00{k};{k};{2 * k},5;a\n" for k in range(9))
    complete(text + "009;4;;\n", "-o out.csv")
    assert Path("out.csv").read_text() == text + "009;4;8,5;\n"


def test_an_empty_column_passes_through(complete):
    out, notes = complete("x,y,later\n1,10,\n2,,\n3,30,\n")
    assert out == "x,y,later\n1,10,\n2,20,\n3,30,\n"
    assert "no values in column 'later'" in notes


def test_fills_have_their_columns_decimals_and_are_reported(complete):
    out, notes = complete(people())
    filled = pd.read_csv(io.StringIO(out), dtype=str)
    assert filled.height.str.fullmatch(r"\d+").all()
    assert filled.weight.str.fullmatch(r"\d+(\.\d)?").all()
    assert filled["size"].isin(["large", "small"]).all()
    assert "Filled 9 gaps in 60 rows" in notes
    name, kind, gaps, error, mean_error = notes.splitlines()[-2].split()
    assert (name, kind, gaps) == ("weight", "number", "3")
    assert float(error) < float(mean_error) / 2


def test_draws_are_numbered_and_differ_in_the_gaps_alone(complete):
    draws = pd.read_csv(io.StringIO(complete(people(), "--draws 3")[0]))
    assert draws.draw.tolist() == [1] * 60 + [2] * 60 + [3] * 60
    weights = draws.weight.to_numpy().reshape(3, 60)
    assert np.flatnonzero(np.ptp(weights, axis=0)).tolist() == [1, 21, 41]


def test_parquet_output_holds_numbers(complete):
    complete(people(), "-o out.parquet")
    assert pd.read_parquet("out.parquet").weight.dtype == float


def test_dates_give_an_order_unless_told_not_to(complete):
    days = pd.date_range("2024-01-01", periods=60).strftime("%Y-%m-%d")
    text = "day,level\n" + "".join(
        f"{day},{'' if k == 30 else round(99 * np.sin(k / 4))}\n"
        for k, day in enumerate(days)
    )
    by_order, without = (
        int(complete(text, options)[0].splitlines()[31][11:])
        for options in ("", "--order none")
    )
    assert abs(by_order - 93) <= 3
    assert without != by_order
