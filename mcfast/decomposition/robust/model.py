"""`RobustPCA`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mcfast._checks import check_memory
from mcfast._parameters import draw_seed
from mcfast.data.sparse import SparseRows
from mcfast.decomposition.base import Decomposition, row_labels, with_fixed_signs
from mcfast.decomposition.matrix import Matrix
from mcfast.decomposition.robust.solver import (
    RobustSolver,
    cauchy_weights,
)
from mcfast.linalg.products import residuals
from mcfast.linalg.tall import product_svd
from mcfast.solvers.ridge import ridge_regressions

# A new row's scale starts at its own size, and halves down to the fit's in these steps.
_SCORING_STEPS = 30
_UNIT_ROWS = 1000  # about so many cells of a column give its unit
_SEARCH_TOL = 0.03  # of the sweeps that only find the rank


@dataclass(eq=False, repr=False)
class RobustPCA(Decomposition):
    """Split a matrix into a low-rank part and sparse gross errors, with gaps and noise.

    The low-rank part is fitted under Cauchy's loss, at the scale of the noise. Its rank
    and that scale are found from the data. A cell is a gross error if normal noise
    would be unlikely to give any cell so large a residual. As in principal component
    pursuit, the columns are not centred.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        The rank. "auto" finds the components that stand out from the noise, and keeps
        those that held-out cells confirm.
    max_iter : int, default=500
        The most sweeps.
    tol : float, default=0.005
        The sweeps stop once each moves the fit by less than this share of the noise.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the search for components.
    verbose : bool or None, default=None
        Whether to show progress. None shows it on a terminal, once the fit has proved
        long.

    Attributes
    ----------
    low_rank_ : ndarray or DataFrame of shape (n_samples, n_features)
        The low-rank part of the fitted matrix, also in its gaps.
    sparse_ : ndarray or DataFrame of shape (n_samples, n_features)
        Its gross errors. Any other cell is 0, and so is a gap.
    components_ : ndarray of shape (n_components_, n_features)
        The right singular vectors of `low_rank_`, with positive largest elements.
    loadings_ : DataFrame of shape (n_features, n_components_)
        The same as columns, with the features' labels.
    singular_values_ : ndarray of shape (n_components_,)
        Those of `low_rank_`.
    noise_ : ndarray of shape (n_features,)
        The standard deviation of each column's ordinary errors.
    n_components_, n_iter_ : int
        The numbers of components, and of sweeps.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> table = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 40))
    >>> table[3, 5] += 100
    >>> table[4, 5] = np.nan
    >>> np.argwhere(mcfast.RobustPCA().fit(table).sparse_).tolist()
    [[3, 5]]
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    max_iter: int = 500
    tol: float = 5e-3
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    @property
    def low_rank_(self) -> np.ndarray | pd.DataFrame:
        self._check_size()
        return self._labelled(self.inverse_transform(self._fitted_scores))

    @property
    def sparse_(self) -> np.ndarray | pd.DataFrame:
        self._check_size()
        return self._labelled(self._gross_errors.to_scipy().toarray())

    def _check_size(self) -> None:
        n_rows, n_columns = self._gross_errors.shape
        check_memory(
            8 * n_rows * n_columns, f"a dense {n_rows:,} x {n_columns:,} matrix"
        )

    def _labelled(self, matrix: np.ndarray) -> np.ndarray | pd.DataFrame:
        if self._row_labels is None:
            return matrix
        return pd.DataFrame(matrix, self._row_labels, self._column_labels, copy=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        super().fit(X)
        self._row_labels = row_labels(X)
        return self

    def _fit(self, matrix: Matrix) -> None:
        entries = matrix.observed
        self._units = _column_units(entries)
        rank = None if self.n_components == "auto" else int(self.n_components)
        seed = draw_seed(self.random_state)
        solver = RobustSolver(self._standardised(entries), rank, seed, self.n_jobs)
        loop = self._loop()
        n_first = 0
        if rank is None:
            n_first = len(replace(loop, tol=_SEARCH_TOL).run(solver.sweeps()).history)
            solver.settle_rank()
        fit = loop.run(solver.sweeps())
        loop.warn_unless_converged(fit, stacklevel=4)

        left, self._right = solver.low_rank.factors()
        self._penalties = solver.penalties()
        self._ratios = solver.ratios
        self._scale = solver.scale
        right = self._right * self._units[:, None]
        svd = product_svd(left, right)
        self.components_ = with_fixed_signs(svd.right.T)
        self.singular_values_ = svd.values
        self._to_scores = right.T @ self.components_.T
        self._typical = left[entries.counts > 0].mean(axis=0)
        left[entries.counts == 0] = self._typical
        self._fitted_scores = left @ self._to_scores
        self.noise_ = solver.column_noises() * self._units
        errors = solver.errors * self._units[entries.indices]
        # A column of few cells may seem less noisy than it is.
        noises = np.maximum(self.noise_, solver.column_scales * self._units)
        # One matrix in a hundred of this size has a larger normal error.
        limits = -ndtri(0.005 / len(entries)) * noises
        is_gross = np.abs(errors) > limits[entries.indices]
        self._gross_errors = entries.with_values(errors).select(is_gross)
        self.n_iter_ = n_first + len(fit.history)

    def _standardised(self, entries: SparseRows) -> SparseRows:
        return entries.with_values(entries.values / self._units[entries.indices])

    def _scores(self, matrix: Matrix) -> np.ndarray:
        entries = self._standardised(matrix.observed)
        ratios = self._ratios[entries.indices]
        errors = entries.values
        sizes = entries.row_sums(np.abs(errors)) / np.maximum(entries.counts, 1)
        for step in range(_SCORING_STEPS):
            scales = np.maximum(sizes / 2**step, self._scale).repeat(entries.counts)
            weights = cauchy_weights(errors, scales * ratios) / ratios**2
            weighted = replace(entries, weights=weights)
            left = ridge_regressions(
                weighted, self._right, self._penalties, self.n_jobs
            )
            errors, _ = residuals(entries, left, self._right, self.n_jobs)
        left[entries.counts == 0] = self._typical
        return left @ self._to_scores


def _column_units(entries: SparseRows) -> np.ndarray:
    """Each column's median size, zeros apart. Scaling columns keeps the rank."""
    step = 1 + len(entries) // (_UNIT_ROWS * entries.n_columns)
    sample = entries.take_rows(np.arange(0, entries.n_rows, step))
    sample = sample.select(sample.values != 0)
    medians = pd.Series(np.abs(sample.values)).groupby(sample.indices).median()
    units = np.full(entries.n_columns, medians.median() if len(medians) else 1.0)
    units[medians.index] = medians
    return units
