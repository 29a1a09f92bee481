# requires: diff-diff
"""Synthetic difference-in-differences (Arkhangelsky et al., 2021), by diff-diff."""

import warnings
from importlib.metadata import version

import numpy as np

from bench.worker import Result


def effect(
    _: None, outcomes: list[list[float]], units: list[int], n_years: int
) -> Result:
    """The estimated effect on the last years of some units, in a matrix of years x
    units.
    """
    import pandas as pd
    from diff_diff import SyntheticDiD

    table = (
        pd.DataFrame(outcomes)
        .stack()
        .rename_axis(["year", "unit"])
        .reset_index(name="outcome")
    )
    table["treated"] = np.isin(table["unit"], units).astype(int)
    after = list(range(len(outcomes) - n_years, len(outcomes)))
    with warnings.catch_warnings(action="ignore"):
        # Only the estimate is used, so its variance gets the fewest replications.
        fit = SyntheticDiD(n_bootstrap=2, seed=0).fit(
            table,
            outcome="outcome",
            treatment="treated",
            unit="unit",
            time="year",
            post_periods=after,
        )
    return {"name": f"diff-diff {version('diff-diff')}", "effect": float(fit.att)}
