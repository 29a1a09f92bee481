import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mcfast


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "cost in $": rng.normal(size=2000),
            "kind": rng.choice(["a", "b"], 2000),
            "whole": 1.0,
        }
    )
    table.iloc[1700:, 0] = np.nan
    table.iloc[1900:, 1] = None
    return table


def test_plot_gaps_counts_the_patterns_of_all_rows(table):
    ax = mcfast.plot_gaps(table, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "1,700",
        "200",
        "100",
    ]
    assert ax.collections[0].get_array().tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]
    assert "1,700 of 2,000 rows" in ax.get_title()


def test_plot_draws_has_a_panel_for_each_drawn_column(table):
    draws = mcfast.multiple_impute(table, 3)
    numbers, labels = mcfast.plot_draws(table, draws, axes=Figure().subplots(1, 2))
    assert "300 gaps" in numbers.get_title()
    shares = draws[0].kind[1900:].value_counts(normalize=True).sort_index()
    assert labels.lines[0].get_ydata().tolist() == shares.tolist()
    with pytest.raises(ValueError, match="no drawn values to show in 'whole'"):
        mcfast.plot_draws(table, draws, columns=["whole"])
