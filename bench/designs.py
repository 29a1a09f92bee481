"""The designs of the simulation study of multiple imputation.

Each has a function that makes a table with gaps, an analysis, the true values of the
terms that are judged, and the method of mice that suits it best.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

# The estimates of the judged terms, their variances, and their degrees of freedom.
Fit = tuple[np.ndarray, np.ndarray, float]


class Design(NamedTuple):
    make: Callable[[np.random.Generator], pd.DataFrame]
    analyse: Callable[[pd.DataFrame], Fit]
    truth: list[float]
    mice: str  # "pmm", "cart" or "2l.pan"
    slopes: str = ""  # for 2l.pan, the column with random slopes


def least_squares(
    predictors: list, outcome: pd.Series | np.ndarray, judged: int, absorbed: int = 0
) -> Fit:
    """A regression with an intercept. Its first `judged` slopes are returned."""
    terms = np.column_stack([*predictors, np.ones(len(outcome))]).astype(float)
    inverse = np.linalg.inv(terms.T @ terms)
    slopes = inverse @ (terms.T @ np.asarray(outcome, float))
    df = len(terms) - terms.shape[1] - absorbed
    noise = np.sum((outcome - terms @ slopes) ** 2) / df
    return slopes[:judged], noise * inverse.diagonal()[:judged], df


def regression(*names: str, judged: int = 1) -> Callable[[pd.DataFrame], Fit]:
    return lambda table: least_squares([table[name] for name in names], table.y, judged)


def newton(
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    size: int,
    judged: int,
    df: float,
) -> Fit:
    """The maximum of a log likelihood, from its gradient and its information."""
    slopes = np.zeros(size)
    for _ in range(7):
        gradient, information = derivatives(slopes)
        slopes += np.linalg.solve(information, gradient)
    return slopes[:judged], np.linalg.inv(information).diagonal()[:judged], df


def logistic(table: pd.DataFrame) -> Fit:
    terms = np.column_stack([table.x, table.z, np.ones(len(table))])

    def derivatives(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = expit(terms @ slopes)
        return terms.T @ (table.y.to_numpy() - chances), terms.T * (
            chances * (1 - chances)
        ) @ terms

    return newton(derivatives, 3, 2, len(table) - 3)


def cox(table: pd.DataFrame) -> Fit:
    latest_first = table.sort_values("followed", ascending=False)
    terms = latest_first[["x", "z"]].to_numpy(float)
    died = latest_first.died.to_numpy() == 1

    def derivatives(slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risks = np.exp(terms @ slopes)[:, None]
        at_risk = risks.cumsum(axis=0)
        means = ((risks * terms).cumsum(axis=0) / at_risk)[died]
        squares = ((risks * terms)[:, :, None] * terms[:, None]).cumsum(
            axis=0
        ) / at_risk[:, None]
        return (terms[died] - means).sum(axis=0), squares[died].sum(
            axis=0
        ) - means.T @ means

    return newton(derivatives, 2, 2, died.sum() - 2)


def hidden(
    values: np.ndarray,
    rng: np.random.Generator,
    share: float = 0.3,
    cause: np.ndarray | None = None,
) -> np.ndarray:
    """The values with about this share hidden, more often where `cause` is large."""
    score = 0 if cause is None else (cause - cause.mean()) / cause.std()
    chances = expit(np.log(share / (1 - share)) + score)
    return np.where(rng.random(len(values)) < chances, np.nan, values)


def correlated(rng: np.random.Generator, n_rows: int, width: int) -> np.ndarray:
    """Standard normal columns with correlations of one half, as rows."""
    return np.sqrt(0.5) * (rng.normal(size=(width, n_rows)) + rng.normal(size=n_rows))


def gaussian(rng: np.random.Generator) -> pd.DataFrame:
    x, z, w = correlated(rng, 300, 3)
    y = x + 0.5 * z + rng.normal(size=300)
    return pd.DataFrame(
        {
            "x": hidden(x, rng, cause=y),
            "z": hidden(z, rng, cause=y),
            "w": hidden(w, rng, cause=y),
            "y": y,
        }
    )


def mixed(rng: np.random.Generator) -> pd.DataFrame:
    latent = correlated(rng, 500, 3)
    x = np.exp(0.5 * latent[0])
    z = 1.0 * (latent[1] > 0.3)
    kind = np.digitize(latent[2], [-0.4, 0.6])
    y = x + z + np.array([0, 1, -1])[kind] + rng.normal(size=500)
    labels = pd.Series(hidden(kind, rng, cause=y)).map(dict(enumerate("pqr")))
    return pd.DataFrame(
        {
            "x": hidden(x, rng, cause=y),
            "z": hidden(z, rng, cause=y),
            "kind": labels,
            "y": y,
        }
    )


def analyse_mixed(table: pd.DataFrame) -> Fit:
    return least_squares(
        [table.x, table.z, table.kind == "q", table.kind == "r"], table.y, 4
    )


def skewed_outcome(rng: np.random.Generator) -> pd.DataFrame:
    x = rng.normal(size=500)
    return pd.DataFrame(
        {"x": x, "y": hidden(0.3 * x + rng.exponential(size=500), rng, 0.5)}
    )


def binary_outcome(rng: np.random.Generator) -> pd.DataFrame:
    x, z = correlated(rng, 500, 2)
    y = rng.random(500) < expit(x - z)
    return pd.DataFrame({"x": x, "z": z, "y": hidden(y, rng, 0.5)})


def binary_predictor_gaps(rng: np.random.Generator) -> pd.DataFrame:
    x, z = correlated(rng, 500, 2)
    y = 1.0 * (rng.random(500) < expit(x - z))
    return pd.DataFrame({"x": hidden(x, rng, cause=y + z), "z": z, "y": y})


def survival(rng: np.random.Generator) -> pd.DataFrame:
    x, latent = correlated(rng, 500, 2)
    z = 1.0 * (latent > 0)
    lifetime = rng.exponential(np.exp(-0.5 * x - 0.7 * z))
    followed = np.minimum(lifetime, rng.exponential(2, 500))
    died = 1.0 * (followed == lifetime)
    return pd.DataFrame(
        {
            "x": hidden(x, rng, cause=died),
            "z": hidden(z, rng, 0.2),
            "followed": followed,
            "died": died,
        }
    )


def many_columns(rng: np.random.Generator) -> pd.DataFrame:
    table = pd.DataFrame(
        rng.normal(size=(300, 40)), columns=["x", "y", *(f"v{k}" for k in range(38))]
    )
    return table.assign(x=hidden(table.x, rng), y=table.y + table.x)


def outcome_by_auxiliary(rng: np.random.Generator) -> pd.DataFrame:
    x, z = correlated(rng, 400, 2)
    error = rng.normal(size=400)
    y = x + 0.5 * z + error
    early = y + rng.normal(size=400)
    return pd.DataFrame(
        {"x": x, "z": z, "early": early, "y": hidden(y, rng, 0.4, cause=early)}
    )


def series(rng: np.random.Generator) -> pd.DataFrame:
    x = rng.normal(size=300)
    for t in range(1, 300):
        x[t] = 0.8 * x[t - 1] + 0.6 * x[t]
    y = x + rng.normal(size=300)
    return pd.DataFrame(
        {
            "date": pd.date_range("2024", periods=300),
            "x": hidden(x, rng, cause=y),
            "y": y,
        }
    )


def trial(rng: np.random.Generator) -> pd.DataFrame:
    """Patients drop out the more often the worse their last visit was."""
    visits = np.arange(5)
    arm = np.arange(100) % 2
    slopes = rng.normal(0, 0.5, 100) - 1 - arm
    y = (
        20
        + rng.normal(0, 2, (100, 1))
        + slopes[:, None] * visits
        + rng.normal(size=(100, 5))
    )
    gone = np.zeros(100, bool)
    for visit in visits[2:]:
        last = np.nan_to_num(y[:, visit - 1] - np.nanmean(y[:, visit - 1]))
        gone |= rng.random(100) < expit(-1.6 + 0.3 * last)
        y[gone, visit] = np.nan
    return pd.DataFrame(
        {
            "id": np.arange(100).repeat(5),
            "arm": arm.repeat(5),
            "visit": np.tile(visits, 100),
            "y": y.ravel(),
        }
    )


def analyse_trial(table: pd.DataFrame) -> Fit:
    return least_squares([table.arm[4::5]], table.y[4::5], 1)


def schools(rng: np.random.Generator) -> pd.DataFrame:
    school = np.arange(400).repeat(8)
    y = rng.normal(size=400)[school] + rng.normal(0, 0.5, 3200)
    return pd.DataFrame({"id": school, "y": hidden(y, rng, 0.35)})


def intraclass_correlation(table: pd.DataFrame) -> Fit:
    """By the analysis of variance, with Fisher's large-sample variance."""
    marks = table.y.to_numpy().reshape(400, 8)
    within = marks.var(axis=1, ddof=1).mean()
    between = marks.mean(axis=1).var(ddof=1) - within / 8
    share = between / (between + within)
    variance = 2 * (1 - share) ** 2 * (1 + 7 * share) ** 2 / (8 * 7 * 399)
    return np.array([share]), np.array([variance]), 399


def school_sizes(rng: np.random.Generator) -> pd.DataFrame:
    """A column that is constant in each school, and lacking for whole schools."""
    x = rng.normal(size=100)
    means = x + rng.normal(size=100)
    school = np.arange(100).repeat(6)
    y = means[school] + rng.normal(size=600)
    return pd.DataFrame(
        {"id": school, "x": hidden(x, rng, 0.25)[school], "y": hidden(y, rng, 0.2)}
    )


def between_schools(table: pd.DataFrame) -> Fit:
    x, y = (table[name].to_numpy().reshape(100, 6).mean(axis=1) for name in "xy")
    return least_squares([x], y, 1)


def firms(rng: np.random.Generator) -> pd.DataFrame:
    firm = np.arange(100).repeat(6)
    x = 2 * rng.normal(size=100)[firm] + rng.normal(size=600)
    y = 2 * rng.normal(size=100)[firm] + x + 0.5 * rng.normal(size=600)
    return pd.DataFrame(
        {
            "id": firm,
            "year": np.tile(2000 + np.arange(6), 100),
            "x": hidden(x, rng),
            "y": y,
        }
    )


def fixed_effects(table: pd.DataFrame) -> Fit:
    x, y = (table[name].to_numpy().reshape(100, 6) for name in "xy")
    within = [(each - each.mean(axis=1, keepdims=True)).ravel() for each in (x, y)]
    return least_squares(within[:1], within[1], 1, absorbed=99)


def interaction(gappy: str) -> Callable[[np.random.Generator], pd.DataFrame]:
    def make(rng: np.random.Generator) -> pd.DataFrame:
        x, z = rng.normal(size=(2, 500))
        table = pd.DataFrame(
            {"x": x, "z": z, "y": x + z + x * z + rng.normal(size=500)}
        )
        return table.assign(**{gappy: hidden(table[gappy], rng)})

    return make


def analyse_interaction(table: pd.DataFrame) -> Fit:
    return least_squares([table.x * table.z, table.x, table.z], table.y, 2)


def curve(rng: np.random.Generator) -> pd.DataFrame:
    x = rng.normal(size=400)
    return pd.DataFrame(
        {"x": x, "y": hidden(x + 0.5 * x**2 + rng.normal(size=400), rng, cause=x)}
    )


def analyse_curve(table: pd.DataFrame) -> Fit:
    return least_squares([table.x**2, table.x], table.y, 2)


DESIGNS = {
    "Gaussian predictors, gaps by the outcome": Design(
        gaussian, regression("x", "z", "w", judged=2), [1, 0.5], "pmm"
    ),
    "Skewed, binary and categorical predictors, gaps by the outcome": Design(
        mixed, analyse_mixed, [1, 1, 1, -1], "pmm"
    ),
    "A skewed outcome, half hidden": Design(
        skewed_outcome, regression("x"), [0.3], "pmm"
    ),
    "An outcome, gaps by an auxiliary column": Design(
        outcome_by_auxiliary, regression("x", "z", judged=2), [1, 0.5], "pmm"
    ),
    "Logistic, half of the outcome hidden": Design(
        binary_outcome, logistic, [1, -1], "pmm"
    ),
    "Logistic, a predictor's gaps by the outcome": Design(
        binary_predictor_gaps, logistic, [1, -1], "pmm"
    ),
    "Cox, predictors' gaps by the event": Design(survival, cox, [0.5, 0.7], "pmm"),
    "300 x 40, a predictor's gaps at random": Design(
        many_columns, regression("x"), [1], "pmm"
    ),
    "A series, gaps by another column": Design(series, regression("x"), [1], "pmm"),
    "A trial in long form, with dropout": Design(
        trial, analyse_trial, [-4], "2l.pan", "visit"
    ),
    "400 schools, the intraclass correlation": Design(
        schools, intraclass_correlation, [0.8], "2l.pan"
    ),
    "A school's constant, lacking for whole schools": Design(
        school_sizes, between_schools, [1], "2l.pan"
    ),
    "Fixed effects, a predictor's gaps at random": Design(
        firms, fixed_effects, [1], "2l.pan"
    ),
    "An interaction that is no column, gaps in the outcome": Design(
        interaction("y"), analyse_interaction, [1, 1], "cart"
    ),
    "An interaction that is no column, gaps in a predictor": Design(
        interaction("x"), analyse_interaction, [1, 1], "cart"
    ),
    "A curve, the outcome's gaps by the predictor": Design(
        curve, analyse_curve, [0.5, 1], "cart"
    ),
}
