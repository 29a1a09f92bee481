"""A model from outside the package, as docs/architecture.md shows how to write one."""

from dataclasses import dataclass

import numpy as np
from samples import plays

import mcfast
from mcfast.scoring.scorer import Scorer
from mcfast.solvers.loop import Fit


@dataclass(eq=False)
class CooccurrenceScorer(Scorer):
    together_: np.ndarray

    def score_items(self, users, n_jobs):
        return (users.histories.to_scipy() > 0) @ self.together_


@dataclass(eq=False, repr=False)
class Cooccurrence(mcfast.Model):
    """Scores an item by how often it goes with the user's items."""

    damping: float = 0.5

    input_kind = "counts"

    def _solve(self, ratings):
        clicks = 1.0 * (ratings.to_sparse() > 0)
        together = (clicks.T @ clicks).toarray()
        return Fit(CooccurrenceScorer(together / together.diagonal() ** self.damping))


def test_it_gets_predictions_lists_updates_and_a_place_in_compare():
    ratings = plays()
    model = Cooccurrence().fit(ratings)
    scores = (ratings.to_sparse() > 0) @ model.together_
    assert np.allclose(
        model.predict([5, 3, 5, 999], [1, 2, 0, 1]),
        [scores[5, 1], scores[3, 2], scores[5, 0], 0],
    )
    lists = model.recommend(n=2)
    assert (lists["item"] % 4 == lists["user"] % 4).mean() > 0.8
    assert lists.merge(ratings.to_frame(), on=["user", "item"]).empty
    assert set(model.recommend_for([1, 5], n=3)["item"] % 4) == {1}
    assert model.update([(500, 77)], [1]).together_.shape == (61, 61)
    assert list(mcfast.compare(ratings, ["popular", Cooccurrence()])["model"]) == [
        "Cooccurrence",
        "Popular",
    ]
