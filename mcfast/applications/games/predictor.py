"""`GamePredictor`: complete a team x team matrix for each statistic, and turn a
predicted box score into a chance.
"""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.utils.validation import check_is_fitted

from mcfast._checks import check_number
from mcfast._kernels import single_threaded_blas
from mcfast._parameters import draw_seed
from mcfast.applications.games.table import Games
from mcfast.base import Model
from mcfast.data.cells import as_column
from mcfast.data.ratings import Ratings
from mcfast.models.factor.baseline import Baseline

# docs/gallery/games.md says on which games the settings were chosen.
_FOLDS = 10  # of pairings: each fold's box scores are predicted from the others
# In games. More would shrink away the differences between leagues that seldom meet.
_BIAS_REG = 0.3
_OLDER_SEASON = 0.4  # from the last season to each earlier one
_LEAST_WEIGHT = 0.01  # seasons of less weight are left out
# The network's size, L2 penalty and steps of L-BFGS.
_HIDDEN_UNITS, _NETWORK_REG, _NETWORK_STEPS = 8, 60.0, 60


class GamePredictor(BaseEstimator):
    """Predict games between teams that may never have met, from the box scores of the
    games played so far.

    For each statistic, entry (a, b) of a matrix is what team a records against b on
    neutral ground. The matrices are completed, a small network corrects the margin that
    the predicted box score shows, and a logistic curve turns the margin into a chance.
    Both learn from box scores that were predicted without the games of that pairing.

    Parameters
    ----------
    model : Model or None, default=None
        What completes each matrix. None is a `Baseline`: a team's own level plus what
        its opponent allows.
    half_life : float or None, default=0.8
        The share of the latest season's games over which a game's weight halves, if the
        games have days or dates. None weighs them alike.
    last_season : float, default=0.1
        The weight of a game of the season before, from 0 to 1. Each earlier season
        counts 0.4 times the next, and those that count less than 0.01 are left out.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the folds of pairings and the network.

    Attributes
    ----------
    teams_ : ndarray
        The sorted names of the teams that have a game that counts.
    statistics_ : list of str
        The statistics that are predicted, with "score" first.
    models_ : list of Model
        The completed matrix of each statistic.
    home_advantage_ : float
        What playing at home adds to a team's margin, against neutral ground.
    network_ : object
        The network and the logistic curve, which `predict_proba` applies.

    References
    ----------
    H. Ji, E. O'Saben, A. Boudion and Y. Li, "March Madness Prediction: A Matrix
    Completion Approach", Old Dominion University.

    Examples
    --------
    >>> from itertools import permutations
    >>> import pandas as pd
    >>> from mcfast.applications import GamePredictor
    >>> goals = {"Ants": 4, "Bees": 3, "Cats": 1, "Dogs": 0}
    >>> rows = [(a, b, goals[a], goals[b]) for a, b in permutations(goals, 2)]
    >>> model = GamePredictor().fit(
    ...     pd.DataFrame(rows, columns=["home", "away", "home_goals", "away_goals"])
    ... )
    >>> model.predict_proba(["Ants", "Dogs"], "Cats") > 0.5
    array([ True, False])
    >>> model.fill_bracket(["Ants", "Dogs", "Bees", "Cats"])["winner"].tolist()
    ['Ants', 'Bees', 'Ants']
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        half_life: float | None = 0.8,
        last_season: float = 0.1,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.half_life = half_life
        self.last_season = last_season
        self.random_state = random_state

    def fit(self, games: Any, y: None = None) -> Self:
        """Learn from the games played so far, to predict what follows the last of them.

        Parameters
        ----------
        games : DataFrame
            One game a row, such as `read_ncaa` gives. Its columns are team, opponent,
            score and opponent_score, and perhaps home, season, day or date, and further
            pairs of statistics. The sides may instead be marked home and away, winner
            and loser, W and L, or 1 and 2. Games with no score are left out.
        y : None, default=None
            Ignored.

        Returns
        -------
        GamePredictor
            This predictor, fitted.
        """
        check_number("half_life", self.half_life, strict=True, also=[None])
        check_number("last_season", self.last_season, 0, 1)
        if not isinstance(self.model, Model | None):
            raise TypeError(
                "model must be an mcfast model, such as mcfast.ALS(rank=2); got "
                f"{self.model!r}"
            )
        table, seed = Games.of(games), draw_seed(self.random_state)
        weights = self._weights(table)
        used = weights > 0
        teams, home, weights = table.teams[used], table.home[used], weights[used]
        pairings = np.unique(np.sort(teams, axis=1), axis=0, return_inverse=True)[
            1
        ].ravel()
        if pairings.max() < 2:
            raise ValueError(
                "the games must be between at least three different pairs of teams"
            )
        recorded = ~np.isnan(table.values[used]).any(axis=2)
        folds = (
            np.random.default_rng(seed).permutation(pairings.max() + 1)[pairings]
            % _FOLDS
        )
        kept = [
            k for k, known in enumerate(recorded.T) if len(np.unique(folds[known])) > 1
        ]
        values = _at_latest_level(table.values[used][:, kept], table.seasons_ago[used])

        advantages = np.array(
            [
                _home_advantage(teams, column, home, weights)
                for column in values.swapaxes(0, 1)
            ]
        )
        neutral = values - home[:, None, None] * advantages[:, None] * [1, -1]
        unseen = np.empty_like(neutral)
        for fold in np.unique(folds):
            rest = folds != fold
            unseen[~rest] = _box_scores(
                self._complete(teams[rest], neutral[rest], weights[rest]), teams[~rest]
            )
        margins = table.values[used, 0, 0] - table.values[used, 0, 1]
        # Squared, because this season's strengths say little about how sure one can be
        # of older games.
        self.network_ = _Network(
            unseen,
            margins,
            2 * advantages[0] * home,
            (weights / weights.max()) ** 2,
            seed,
        )
        self.models_ = self._complete(teams, neutral, weights)
        self.statistics_ = [table.statistics[k] for k in kept]
        self.home_advantage_ = float(2 * advantages[0])
        self._index, self._is_known = (
            table.index,
            np.isin(np.arange(len(table.index)), teams),
        )
        self.teams_ = table.index.labels[self._is_known]
        return self

    def predict_proba(self, teams: Any, opponents: Any) -> np.ndarray:
        """Give each team's chance against its opponent on neutral ground.

        Parameters
        ----------
        teams, opponents : name or array-like of names
            The two sides of each game. A single team goes with all of the others.

        Returns
        -------
        ndarray of shape (n_games,)
            The chance of a win, in which a draw counts as half. Those of a game's two
            sides add up to 1.
        """
        pairs = self._pairs(teams, opponents)
        return (
            self.network_.chances(_box_scores(self.models_, pairs))
            if len(pairs)
            else np.empty(0)
        )

    def predict_box_score(self, teams: Any, opponents: Any) -> pd.DataFrame:
        """Predict each statistic of both sides, on neutral ground.

        Parameters
        ----------
        teams, opponents : name or array-like of names
            The two sides of each game. A single team goes with all of the others.

        Returns
        -------
        DataFrame
            One game a row: team, opponent, and each of `statistics_` for both, as in
            score and opponent_score.
        """
        pairs = self._pairs(teams, opponents)
        values = _box_scores(self.models_, pairs)
        columns = {
            "team": self._index.labels[pairs[:, 0]],
            "opponent": self._index.labels[pairs[:, 1]],
        }
        for k, name in enumerate(self.statistics_):
            columns |= {name: values[:, k, 0], f"opponent_{name}": values[:, k, 1]}
        return pd.DataFrame(columns)

    def fill_bracket(self, teams: Any) -> pd.DataFrame:
        """Play out a knockout tournament, in which the favourite wins each game.

        Parameters
        ----------
        teams : array-like
            2, 4, 8, 16, ... teams in the bracket's order: the first meets the second,
            their winner meets that of the next two, and so on.

        Returns
        -------
        DataFrame
            One game a row: round, team, opponent, winner, and the winner's chance.
        """
        alive = np.asarray(as_column(teams, "teams"))
        if len(alive) < 2 or len(alive) & (len(alive) - 1):
            raise ValueError(f"a bracket has 2, 4, 8, 16, ... teams; got {len(alive)}")
        if (repeated := pd.Index(alive).duplicated()).any():
            raise ValueError(
                f"the team {alive[repeated].tolist()[0]!r} is in the bracket twice"
            )
        rounds: list[pd.DataFrame] = []
        while len(alive) > 1:
            first, second = alive[::2], alive[1::2]
            chances = self.predict_proba(first, second)
            alive = np.where(chances >= 0.5, first, second)
            picks = {
                "team": first,
                "opponent": second,
                "winner": alive,
                "chance": np.maximum(chances, 1 - chances),
            }
            rounds.append(pd.DataFrame({"round": len(rounds) + 1, **picks}))
        return pd.concat(rounds, ignore_index=True)

    def _weights(self, games: Games) -> np.ndarray:
        latest = games.seasons_ago == 0
        weights = self.last_season * _OLDER_SEASON ** (games.seasons_ago - 1.0)
        weights[weights < _LEAST_WEIGHT] = 0
        weights[latest] = 1
        if games.times is not None and self.half_life is not None:
            recency = 0.5 ** (
                pd.Series(-games.times[latest]).rank(pct=True).to_numpy()
                / self.half_life
            )
            weights[latest] = recency / recency.mean()
        return weights

    def _complete(
        self, teams: np.ndarray, values: np.ndarray, weights: np.ndarray
    ) -> list[Model]:
        model = _additive() if self.model is None else self.model
        return [
            clone(model).fit(_matrix(teams, column, weights))
            for column in values.swapaxes(0, 1)
        ]

    def _pairs(self, teams: Any, opponents: Any) -> np.ndarray:
        check_is_fitted(self, "models_")
        sides = []
        for given in (teams, opponents):
            labels = as_column([given] if np.isscalar(given) else given, "teams")
            positions = self._index.look_up(labels, "team")
            if (unknown := (positions < 0) | ~self._is_known[positions]).any():
                raise ValueError(
                    f"the team {np.asarray(labels)[unknown].tolist()[0]!r} has no "
                    "recent game"
                )
            sides.append(positions)
        if len(sides[0]) != len(sides[1]) and 1 not in map(len, sides):
            raise ValueError(
                f"there are {len(sides[0])} teams and {len(sides[1])} opponents"
            )
        return np.column_stack(np.broadcast_arrays(*sides))


def _additive() -> Model:
    return Baseline(_BIAS_REG, dtype="float64")


def _matrix(teams: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Ratings:
    """Each game gives two entries. A repeated pairing has their weighted mean and their
    summed weight.
    """
    known, size = ~np.isnan(values.ravel()), int(teams.max()) + 1
    cells = teams.ravel().astype(np.int64) * size + teams[:, ::-1].ravel()
    distinct, which = np.unique(cells[known], return_inverse=True)
    weights = np.repeat(weights, 2)[known]
    totals = np.bincount(which, weights)
    means = np.bincount(which, weights * values.ravel()[known]) / totals
    # An explicit scale keeps predictions of few distinct values, such as goals, from
    # being clipped to them.
    # Whole numbers are held as float32, in which this scale is infinite.
    with np.errstate(over="ignore"):
        return Ratings(
            *np.divmod(distinct, size), means, weight=totals, scale=(-1e300, 1e300)
        )


def _box_scores(models: list[Model], teams: np.ndarray) -> np.ndarray:
    """The predicted statistics of both sides, as an array of games x statistics x 2."""
    return np.stack(
        [
            model.predict(teams.ravel(), teams[:, ::-1].ravel()).reshape(-1, 2)
            for model in models
        ],
        axis=1,
    )


def _at_latest_level(values: np.ndarray, seasons_ago: np.ndarray) -> np.ndarray:
    """Shift each season to the latest one's means, so that a change of the rules is not
    taken for one of the teams.
    """
    means = pd.DataFrame(values.mean(axis=2)).groupby(seasons_ago).mean()
    return (
        values
        - (means - means.bfill().iloc[0])
        .fillna(0)
        .loc[seasons_ago]
        .to_numpy()[:, :, None]
    )


def _home_advantage(
    teams: np.ndarray, values: np.ndarray, home: np.ndarray, weights: np.ndarray
) -> float:
    """What a host gains and a guest loses. Strong teams host more, so the teams' part
    in `home` is taken out.
    """
    if not home.any():
        return 0.0
    places = np.where(np.isnan(values), np.nan, home[:, None] * [1.0, -1.0])
    rest = (
        places
        - _box_scores([_additive().fit(_matrix(teams, places, weights))], teams)[:, 0]
    )
    rest *= weights[:, None]
    return float(
        np.nansum(rest * (values - np.nanmean(values))) / (np.nansum(rest * places) + 1)
    )


class _Network:
    """From box scores to chances. It learns margins, which tell more than wins do, and
    then how sure a margin is.
    """

    def __init__(
        self,
        boxes: np.ndarray,
        margins: np.ndarray,
        home: np.ndarray,
        weights: np.ndarray,
        seed: int,
    ) -> None:
        self.centres, self.units = (
            boxes.mean(axis=(0, 2))[:, None],
            boxes.std(axis=(0, 2))[:, None],
        )
        # A constant statistic says nothing.
        self.units[self.units <= 1e-9 * np.abs(self.centres)] = np.inf
        self.margin_unit = float(np.sqrt(np.mean(margins**2))) or 1.0
        surprises = (
            margins - home - (boxes[:, 0, 0] - boxes[:, 0, 1])
        ) / self.margin_unit
        self.layers = MLPRegressor(
            hidden_layer_sizes=(_HIDDEN_UNITS,),
            activation="tanh",
            solver="lbfgs",
            alpha=_NETWORK_REG,
            max_iter=_NETWORK_STEPS,
            random_state=seed,
        )
        with (
            single_threaded_blas(),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            self.layers.fit(
                self._inputs(boxes),
                np.r_[surprises, -surprises],
                sample_weight=np.tile(weights, 2),
            )
        leads = self._leads(boxes) + home / self.margin_unit
        won = (np.sign(margins) + 1) / 2
        calibration = LogisticRegression(fit_intercept=False).fit(
            np.tile(leads, 2)[:, None],
            np.repeat([1, 0], len(won)),
            np.r_[won * weights, (1 - won) * weights],
        )
        self.slope = max(float(calibration.coef_[0, 0]), 0.0)

    def chances(self, boxes: np.ndarray) -> np.ndarray:
        return expit(self.slope * self._leads(boxes))

    def _inputs(self, boxes: np.ndarray) -> np.ndarray:
        """Each game from the first team's side, and then each from the opponent's."""
        standard = (boxes - self.centres) / self.units
        return np.concatenate([standard, standard[:, :, ::-1]]).reshape(
            2 * len(boxes), -1
        )

    def _leads(self, boxes: np.ndarray) -> np.ndarray:
        """Swapping the teams changes only the sign, so the two chances add up to 1."""
        own, other = self.layers.predict(self._inputs(boxes)).reshape(2, -1)
        return (boxes[:, 0, 0] - boxes[:, 0, 1]) / self.margin_unit + (own - other) / 2
