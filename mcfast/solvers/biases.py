"""User and item biases under a ridge penalty, and the penalties that suit the data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcfast.solvers.problem import Problem

# A weak prior on each estimated penalty, in users or items: it decides only where there
# are a handful of them.
_PRIOR_PENALTY, _PRIOR_STRENGTH = 3.0, 2.0
_ROUNDS, _CLOSE = 4, 1e-3


@dataclass
class Biases:
    users: np.ndarray
    items: np.ndarray
    user_penalty: float
    item_penalty: float
    noise: float  # the mean squared residual


def _safe_inverse(denominators: np.ndarray) -> np.ndarray:
    return np.divide(
        1.0, denominators, out=np.zeros_like(denominators), where=denominators > 0
    )


def _best_penalty(
    sums: np.ndarray,
    weights: np.ndarray,
    noise: float,
    penalty: float,
    mean_weight: float,
) -> float:
    """Noise variance over the biases' variance, by MacKay's fixed point for the
    marginal likelihood.
    """
    for _ in range(5):
        inverse = 1 / (weights + penalty)
        determined, squares = weights @ inverse, np.sum((sums * inverse) ** 2)
        penalty = (determined + _PRIOR_STRENGTH) / (
            squares / noise + _PRIOR_STRENGTH / (_PRIOR_PENALTY * mean_weight)
        )
    return float(penalty)


class BiasSystem:
    """Minimises sum w (value - b_u - b_i)^2 + user_penalty |b_users|^2 + item_penalty
    |b_items|^2.
    """

    def __init__(self, problem: Problem) -> None:
        self.entries = entries = problem.by_user
        self.n_jobs = problem.n_jobs
        self.user_weights, self.item_weights = (
            problem.user_weights,
            problem.item_weights,
        )
        weighted = entries.weighted_values()
        self.user_sums = entries.row_sums(weighted, n_jobs=self.n_jobs)
        self.item_sums = entries.column_sums(weighted, n_jobs=self.n_jobs)
        self.squares = float(
            np.einsum("i,i", weighted, entries.values, dtype=np.float64)
        )
        self.n = (
            len(entries)
            if entries.weights is None
            else np.count_nonzero(entries.weights)
        )

    def over_items(self, item_biases: np.ndarray) -> np.ndarray:
        return self.entries.row_sums(self.entries.weights, item_biases, self.n_jobs)

    def over_users(self, user_biases: np.ndarray) -> np.ndarray:
        return self.entries.column_sums(self.entries.weights, user_biases, self.n_jobs)

    def estimate(self, penalty: float | str) -> Biases:
        """Biases close to the best, by a few alternating steps. A `penalty` of "auto"
        is learned on the way.
        """
        mean_weight = self.user_weights.sum() / self.n
        learn = isinstance(penalty, str)
        user_penalty = item_penalty = (
            _PRIOR_PENALTY * mean_weight if learn else float(penalty)
        )
        noise = max(self.squares / self.n, 1e-6 * mean_weight)
        users = np.zeros_like(self.user_weights)
        for turn in range(_ROUNDS):
            item_sums = (
                self.item_sums - self.over_users(users) if turn else self.item_sums
            )
            if learn:
                item_penalty = _best_penalty(
                    item_sums, self.item_weights, noise, item_penalty, mean_weight
                )
            item_inverse = _safe_inverse(self.item_weights + item_penalty)
            items = item_sums * item_inverse
            user_sums = self.user_sums - self.over_items(items)
            if learn:
                user_penalty = _best_penalty(
                    user_sums, self.user_weights, noise, user_penalty, mean_weight
                )
            user_inverse = _safe_inverse(self.user_weights + user_penalty)
            users = user_sums * user_inverse
            residual = self.squares - items @ (
                2 * self.item_sums - self.item_weights * items
            )
            residual -= users @ (2 * user_sums - self.user_weights * users)
            freedom = (
                self.n
                - self.user_weights @ user_inverse
                - self.item_weights @ item_inverse
            )
            noise = max(residual / max(freedom, 0.1 * self.n), 1e-6 * mean_weight)
        biases = Biases(users, items, user_penalty, item_penalty, noise / mean_weight)
        # On very sparse data, alternating alone would stop well short.
        next(residual for residual in self.refine(biases) if not residual > _CLOSE)
        return biases

    def refine(self, biases: Biases) -> Iterator[float]:
        """Move `biases` to the exact minimum, yielding the relative residual after each
        step.

        These are preconditioned conjugate gradients on the item biases, with the user
        biases eliminated.
        """
        user_inverse = _safe_inverse(self.user_weights + biases.user_penalty)
        diagonal = self.item_weights + biases.item_penalty
        item_inverse = _safe_inverse(diagonal)
        residual = (
            self.item_sums - self.over_users(biases.users) - diagonal * biases.items
        )
        direction = item_inverse * residual
        energy = residual @ direction
        while True:
            if energy > 1e-28 * self.squares:
                response = user_inverse * self.over_items(direction)
                product = diagonal * direction - self.over_users(response)
                length = energy / (direction @ product)
                biases.items += length * direction
                biases.users -= length * response
                residual -= length * product
                previous, energy = energy, residual @ (item_inverse * residual)
                direction = item_inverse * residual + (energy / previous) * direction
            yield math.sqrt(energy / (self.squares or 1.0))
