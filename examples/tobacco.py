"""California's tobacco tax of 1989: sales without it, with other states as placebos.

python examples/tobacco.py $MCFAST_DATA/panels/smoking.csv.gz
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import run
from matplotlib.figure import Figure

import mcfast

TREATED = "California"
FIRST_YEAR = 1989


def effect(sales: pd.DataFrame, state: str) -> pd.Series:
    """The state's sales less what they would have been, in the years of the tax."""
    untreated = sales.copy()
    untreated.loc[FIRST_YEAR:, state] = np.nan
    return (sales - mcfast.complete(untreated)).loc[FIRST_YEAR - 1 :, state]


def main(path: Path, figure: Figure) -> pd.DataFrame:
    table = mcfast.read_table(path, index=False)
    sales = table.pivot(index="Year", columns="State", values="PacksPerCapita")
    controls = sales.drop(columns=TREATED)
    treated = effect(sales, TREATED)
    placebos = pd.DataFrame({state: effect(controls, state) for state in controls})

    left, right = figure.subplots(1, 2)
    sales[TREATED].plot(ax=left, label=TREATED, ylabel="Packs for each person")
    (sales[TREATED] - treated).plot(ax=left, style="--", label="without the tax")
    controls.mean(axis=1).plot(ax=left, color="0.7", label="the other states' mean")
    left.legend()
    placebos.plot(ax=right, color="0.8", legend=False, ylabel="Sales less their fill")
    treated.plot(ax=right, title=f"{TREATED}, and each other state as a placebo")

    average = treated.loc[FIRST_YEAR:].mean()
    by_chance = placebos.loc[FIRST_YEAR:].mean()
    figures = {
        "average effect": average,
        "effect in the last year": treated.iloc[-1],
        "the placebos' RMSE": np.sqrt(np.mean(by_chance**2)),
        "placebos": len(by_chance),
        "placebos that fall as far": np.count_nonzero(by_chance <= average),
    }
    return pd.Series(figures).to_frame(TREATED)


if __name__ == "__main__":
    run(main, __doc__, "tobacco.png")
