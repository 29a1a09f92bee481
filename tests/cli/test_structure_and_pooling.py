import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcfast


@pytest.fixture
def sales(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "shop": np.repeat(["north", "south", "west"], 20),
            "date": np.tile(
                pd.date_range("2024-01-01", periods=20).strftime("%d/%m/%Y"), 3
            ),
        }
    )
    table[["sold", "price"]] = rng.uniform(10, 20, (60, 2)).round(1)
    table.loc[::7, "sold"] = np.nan
    table.assign(code=[4, 9] * 30).to_csv("sales.csv", index=False)
    return table


def test_describe_prints_the_structure_and_takes_overrides(run, sales):
    status, out, notes = run("describe sales.csv")
    assert status == 0
    assert "Time: date" in notes and "Groups: shop" in notes
    assert "sold,number,9" in out
    _, out, notes = run("describe sales.csv --order none --group none --kinds price=id")
    assert "Time: none" in notes and "Groups: none" in notes
    assert "price,id" in out


def test_draws_take_a_shift_and_print_their_methods(run, sales):
    status, out, notes = run("complete sales.csv --draws 2 --shift sold=100")
    assert status == 0
    assert (pd.read_csv(io.StringIO(out)).sold > 100).sum() == 2 * 9
    assert "shifted by 100" in notes


@pytest.mark.parametrize("header", ["term,estimate,error", "Term,Coef.,Std. Error"])
def test_pool_gives_what_the_function_gives(run, header):
    Path("fits.csv").write_text(f"{header}\nx,1,0.5\nz,4,1\nz,5,1\nx,2,0.5\n")
    status, out, _ = run("pool fits.csv --df 30")
    assert status == 0
    expected = mcfast.pool([[1, 4], [2, 5]], [[0.25, 1]] * 2, df=30)
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(out), index_col=0), expected, rtol=1e-5
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("term,estimate,error\nx,1,1\nx,2,1\nz,3,1\n", "a row from each table"),
        ("term,estimate\nx,1\nx,2\n", "error or variance"),
        ("term,estimate,error\nx,1,-1\nx,2,1\n", "not negative"),
    ],
)
def test_pool_names_what_is_wrong_with_a_file(run, text, message):
    Path("fits.csv").write_text(text)
    status, _, notes = run("pool fits.csv")
    assert status != 0
    assert message in notes
