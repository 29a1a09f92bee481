"""`NMF`."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags

from mcfast._kernels.padding import padded, padded_zeros
from mcfast._parameters import Rule, draw_seed, number, one_of
from mcfast.data.sparse import SparseRows
from mcfast.decomposition.base import Decomposition
from mcfast.decomposition.matrix import Matrix
from mcfast.decomposition.nmf import squared
from mcfast.decomposition.nmf.divergence import Poisson
from mcfast.decomposition.nmf.start import jittered, nndsvd
from mcfast.decomposition.selection import Fold, Losses, choose_rank
from mcfast.linalg.dense import gram
from mcfast.linalg.operators import SparsePlusLowRank
from mcfast.linalg.products import scores
from mcfast.solvers.loop import Fit, Loop

# With more values than this, a fit is in float32, which takes half the time. It is
# repeated in float64 if its loss gets lost in rounding.
_MANY_VALUES = 100_000
# The fits that only choose the number of components stop at this tolerance.
_TRIAL_TOL = 1e-3


@dataclass(frozen=True, eq=False)
class _Factors:
    """The factors of X / unit, and what is needed to score more rows."""

    right: np.ndarray  # H
    unit: float
    typical: np.ndarray  # the mean row of W
    ridges: np.ndarray  # on a row of W, if the fit had gaps


@dataclass(eq=False, repr=False)
class NMF(Decomposition):
    """Non-negative matrix factorisation, X = W H, of a matrix that may have gaps.

    It minimises the loss on the observed cells, plus ``l1 * (sum W + sum H)``. Where
    there are gaps, a light prior also keeps the rows with few cells from overfitting.
    `transform` gives W, and `components_` is H.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        "auto" takes the fewest, up to 64, that predict held-out cells as well as any
        number does. That takes a rough fit for each number that is tried.
    beta_loss : {"frobenius", "kullback-leibler"}, default="frobenius"
        Half the squared error or, for counts, the generalised Kullback-Leibler
        divergence.
    l1 : float, default=0.0
        The penalty on the factors' sums, which makes more of them zero.
    max_iter : int, default=2000
        The most sweeps.
    tol : float, default=2e-05
        The sweeps stop once each lowers the loss by less than this share.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the start and the choice of the held-out cells.
    verbose : bool or None, default=None
        Whether to show progress. None shows it on a terminal, once the fit has proved
        long.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        H. The component that accounts for most of the matrix comes first.
    loadings_ : DataFrame of shape (n_features, n_components_)
        The same as columns, with the features' labels.
    reconstruction_err_ : float
        The square root of twice the loss on the observed cells, as in scikit-learn.
    n_components_, n_iter_ : int
        The numbers of components, and of sweeps.

    References
    ----------
    A. Ang and N. Gillis, "Accelerating Nonnegative Matrix Factorization Algorithms
    using Extrapolation", Neural Computation, 2019.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> counts = np.array([[4, 2, 0], [2, 1, 0], [0, 0, 3], [6, np.nan, 0]])
    >>> model = mcfast.NMF(2)
    >>> model.inverse_transform(model.fit_transform(counts))[3].round(1)
    array([6., 3., 0.])
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    beta_loss: str = "frobenius"
    l1: float = 0.0
    max_iter: int = 2000
    tol: float = 2e-5
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = Decomposition._rules | {
        "beta_loss": one_of("frobenius", "kullback-leibler"),
        "l1": number(0),
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    @property
    def _is_squared(self) -> bool:
        return self.beta_loss == "frobenius"

    @property
    def _loss_degree(self) -> int:
        """Scaling the matrix by c scales the loss by c to this power."""
        return 2 if self._is_squared else 1

    def _read(self, X: Any, reset: bool) -> Matrix:
        matrix = super()._read(X, reset)
        lowest = np.fmin.reduce(matrix.values, axis=None, initial=0)
        if lowest < 0:
            raise ValueError(
                f"Negative values in data passed to NMF, such as {lowest:g}"
            )
        return matrix

    def _fit(self, matrix: Matrix) -> None:
        seed = draw_seed(self.random_state)
        if self.n_components == "auto":
            rank = choose_rank(matrix, lambda fold: self._tester(fold, seed), seed)
        else:
            rank = int(self.n_components)
        loop = self._loop()
        fit = self._solve(matrix, rank, loop, seed)
        loop.warn_unless_converged(fit, stacklevel=3)
        self._fitted = fit.state
        unit = fit.state.unit
        self.components_ = math.sqrt(unit) * fit.state.right.T.astype(np.float64)
        loss = fit.history[-1]["error"] * unit**self._loss_degree
        self.reconstruction_err_ = math.sqrt(2 * max(loss, 0))
        self.n_iter_ = len(fit.history)

    def _scores(self, matrix: Matrix) -> np.ndarray:
        return math.sqrt(self._fitted.unit) * self._left(matrix, self._fitted)

    def _l1(self, unit: float) -> float:
        """The penalty for the factors of X / unit."""
        return self.l1 * math.sqrt(unit) / unit**self._loss_degree

    def _solve(self, matrix: Matrix, rank: int, loop: Loop, seed: int) -> Fit[_Factors]:
        if matrix.values.size > _MANY_VALUES:
            fit = self._solve_in(np.float32, matrix, rank, loop, seed)
            if not fit.history[-1]["is_rounded"]:
                return fit
        return self._solve_in(np.float64, matrix, rank, loop, seed)

    def _solve_in(
        self, dtype: Any, matrix: Matrix, rank: int, loop: Loop, seed: int
    ) -> Fit[_Factors]:
        n_jobs = self.n_jobs
        unit = float(np.fmax.reduce(matrix.values, axis=None, initial=0)) or 1.0
        l1 = self._l1(unit)
        gappy = None
        if matrix.has_gaps:
            observed = matrix.observed.standardized(0, unit, dtype)
            start = nndsvd(_filled(observed, n_jobs), rank, seed, n_jobs)
        else:
            operator = matrix.operator(unit, dtype, n_jobs)
            start = nndsvd(operator, rank, seed, n_jobs)
        if not self._is_squared:
            start = jittered(start, seed)
            sweeps = self._poisson(matrix, rank, unit, dtype).sweeps(start)
        elif matrix.has_gaps:
            # The ridge of a component that is mostly zero would be too large.
            start = jittered(start, seed)
            gappy = squared.GappySweeps(observed, l1, n_jobs)
            sweeps = gappy.sweeps(start)
        else:
            squares = float(np.square(matrix.values / unit).sum(dtype=np.float64))
            sweeps = squared.complete_sweeps(operator, squares, start, l1, n_jobs)
        fit = loop.run(sweeps)

        left, right = (side[:, :rank] for side in fit.state)
        sums = left.sum(axis=0, dtype=np.float64), right.sum(axis=0, dtype=np.float64)
        # With gaps, the sweeps report the squared error alone.
        penalty = 0.0 if gappy else l1 * (sums[0].sum() + sums[1].sum())
        fit.history[-1]["error"] = fit.history[-1]["loss"] - penalty
        order = np.argsort(-sums[0] * sums[1], kind="stable")
        ridges = gappy.ridges(left, rank) if gappy else np.zeros(rank)
        typical = sums[0] / len(left)
        return fit.of(_Factors(right[:, order], unit, typical[order], ridges[order]))

    def _poisson(self, matrix: Matrix, rank: int, unit: float, dtype: Any) -> Poisson:
        positive = matrix.nonzeros.standardized(0, unit, dtype)
        observed = matrix.observed if matrix.has_gaps else None
        return Poisson(positive, observed, rank, self._l1(unit), self.n_jobs)

    def _left(self, matrix: Matrix, factors: _Factors) -> np.ndarray:
        """W for these rows."""
        rank = factors.right.shape[1]
        dtype = factors.right.dtype
        right = padded(factors.right)
        l1 = self._l1(factors.unit)
        left = padded_zeros(matrix.shape[0], rank, dtype)
        if not self._is_squared:
            poisson = self._poisson(matrix, rank, factors.unit, dtype)
            left = poisson.scores(right, factors.typical)
        elif matrix.has_gaps:
            entries = matrix.observed.standardized(0, factors.unit, dtype)
            squared.solve_gappy(
                entries, right, left, factors.ridges, l1, squared.EXACT, self.n_jobs
            )
            left[entries.counts == 0, :rank] = factors.typical
        else:
            targets = matrix.operator(factors.unit, dtype, self.n_jobs) @ right
            products = gram(right, rank, self.n_jobs) + np.diag(factors.ridges)
            squared.solve_complete(
                targets, products, left, l1, squared.EXACT, self.n_jobs
            )
        return left[:, :rank]

    def _tester(self, fold: Fold, seed: int) -> Losses:
        loop = replace(self._loop(), tol=max(self.tol, _TRIAL_TOL))
        hidden = fold.hidden

        def losses(rank: int) -> np.ndarray:
            factors = self._solve(fold.train, rank, loop, seed).state
            left = factors.unit * self._left(Matrix(fold.shown), factors)
            means = scores(hidden, left, factors.right, self.n_jobs)
            if self._is_squared:
                return (hidden.values - means) ** 2
            # Unlike the divergence, this is finite where a mean of 0 meets a count.
            return (np.sqrt(hidden.values) - np.sqrt(np.maximum(means, 0))) ** 2

        return losses


def _filled(entries: SparseRows, n_jobs: int | None) -> SparsePlusLowRank:
    """The columns' means, plus the deviations from them over the share observed.

    That has the whole matrix as its expected value.
    """
    sums = entries.column_sums(entries.values)
    means = (sums / np.maximum(entries.column_counts, 1)).astype(entries.values.dtype)
    density = len(entries) / math.prod(entries.shape)
    centred = entries.with_values((entries.values - means[entries.indices]) / density)
    ones = np.ones((entries.n_rows, 1), means.dtype)
    return SparsePlusLowRank.of(centred, ones, means[:, None], n_jobs)
