"""One side's Gaussian posteriors, and the half sweep that updates them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_memory
from mcfast._kernels import bayes, bayes_cg, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import empty_rows
from mcfast.scoring.factors import Factors

# The scale of a row's prior has a Gamma prior of mean 1, worth this many factors.
SCALE_PRIOR_FACTORS = 30.0


@dataclass(eq=False)
class PosteriorFactors(Factors):
    """One side of a fitted model. Only the factors and biases are in the
    data's units.
    """

    # Each side's pattern is a sum over the other's, so renewing them would be a power
    # iteration without bound. A user's also points to the items that the user rated.
    kept_by_updates = only_for_updates = ("pattern",)
    variances: Annotated[np.ndarray, "rows, rank+1"]
    precisions: Annotated[np.ndarray, "rows"]
    # The row's part in the singular vectors of who rated what.
    pattern: Annotated[np.ndarray, "rows, vectors"]
    # The constant raters, whose ratings tell no item anything. None for items, and in a
    # model that has no such rule.
    is_constant: Annotated[np.ndarray, "rows"] | None = None
    # Only in a model with times:
    # Names the row's periods, and stays when rows move.
    serial: Annotated[np.ndarray, "index: rows"] | None = None
    # What the periods add to the row's ratings on average.
    typical: Annotated[np.ndarray, "rows"] | None = None
    spans: Annotated[np.ndarray, "rows, 2"] | None = None  # as in `Trend`
    # Of the bias, and of the factors if they have any.
    slopes: Annotated[np.ndarray, "rows, 1|rank+1"] | None = None


@dataclass(eq=False)
class Posterior:
    """Rows of `size` columns, padded. Column 0 stands for the bias, except that in
    `means` it is the constant 1.
    """

    size: int
    means: np.ndarray
    biases: np.ndarray
    variances: np.ndarray
    prior_means: np.ndarray
    prior_scales: np.ndarray  # each row's multiple of the prior's precision
    precisions: np.ndarray  # each row's multiple of the noise precision

    @classmethod
    def blank(cls, n: int, size: int, dtype: DTypeLike) -> Posterior:
        check_memory(
            8 * n * size * np.dtype(dtype).itemsize,
            f"{n:,} posteriors of rank {size - 1:,}",
        )
        means, variances, prior_means = (padded_zeros(n, size, dtype) for _ in range(3))
        means[:, 0] = 1
        return cls(
            size,
            means,
            np.zeros(n, dtype),
            variances,
            prior_means,
            np.ones(n, dtype),
            np.ones(n, dtype),
        )

    def vectors(self) -> np.ndarray:
        """The posterior means, padded, with the bias in column 0."""
        vectors = empty_rows(len(self.means), self.means.shape[1], self.means.dtype)
        vectors[:] = self.means
        vectors[:, 0] = self.biases
        return vectors

    def as_means(self) -> Factors:
        """A view of the means. In a product of two, the constant columns add 1."""
        return Factors(
            self.means,
            self.biases,
            np.zeros(self.means.shape[1], self.means.dtype),
            self.size,
        )

    def as_factors(self, columns: np.ndarray, pattern: np.ndarray) -> PosteriorFactors:
        """These columns, the first being the bias's, in the layout of a
        fitted model.
        """
        more = {
            "variances": self.variances[:, columns],
            "precisions": self.precisions,
            "pattern": pattern,
        }
        return PosteriorFactors.of(self.means[:, columns[1:]], self.biases, **more)

    def put(self, rows: np.ndarray, columns: np.ndarray, new: Posterior) -> None:
        """Give some rows the posteriors of `new`, whose columns are these of ours."""
        self.biases[rows] = new.biases
        self.means[np.ix_(rows, columns)] = new.means[:, : new.size]
        self.variances[np.ix_(rows, columns)] = new.variances[:, : new.size]

    @blockwise(np.concatenate, per_row=("self",), updates="self")
    def update(
        self,
        entries: SparseRows,
        other: Posterior,
        prior_precisions: np.ndarray,
        noise: float,
        n_jobs: int | None,
        overshoot: float = 0.0,
        cg_steps: int = 0,
    ) -> np.ndarray:
        """Condition each row on its entries, whose noise variance is `noise`. Returns
        the rows' squared errors.

        Factors go past their posterior means by `overshoot` times their step, which
        speeds up the alternation. With `cg_steps`, that many steps of conjugate
        gradients move the means, and the variances are approximate.
        """
        dtype, errors = self.means.dtype, np.empty(entries.n_rows)
        n_threads = threads(
            n_jobs, (len(entries) + entries.n_rows * self.size) * self.size**2 / 8
        )
        check_memory(
            2 * n_threads * self.size**2 * dtype.itemsize,
            f"normal equations of rank {self.size - 1:,}",
        )
        half_sweep = (
            partial(bayes_cg.half_sweep, n_steps=cg_steps)
            if cg_steps
            else bayes.half_sweep
        )
        half_sweep(
            entries.indptr,
            entries.indices,
            entries.values,
            entries.weights,
            other.means,
            other.biases,
            other.variances,
            other.precisions,
            self.size,
            self.precisions / dtype.type(noise),
            np.pad(
                prior_precisions.astype(dtype),
                (0, self.means.shape[1] - self.size),
                constant_values=1,
            ),
            self.prior_scales,
            self.prior_means,
            overshoot,
            self.means,
            self.biases,
            self.variances,
            errors,
            n_threads,
        )
        return errors

    def squared_deviations(self) -> np.ndarray:
        """The expected squared distance of each value from its prior mean."""
        deviations = self.means - self.prior_means
        deviations[:, 0] = self.biases - self.prior_means[:, 0]
        deviations *= deviations
        deviations += self.variances
        return deviations[:, : self.size]

    def learn_prior_scales(
        self, deviations: np.ndarray, prior_precisions: np.ndarray
    ) -> None:
        spread = deviations @ prior_precisions.astype(deviations.dtype)
        self.prior_scales[:] = (SCALE_PRIOR_FACTORS + self.size) / (
            SCALE_PRIOR_FACTORS + spread
        )
