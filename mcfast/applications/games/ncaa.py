"""The box scores of Kaggle's NCAA basketball competitions."""

import numbers
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from mcfast.data.columns import plain_name
from mcfast.errors import RowError
from mcfast.io.formats import open_file, open_sheet
from mcfast.io.ids import read_ids
from mcfast.io.layout import Expectation
from mcfast.io.numbers import read_numbers
from mcfast.io.options import FileOptions, FilePath
from mcfast.io.sheet import Sheet

_COUNTS = {
    "score": "score",
    "field_goal_attempts": "fga",
    "three_point_attempts": "fga3",
    "free_throw_attempts": "fta",
    "offensive_rebounds": "or",
    "defensive_rebounds": "dr",
    "assists": "ast",
    "turnovers": "to",
    "steals": "stl",
    "blocks": "blk",
    "fouls": "pf",
}
_SHARES = {
    "field_goal_share": ("fgm", "fga"),
    "three_point_share": ("fgm3", "fga3"),
    "free_throw_share": ("ftm", "fta"),
}
_REQUIRED = ("Season", "DayNum", "WTeamID", "LTeamID", "WScore", "LScore", "WLoc")


def read_ncaa(
    path: FilePath,
    season: int | Iterable[int] | None = None,
    **options: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read the results of Kaggle's NCAA basketball competitions as a table for
    `GamePredictor`.

    Parameters
    ----------
    path : str or path-like
        A file of detailed or compact results, or a folder. Of a folder it reads the
        regular seasons, and prefers the detailed results.
    season : int, iterable of int or None, default=None
        The year or years to keep. None keeps all.
    **options : dict
        The file's options, such as `encoding` and `sep`, as for `mcfast.read_ratings`.

    Returns
    -------
    DataFrame
        One game a row: season, day, team (the winner), opponent, home (1, -1, or 0 on
        neutral ground), and then each statistic of both sides, such as score and
        opponent_score.

    Examples
    --------
    >>> from pathlib import Path
    >>> from mcfast.applications import read_ncaa
    >>> with Path("results.csv").open("w") as file:
    ...     print("Season,DayNum,WTeamID,WScore,LTeamID,LScore,WLoc", file=file)
    ...     print("2015,11,1103,74,1420,57,H", file=file)
    >>> read_ncaa("results.csv")
       season  day  team  opponent  home  score  opponent_score
    0    2015   11  1103      1420     1   74.0            57.0
    """
    with (
        open_file(_regular_season(Path(path).expanduser()), options) as data,
        open_sheet(
            data,
            options,
            Expectation(wide=False, names=["Season", "DayNum", "WScore", "LScore"]),
        ) as sheet,
    ):
        games = _games(sheet)
        if season is None:
            return games
        wanted = [season] if isinstance(season, numbers.Real | str) else list(season)  # type: ignore[arg-type]
        if lacking := [
            year for year in wanted if year not in games["season"].unique().tolist()
        ]:
            span = f"{games['season'].min()} to {games['season'].max()}"
            raise ValueError(
                f"there is no season {lacking[0]!r}; the seasons run from {span}"
            )
        return games[games["season"].isin(wanted)].reset_index(drop=True)


def _regular_season(path: Path) -> Path:
    if not path.is_dir():
        return path
    found = [
        file
        for file in sorted(path.iterdir())
        if "regularseason" in plain_name(file.name)
    ]
    found = [file for file in found if "detailed" in plain_name(file.name)] or found
    if len(found) != 1:
        raise ValueError(
            f"{path} holds {len(found) or 'no'} files of regular seasons: give the "
            "path of one file"
        )
    return found[0]


def _games(sheet: Sheet) -> pd.DataFrame:
    names = [plain_name(name) for name in sheet.names]
    # As they were called until 2017.
    names = [f"{name}id" if name in ("wteam", "lteam") else name for name in names]
    if lacking := [name for name in _REQUIRED if name.lower() not in names]:
        raise ValueError(
            f"Kaggle's results have the columns {lacking}, and this file has "
            f"{sheet.names[:40]}"
        )
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"more than one column is called {repeated[0]!r}")
    columns = dict(zip(names, sheet.read(range(len(names))), strict=True))

    def column(name: str) -> np.ndarray:
        return read_numbers(
            columns[name], sheet.style, f"{sheet.names[names.index(name)]} value"
        ).astype(float)

    games = pd.DataFrame({"season": column("season"), "day": column("daynum")})
    for role, name in (("team", "wteamid"), ("opponent", "lteamid")):
        games[role] = pd.Series(
            np.asarray(read_ids(columns[name], known=np.empty(0, int)))
        ).infer_objects()
    games["home"] = (
        columns["wloc"]
        .to_pandas()
        .astype(str)
        .str.strip()
        .str.upper()
        .map({"H": 1, "A": -1, "N": 0})
    )
    for side, mark in (("", "w"), ("opponent_", "l")):
        for statistic, name in _COUNTS.items():
            if mark + name in columns:
                games[side + statistic] = column(mark + name)
        for statistic, (made, tried) in _SHARES.items():
            if mark + made in columns and mark + tried in columns:
                attempts = column(mark + tried)
                games[side + statistic] = column(mark + made) / np.where(
                    attempts > 0, attempts, np.nan
                )

    problems = {
        "Season and DayNum must be whole numbers": (
            games[["season", "day"]] % 1 != 0
        ).any(axis=1),
        "a team's id is empty": games[["team", "opponent"]].isna().any(axis=1),
        "WLoc must be H, A or N": games["home"].isna(),
        "WScore must be above LScore": ~(games["score"] > games["opponent_score"]),
    }
    for problem, wrong in problems.items():
        if wrong.any():
            raise RowError(wrong.argmax(), problem)
    return games.astype({"season": int, "day": int, "home": int})
