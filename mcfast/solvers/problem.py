"""`Problem`: the entries that a solver fits, in the solver's own units
and precision.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.sparse import SparseRows


@dataclass(eq=False)
class Problem:
    """Solvers see (value - offset) / unit, so that their settings mean the same at any
    scale of the data.
    """

    source: SparseRows  # in the data's units
    offset: float
    unit: float
    dtype: np.dtype
    n_jobs: int | None = -1
    # The entries of `source` that take part; None for all.
    keep: np.ndarray | None = None

    @classmethod
    def standardized(
        cls, source: SparseRows, centred: bool, dtype: DTypeLike, n_jobs: int | None
    ) -> Problem:
        """With values divided by their standard deviation, after taking away their mean
        if `centred`.
        """
        mean, deviation = source.moments(n_jobs)
        unit = deviation or abs(mean) or 1.0
        limits = np.finfo(np.dtype(dtype).name)
        if (
            not float(limits.tiny) * 1e4
            < unit
            <= max(unit, 0 if centred else abs(mean))
            < float(limits.max) / 1e4
        ):
            advice = 'pass dtype="float64"' if limits.bits == 32 else "rescale them"
            raise ValueError(
                f"values of size {max(unit, abs(mean)):.0e} are beyond "
                f"{limits.dtype}: {advice}"
            )
        return cls(source, mean if centred else 0.0, unit, np.dtype(dtype), n_jobs)

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def kept(self) -> SparseRows:
        """The entries that take part, in the data's units."""
        return (
            self.source
            if self.keep is None
            else self.source.select(self.keep, self.n_jobs)
        )

    @cached_property
    def by_user(self) -> SparseRows:
        return self.kept().standardized(self.offset, self.unit, self.dtype, self.n_jobs)

    @cached_property
    def by_item(self) -> SparseRows:
        return self.by_user.transposed(self.n_jobs)

    @cached_property
    def user_weights(self) -> np.ndarray:
        """Each user's total weight, which is the number of ratings where there are no
        weights.
        """
        entries = self.source if self.keep is None else self.by_user
        return entries.row_sums(entries.weights, n_jobs=self.n_jobs)

    @cached_property
    def item_weights(self) -> np.ndarray:
        entries = self.source if self.keep is None else self.by_user
        return entries.column_sums(entries.weights, n_jobs=self.n_jobs)

    def release(self) -> None:
        """Free the copies of the entries. They are built again if asked for."""
        vars(self).pop("by_user", None)
        vars(self).pop("by_item", None)
