"""Filling a table with any model of ratings."""

from __future__ import annotations

import numpy as np

from mcfast._parameters import draw_seed
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.scoring.scorer import Users
from mcfast.serving.prediction import predict_rows
from mcfast.tables.design import Estimate, HeldOut, Layout
from mcfast.tables.factors import hold_out
from mcfast.tables.limits import open_range
from mcfast.tables.scales import magnitudes, moments

_IN_DATA_UNITS = ("reg", "bias_reg", "tau", "delta", "lower", "upper", "constraint")
# Columns whose deviations, and the distances between whose means, are within this
# factor already share a scale.
_SHARED_SCALE = 3.0
_COLUMNS_A_FACTOR = 3


class ModelFiller:
    """Any model, on standardised columns, or on the values as they are if a parameter
    was given in their units.
    """

    def __init__(self, model: Model) -> None:
        """`model` is a copy that this may change and fit."""
        self.model, settings, defaults = (
            model,
            model.get_params(deep=False),
            type(model)().get_params(deep=False),
        )
        self.given = {
            name
            for name, value in settings.items()
            if np.any(np.asarray(value, object) != defaults[name])
        }
        self.raw = model.input_kind == "counts" or not self.given.isdisjoint(
            _IN_DATA_UNITS
        )

    def fit(self, matrix: np.ndarray, layout: Layout) -> None:
        width, rank = matrix.shape[1], self.model.get_params().get("rank")
        self.centres, self.units = np.zeros(width), np.ones(width)
        self.limits = np.tile([[-np.inf], [np.inf]], width)
        if not self.raw:
            sizes = magnitudes(matrix)
            centres, units = (sizes * moment for moment in moments(matrix / sizes))
            if (
                len(spreads := units[units > 0])
                and max(*spreads, np.ptp(centres)) > _SHARED_SCALE * spreads.min()
            ):
                self.centres, self.units = centres, np.where(units > 0, units, 1)
                self.limits = open_range(matrix, reach=1.0)
        # As many factors as columns would fit any table.
        if "rank" not in self.given and isinstance(rank, int):
            self.model.set_params(
                rank=max(1, min(rank, min(matrix.shape) // _COLUMNS_A_FACTOR))
            )
        self.n_iter_ = self.model.fit(
            Ratings.from_matrix(self._scaled(matrix), kind=self.model.input_kind)
        ).n_iter_

    def held_out(self, matrix: np.ndarray, layout: Layout) -> HeldOut:
        """Predict some observed cells by a fit to the others. That fit replaces any
        other.
        """
        rng = np.random.default_rng(
            draw_seed(self.model.get_params().get("random_state", 0))
        )
        if not (hidden := hold_out(matrix, layout, rng)).any():
            return HeldOut.nothing()
        rest = np.where(hidden, np.nan, matrix)
        self.fit(rest, layout)
        return HeldOut.at(
            hidden, Estimate(filled := self.fitted_rows(rest), np.zeros_like(filled))
        )

    def fitted_rows(self, matrix: np.ndarray) -> np.ndarray:
        """The very matrix that was fitted, filled."""
        filled = self._filled(matrix, self.model.to_dense())
        # As new rows: without biases, their factors predict zeros.
        if (empty := np.isnan(matrix).all(axis=1)).any():
            filled[empty] = self.predict(matrix[empty][:1])[0]
        return filled

    def predict(self, matrix: np.ndarray) -> tuple[np.ndarray, None]:
        """New rows, filled."""
        users = Users.new(SparseRows.from_dense(self._scaled(matrix)))
        return self._filled(matrix, predict_rows(self.model.fitted, users)), None

    def _scaled(self, matrix: np.ndarray) -> np.ndarray:
        return ((matrix - self.centres) / self.units).astype(matrix.dtype, copy=False)

    def _filled(self, matrix: np.ndarray, scores: np.ndarray) -> np.ndarray:
        values = (scores * self.units + self.centres).clip(*self.limits)
        return np.where(
            np.isnan(matrix), values.astype(matrix.dtype, copy=False), matrix
        )
