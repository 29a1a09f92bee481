"""`Baseline`'s mean and biases as a matrix of rank 2, for the models that have only
factors.

Where entries are few, these models fall back on what they start from or shrink towards.
Zero is a poor guess at a rating, so on noisy data they work on what this matrix leaves.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mcfast.linalg.products import residuals
from mcfast.linalg.tall import product_svd
from mcfast.models.spectral.iterate import Iterate, is_large, norm_of
from mcfast.solvers.biases import BiasSystem
from mcfast.solvers.problem import Problem


class Centre:
    """That matrix (`alone`) for an uncentred problem, and the problem of fitting what
    it leaves (`rest`).

    A `rank` of 1 keeps only the matrix's leading direction.
    """

    def __init__(self, problem: Problem, rank: int | None = None) -> None:
        entries = problem.by_user
        mean = entries.moments()[0]
        biases = BiasSystem(replace(problem, offset=mean * problem.unit)).estimate(
            "auto"
        )
        users = np.column_stack([mean + biases.users, np.ones_like(biases.users)])
        items = np.column_stack([np.ones_like(biases.items), biases.items])
        left, right = (
            part.astype(problem.dtype)
            for part in product_svd(users, items).leading(rank or 2).factors()
        )
        errors = residuals(replace(entries, weights=None), left, right, problem.n_jobs)[
            0
        ]
        residual = float(np.linalg.norm(errors)) / norm_of(entries)
        self.alone = Iterate(left, right, residual, residual)
        # The biases' effective number of parameters, as a share of the entries: `noise`
        # allows for them.
        self.used_share = max(1 - float(np.mean(errors**2)) / biases.noise, 0.0)
        # It is only fitted where the data is noisy, and noise dwarfs the rounding
        # errors of single precision.
        dtype = np.dtype(np.float32) if is_large(problem) else problem.dtype
        self.rest = replace(
            problem,
            source=entries.with_values(errors * problem.unit),
            dtype=dtype,
            keep=None,
        )
        # The iterate of rank 0 for `rest`.
        self.zero = Iterate(left[:, :0], right[:, :0], 1.0, 1.0)
        # What the cap leaves.
        self.rest_rank = None if rank is None else rank - self.alone.rank

    def plus(self, rest: Iterate) -> Iterate:
        """From an iterate for `self.rest` to one for the whole problem."""
        left, right = (
            np.hstack([self.alone.left, rest.left]),
            np.hstack([self.alone.right, rest.right]),
        )
        return replace(
            rest, left=left, right=right, residual=rest.residual * self.alone.residual
        )
