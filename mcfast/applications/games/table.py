"""`Games`: a table of games in any sport, with its columns found by their
usual names.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_numbers, as_pandas, is_frame
from mcfast.data.columns import plain_name
from mcfast.data.ids import IdIndex
from mcfast.data.inference.dates import as_times
from mcfast.errors import RowError

# What marks a column as one side's, before or after the statistic's name. Longer marks
# come first.
_SIDES = [
    ("team", "opponent"),
    ("", "opponent"),
    ("team", "opp"),
    ("", "opp"),
    ("home", "away"),
    ("home", "visitor"),
    ("winner", "loser"),
    ("team1", "team2"),
    ("teama", "teamb"),
    ("w", "l"),
    ("1", "2"),
    ("a", "b"),
]
_TEAM = ("teamid", "id", "team", "", "teamname", "name", "player")
_SCORE = ("score", "points", "pts", "goals", "runs")
_NOT_STATISTICS = {*_TEAM, *_SCORE, "season", "year", "day", "date"}
_PLACES = {
    "h": 1,
    "home": 1,
    "true": 1,
    "a": -1,
    "away": -1,
    "false": -1,
    "n": 0,
    "neutral": 0,
}
# A lone N may mean "no" or "neutral", so it is neither.
_YES, _NO = ["true", "t", "yes", "y", "1", "1.0"], ["false", "f", "no", "0", "0.0", ""]
_YEAR = 365.25 * 86400


@dataclass(frozen=True)
class Games:
    """One row a game. A last axis of 2 is (the first team, its opponent)."""

    index: IdIndex
    teams: np.ndarray  # games x 2: positions in the index
    statistics: list[str]  # "score" comes first
    values: np.ndarray  # games x statistics x 2, NaN where not recorded
    # 1 at the first team's ground, -1 at the opponent's, 0 on neutral ground.
    home: np.ndarray
    seasons_ago: np.ndarray  # 0 in the latest season
    times: np.ndarray | None

    @classmethod
    def of(cls, table: Any) -> Games:
        """Games with no score, such as those still to be played, are left out."""
        if not is_frame(table):
            raise TypeError(
                "games must be a data frame with one game a row, not "
                f"{type(table).__name__}"
            )
        frame = as_pandas(table).reset_index(drop=True)
        names = {plain_name(name): name for name in frame.columns}
        if len(names) < len(frame.columns):
            raise ValueError(
                f"two of the columns {list(frame.columns)[:40]} have the same name"
            )
        marks, pairs = _find_sides(names)
        sides = next(pairs[stem] for stem in _TEAM if stem in pairs)
        index, positions = IdIndex.encode(pd.concat([frame[side] for side in sides]))
        teams = positions.reshape(2, -1).T
        _refuse((teams < 0).any(axis=1), "a team's name is empty")
        _refuse(teams[:, 0] == teams[:, 1], "a team plays itself")

        columns = {"score": _scores(frame, pairs, marks)}
        for stem, pair in pairs.items():
            if stem not in _NOT_STATISTICS and all(
                pd.api.types.is_numeric_dtype(frame[name]) for name in pair
            ):
                columns[stem] = _both(frame, pair)
        played = ~np.isnan(columns["score"]).any(axis=1)
        if not played.any():
            raise ValueError("there is no game with a score")
        values = np.stack(list(columns.values()), axis=1)
        _refuse(np.isinf(values).any(axis=(1, 2)), "a statistic is infinite")
        home = _home(frame, names, marks)
        seasons_ago, times = _calendar(frame, names, played)
        return cls(
            index,
            teams[played],
            list(columns),
            values[played],
            home[played],
            seasons_ago,
            times,
        )


Pairs = dict[str, tuple[Hashable, Hashable]]


def _refuse(wrong: np.ndarray | np.bool_, problem: str) -> None:
    if wrong.any():
        raise RowError(int(wrong.argmax()), problem)


def _find_sides(names: dict[str, Hashable]) -> tuple[tuple[str, str], Pairs]:
    """The marks of the teams' columns, and each statistic's two columns."""
    marks, found = None, Pairs()
    for first, second in _SIDES:
        pairs = Pairs()
        for name, column in names.items():
            for stem in (name.removeprefix(second), name.removesuffix(second)):
                own = next(
                    (names[it] for it in (first + stem, stem + first) if it in names),
                    None,
                )
                if stem != name and own is not None and own != column:
                    pairs[stem] = own, column
        if marks is None and pairs.keys() & _TEAM:
            marks = first, second
        found = pairs | found
    if marks is None:
        raise ValueError(
            "cannot tell the two teams among the columns "
            f"{list(names.values())[:40]}: name them team, opponent, "
            "score and opponent_score, and any other statistic likewise"
        )
    return marks, found


def _both(frame: pd.DataFrame, pair: tuple[Hashable, Hashable]) -> np.ndarray:
    return np.column_stack(
        [as_numbers(frame[name], repr(name)) for name in pair]
    ).astype(float)


def _scores(frame: pd.DataFrame, pairs: Pairs, marks: tuple[str, str]) -> np.ndarray:
    if stem := next((stem for stem in _SCORE if stem in pairs), None):
        return _both(frame, pairs[stem])
    if marks[0] in ("winner", "w"):
        return np.tile([1.0, 0.0], (len(frame), 1))
    raise ValueError(
        f"cannot tell the two scores among the columns {list(frame.columns)[:40]}: "
        "mark them as the teams are marked, "
        "as in score and opponent_score, or home_score and away_score"
    )


def _named(
    frame: pd.DataFrame, names: dict[str, Hashable], *choices: str
) -> pd.Series | None:
    return next((frame[names[choice]] for choice in choices if choice in names), None)


def _home(
    frame: pd.DataFrame, names: dict[str, Hashable], marks: tuple[str, str]
) -> np.ndarray:
    places = _named(frame, names, "home", "wloc", "loc", "location")
    if marks[0] == "home" or places is None:
        home = np.full(len(frame), float(marks[0] == "home"))
    else:
        words = places.astype(object).map(
            lambda cell: _PLACES.get(str(cell).strip().lower(), cell)
        )
        home = pd.to_numeric(words, errors="coerce").to_numpy(float, na_value=np.nan)
        _refuse(
            ~np.isin(home, (1, -1, 0)),
            f"{places.name!r} must be H, A or N (or 1, -1 or 0)",
        )
    if (neutral := _named(frame, names, "neutral", "neutralsite")) is not None:
        answers = neutral.astype(object).fillna("").map(str).str.strip().str.lower()
        _refuse(
            ~answers.isin(_YES + _NO).to_numpy(),
            f"{neutral.name!r} must be true or false (or yes or no, 1 or 0)",
        )
        home = np.where(answers.isin(_YES), 0, home)
    return home


def _calendar(
    frame: pd.DataFrame, names: dict[str, Hashable], played: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """How many seasons ago the played games were, and when. With dates alone, a season
    is a year.
    """
    seasons = _named(frame, names, "season", "year")
    when = _named(frame, names, "date", "daynum", "day", "week")
    times = None
    if when is not None:
        times = as_times(when)
        _refuse(np.isnan(times) & played, f"{when.name!r} is empty")
        times = times[played]
    if seasons is not None:
        _refuse(seasons.isna().to_numpy() & played, f"{seasons.name!r} is empty")
        order = pd.factorize(seasons[played], sort=True)[0]
        return order.max() - order, times
    if (
        when is not None
        and times is not None
        and not pd.api.types.is_numeric_dtype(when)
    ):
        return ((times.max() - times) // _YEAR).astype(int), times
    return np.zeros(played.sum(), int), times
