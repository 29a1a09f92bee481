"""A vector autoregression of order two for series with gaps, fitted by stochastic EM.

Each step is y_t = c + y_{t-1} A + y_{t-2} B + e_t, with e_t correlated across the
series. So a gap learns from its own series before and after it, and from how the other
series moved meanwhile.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse.linalg import LinearOperator, cg

from mcfast.tables.rows.covariance import RidgePrior
from mcfast.tables.rows.design import Layout
from mcfast.tables.series.ridge import ridge_by_gcv
from mcfast.tables.settings import Settings


class Autoregression:
    """`state` holds the filled series, below two rows that start them."""

    def __init__(
        self, start: np.ndarray, missing: np.ndarray, settings: Settings
    ) -> None:
        """`start` has standardised series as columns, roughly filled."""
        self.settings = settings
        self.state = np.vstack([start[0], start[0], start], dtype=np.float32)
        # Series by series, so that the gaps' precision within a series is banded.
        self.columns, self.rows = np.nonzero(missing.T)
        self.gaps = (self.rows + 2) * start.shape[1] + self.columns

    def fill(self, n_sweeps: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the gaps and fit again so many times, and return their conditional
        means.
        """
        start = self.state
        self.fit()
        for _ in range(n_sweeps):
            self.state = self.solve(rng)
            self.fit()
        # The solver stops long before it would have undone a draw's slow wander.
        self.state = start
        return self.solve()[2:]

    def fit(self) -> None:
        """Regress each series' change on its own past, and what is left on the past of
        all.
        """
        last = self.state[1:-1]
        n_steps, width = last.shape
        terms = np.hstack(
            [last, last - self.state[:-2], self.state[2:] - last], dtype=np.float64
        )
        centres = terms.mean(axis=0)
        terms -= centres
        gram = terms.T @ terms
        past = slice(2 * width)
        change = slice(2 * width, None)

        def residual_products(slopes: np.ndarray) -> np.ndarray:
            """The products of all terms with the residuals."""
            return gram[:, change] - gram[:, past] @ slopes

        slopes = _own_slopes(gram, n_steps)
        products = residual_products(slopes)
        squares = (products[change] - slopes.T @ products[past]).diagonal()
        slopes += ridge_by_gcv(gram[past, past], products[past], squares, n_steps, 3)
        products = residual_products(slopes)
        self._set_noise(products[change] - slopes.T @ products[past], n_steps)
        self.intercept = (centres[change] - centres[past] @ slopes).astype(np.float32)
        on_level, on_change = np.split(slopes, 2)
        self.lag_one = (np.eye(width) + on_level + on_change).astype(np.float32)
        self.lag_two = -on_change.astype(np.float32)

    def solve(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """The state with the gaps' conditional means or, given `rng`, a joint draw.

        The means minimise sum e_t' precision e_t, by preconditioned conjugate
        gradients.
        """
        if not len(self.gaps):
            return self.state
        errors = self._filter(self.state) - self.intercept
        if rng is not None:
            # The most likely path under randomly moved errors is an exact draw.
            errors -= rng.standard_normal(errors.shape, np.float32) @ self.noise_root
        bands = self._bands()
        factor = cholesky_banded(bands, lower=True, check_finite=False)
        # In these units, one tolerance suits smooth and rough series alike.
        units = 1 / np.sqrt(bands[0])
        direction = np.zeros_like(self.state)

        def hessian(gaps: np.ndarray) -> np.ndarray:
            direction.put(self.gaps, units * gaps)
            return units * self._gradient(self._filter(direction))

        def precondition(gaps: np.ndarray) -> np.ndarray:
            return (
                cho_solve_banded((factor, True), gaps / units, check_finite=False)
                / units
            )

        shape = (len(self.gaps), len(self.gaps))
        change, _ = cg(
            LinearOperator(shape, hessian, dtype=float),
            -units * self._gradient(errors),
            rtol=5e-3 if rng is None else 5e-2,
            maxiter=200,
            M=LinearOperator(shape, precondition, dtype=float),
        )
        solved = self.state.copy()
        solved.ravel()[self.gaps] += units * change
        return solved

    def _set_noise(self, scatter: np.ndarray, n_steps: int) -> None:
        """Set the errors' precision, with their correlations shrunk."""
        width = len(scatter)
        scatter = scatter + 1e-7 * n_steps * np.eye(width)
        deviations = np.sqrt(scatter.diagonal() / n_steps)
        units = np.outer(deviations, deviations)
        prior = RidgePrior(
            np.zeros((1, width)), Layout.of_numbers(width), self.settings.ridge
        )
        precision = np.eye(width)
        for _ in range(2):
            # The last term keeps exact relations invertible in float32.
            correlation = prior.posterior(
                scatter / units, n_steps, precision
            ) + 1e-3 * np.eye(width)
            precision = np.linalg.inv(correlation)
        self.precision = (precision / units).astype(np.float32)
        self.noise_root = (np.linalg.cholesky(correlation).T * deviations).astype(
            np.float32
        )

    def _filter(self, state: np.ndarray) -> np.ndarray:
        """y_t - y_{t-1} A - y_{t-2} B"""
        errors = state[2:] - state[1:-1] @ self.lag_one
        errors -= state[:-2] @ self.lag_two
        return errors

    def _gradient(self, errors: np.ndarray) -> np.ndarray:
        """The gradient of sum e_t' precision e_t / 2 in the gaps."""
        gradient = np.zeros_like(self.state)
        weighted = errors @ self.precision
        gradient[2:] = weighted
        gradient[1:-1] -= weighted @ self.lag_one.T
        gradient[:-2] -= weighted @ self.lag_two.T
        return gradient.take(self.gaps)

    def _bands(self) -> np.ndarray:
        """The gaps' precision within each series, as its diagonal and the two below."""
        n_steps = len(self.state) - 2
        lags = np.array(
            [np.eye(len(self.precision)), -self.lag_one, -self.lag_two], np.float64
        )
        # A cell enters the errors of its own step and the next two. products[a, b] is
        # what one step's errors add for two cells of a series, a and b steps before it.
        products = np.einsum("aij,bij->abi", lags @ self.precision, lags)[
            :, :, self.columns
        ]
        has_step = [self.rows + lag < n_steps for lag in range(3)]
        apart: Any = [
            sum(
                products[lag, lag - distance] * has_step[lag]
                for lag in range(distance, 3)
            )
            for distance in range(3)
        ]
        bands = np.zeros((3, len(self.gaps)))
        bands[0] = apart[0] * (1 + 1e-6)
        places = self.columns * (n_steps + 2) + self.rows
        for band in (1, 2):
            distances = places[band:] - places[:-band]
            for distance in (1, 2):
                bands[band, :-band] += (distances == distance) * apart[distance][:-band]
        return bands


def _own_slopes(gram: np.ndarray, n_steps: int) -> np.ndarray:
    """The regression of each series' change on its own last level and change."""
    width = len(gram) // 3
    series = np.arange(width)[:, None]
    own = series + width * np.arange(2)
    grams = gram[own[:, :, None], own[:, None]]
    # The slope on the last change is shrunk towards 0 by two steps' worth of prior.
    grams += np.eye(2) * (grams * [1e-6, 2 / n_steps] + 1e-9)
    slopes = np.zeros((2 * width, width))
    slopes[own, series] = np.linalg.solve(
        grams, gram[own, 2 * width + series][..., None]
    )[..., 0]
    return slopes
