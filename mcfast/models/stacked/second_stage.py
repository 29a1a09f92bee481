"""What the models that build on another model's factors share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mcfast._parameters import Rule
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.registry import as_model
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.scorer import Scorer, Update
from mcfast.solvers.loop import Fit


@dataclass(eq=False)
class SecondStageScorer(Scorer):
    """The base supplies the model's factors and biases, and its similar users and
    items.
    """

    base: FactorScorer

    @property
    def uses_time(self) -> bool:
        return self.base.uses_time

    @property
    def attribute_sources(self) -> tuple[Scorer, ...]:
        return self, self.base

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        return self.base.embedding(side, train)

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        return replace(self, base=self.base.updated(update, n_jobs))

    def without_ratings(self) -> Self:
        return replace(self, base=self.base.without_ratings())

    def without_users(self) -> Self:
        return replace(self, base=self.base.without_users())

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        return replace(self, base=self.base.restricted(items, train))


def _base_rule(name: str, value: Any) -> None:
    if not isinstance(value, str | Model):
        raise ValueError(f"{name} must be a model or the name of one; got {value!r}")
    as_model(value)


class SecondStage(Model):
    _rules: ClassVar[dict[str, Rule]] = {"base": _base_rule}
    base: str | Model

    @property
    def has_biases(self) -> bool:
        return as_model(self.base).has_biases

    def _fit_base(self, ratings: Ratings) -> Fit[FactorScorer]:
        """A base that is given by name takes this model's threads, seed
        and verbosity.
        """
        base = as_model(self.base)
        if isinstance(self.base, str):
            shared = base.get_params().keys() & {"n_jobs", "random_state", "verbose"}
            base.set_params(**{name: getattr(self, name) for name in shared})
        # The second stage works on the factors' own scores.
        if base.get_params().get("link") == "auto":
            base.set_params(link="identity")
        scorer = (
            None
            if base.input_kind or type(base).__name__ == "Baseline"
            else base.fit(ratings).fitted.scorer
        )
        if not (isinstance(scorer, FactorScorer) and scorer.is_linear):
            raise ValueError(
                "base must be a linear model of ratings with factors, which "
                f"{type(base).__name__} is not"
            )
        return Fit(scorer, base.history_.to_dict("records"), base.converged_)
