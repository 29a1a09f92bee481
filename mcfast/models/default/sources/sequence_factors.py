"""The source that generalises from the transitions, by factorising them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from mcfast._kernels.padding import padded
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.models.default.batch import FADES, Batch
from mcfast.models.default.sources.base import Log, Source, has_grown
from mcfast.models.default.sources.factors import as_biases
from mcfast.models.default.sources.transitions import AROUND, Sequences
from mcfast.models.implicit.implicit_als import ImplicitALS, usual_rank
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.factors import take_rows
from mcfast.scoring.scorer import Filter, Update
from mcfast.scoring.sharing import required, submatrix

# These were chosen on validation shares of sequences.
_LARGEST_RANK = 128
_ALPHA = 100.0
_SWEEPS = 4
_N_FADES = 2  # the first of `FADES`


@dataclass(eq=False)
class SequenceFactors(Source, saved_as="sequence-factor-source"):
    """Implicit ALS of the matrix of items that lie near each other in histories.

    It links items that nobody has had in a row, as in FPMC (Rendle et al., 2010). A
    feature is the product of an item's target with the sum of the latest contexts.
    """

    name = "sequence factors"
    prior_weights = (0.3,) * _N_FADES
    n_candidates = 50
    uses_time = True
    contexts: Annotated[np.ndarray, "items, sequence_rank"]  # unit vectors
    targets: Annotated[np.ndarray, "items, sequence_rank"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        return cls._factorised(Sequences.of(log).near, log.n_jobs)

    @classmethod
    def _factorised(cls, near: SparseRows, n_jobs: int | None) -> Self:
        if not len(near):
            nothing = np.zeros((near.n_rows, 1), np.float32)
            return cls(nothing, nothing)
        n_linked = int(np.count_nonzero(near.counts))
        model = ImplicitALS(
            min(usual_rank(n_linked, n_linked), _LARGEST_RANK),
            alpha=_ALPHA,
            confidence="linear",
            max_iter=_SWEEPS,
            tol=0,
            validation_fraction=0,
            n_jobs=n_jobs,
            verbose=False,
        ).fit(Ratings.from_matrix(near.to_scipy(), kind="counts"))
        lengths = np.linalg.norm(model.user_factors_, axis=1, keepdims=True)
        return cls(model.user_factors_ / (lengths + 1e-9), model.item_factors_.copy())

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        return self._catalogue.search(
            self._queries(batch)[-1],
            n,
            skip.seen,
            skip.rows,
            as_biases(skip),
            batch.n_jobs,
        )[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return chosen_dots(
            self._queries(batch), self._padded_targets, items, batch.n_jobs
        )

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        products = self.contexts[batch.gains.indices] @ self.targets[item]
        return products * batch.gains.values * FADES[0] ** batch.visits_ago

    def updated(self, update: Update, log: Log) -> Self:
        if has_grown(len(update.before), len(update.after)):
            return self.learn(log)
        if update.after.n_items == update.before.n_items:
            return self
        return self._moved(update.sources["item"])

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        items = np.pad(np.arange(len(self.targets)), (0, n), constant_values=-1)
        return self._moved(items)

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        """It is learned again, since factors can remember a step that one user took."""
        sequences = Sequences.of(required(log))
        near = submatrix(sequences.shared(sequences.near, AROUND), items)
        return self._factorised(near, sequences.n_jobs)

    def _moved(self, items: np.ndarray) -> Self:
        return type(self)(
            take_rows(self.contexts, items), take_rows(self.targets, items)
        )

    def is_consistent(self) -> bool:
        return self.contexts.dtype == self.targets.dtype == np.float32

    @cached_property
    def _padded_contexts(self) -> np.ndarray:
        return padded(self.contexts)

    @cached_property
    def _padded_targets(self) -> np.ndarray:
        return padded(self.targets)

    @cached_property
    def _catalogue(self) -> Catalogue:
        biases = np.zeros(len(self.targets), np.float32)
        return Catalogue(self.targets, biases, self.contexts)

    def _queries(self, batch: Batch) -> np.ndarray:
        """The sum of each history's contexts, at each fade."""
        if self not in batch.cache:
            batch.cache[self] = np.array(
                [
                    multiply(faded, self._padded_contexts, batch.n_jobs)
                    for faded in batch.faded[:_N_FADES]
                ]
            )
        return batch.cache[self]
