"""NCAA tournaments, each predicted from its own regular season and earlier years.

The folder holds regular_season*, tournament* and seeds* in Kaggle's layout. The first
five seasons only teach.

python examples/games.py $MCFAST_DATA/ncaa
"""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from common import run
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge

import mcfast
from mcfast.applications import GamePredictor, read_ncaa

FIRST_DAY = 136  # of the 63 games; those before are play-ins


def ridge_leads(season: pd.DataFrame, games: pd.DataFrame) -> np.ndarray:
    """The difference of two teams' strengths, by ridge regression on point margins and
    home advantage.
    """
    teams = pd.Index(np.union1d(season["team"], season["opponent"]))
    one_hot = scipy.sparse.eye_array(len(teams), format="csr")

    def design(table: pd.DataFrame) -> scipy.sparse.csr_array:
        sides = (
            one_hot[teams.get_indexer(table["team"])]
            - one_hot[teams.get_indexer(table["opponent"])]
        )
        return scipy.sparse.hstack(
            [sides, table[["home"]].to_numpy(float)], format="csr"
        )

    ridge = Ridge(0.5, fit_intercept=False).fit(
        design(season), season["score"] - season["opponent_score"]
    )
    return ridge.predict(design(games.assign(home=0)))


def calibrated(leads: pd.Series, earlier: pd.Series, now: pd.Series) -> np.ndarray:
    """The winners' chances, by a logistic curve fitted to earlier tournaments."""
    both = np.r_[leads[earlier], -leads[earlier]][:, None]
    curve = LogisticRegression(fit_intercept=False).fit(
        both, np.repeat([1, 0], earlier.sum())
    )
    return curve.predict_proba(leads[now].to_numpy()[:, None])[:, 1]


def main(folder: Path, figure: Figure) -> pd.DataFrame:
    regular, games = read_ncaa(folder), read_ncaa(next(folder.glob("tournament*")))
    games = games[games["day"] >= FIRST_DAY]
    seeds = mcfast.read_table(next(folder.glob("seeds*")), index=False).astype(
        {"Season": int, "TeamID": int}
    )
    seeds = seeds.set_index(["Season", "TeamID"])["Seed"].str[1:3].astype(int)
    team_seed, opponent_seed = (
        seeds[zip(games["season"], games[side], strict=True)]
        for side in ("team", "opponent")
    )
    leads = pd.DataFrame(
        {"seeding": opponent_seed.to_numpy() - team_seed.to_numpy()}, games.index
    )
    for season, table in games.groupby("season"):
        leads.loc[table.index, "ridge on margins"] = ridge_leads(
            regular[regular["season"] == season], table
        )

    seasons, predictions = np.unique(games["season"]), []
    for season in seasons[min(5, len(seasons) - 1) :]:
        now = games["season"] == season
        chances = {
            name: calibrated(leads[name], games["season"] < season, now)
            for name in leads
        }
        for name, past in (
            ("mcfast, one season", regular["season"] == season),
            ("mcfast", regular["season"] <= season),
        ):
            chances[name] = (
                GamePredictor()
                .fit(regular[past])
                .predict_proba(games["team"][now], games["opponent"][now])
            )
        predictions.append(pd.DataFrame(chances, games["season"][now]))
    # The chance that each method gave the eventual winner.
    winners = pd.concat(predictions)
    losses, right = -np.log(winners), (winners > 0.5) + 0.5 * (winners == 0.5)
    table = {
        f"log loss {losses.index[0]}-{losses.index[-1]}": losses.mean(),
        "share right": right.mean(),
    }
    if {2011, 2014, 2015} <= set(losses.index):
        table["log loss 2011-14 (Ji: 0.569)"] = losses.loc[2011:2014].mean()
        table["right in 2015 (Ji: 49 of 63)"] = right.loc[2015].sum()

    by_season, calibration = figure.subplots(1, 2, width_ratios=(2, 1))
    losses.groupby("season").mean().plot(
        ax=by_season, marker="o", ylabel="log loss", title="Each tournament"
    )
    favourites = pd.DataFrame(
        {
            "chance": np.maximum(winners["mcfast"], 1 - winners["mcfast"]),
            "won": right["mcfast"],
        }
    )
    bins = favourites.groupby(
        np.minimum(favourites["chance"].to_numpy() // 0.1, 9)
    ).mean()
    calibration.plot([0.5, 1], [0.5, 1], ":", color="grey")
    calibration.plot(bins["chance"], bins["won"], "o-", color="C3")
    calibration.set(
        xlabel="the favourite's chance",
        ylabel="share won",
        title="Calibration of mcfast",
    )
    return pd.DataFrame(table)


if __name__ == "__main__":
    run(main, __doc__, "games.png")
