"""What the shell says of the data that it reads, and where it writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interpreter import python

import mcfast


def save(name, values, column="rating"):
    users, items = np.divmod(np.arange(len(values)), 8)
    pd.DataFrame({"user": users, "item": items + users % 3, column: values}).to_csv(
        name, index=False
    )


def test_fit_says_what_it_inferred(run):
    save("plays.csv", np.arange(80) % 7 + 1, "plays")
    assert (
        "Read as counts, since the column of values is named 'plays'"
        in run("fit plays.csv -o m.mcfast")[2]
    )
    assert mcfast.load("m.mcfast").fitted.input_kind == "counts"
    notes = run("fit plays.csv -o m.mcfast --kind ratings --model baseline")[2]
    assert "Read as" not in notes and "80 ratings" in notes


def test_a_code_is_named_with_the_option_that_drops_it(run):
    save("stars.csv", [*np.arange(79) % 5 + 1, -1])
    status, _, notes = run("fit stars.csv -o m.mcfast --model baseline")
    assert status == 1 and "line 81: the value -1" in notes and "--missing -1;" in notes
    assert (
        "79 ratings"
        in run("fit stars.csv -o m.mcfast --model baseline --missing -1")[2]
    )


def test_ones_are_ratings_beside_a_model_of_ratings(run):
    save("stars.csv", np.arange(80) % 5 + 1)
    Path("ones.csv").write_text("user,item,rating\n0,8,1\n0,9,1\n")
    run("fit stars.csv -o m.mcfast --model baseline")
    assert "rmse" in run("evaluate m.mcfast ones.csv")[1]
    assert run("recommend m.mcfast --history ones.csv")[0] == 0
    assert "with 82 ratings" in run("update m.mcfast ones.csv -o m.mcfast")[2]


@pytest.mark.skipif(not Path("/dev/stdout").exists(), reason="needs /dev/stdout")
def test_standard_output_by_name_is_appended_to(tmp_path):
    (table := tmp_path / "table.csv").write_text("a,b\n1,2\n,3\n3,5\n")
    (log := tmp_path / "all.csv").write_text("EARLIER\n")
    with log.open("a") as stream:
        python("-m", "mcfast", "complete", table, "-o", "/dev/stdout", stdout=stream)
    assert log.read_text().startswith("EARLIER\na,b\n1,2\n")
