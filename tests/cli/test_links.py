import numpy as np
import pandas as pd
import pytest
from application_samples import labelled_network

from mcfast.applications import rank_links

TABLES = labelled_network()
LINKS, PAIRS = TABLES[0], TABLES[0].rename_axis(index="drug", columns="disease").stack()
COMMAND = "links links.csv rows.csv columns.csv"


def write_tables(labels=True):
    for table, name in zip(TABLES, COMMAND.split()[1:], strict=True):
        table.to_csv(name, header=labels, index=labels)


@pytest.mark.parametrize(
    "form", ["matrix", "pairs", "pairs with no header", "no labels"]
)
def test_matches_python(run, form):
    write_tables(labels=form != "no labels")
    if form.startswith("pairs"):
        PAIRS[PAIRS > 0].index.to_frame().to_csv(
            "links.csv", index=False, header=form == "pairs"
        )
    assert run(f"{COMMAND} -n 7 --per all -o out.csv")[0] == 0
    found, expected = (
        pd.read_csv("out.csv", dtype={"column": str}),
        rank_links(*TABLES, n=7, per=None),
    )
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-3)
    if form != "no labels":
        assert (
            found[["row", "column"]].to_numpy().tolist()
            == expected[["row", "column"]].to_numpy().tolist()
        )


@pytest.mark.parametrize(
    ("links", "advice"),
    [
        (
            LINKS.rename(columns="disease {}".format).assign(drug=LINKS.index),
            "labels in the first column",
        ),
        (PAIRS.reset_index(), "just two columns"),
    ],
)
def test_links_in_another_layout_get_advice(run, links, advice):
    write_tables()
    links.to_csv("links.csv", index=False)
    status, _, message = run(COMMAND)
    assert status == 1
    assert advice in message
