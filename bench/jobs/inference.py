"""Inference from tables with gaps.

How often the pooled 95% intervals of a linear regression cover its true coefficients,
over 150 samples of 300 rows with 10 imputations each, for `mcfast.multiple_impute` and
for R's mice at its defaults. The Gaussian samples have three correlated predictors, one
with no effect. The mixed ones have a skewed number, a count, a yes or no and a category
of three levels. About 30% of each predictor is hidden, at random or by a logistic
function of the outcome. One coefficient's coverage is known to about 2 points.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit

from bench.contestants import Peer
from bench.data import CACHE
from bench.jobs import job
from bench.rows import Row
from bench.worker import Result

N_SAMPLES, N_ROWS, M = 150, 300, 10
COEFFICIENTS = {"Gaussian": [0, 1, 0, 0.5], "mixed": [0, 0.7, 0, 1, 0.5, -0.5]}


def design(predictors: pd.DataFrame) -> np.ndarray:
    return np.column_stack(
        [
            np.ones(len(predictors)),
            pd.get_dummies(predictors, drop_first=True).to_numpy(float),
        ]
    )


def sample(kind: str, at_random: bool, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    latent = np.sqrt(0.5) * (rng.normal(size=(4, N_ROWS)) + rng.normal(size=N_ROWS))
    predictors = pd.DataFrame(latent[:3].T, columns=["a", "b", "c"])
    if kind == "mixed":
        predictors = pd.DataFrame(
            {
                "a": np.exp(0.5 * latent[0]),
                "b": rng.poisson(np.exp(0.5 + 0.4 * latent[1])) * 1.0,
            }
        )
        predictors["c"] = pd.Categorical.from_codes(
            (latent[2] > 0.3).astype(int), ["no", "yes"]
        )
        predictors["d"] = pd.Categorical.from_codes(
            np.digitize(latent[3], [-0.4, 0.6]), ["p", "q", "r"]
        )
    outcome = design(predictors) @ COEFFICIENTS[kind] + rng.normal(size=N_ROWS)
    chances = (
        0.3
        if at_random
        else expit(-1 + (outcome[:, None] - outcome.mean()) / outcome.std())
    )
    return predictors.mask(rng.random(predictors.shape) < chances).assign(y=outcome)


def pooled_intervals(table: pd.DataFrame) -> np.ndarray:
    import mcfast

    estimates, variances = [], []
    for filled in mcfast.multiple_impute(table, M, n_jobs=1):
        rows = design(filled.drop(columns="y"))
        slopes, (squares,), *_ = np.linalg.lstsq(rows, filled.y)
        estimates.append(slopes)
        variances.append(
            np.linalg.inv(rows.T @ rows) * squares / (len(rows) - len(slopes))
        )
    return (
        mcfast.pool(estimates, variances, df=len(rows) - len(slopes))[
            ["lower", "upper"]
        ]
        .to_numpy()
        .T
    )


def mice(kind: str, at_random: bool) -> list[Result]:
    """In parts, each a process of its own."""
    (CACHE / "tables").mkdir(parents=True, exist_ok=True)
    results = []
    for start in range(0, N_SAMPLES, 50):
        stem = f"{kind}-{'random' if at_random else 'outcome'}-{start}"
        samples = [
            sample(kind, at_random, seed).assign(sample=seed)
            for seed in range(start, start + 50)
        ]
        pd.concat(samples).to_csv(CACHE / "tables" / f"{stem}.csv", index=False)
        results.append(
            Peer("imputers.chained", CACHE / "tables", stem=stem, m=M).best_of()
        )
    return results


def coverage(intervals: np.ndarray, kind: str) -> tuple[float, str]:
    lower, upper = intervals.transpose(1, 0, 2)
    covered = ((lower <= COEFFICIENTS[kind]) & (upper >= COEFFICIENTS[kind])).mean(
        axis=0
    )
    return (
        covered.mean(),
        f"{covered.min():.1%} to {covered.max():.1%} by coefficient, "
        f"{np.mean(upper - lower):.3f} wide",
    )


@job
def pooled_coverage() -> Iterator[Row]:
    """Gaussian and mixed samples, with gaps at random and depending on the outcome."""
    for kind in COEFFICIENTS:
        for at_random in (True, False):
            intervals = [
                pooled_intervals(sample(kind, at_random, seed))
                for seed in range(N_SAMPLES)
            ]
            share, details = coverage(np.array(intervals), kind)
            what = (
                f"{kind}, gaps "
                f"{'at random' if at_random else 'depending on the outcome'}"
            )
            verdict = "met" if 0.92 <= share <= 0.98 else "short"
            row = Row(
                what,
                mcfast=f"{share:.1%}",
                mcfast_quality=details,
                target="92% to 98%",
                verdict=verdict,
            )
            if all(parts := mice(kind, at_random)):
                share, details = coverage(
                    np.concatenate([part["intervals"] for part in parts]), kind
                )
                row = row._replace(
                    peer=parts[0]["name"],
                    peer_figure=f"{share:.1%}",
                    peer_quality=details,
                )
            yield row
