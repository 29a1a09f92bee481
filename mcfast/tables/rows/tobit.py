"""Censored cells under the factor model: a Tobit model of all columns at once."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Cells, Estimate
from mcfast.tables.rows.design import Design
from mcfast.tables.rows.factors import FactorAnalysis
from mcfast.tables.scales import Scale
from mcfast.tables.settings import Settings
from mcfast.tables.truncated import censored_powers, truncated_normal


def censored_estimate(
    values: np.ndarray,
    n_labels: np.ndarray,
    bounds: np.ndarray,
    censored: np.ndarray,
    settings: Settings,
) -> Estimate:
    """The means and variances of the `censored` cells, by stochastic EM.

    Each round draws the rows' factors, and then every gap between its bounds. A sweep
    of the factor model on the table so completed follows.
    """
    rng = np.random.default_rng(settings.seed)
    design = Design(values, n_labels, settings, keep_constants=True)
    matrix = design.expand(values)
    sides = np.array([np.full(matrix.shape, end) for end in (-np.inf, np.inf)])
    sides[:, :, design.number_columns] = bounds[:, :, design.numbers]
    limited = np.zeros(matrix.shape, bool)
    limited[:, design.number_columns] = censored[:, design.numbers]
    scale = Scale(matrix, censored_powers(matrix, sides, limited))

    gaps = Cells.where(np.isnan(matrix))
    lower, upper = (
        np.where(np.isfinite(side), scale.forward(side), side)[gaps] for side in sides
    )
    scaled = scale.forward(matrix)
    scaled[gaps] = truncated_normal(
        np.zeros(len(lower)), 1.0, lower, upper, rng.random(len(lower))
    )
    model = FactorAnalysis(settings)
    sums = np.zeros((2, len(lower)))
    n_rounds = settings.censored_rounds
    for number in range(2 * n_rounds):
        next(model.sweeps(scaled, resume=number > 0))
        means = model.drawn_signal(scaled, rng)[gaps]
        deviations = np.sqrt(model.noises)[gaps.columns]
        scaled[gaps] = truncated_normal(
            means, deviations, lower, upper, rng.random(len(lower))
        )
        # The first half of the rounds only settles the model.
        if number >= n_rounds:
            drawn = scale.inverse(scaled[gaps], gaps.columns)
            sums += drawn, drawn**2
    means, squares = sums[:, limited[gaps]] / n_rounds
    return Estimate(means, (squares - means**2).clip(0))
