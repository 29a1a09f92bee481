"""Users as vectors, for a nearest-neighbour index outside mcfast."""

from typing import Any

import numpy as np

from mcfast.scoring.fold_in import FactorScorer
from mcfast.serving.fitted import Fitted
from mcfast.serving.sessions import read_users


def user_vectors(fitted: Fitted, history: Any, unknown: str) -> np.ndarray:
    # The first of these is the one whose `item_factors_` the model shows.
    factors = next(
        (
            each
            for each in fitted.scorer.attribute_sources
            if isinstance(each, FactorScorer)
        ),
        None,
    )
    if factors is None or not factors.rank_:
        raise ValueError(
            "this model has no factors, so there are no vectors for its users: use "
            "recommend_for"
        )
    return factors.user_rows(
        read_users(fitted, history, unknown)[1], fitted.n_jobs
    ).factors.copy()
