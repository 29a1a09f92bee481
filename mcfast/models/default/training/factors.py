"""Fits of implicit ALS, of which the second goes on from the first."""

from __future__ import annotations

from dataclasses import dataclass

from sklearn.base import clone

from mcfast.data.entries import with_entries
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.implicit.implicit_als import ImplicitALS
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.serving.fitted import Fitted


@dataclass
class FactorFits:
    template: ImplicitALS  # which has the parameters, and is never fitted itself
    ids: Ratings  # whose users and items the counts refer to
    sweeps: tuple[int, int]  # from a random start, and from an earlier fit
    latest: Fitted | None = None

    def fit(
        self, counts: SparseRows, max_iter: int | None = None, tol: float | None = None
    ) -> ImplicitScorer:
        """Make the usual few sweeps, unless `max_iter` or `tol` asks for others."""
        usual = ImplicitALS.max_iter if tol else self.sweeps[self.latest is not None]
        model = clone(self.template).set_params(
            max_iter=max_iter or usual,
            tol=tol or 0,
            validation_fraction=0,
            warm_start=True,
        )
        if self.latest is not None:
            model.fitted = self.latest
        self.latest = model.fit(with_entries(self.ids, counts)).fitted
        assert isinstance(self.latest.scorer, ImplicitScorer)
        return self.latest.scorer
