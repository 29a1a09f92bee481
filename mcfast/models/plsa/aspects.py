"""What the two aspect models share: each user is a mixture of classes, and one kernel
makes their pass of EM.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mcfast._kernels import plsa, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.base import Model
from mcfast.data.cells import as_column
from mcfast.data.sparse import SparseRows
from mcfast.scoring.low_rank import LowRank

# Each block of users has its own sums for every item, which must be cheap beside the
# block's entries. So a block should have this many entries per item, and there are at
# most this many blocks.
_BLOCK_ENTRIES_PER_ITEM, _MAX_BLOCKS = 64, 32


class Pass:
    """The E step over some entries, with room for the sums that the M step needs (see
    plsa.pyx).
    """

    def __init__(
        self,
        entries: SparseRows,
        rank: int,
        *,
        gaussian: bool,
        for_items: bool,
        n_jobs: int | None,
    ) -> None:
        self.entries, self.gaussian = entries, gaussian
        affordable = (
            len(entries) // (_BLOCK_ENTRIES_PER_ITEM * entries.n_columns)
            if for_items
            else _MAX_BLOCKS
        )
        n_blocks = 2 ** int(np.log2(np.clip(affordable, 2, _MAX_BLOCKS)))
        self.log_likelihoods, self.sums = np.zeros(n_blocks), None
        if for_items:
            n_rows = entries.n_columns * (3 if gaussian else 1)
            self.sums = padded_zeros(
                n_blocks * n_rows, rank, entries.values.dtype
            ).reshape(n_blocks, n_rows, -1)
        self.n_threads = min(
            n_blocks, threads(n_jobs, len(entries) * rank * (2 if gaussian else 0.5))
        )

    def run(
        self, users: np.ndarray, items: np.ndarray, update_users: bool = True
    ) -> float:
        """Make one pass, and return the log-likelihood of the parameters as they were
        before it.
        """
        entries = self.entries
        plsa.step(
            entries.indptr,
            entries.indices,
            entries.values,
            entries.weights,
            self.gaussian,
            users,
            items,
            update_users,
            self.sums,
            self.log_likelihoods,
            self.n_threads,
        )
        return float(self.log_likelihoods.sum())

    def item_sums(self) -> np.ndarray:
        assert self.sums is not None
        return self.sums.sum(axis=0)


def normalize_rows(rows: np.ndarray) -> None:
    """Make each row add up to 1, in place. A row of zeros stays."""
    totals = np.einsum("ij->i", rows)
    rows /= np.where(totals > 0, totals, 1)[:, None]


def temper(rows: np.ndarray, power: float) -> np.ndarray:
    """Raise to a power, in place."""
    return rows if power == 1 else np.power(rows, power, out=rows)


class ClassMixture(Model):
    """For a model whose user factors are proportional to P(class | user)."""

    search_space: ClassVar[dict[str, Any]] = {
        "tempering": (0.6, 1.0),
        "rank": 4,
        "reg": 3,
    }

    def class_probabilities(
        self, users: Any = None, *, unknown: str = "baseline"
    ) -> pd.DataFrame:
        """Give each user's mixture of classes, P(class | user).

        Parameters
        ----------
        users : array-like or None, default=None
            The users' ids. None means all.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            Whether a user whom the model has not met gets the average mixture, NaN or
            an error.

        Returns
        -------
        DataFrame
            A row for each user and a column for each class. Each row adds up to 1.
        """
        fitted = self.fitted
        ids = fitted.user_ids_ if users is None else as_column(users, "users")
        positions = fitted.positions("user", ids, unknown)
        assert isinstance(fitted.scorer, LowRank)
        chances = fitted.scorer.users.take(positions).factors.astype(np.float64)
        normalize_rows(chances)
        if unknown == "nan":
            chances[positions < 0] = np.nan
        return pd.DataFrame(
            chances,
            pd.Index(ids, name="user"),
            pd.RangeIndex(chances.shape[1], name="class"),
        )
