"""Tables with gaps.

`mcfast.complete` against scikit-learn's `KNNImputer` and `IterativeImputer` at their
defaults, which both get standardised columns. Cells are hidden at random; the error is
their RMSE in column standard deviations, and the ratio is to the better peer's.
`IterativeImputer` is too slow for thousands of columns, so NCI60 is cut to its first
300 genes and the stock returns to the first 100 stocks. On the three narrow tables
mcfast fits mixtures and forests too, and so gains least in speed.

UCI's tables follow the protocol of the CACTI imputer: four fifths of the rows,
categories as codes, and the squared correlation averaged over the columns.

Release 0.1.0 corrects its linear fill by each row's nearest neighbours where that
helps, which is most of its time. On Gaussian columns it may not, and then both versions
are bound by NumPy's passes over the table.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench import data
from bench.contestants import Ours, Released, instruction_sets
from bench.jobs import job
from bench.rows import Row, at_least, at_most, duration, faster
from bench.worker import Result, best_time, timed

TABLES = ("wine", "breast_cancer", "digits", "pbc", "Khan", "NCI60", "stock returns")
UCI_TABLES = ("california", "spam", "obesity", "students", "shoppers")
HIDDEN = (0.1, 0.4, 0.7)
FILES = {
    "pbc": "tables/pbc.csv",
    "Khan": "gene-expression/khan.csv.gz",
    "NCI60": "gene-expression/nci60.csv.gz",
    "stock returns": "stocks/sp500_prices.csv.gz",
}


def load(name: str) -> np.ndarray:
    from sklearn import datasets

    if name not in FILES:
        table = getattr(datasets, f"load_{name}")().data
        return table[:, table.std(axis=0) > 0]
    frame = pd.read_csv(
        data.data_file(FILES[name]), skiprows=[1] if name == "Khan" else None
    )
    table = (
        frame.drop(columns=["rownames", "id"], errors="ignore")
        .select_dtypes("number")
        .to_numpy(float)
    )
    return (
        np.diff(np.log(table[:, :100]), axis=0)
        if name == "stock returns"
        else table[:, :300]
    )


def three_imputers(_: None, name: str, share: float) -> Result:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, KNNImputer

    import mcfast

    whole = load(name)
    hidden = (np.random.default_rng(0).random(whole.shape) < share) & ~np.isnan(whole)
    table = np.where(hidden, np.nan, whole)
    means, units = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    units[units == 0] = 1
    imputers = {
        "mcfast": lambda: mcfast.complete(table),
        "neighbours": lambda: (
            KNNImputer().fit_transform((table - means) / units) * units + means
        ),
        "iterative": lambda: (
            IterativeImputer().fit_transform((table - means) / units) * units + means
        ),
    }
    result = {}
    for imputer, fill in imputers.items():
        with warnings.catch_warnings(action="ignore"):
            filled, seconds = best_time(
                fill, 2 if imputer == "mcfast" or table.shape[1] < 40 else 1
            )
        errors = ((filled - whole) / np.nanstd(whole, axis=0))[hidden]
        result[imputer] = {
            "error": float(np.sqrt(np.mean(errors**2))),
            "seconds": seconds,
        }
    return result


@job
def real_tables() -> Iterator[Row]:
    """Seven tables with 10% to 70% hidden."""
    for pattern in FILES.values():
        data.data_file(pattern)
    cases = [{"name": name, "share": share} for name in TABLES for share in HIDDEN]
    errors, speeds = [], []
    for case, result in zip(
        cases, Ours(three_imputers, None).results(cases), strict=True
    ):
        ours, neighbours, iterative = result.values()
        errors.append(ours["error"] / min(neighbours["error"], iterative["error"]))
        speeds.append(iterative["seconds"] / ours["seconds"])
        yield Row(
            f"{case['name']}, {case['share']:.0%} hidden",
            "`IterativeImputer`",
            duration(iterative),
            duration(ours),
            f"{iterative['error']:.3f} (`KNNImputer` {neighbours['error']:.3f})",
            f"{ours['error']:.3f}",
            f"{speeds[-1]:.1f}x",
        )
    yield at_most(
        "Error over the better peer's, on average",
        float(np.mean(errors)),
        0.95,
        "{:.3f}",
    )
    yield at_most("The same, at worst", max(errors), 1.05, "{:.3f}")
    yield at_least(
        "Speed over `IterativeImputer`'s, at worst", min(speeds), 5, "{:.1f}x"
    )


def squared_correlation(_: None, name: str) -> Result:
    import mcfast

    frame = pd.read_csv(data.data_file(f"uci/{name}.csv.gz")).sample(
        frac=0.8, random_state=0
    )
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = frame[column].astype("category").cat.codes
    whole = frame.to_numpy(float)
    hidden = np.random.default_rng(0).random(whole.shape) < 0.3
    filled, seconds = timed(lambda: mcfast.complete(np.where(hidden, np.nan, whole)))
    fills = pd.DataFrame(np.where(hidden, filled, np.nan))
    with warnings.catch_warnings(action="ignore"):
        # A column that is filled with one value has no correlation, and counts as 0.
        correlations = fills.corrwith(pd.DataFrame(whole)).fillna(0)
    return {"r2": float(np.mean(correlations**2)), "seconds": seconds}


@job
def uci_tables() -> Iterator[Row]:
    """Five of UCI's tables with 30% hidden: the squared correlation on hidden cells."""
    data.data_file("uci")
    calls = [{"name": name} for name in UCI_TABLES]
    ours = Ours(squared_correlation, None).results(calls)
    released = Released(squared_correlation, None, "0.2.0").results(calls)
    for k, (name, own) in enumerate(zip(UCI_TABLES, ours, strict=True)):
        row = Row(name, mcfast=duration(own), mcfast_quality=f"{own['r2']:.3f}")
        if released:
            row = row._replace(
                peer=released[k]["name"],
                peer_figure=duration(released[k]),
                peer_quality=f"{released[k]['r2']:.3f}",
            )
        yield row
    yield at_least("On average", np.mean([own["r2"] for own in ours]), 0.425, "{:.3f}")


def long_table(n_rows: int, curved: bool) -> tuple[np.ndarray, np.ndarray]:
    """Twenty columns that five factors explain, whole and with a fifth of the cells
    hidden.

    A `curved` table has clusters, and skewed and saturating columns, so its model keeps
    mixtures and forests.
    """
    rng = np.random.default_rng(0)
    loadings, centres = rng.normal(size=(5, 20)) / np.sqrt(5), rng.normal(size=(8, 5))
    factors = (
        rng.normal(size=(n_rows, 5)) + curved * centres[rng.integers(8, size=n_rows)]
    )
    whole = factors @ loadings + 0.3 * rng.normal(size=(n_rows, 20))
    if curved:
        whole[:, :5], whole[:, 5:10], whole[:, 10:13] = (
            np.exp(whole[:, :5] / 2),
            np.tanh(whole[:, 5:10]),
            abs(whole[:, 10:13]),
        )
    return whole, np.where(rng.random(whole.shape) < 0.2, np.nan, whole)


def transform_rows(_: None, n_rows: int, curved: bool) -> Result:
    import mcfast

    whole, table = long_table(n_rows, curved)
    imputer = mcfast.Imputer().fit(table[:10_000])
    filled, seconds = timed(lambda: imputer.transform(table))
    errors = ((filled - whole) / whole.std(axis=0))[np.isnan(table)]
    return {"seconds": seconds, "rmse": float(np.sqrt(np.mean(errors**2)))}


@job
def million_rows() -> Iterator[Row]:
    """`Imputer.transform` on a million generated rows of 20 numbers, a fifth hidden,
    after a fit to 10,000 of them.
    """
    for isa in instruction_sets():
        for what, curved in (
            ("Gaussian columns", False),
            ("Skewed and clustered columns", True),
        ):
            ours, released = (
                who(transform_rows, None, n_rows=10**6, curved=curved)
                for who in (Ours, Released)
            )
            yield faster(what, ours.best_of(), released.best_of(), 5).on(isa)


@job
def spoiled_genes() -> Iterator[Row]:
    """Khan's genes with gross errors among the observed cells, and with their lowest
    fifth below a detection limit.
    """
    import mcfast

    whole, rng = load("Khan"), np.random.default_rng(0)
    hidden = (rng.random(whole.shape) < 0.1) & ~np.isnan(whole)
    slips = (
        (rng.random(whole.shape) < 0.001)
        * rng.choice([-100, 100], whole.shape)
        * np.nanstd(whole, axis=0)
    )
    errors = (mcfast.complete(np.where(hidden, np.nan, whole + slips)) - whole)[hidden]
    yield at_most(
        "Khan, 10% hidden and 0.1% off by 100 deviations: RMSE",
        np.sqrt(np.mean(errors**2)),
        0.45,
        "{:.3f}",
    )
    low = whole < (limit := np.nanquantile(whole, 0.2))
    errors = (
        mcfast.complete(np.where(low, np.nan, whole), bounds=(None, limit)) - whole
    )[low]
    yield at_most(
        "Khan, the lowest fifth censored: RMSE",
        np.sqrt(np.mean(errors**2)),
        0.48,
        "{:.3f}",
    )
