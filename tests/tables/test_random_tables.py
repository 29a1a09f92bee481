"""Properties that hold on random tables of every kind."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mcfast

# From a latent score to a column.
COLUMNS = {
    "plain": lambda z: 50 + 10 * z,
    "skewed": lambda z: np.exp(1.5 * z),
    "tiny": lambda z: 1e-9 * z,
    "share": lambda z: 1 / (1 + np.exp(-2 * z)),
    "mostly_zero": lambda z: np.maximum(z - 0.8, 0) ** 2,
    "count": lambda z: pd.array(np.floor(np.exp(z)), "Int64"),
    "flag": lambda z: pd.array(z > 0.3, "boolean"),
    "label": lambda z: np.array(["ash", "elm", "oak"])[np.digitize(z, [-0.5, 0.5])],
}
LAYOUTS = ("flat", "series", "panel", "clusters")


def random_table(layout, seed):
    rng = np.random.default_rng([LAYOUTS.index(layout), seed])
    n_rows = rng.choice([30, 120, 300])
    names = rng.choice(list(COLUMNS), rng.integers(2, 7), replace=False).tolist()
    groups, steps = np.divmod(np.arange(n_rows), rng.choice([3, 10]))
    scores = rng.normal(size=(n_rows, len(names))) + rng.normal(size=(n_rows, 1))
    if layout == "series":
        scores = scores.cumsum(axis=0)
    elif layout != "flat":
        scores += rng.normal(0, 2, scores.shape)[groups]
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    table = pd.DataFrame(
        {name: COLUMNS[name](z) for name, z in zip(names, scores.T, strict=True)}
    )

    hidden = rng.random(table.shape) < rng.uniform(0.05, 0.4)
    hidden[-rng.integers(1, n_rows // 4) :, 0] = True
    table = table.mask(hidden)
    if layout in ("panel", "clusters"):
        table["unit_id"] = groups
    if layout == "panel":
        table["year"] = 2001 + steps
    if layout == "series":
        table["date"] = pd.date_range("2020", periods=n_rows)
    return table


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_fill_or_draw_lies_far_outside_its_columns_range(layout, seed):
    table = random_table(layout, seed)
    # A draw may rightly lie farther out than a best guess.
    results = [(mcfast.complete(table), 1), (mcfast.multiple_impute(table, 1)[0], 2.01)]
    for filled, reach in results:
        assert filled.notna().all(axis=None)
        pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
        for name in table.select_dtypes("number"):
            low, high = table[name].agg(["min", "max"])
            margin = reach * (high - low)
            assert filled[name].between(low - margin, high + margin).all(), name
            assert low < 0 or filled[name].min() >= 0, name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_container_gets_the_same_fills(layout, seed):
    table = random_table(layout, seed)
    expected = pa.table(mcfast.complete(table)).to_pydict()
    arrow = pa.table(table).replace_schema_metadata()
    backed = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    for container in (arrow, pl.from_arrow(arrow), backed):
        assert pa.table(mcfast.complete(container)).to_pydict() == expected


@pytest.mark.parametrize("seed", range(3))
def test_an_array_gets_the_fills_of_its_frame(seed):
    frame = random_table("flat", seed).select_dtypes("number").astype(float)
    array = frame.to_numpy()
    for container in (array, np.ma.masked_invalid(array), array.tolist()):
        np.testing.assert_array_equal(
            mcfast.complete(container), mcfast.complete(frame)
        )
