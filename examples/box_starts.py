"""How much BoxLowRank's start matters, after the experiment of Tatsukawa and Tanaka (2018).

A matrix of 20 rows and rank 10 is rounded to ratings from 1 to 5, and some of them are hidden. The model runs with rank
10 and lambda 1: once from the imputed start, and ten times from each of the three random ones.

    python examples/box_starts.py [PLOT.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mcfast

SHAPE, RANK, SHARE_HIDDEN, STEPS = (20, 100), 10, 0.2, 300
RUNS = {"imputed": 1, "perturbed": 10, "lowrank": 10, "random": 10}


def sample() -> tuple[np.ndarray, np.ndarray]:
    """All ratings, and the mask of the hidden ones."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((SHAPE[0], RANK)) @ rng.standard_normal((RANK, SHAPE[1]))
    return np.clip(np.rint(3 + scores / scores.std()), 1, 5), rng.random(SHAPE) < SHARE_HIDDEN


def main(plot_file: str = "box_starts.png") -> None:
    ratings, hidden = sample()
    table, results = np.where(hidden, np.nan, ratings), []
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for colour, (start, runs) in enumerate(RUNS.items()):
        for seed in range(runs):
            model = mcfast.BoxLowRank(RANK, lower=1, upper=5, init=start, max_iter=STEPS, tol=0, random_state=seed)
            objective = model.fit(table).history_["objective"]
            style = {"linewidth": 2.5, "zorder": 3} if runs == 1 else {"linewidth": 0.8, "alpha": 0.7}
            axes.loglog(objective.index + 1, objective, color=f"C{colour}", label=None if seed else start, **style)
            error = np.sqrt(np.mean((model.to_dense() - ratings)[hidden] ** 2))
            results.append({"start": start, "step 10": objective[9], "last step": model.objective_, "RMSE": error})
    axes.set(xlabel="Step", ylabel="Objective", title="BoxLowRank from four starts")
    axes.legend(title="Start")
    figure.savefig(plot_file, dpi=150)
    print("The objective, and the error on the hidden ratings:")
    print(pd.DataFrame(results).groupby("start", sort=False).agg(["min", "median", "max"]).round(2).to_string())
    print(f"Wrote {plot_file}")


if __name__ == "__main__":
    main(*sys.argv[1:])
