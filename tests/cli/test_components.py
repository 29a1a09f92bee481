"""`mcfast components`."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import topics, with_gaps

import mcfast


@pytest.fixture
def numbers(run):
    numbers = pd.DataFrame(with_gaps(topics(60, 8, 2, noise=0.02), 0.1)).add_prefix("c")
    numbers.rename_axis("name").rename("sample {}".format).to_csv("table.csv")
    return numbers


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--scale", mcfast.PCA(scale=True)),
        ("--method nmf -n 2 --l1 0.1", mcfast.NMF(2, l1=0.1)),
        ("--method robust", mcfast.RobustPCA()),
    ],
)
def test_the_results_are_those_of_python(run, numbers, options, model):
    files = "-o scores.csv --loadings loadings.csv --low-rank fitted.csv"
    status, _, messages = run(f"components table.csv {options} {files}")
    assert status == 0 and "60 rows and 8 columns" in messages
    scores = model.fit_transform(numbers)
    for file, expected in {
        "scores.csv": scores,
        "loadings.csv": model.loadings_,
        "fitted.csv": model.inverse_transform(scores),
    }.items():
        written = pd.read_csv(file, index_col=0)
        assert list(written) == list(expected)
        assert_allclose(written, expected, atol=1e-4)
    assert pd.read_csv("scores.csv")["name"][3] == "sample 3"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--l1 1", "--l1 goes with --method nmf"),
        ("-o a.csv --loadings a.csv", "a file of its own"),
        ("-o a.csv --loadings ./a.csv", "a file of its own"),
        ("-n 9", "n_components=9"),
    ],
)
def test_a_mistake_is_named(run, numbers, options, message):
    status, _, messages = run(f"components table.csv {options}")
    assert status != 0 and message in messages
