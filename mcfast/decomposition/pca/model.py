"""`PCA`."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mcfast._parameters import Rule, draw_seed, flag, number
from mcfast.decomposition.base import Decomposition, with_fixed_signs
from mcfast.decomposition.matrix import Matrix
from mcfast.decomposition.pca.axes import Axes
from mcfast.decomposition.pca.complete import complete_axes
from mcfast.decomposition.pca.expected import expected_axes
from mcfast.decomposition.pca.fitted import fitted_axes, ridge_penalties
from mcfast.decomposition.selection import MOST_COMPONENTS, Fold, Losses, choose_rank
from mcfast.solvers.loop import Loop
from mcfast.tables.settings import Settings

# So many more components are found than were asked for, since they help to fill gaps.
_SPARE = 10
# The default tolerances: of factor analysis, and of an exact fit.
_TOL = 5e-3
_EXACT_TOL = 1e-7
# A fit at each of these ranks also tests all the lower ones.
_TRIAL_RANKS = (8, 24, MOST_COMPONENTS)


@dataclass(eq=False, repr=False)
class PCA(Decomposition):
    """Principal component analysis of a matrix that may have gaps.

    With no gaps it equals scikit-learn's `PCA`. With gaps it estimates the components
    and variances that the whole matrix would have, if gaps depend only on what is
    observed.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        "auto" takes the fewest, up to 64, that predict held-out cells as well as any
        number does.
    center : bool, default=True
        Subtract each column's mean.
    scale : bool, default=False
        Divide each column by its standard deviation, as columns in different units
        need.
    reg : float or "auto", default="auto"
        How gaps are treated. "auto" averages over what they might hold, by Bayesian
        factor analysis. A number gives the least-squares fit to the observed cells at
        this rank, with that penalty on the squares of both factors; 0 has none.
    max_iter : int, default=1000
        The most sweeps, where there are gaps.
    tol : float or "auto", default="auto"
        The change below which they stop. "auto" is 0.005 of a fill's error or, with a
        number for `reg`, 1e-7 of the loss.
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
        Orthonormal rows, by falling variance. Each one's largest element is positive.
    loadings_ : DataFrame of shape (n_features, n_components_)
        The same as columns, with the features' labels.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance along each component, and its share of the total.
    singular_values_ : ndarray of shape (n_components_,)
        The norms of the whole matrix's scores.
    mean_, scale_ : ndarray of shape (n_features,)
        What is subtracted from the columns, and what they are then divided by.
    noise_variance_ : float
        The mean variance in the other directions.
    n_components_, n_iter_ : int
        The numbers of components, and of sweeps.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> whole = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 12))
    >>> whole += rng.normal(0, 0.1, whole.shape)
    >>> gappy = np.where(rng.random(whole.shape) < 0.3, np.nan, whole)
    >>> mcfast.PCA().fit_transform(gappy).shape
    (200, 2)
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    center: bool = True
    scale: bool = False
    reg: float | str = "auto"
    max_iter: int = 1000
    tol: float | str = "auto"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = Decomposition._rules | {
        "center": flag,
        "scale": flag,
        "tol": number(0, also=["auto"]),
    }

    def _fit(self, matrix: Matrix) -> None:
        seed = draw_seed(self.random_state)
        if self.n_components == "auto":
            rank = choose_rank(matrix, lambda fold: self._tester(fold, seed), seed)
        else:
            rank = int(self.n_components)
        n_dof = max(matrix.shape[0] - 1, 1)
        if isinstance(self.reg, str):
            axes = self._axes(matrix, rank, seed)
        elif matrix.has_gaps:
            loop = self._loop_for(_EXACT_TOL)
            axes = fitted_axes(
                matrix.observed,
                rank,
                self.reg,
                self.center,
                self.scale,
                loop,
                seed,
                self.n_jobs,
            )
        else:
            axes = complete_axes(
                matrix, rank, self.center, self.scale, seed, self.n_jobs
            )
            singular_values = np.sqrt(n_dof * axes.variances)
            axes = replace(axes, penalties=ridge_penalties(self.reg, singular_values))

        self._fitted = replace(axes, directions=with_fixed_signs(axes.directions.T).T)
        self.components_ = self._fitted.directions[:, :rank].T.copy()
        self.explained_variance_ = axes.variances[:rank]
        total = axes.total_variance or 1.0
        self.explained_variance_ratio_ = self.explained_variance_ / total
        self.singular_values_ = np.sqrt(n_dof * self.explained_variance_)
        self.mean_ = axes.means.copy()
        self.mean_[self._empty_columns] = np.nan
        self.scale_ = axes.scales
        self.noise_variance_ = axes.noise_variance(rank)
        self.n_iter_ = axes.n_iter

    def _axes(self, matrix: Matrix, rank: int, seed: int) -> Axes:
        """The default's axes, with spare ones unless those are dear."""
        rank = min(rank + _SPARE * (not matrix.absent_is_zero), *matrix.shape)
        if not matrix.has_gaps:
            return complete_axes(
                matrix, rank, self.center, self.scale, seed, self.n_jobs
            )
        settings = Settings(rank=rank, n_jobs=self.n_jobs, seed=seed)
        loop = self._loop_for(_TOL)
        return expected_axes(
            matrix.observed, rank, self.center, self.scale, settings, loop
        )

    def _tester(self, fold: Fold, seed: int) -> Losses:
        axes_up_to = functools.cache(lambda rank: self._axes(fold.train, rank, seed))

        def losses(rank: int) -> np.ndarray:
            most = next(it for it in _TRIAL_RANKS if it >= rank)
            errors = axes_up_to(most).errors(fold.shown, fold.hidden, rank, self.n_jobs)
            return errors**2

        return losses

    def _loop_for(self, usual_tol: float) -> Loop:
        tol = usual_tol if isinstance(self.tol, str) else self.tol
        return replace(self._loop(), tol=tol)

    def _scores(self, matrix: Matrix) -> np.ndarray:
        return self._fitted.scores(matrix, self.n_components_, self.n_jobs)

    def _in_data_units(self, rows: np.ndarray) -> np.ndarray:
        return self.mean_ + self.scale_ * rows
