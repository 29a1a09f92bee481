"""Panels and loggers.

`mcfast.complete` at its defaults, on each file as `pandas.read_csv` gives it.

AQI-36 is hourly PM2.5 at 36 stations in Beijing, with the mask of Yi et al. (2016). Its
error is over the cells of March, June, September and December that the mask hides.
PhysioNet 2012 is 48 hours of 35 measures in 3,996 stays in intensive care. A tenth of
the observed cells of a fifth of the patients is hidden, and the error is in the other
patients' standard deviations. The published models see short windows and are trained on
other periods or patients, so the comparison with them is not exact. The figures for
AQI-36 are from notes on the papers, and the one for PhysioNet is TSI-Bench's.

The blocks are a placebo test on US states by year. A panel is cut at a random year in
its last 30%, and the last 5 or 10 years of 1 or 10 random states are hidden. The error
is that of the block's mean, as an RMSE over 60 such blocks. The long form is the file
with the other outcomes dropped. The error bars are those of single cells.
"""

import resource
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench import data
from bench.contestants import Ours, Peer, Released
from bench.jobs import job
from bench.rows import Row, at_most, duration, faster
from bench.worker import Result, timed

PANELS = {
    "CPS wages": ("panels/cps.csv.gz", "state", "year", "log_wage"),
    "CPS unemployment": ("panels/cps.csv.gz", "state", "year", "urate"),
    "Smoking": ("panels/smoking.csv.gz", "State", "Year", "PacksPerCapita"),
}
FORMS = ("long", "years as rows", "years as columns")


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def air_quality(_: None) -> Result:
    import mcfast

    truth, gappy = (
        pd.read_csv(data.data_file(f"aqi-36/{name}.csv.gz"))
        for name in ("ground", "missing")
    )
    filled, seconds = timed(lambda: mcfast.complete(gappy))
    tested = pd.to_datetime(truth["datetime"]).dt.month.isin([3, 6, 9, 12])
    errors = (filled.iloc[:, 1:] - truth.iloc[:, 1:])[gappy.iloc[:, 1:].isna()][tested]
    return {"error": float(np.nanmean(errors.abs())), "seconds": seconds}


def intensive_care(_: None, **options: Any) -> Result:
    import mcfast

    stays = pd.read_csv(data.data_file("physionet-2012/stays.csv.gz"))
    rng = np.random.default_rng(0)
    patients = stays["patient"].unique()
    tested = stays["patient"].isin(
        rng.choice(patients, len(patients) // 5, replace=False)
    )
    units = stays[~tested].std().to_numpy()
    rows, columns = np.nonzero(stays.notna().to_numpy() & tested.to_numpy()[:, None])
    hidden = (rng.random(len(rows)) < 0.1) & (columns >= 2)
    rows, columns = rows[hidden], columns[hidden]
    truth = stays.to_numpy()[rows, columns]
    mask = np.zeros(stays.shape, bool)
    mask[rows, columns] = True
    stays = stays.mask(mask)
    filled, seconds = timed(lambda: mcfast.complete(stays, **options))
    errors = np.abs(filled.to_numpy()[rows, columns] - truth) / units[columns]
    return {
        "error": float(errors.mean()),
        "seconds": seconds,
        "megabytes": peak_megabytes(),
    }


@job
def loggers() -> Iterator[Row]:
    """Air quality and intensive care, against published figures."""
    data.data_file("aqi-36/ground.csv.gz")
    data.data_file("physionet-2012/stays.csv.gz")
    ours = Ours(air_quality, None).best_of()
    row = at_most("AQI-36: MAE", ours["error"], 9.5, "{:.2f}")
    yield row._replace(
        mcfast_quality=duration(ours), peer="CSDI; PriSTI", peer_figure="9.51; 9.03"
    )
    ours = Ours(intensive_care, None).best_of()
    yield at_most("PhysioNet: MAE", ours["error"], 0.24, "{:.3f}")._replace(
        peer="CSDI", peer_figure="0.252"
    )
    # That release does not find the hours by itself.
    yield faster(
        "PhysioNet: time",
        ours,
        Released(intensive_care, None, "0.2.0", order="hour").best_of(),
        3,
    )
    yield at_most(
        "PhysioNet: the process's peak memory", ours["megabytes"], 1000, "{:,.0f} MB"
    )


def load_panel(name: str) -> pd.DataFrame:
    """Years x states, without the state that was treated."""
    pattern, unit, year, outcome = PANELS[name]
    table = pd.read_csv(data.data_file(pattern)).pivot(
        index=year, columns=unit, values=outcome
    )
    return table.drop(columns="California", errors="ignore")


def placebos(
    panel: pd.DataFrame, repeats: int = 15
) -> Iterator[tuple[pd.DataFrame, list[int], int]]:
    """The panel cut short, the positions of some units, and a number of last years."""
    rng = np.random.default_rng(0)
    for n_units in (1, 10):
        for n_years in (5, 10):
            for _ in range(repeats):
                end = rng.integers(int(np.ceil(0.7 * len(panel))), len(panel) + 1)
                yield (
                    panel[:end],
                    rng.choice(panel.shape[1], n_units, replace=False).tolist(),
                    n_years,
                )


def fill_block(
    panel: pd.DataFrame, units: list[int], n_years: int, form: str
) -> tuple[np.ndarray, np.ndarray]:
    """The errors and the standard deviations of the block's fills."""
    import mcfast

    gappy = panel.copy()
    gappy.iloc[-n_years:, units] = np.nan
    if form == "long":
        long = gappy.melt(ignore_index=False).reset_index()
        results = [
            each["value"].to_numpy().reshape(gappy.T.shape).T
            for each in mcfast.complete(long, return_std=True)
        ]
    elif form == "years as columns":
        results = [
            each.to_numpy().T for each in mcfast.complete(gappy.T, return_std=True)
        ]
    else:
        results = [each.to_numpy() for each in mcfast.complete(gappy, return_std=True)]
    filled, deviations = results
    return (filled - panel.to_numpy())[-n_years:, units], deviations[-n_years:, units]


def synthetic_did(panel: pd.DataFrame) -> list[Result]:
    calls = [
        {"outcomes": cut.to_numpy().tolist(), "units": units, "n_years": n_years}
        for cut, units, n_years in placebos(panel)
    ]
    return Peer("diff_diff.effect", None).results(calls)


@job
def blocks() -> Iterator[Row]:
    """The last years of some states, against synthetic difference-in-differences."""
    panels = {name: load_panel(name) for name in PANELS}
    peers = {name: synthetic_did(panel) for name, panel in panels.items()}
    for form in FORMS:
        ratios = []
        shares = []
        for name, panel in panels.items():
            results = [fill_block(*placebo, form) for placebo in placebos(panel)]
            ours = np.sqrt(np.mean([errors.mean() ** 2 for errors, _ in results]))
            shares.append(
                np.mean(
                    [
                        np.mean(np.abs(errors) < 1.645 * deviations)
                        for errors, deviations in results
                    ]
                )
            )
            row = Row(
                f"{name}, {form}",
                mcfast=f"{ours:.3g}",
                mcfast_quality=f"90% bars cover {shares[-1]:.0%}",
            )
            if peers[name]:
                theirs = np.sqrt(
                    np.mean([result["effect"] ** 2 for result in peers[name]])
                )
                ratios.append(ours / theirs)
                row = row._replace(
                    peer=peers[name][0]["name"],
                    peer_figure=f"{theirs:.3g}",
                    ratio=f"{ratios[-1]:.2f}",
                )
            yield row
        if ratios:
            yield at_most(
                f"Error over the peer's, on average, {form}",
                np.mean(ratios),
                0.95,
                "{:.2f}",
            )
        verdict = "met" if 0.85 <= np.mean(shares) <= 0.95 else "short"
        yield Row(
            f"90% bars, on average, {form}",
            mcfast=f"{np.mean(shares):.1%}",
            target="85% to 95%",
            verdict=verdict,
        )


def long_panel(_: None, n_units: int, n_steps: int) -> Result:
    import mcfast

    rng = np.random.default_rng(0)
    units, steps = np.divmod(np.arange(n_units * n_steps), n_steps)
    moves = rng.normal(size=(n_units, n_steps, 4)) + rng.normal(
        size=(n_units, n_steps, 1)
    )
    levels = (rng.normal(50, 10, (n_units, 1, 4)) + moves.cumsum(axis=1)).reshape(-1, 4)
    table = pd.DataFrame(levels).mask(rng.random(levels.shape) < 0.15)
    table["unit"] = [f"unit {k}" for k in units]
    table["date"] = pd.Timestamp("2020") + pd.to_timedelta(steps, "D")
    _, seconds = timed(lambda: mcfast.complete(table))
    return {"seconds": seconds, "megabytes": peak_megabytes()}


@job
def panel_memory() -> Iterator[Row]:
    """The peak memory of a process that fills a generated panel of 100,000 x 6."""
    for n_units in (20, 250, 5000):
        result = Ours(
            long_panel, None, n_units=n_units, n_steps=100_000 // n_units
        ).best_of()
        yield at_most(
            f"{n_units:,} units", result["megabytes"], 500, "{:,.0f} MB"
        )._replace(mcfast_quality=duration(result))
