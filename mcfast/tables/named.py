"""Filling a table with any model of ratings."""

from __future__ import annotations

from typing import Any

import numpy as np

from mcfast._parameters import draw_seed
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.registry import as_model
from mcfast.scoring.scorer import Users
from mcfast.serving.prediction import predict_rows
from mcfast.serving.sharing import without_users
from mcfast.tables.estimates import Estimate, HeldOut
from mcfast.tables.limits import widened_range
from mcfast.tables.rows.design import Design, Layout
from mcfast.tables.rows.holdout import hide_cells
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import moments

_IN_DATA_UNITS = ("reg", "bias_reg", "tau", "delta", "lower", "upper", "constraint")


def refuse_options(model: str | Model, **options: Any) -> None:
    """Refuse those of these options that were given, since a named model would ignore
    them.
    """
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(
                f"{name} needs the default model, and not "
                f"{type(as_model(model)).__name__}"
            )


class NamedModel:
    """A model of ratings, whose users are the rows and whose items are the columns.

    It gets standardised columns, or the values as they are if it was given a parameter
    in their units.
    """

    def __init__(
        self, chosen: str | Model, params: dict[str, Any], n_labels: np.ndarray
    ) -> None:
        model = self.model = as_model(chosen, **params)
        model.check_parameters()
        self.n_labels = n_labels
        defaults = type(model)().get_params(deep=False)
        self.given = {
            name
            for name, value in model.get_params(deep=False).items()
            if np.any(np.asarray(value, object) != defaults[name])
        }
        self.raw = model.input_kind == "counts" or not self.given.isdisjoint(
            _IN_DATA_UNITS
        )
        self.settings = Settings(
            seed=draw_seed(model.get_params().get("random_state", 0))
        )

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Fit the encoded values, and return them filled."""
        self.design = Design(values, self.n_labels, self.settings, keep_constants=True)
        matrix = self.design.expand(values)
        self._set_scale(matrix)
        rank = self.model.get_params().get("rank")
        if "rank" not in self.given and isinstance(rank, int):
            # As many factors as columns would fit any table.
            self.model.set_params(rank=max(1, min(rank, min(matrix.shape) // 3)))
        self.model.fit(
            Ratings.from_matrix(self._scaled(matrix), kind=self.model.input_kind)
        )
        self.n_iter = self.model.n_iter_
        filled = self._decoded(values, self.model.to_dense())
        # As new rows, since without biases their factors predict zeros.
        empty = np.isnan(matrix).all(axis=1)
        if empty.any():
            filled[empty] = self.predict(values[empty][:1]).means
        return filled

    def held_out(self, values: np.ndarray) -> HeldOut:
        """Predict some observed cells by a fit to the others, which replaces any other
        fit.
        """
        rng = np.random.default_rng(self.settings.seed)
        trial = hide_cells(
            values, Layout.of_numbers(values.shape[1]), self.settings, rng
        )
        cells = trial.cells
        if not len(cells.rows):
            return HeldOut.nothing()
        return HeldOut(cells, self.fill(trial.applied_to(values))[cells])

    def forget_rows(self) -> None:
        """Keep only what new rows need."""
        self.model.fitted = without_users(self.model.fitted)

    def predict(self, values: np.ndarray) -> Estimate:
        """New rows filled, without variances."""
        users = Users.new(
            SparseRows.from_dense(self._scaled(self.design.expand(values)))
        )
        filled = self._decoded(values, predict_rows(self.model.fitted, users))
        return Estimate(filled, np.empty(0))

    def _set_scale(self, matrix: np.ndarray) -> None:
        width = matrix.shape[1]
        self.centres = np.zeros(width)
        self.units = np.ones(width)
        self.limits = np.tile([[-np.inf], [np.inf]], width)
        centres, deviations = moments(matrix)
        spreads = deviations[deviations > 0]
        # Columns already share a scale if their deviations, and the distances between
        # their means, are within a factor of three.
        if (
            not self.raw
            and len(spreads)
            and max(*spreads, np.ptp(centres)) > 3 * spreads.min()
        ):
            self.centres = centres
            self.units = np.where(deviations > 0, deviations, 1)
            self.limits = widened_range(matrix, reach=1.0)

    def _scaled(self, matrix: np.ndarray) -> np.ndarray:
        return (matrix - self.centres) / self.units

    def _decoded(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        fills = self.design.decode(
            (scores * self.units + self.centres).clip(*self.limits)
        )
        return np.where(np.isnan(values), fills, values)
