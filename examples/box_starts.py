"""How much BoxLowRank's start matters, after the experiment of Tatsukawa and Tanaka
(2018).

A matrix of 20 rows and rank 10 is rounded to ratings from 1 to 5, and some of them are
hidden. The model runs with rank 10 and lambda 1: once from the imputed start, and ten
times from each of the three random ones. With a path, the ratings are that table's.

python examples/box_starts.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import run
from matplotlib.figure import Figure

import mcfast

SHAPE, RANK, SHARE_HIDDEN, STEPS = (20, 100), 10, 0.2, 300
RUNS = {"imputed": 1, "perturbed": 10, "lowrank": 10, "random": 10}


def sample(path: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """All ratings, and the mask of the hidden ones."""
    rng = np.random.default_rng(0)
    if path is not None:
        ratings = mcfast.read_table(path).select_dtypes("number").to_numpy()
        return ratings, (rng.random(ratings.shape) < SHARE_HIDDEN) & ~np.isnan(ratings)
    scores = rng.standard_normal((SHAPE[0], RANK)) @ rng.standard_normal(
        (RANK, SHAPE[1])
    )
    return np.clip(np.rint(3 + scores / scores.std()), 1, 5), rng.random(
        SHAPE
    ) < SHARE_HIDDEN


def main(path: Path | None, figure: Figure) -> pd.DataFrame:
    """The objective after 10 steps and at the end, and the error on the
    hidden ratings.
    """
    ratings, hidden = sample(path)
    table, results = np.where(hidden, np.nan, ratings), []
    axes = figure.subplots()
    for colour, (start, runs) in enumerate(RUNS.items()):
        for seed in range(runs):
            model = mcfast.BoxLowRank(
                RANK,
                lower=1,
                upper=5,
                init=start,
                max_iter=STEPS,
                tol=0,
                random_state=seed,
            )
            objective = model.fit(table).history_["objective"]
            style = (
                {"linewidth": 2.5, "zorder": 3}
                if runs == 1
                else {"linewidth": 0.8, "alpha": 0.7}
            )
            axes.loglog(
                objective.index + 1,
                objective,
                color=f"C{colour}",
                label=None if seed else start,
                **style,
            )
            error = np.sqrt(np.mean((model.to_dense() - ratings)[hidden] ** 2))
            results.append(
                {
                    "start": start,
                    "step 10": objective[9],
                    "last step": model.objective_,
                    "RMSE": error,
                }
            )
    axes.set(xlabel="Step", ylabel="Objective", title="BoxLowRank from four starts")
    axes.legend(title="Start")
    return (
        pd.DataFrame(results).groupby("start", sort=False).agg(["min", "median", "max"])
    )


if __name__ == "__main__":
    run(main, __doc__, "box_starts.png", needs_data=False)
