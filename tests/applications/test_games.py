import numpy as np
import pandas as pd
import pytest
from application_samples import HOME_ADVANTAGE, MARGIN_NOISE, STRENGTHS, ncaa_results
from scipy.stats import norm

import mcfast
from mcfast.applications import GamePredictor, read_ncaa
from mcfast.applications.games.table import Games

FIRST, SECOND = (1101 + side for side in np.triu_indices(16, 1))


@pytest.fixture(scope="module")
def model():
    return GamePredictor().fit(ncaa_results(n=3000))


def football(n=200):
    rng = np.random.default_rng(0)
    teams = np.argsort(rng.random((n, 6)))[:, :2]
    goals, names = rng.poisson(0.3 + 0.5 * teams), np.array(list("uvwxyz"))[teams]
    return pd.DataFrame(
        {
            "team": names[:, 0],
            "opponent": names[:, 1],
            "score": goals[:, 0],
            "opponent_score": goals[:, 1],
        }
    )


def test_chances_are_near_the_true_ones_and_add_up(model):
    chances = model.predict_proba(FIRST, SECOND)
    truth = norm.cdf(
        (STRENGTHS[FIRST - 1101] - STRENGTHS[SECOND - 1101]) / MARGIN_NOISE
    )
    assert np.abs(chances - truth).mean() < 0.03
    np.testing.assert_allclose(
        chances + model.predict_proba(SECOND, FIRST), 1, atol=1e-12
    )
    assert model.predict_proba(1101, [1101]) == 0.5


def test_home_advantage_is_told_from_the_strength_of_hosts(model):
    assert model.home_advantage_ == pytest.approx(HOME_ADVANTAGE, abs=0.8)
    box = model.predict_box_score([1116], [1101]).iloc[0]
    assert box["score"] - box["opponent_score"] == pytest.approx(24, abs=2.5)


def test_bracket(model):
    picks = model.fill_bracket([1101, 1116, 1110, 1104])
    assert picks["round"].tolist() == [1, 1, 2] and picks["winner"].tolist() == [
        1116,
        1110,
        1116,
    ]
    with pytest.raises(ValueError, match="got 3"):
        model.fill_bracket([1101, 1102, 1103])
    with pytest.raises(ValueError, match="1101 is in the bracket twice"):
        model.fill_bracket([1101, 1101])


@pytest.mark.parametrize(
    "names",
    [
        ("Team 1", "Team 2", "Score 1", "Score 2"),
        ("team_a", "team_b", "points_a", "points_b"),
        ("Team", "Opp", "Pts", "OppPts"),
    ],
)
def test_other_names_of_columns(names):
    chances = [
        GamePredictor().fit(it).predict_proba("z", "u")
        for it in (football(), football().set_axis(names, axis=1))
    ]
    assert chances[0] == chances[1] > 0.8


def test_hosts_fixtures_winners_and_another_model():
    games = football().set_axis(
        ["HomeTeam", "AwayTeam", "home_goals", "away_goals"], axis=1
    )
    games["home_goals"] = (games["home_goals"] + 1).mask(games.index < 5)
    assert GamePredictor().fit(games).home_advantage_ == pytest.approx(1, abs=0.3)
    winners = ncaa_results()[["WTeamID", "LTeamID"]].set_axis(
        ["winner", "loser"], axis=1
    )
    assert (
        GamePredictor(mcfast.ALS(rank=1, reg=1.0))
        .fit(winners)
        .predict_proba(1116, 1101)
        > 0.8
    )


def test_games_listed_from_both_sides_give_no_false_certainty():
    games = football(60).assign(
        score=np.random.default_rng(1).poisson(2, 60), opponent_score=2
    )
    mirrored = games.set_axis(["opponent", "team", "opponent_score", "score"], axis=1)
    assert (
        np.abs(
            GamePredictor()
            .fit(pd.concat([games, mirrored]))
            .predict_proba("z", list("uvwxy"))
            - 0.5
        ).max()
        < 0.2
    )


def test_the_latest_season_counts_most():
    before = (
        football()
        .assign(season=2000)
        .rename(columns={"score": "opponent_score", "opponent_score": "score"})
    )
    games = pd.concat([football().assign(season=2001), before])
    leads = [
        GamePredictor(last_season=w)
        .fit(games)
        .predict_box_score("z", "u")
        .eval("score - opponent_score")[0]
        for w in (0, 0.1, 1)
    ]
    assert leads[0] > leads[1] > 1.5 and abs(leads[2]) < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda games: games.drop(columns="opponent"), "two teams"),
        (lambda games: games.drop(columns="score"), "two scores"),
        (lambda games: games.assign(opponent="u"), "plays itself"),
        (lambda games: games.assign(home="Leeds"), "H, A or N"),
        (lambda games: games.assign(score=np.nan), "no game"),
        (lambda games: games[:2], "three different"),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(ValueError, match=message):
        GamePredictor().fit(change(football()))


def test_unknown_team(model):
    with pytest.raises(ValueError, match="9999 has no recent game"):
        model.predict_proba([9999], [1101])


def test_read_ncaa(tmp_path):
    results = ncaa_results((2014, 2015), n=30)
    messy = results.astype({"WTeamID": float}).rename(columns=str.lower)
    messy.to_csv(tmp_path / "MRegularSeasonDetailedResults.csv", sep=";", index=False)
    games, expected = read_ncaa(tmp_path, season=2015), results[30:]
    assert (
        games["team"].dtype.kind == "i"
        and games["team"].tolist() == expected["WTeamID"].tolist()
    )
    assert (games["home"] == -1).tolist() == (expected["WLoc"] == "A").tolist()
    np.testing.assert_allclose(
        games["opponent_free_throw_share"], expected["LFTM"] / expected["LFTA"]
    )
    assert len(read_ncaa(tmp_path, range(2014, 2016))) == 60
    with pytest.raises(ValueError, match="no season 1999"):
        read_ncaa(tmp_path, 1999)
    results.loc[2, "WLoc"] = "X"
    results.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(ValueError, match="line 4: WLoc"):
        read_ncaa(tmp_path / "bad.csv")


def test_neutral_ground_is_read_or_refused():
    table = pd.DataFrame(
        {
            "home_team": [1, 2, 3],
            "away_team": [2, 3, 1],
            "home_score": 2,
            "away_score": 1,
        }
    )
    assert Games.of(table.assign(neutral=[" Y", "no", None])).home.tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match=r"row 1 .*'neutral' must be true or false"):
        Games.of(table.assign(neutral=["", "N", ""]))


def test_with_dates_alone_a_season_is_a_year():
    dates = pd.to_datetime(np.where(np.arange(200) < 100, "2020-03-01", "2021-06-01"))
    by_date, by_season = (
        football().assign(date=dates, **more) for more in ({}, {"season": dates.year})
    )
    assert GamePredictor().fit(by_date).predict_proba("z", "w") == GamePredictor().fit(
        by_season
    ).predict_proba("z", "w")
