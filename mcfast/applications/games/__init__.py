"""Who wins a game, from the box scores of the games played so far."""

from mcfast.applications.games.ncaa import read_ncaa
from mcfast.applications.games.predictor import GamePredictor

__all__ = ["GamePredictor", "read_ncaa"]
