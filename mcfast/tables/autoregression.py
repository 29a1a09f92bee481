"""A vector autoregression of order two, for series with gaps: fitted by stochastic EM,
and conditioned on all cells.

Each step is y_t = c + y_{t-1} A + y_{t-2} B + e_t, with e_t correlated across the
series. So a gap learns from its own series before and after it, and from how the other
series moved meanwhile.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse.linalg import LinearOperator, cg

from mcfast.tables.design import Layout
from mcfast.tables.mixtures import Prior

# On the other series' past, for each step of data.
_PENALTIES = 10.0 ** np.arange(-4, 3.1, 0.5)
_LEAST_NOISE = 1e-7
_WANDERING = 3.0
_TOLERANCE, _ROUGH_TOLERANCE, _MOST_ITERATIONS = 1e-2, 5e-2, 200


class Autoregression:
    def __init__(self, start: np.ndarray, series: np.ndarray) -> None:
        """`start` has standardised series as columns, roughly filled. No row follows
        one of another `series`.
        """
        self.state = start.astype(np.float32)
        # So far, whether a row has one before it.
        self.second = np.diff(series, prepend=-1) == 0
        self.follows = self.second & np.roll(self.second, 1)
        self.first, self.second = ~self.second, self.second & ~self.follows
        self.fit()

    def fill(
        self,
        table: np.ndarray,
        missing: np.ndarray,
        n_sweeps: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Take the table's values outside these gaps, go on fitting, and return the
        conditional means.
        """
        self.state = np.where(missing, self.state, table.astype(np.float32))
        # Each series' gaps in a run, which makes a banded matrix.
        self.columns, self.rows = np.nonzero(missing.T)
        self.flat = self.rows * missing.shape[1] + self.columns
        for _ in range(n_sweeps):
            self.state = self.solve(rng)
            self.fit()
        self.state = self.solve()
        return self.state

    def fit(self) -> None:
        """Regress each series on its own past, and what is left on the past of all, by
        ridge.
        """
        at = np.flatnonzero(self.follows)
        now, last = self.state[at], self.state[at - 1]
        (n, width), trend = now.shape, last - self.state[at - 2]
        columns = np.hstack([last, trend, now - last]).astype(np.float64)
        centres = columns.mean(axis=0)
        columns -= centres
        gram, own = (
            columns.T @ columns,
            np.arange(width)[:, None] + width * np.arange(2),
        )
        past, cross = gram[: 2 * width, : 2 * width], gram[: 2 * width, 2 * width :]
        grams = past[own[:, :, None], own[:, None]]
        grams += np.eye(2) * (grams * [1e-6, 2 / n] + 1e-9)
        slopes = np.zeros((2 * width, width))
        slopes[own, own[:, :1]] = np.linalg.solve(
            grams, cross[own, own[:, :1]][..., None]
        )[..., 0]

        def scatter() -> np.ndarray:
            both = np.vstack([-slopes, np.eye(width)])
            return both.T @ gram @ both

        # Each series takes the penalty with the least generalised cross-validation
        # error.
        units = np.sqrt(past.diagonal()) + 1e-9
        values, vectors = np.linalg.eigh(past / np.outer(units, units))
        values, projected = (
            values.clip(0),
            vectors.T @ ((cross - past @ slopes) / units[:, None]),
        )
        gains = 1 / (values + _PENALTIES[:, None])
        # 1.4 guards against the criterion's habit of overfitting.
        freedom = 1 - 1.4 * (3 + gains @ values) / n
        errors = scatter().diagonal() - (gains * (2 - gains * values)) @ projected**2
        best = np.where(freedom[:, None] > 0.2, errors / freedom[:, None] ** 2, np.inf)[
            ::-1
        ].argmin(axis=0)
        slopes += vectors @ (gains[::-1][best].T * projected) / units[:, None]

        spread = scatter() + n * _LEAST_NOISE * np.eye(width)
        sizes = np.sqrt(spread.diagonal() / n)
        prior, precision = (
            Prior(np.zeros((1, width)), Layout.of_numbers(width)),
            np.eye(width),
        )
        for _ in range(2):
            correlation = prior.covariances(
                spread / np.outer(sizes, sizes), n, precision
            ) + 1e-3 * np.eye(width)
            precision = np.linalg.inv(correlation)
        self.precision = (precision / np.outer(sizes, sizes)).astype(np.float32)
        self.root = (np.linalg.cholesky(correlation).T * sizes).astype(np.float32)
        self.intercept = (centres[2 * width :] - centres[: 2 * width] @ slopes).astype(
            np.float32
        )
        self.lag_one = (np.eye(width) + slopes[:width] + slopes[width:]).astype(
            np.float32
        )
        self.lag_two = -slopes[width:].astype(np.float32)
        self.step_precision = (
            1 / (gram.diagonal()[2 * width :] / n + _LEAST_NOISE)
        ).astype(np.float32)
        # A series that moves slowly may have begun far outside the range that it has
        # shown.
        self.first_precision = (_WANDERING / self.step_precision).clip(0.01, 1)

    def solve(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """The series with the gaps' conditional means or, given `rng`, with a joint
        draw of them.
        """
        if not len(self.flat):
            return self.state
        target = np.where(self.follows[:, None], self.intercept, np.float32(0))
        # The most likely path for randomly moved targets is an exact draw.
        if rng is not None:
            noise = rng.standard_normal(self.state.shape, np.float32)
            target += np.where(self.follows[:, None], noise @ self.root, noise)
            target[self.first] /= np.sqrt(self.first_precision)
            target[self.second] /= np.sqrt(self.step_precision)
        right = self._gradient(target - self._innovations(self.state))
        spare, size = np.zeros_like(self.state), len(self.flat)

        def hessian(gaps: np.ndarray) -> np.ndarray:
            spare.ravel()[self.flat] = gaps
            return self._gradient(self._innovations(spare))

        bands = self._bands()
        # So that the tolerance holds for smooth and rough series alike.
        scales = 1 / np.sqrt(bands[0])
        factor = cholesky_banded(bands, lower=True, check_finite=False), True
        operator = LinearOperator(
            (size, size), lambda x: scales * hessian(scales * x), dtype=float
        )
        inverse = LinearOperator(
            (size, size),
            lambda x: cho_solve_banded(factor, x / scales, True, False) / scales,
            dtype=float,
        )
        tolerance = _TOLERANCE if rng is None else _ROUGH_TOLERANCE
        change, _ = cg(
            operator,
            scales * right,
            rtol=tolerance,
            maxiter=_MOST_ITERATIONS,
            M=inverse,
        )
        solved = self.state.copy()
        solved.ravel()[self.flat] += scales * change
        return solved

    def _innovations(self, values: np.ndarray) -> np.ndarray:
        """e_t + c. For a series' first row it is the row itself, and for its second the
        step from the first.
        """
        errors = values.copy()
        errors[2:] -= values[1:-1] @ self.lag_one
        errors[2:] -= values[:-2] @ self.lag_two
        first, second = np.flatnonzero(self.first), np.flatnonzero(self.second)
        errors[first], errors[second] = (
            values[first],
            values[second] - values[second - 1],
        )
        return errors

    def _gradient(self, errors: np.ndarray) -> np.ndarray:
        """The transpose of `_innovations` on the errors times their precisions, at the
        gaps.
        """
        first, second = np.flatnonzero(self.first), np.flatnonzero(self.second)
        weighted = errors @ self.precision
        weighted[first] = weighted[second] = 0
        one, two = weighted[2:] @ self.lag_one.T, weighted[2:] @ self.lag_two.T
        weighted[1:-1] -= one
        weighted[:-2] -= two
        weighted[first] += errors[first] * self.first_precision
        weighted[second] += errors[second] * self.step_precision
        weighted[second - 1] -= errors[second] * self.step_precision
        return weighted.take(self.flat)

    def _bands(self) -> np.ndarray:
        """The part of the gaps' precision that lies within each series, as its diagonal
        and two below.
        """
        lags = np.array(
            [np.eye(len(self.precision)), -self.lag_one, -self.lag_two], np.float64
        )
        products = np.einsum("aij,bij->abi", lags @ self.precision, lags)[
            :, :, self.columns
        ]
        rows, size = self.rows, len(self.rows)
        follows, second = (
            np.append(mask, [False, False]) for mask in (self.follows, self.second)
        )
        here, next_, after = follows[rows], follows[rows + 1], follows[rows + 2]
        steps = self.step_precision[self.columns]
        bands = np.zeros((3, size))
        bands[0] = (
            products[0, 0] * here + products[1, 1] * next_ + products[2, 2] * after
        )
        bands[0] += self.first[rows] * self.first_precision[self.columns] + steps * (
            second[rows] | second[rows + 1]
        )
        bands[0] *= 1 + 1e-6
        one_apart = (
            products[1, 0] * next_ + products[2, 1] * after - steps * second[rows + 1]
        )
        places = self.columns * (len(self.follows) + 2) + rows
        for band in (1, 2):
            apart = places[band:] - places[:-band]
            bands[band, :-band] = (apart == 1) * one_apart[:-band] + (apart == 2) * (
                products[2, 0] * after
            )[:-band]
        return bands
