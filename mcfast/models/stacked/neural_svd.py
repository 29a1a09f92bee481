"""A small neural network on another model's latent vectors."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from mcfast._checks import check_memory
from mcfast._kernels import pairs, threads
from mcfast._kernels.padding import padded
from mcfast._parameters import Number, Positive, Rule, draw_seed, number
from mcfast.base import Model
from mcfast.data.entries import with_entries
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.stacked.second_stage import SecondStage, SecondStageScorer
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Users
from mcfast.solvers.holdout import hold_out
from mcfast.solvers.loop import Fit, Sweep
from mcfast.solvers.problem import Problem

# The share of the examples that validates the network, the epochs that it waits for a
# gain, and the size of a batch.
_CHECKING_SHARE, _PATIENCE, _BATCH = 0.2, 5, 256
# Learning starts on a plateau, so it may not stop until it has made this many steps, or
# this many epochs.
_LEAST_STEPS, _LEAST_EPOCHS = 600, 50
_LEAST_CHECKS = 15  # fewer validation examples would let a network pass by luck


@dataclass
class Network:
    """The weights. The first layer is split by its inputs: a user's and an item's
    `_described` row, and the score.
    """

    user: Annotated[np.ndarray, "rank+2, hidden"]
    item: Annotated[np.ndarray, "rank+2, hidden"]
    on_score: Annotated[np.ndarray, "hidden"]
    weights: Annotated[np.ndarray, "hidden"]  # the second layer
    bias: Number
    offset: Number  # scores are standardised by these two
    unit: Positive


@dataclass(eq=False)
class NeuralScorer(SecondStageScorer, saved_as="neural-svd"):
    network: Network | None  # None where there were too few ratings to teach one

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        base = self.base
        scores = base.score(users.positions, items, n_jobs) + base.time_effects(
            users.positions, items, times
        )
        (user_places, rows), (item_places, columns) = (
            pd.factorize(users.positions),
            pd.factorize(items),
        )
        places = user_places[:, None], item_places[:, None]
        self._correct(
            scores[:, None],
            base.users.take(rows),
            base.items.take(columns),
            places,
            n_jobs,
        )
        return scores

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        rows = self.base.user_rows(users, n_jobs)
        scores = self.base.score_rows(rows)
        self._correct(
            scores, rows, self.base.items, np.indices(scores.shape, sparse=True), n_jobs
        )
        return scores

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores, (places, columns) = (
            self.base.score_chosen(users, items, n_jobs),
            pd.factorize(items.ravel()),
        )
        sides = self.base.user_rows(users, n_jobs), self.base.items.take(columns)
        self._correct(
            scores,
            *sides,
            (np.arange(len(users))[:, None], places.reshape(items.shape)),
            n_jobs,
        )
        return scores

    def _correct(
        self,
        scores: np.ndarray,
        users: Factors,
        items: Factors,
        places: Any,
        n_jobs: int | None,
    ) -> None:
        """Add the network's output to a matrix of scores. `places` give each one's row
        of `users` and of `items`.
        """
        if (network := self.network) is None:
            return
        pairs.add_network(
            padded(_described(users, network.unit) @ network.user, np.float32),
            padded(_described(items, network.unit) @ network.item, np.float32),
            padded(np.stack([network.on_score, network.weights]), np.float32),
            np.broadcast_to(places[0].astype(np.int32), scores.shape),
            np.broadcast_to(places[1].astype(np.int32), scores.shape),
            network.offset,
            network.unit,
            network.bias,
            scores,
            threads(n_jobs, scores.size * len(network.weights)),
        )


@dataclass(eq=False, repr=False)
class NeuralSVD(SecondStage):
    """A small neural network that corrects a base model from its latent vectors.

    scikit-learn's perceptron with one hidden layer sees a user's and an item's leading
    singular coordinates and biases, and the base's prediction. It learns, by least
    squares, the errors that the base makes on held-out ratings, since its errors on its
    own training ratings would teach it to overfit. The correction is then added to the
    base as fitted to all ratings.

    Parameters
    ----------
    base : str or Model, default="ALS"
        A linear model of ratings that has factors, or its name. A copy of it is fitted
        afresh, with and without the held-out ratings.
    rank : int, default=8
        The most singular coordinates of each side that the network sees.
    reg : float, default=0.05
        The L2 penalty on the network's weights.
    hidden : int, default=32
        The number of hidden units.
    learning_rate : float, default=0.004
        Adam's rate.
    max_iter : int, default=200
        The most epochs of the network.
    tol : float, default=1e-4
        The least gain in RMSE, as a share of the standard deviation of the base's
        errors, for which the network goes on learning. 0 makes exactly `max_iter`
        epochs.
    validation_fraction : float, default=0.15
        The share of the ratings held out to teach the network. A fifth of those decide
        when it stops and how far it is trusted. With too few of them, the base stands
        alone.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of the held-out ratings, the network, and a base that is given
        by name.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The base's factors. Its other fitted attributes can be read from this model too.
    rank_ : int
        The base's number of factors.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        The base's biases.
    offset_ : float
        The base's mean.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        The history of the base's fit to all ratings.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether both the base and the network met their stopping rules.

    References
    ----------
    D. Billsus and M. J. Pazzani, "Learning Collaborative Information Filters",
    International Conference on Machine Learning, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.NeuralSVD(mcfast.ALS(rank=2)).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    """

    base: str | Model = "ALS"
    rank: int = 8
    reg: float = 0.05
    _: KW_ONLY
    hidden: int = 32
    learning_rate: float = 0.004
    max_iter: int = 200
    tol: float = 1e-4
    validation_fraction: float = 0.15
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rank_is_cap = True
    _rules: ClassVar[dict[str, Rule]] = SecondStage._rules | {
        "hidden": number(1, integer=True),
        "reg": number(0),
    }

    def _solve(self, ratings: Ratings) -> Fit:
        fit, seed = self._fit_base(ratings), draw_seed(self.random_state)
        problem = Problem.standardized(ratings.by_user, True, np.float64, self.n_jobs)
        if (split := hold_out(problem, self.validation_fraction, seed + 1)) is None:
            return fit.of(NeuralScorer(fit.state, None))
        first = self._fit_base(with_entries(ratings, split.train.kept())).state
        held_out, offset, unit = split.held_out, problem.offset, problem.unit
        users, items = held_out.rows(), held_out.indices
        latent = _latent_vectors(first, self.rank, unit)
        predicted = (
            first.score(users, items, self.n_jobs)
            + first.time_effects(users, items, held_out.times)
            - offset
        ) / unit
        inputs = np.column_stack(
            [latent[0][users], latent[1][items], predicted]
        ).astype(np.float32)
        hidden_weights, hidden_biases, weights, bias = self._learn(
            inputs, held_out, predicted, seed, fit
        )

        # The second fit's factors are in another basis, so each side's inputs are
        # regressed on them.
        to_hidden, halves = [], np.split(hidden_weights[:-1], 2)
        for side, vectors, half in zip(
            (fit.state.users, fit.state.items), latent, halves, strict=True
        ):
            rows = _described(side, unit)
            to_hidden.append(
                np.linalg.lstsq(rows.T @ rows, rows.T @ vectors, rcond=1e-6)[0] @ half
            )
        to_hidden[0][-1] += hidden_biases
        network = Network(
            to_hidden[0], to_hidden[1], hidden_weights[-1], weights, bias, offset, unit
        )
        return fit.of(NeuralScorer(fit.state, network))

    def _learn(
        self,
        inputs: np.ndarray,
        held_out: SparseRows,
        predicted: np.ndarray,
        seed: int,
        fit: Fit,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Return both layers' weights and biases. The output is scaled by the factor in
        [0, 1] that validates best.
        """
        from sklearn.neural_network import MLPRegressor  # slow to import

        size = float(np.std(held_out.values - predicted)) or 1.0
        errors = ((held_out.values - predicted) / size).astype(np.float32)
        weights = (
            np.ones(len(errors))
            if held_out.weights is None
            else held_out.weights / held_out.weights.mean()
        )
        order = np.random.default_rng(seed).permutation(np.flatnonzero(weights > 0))
        check, learn = np.split(order, [int(_CHECKING_SHARE * len(order))])
        if len(check) < _LEAST_CHECKS:
            return np.zeros((inputs.shape[1], 1)), np.zeros(1), np.zeros(1), 0.0
        check_memory(
            4 * self.hidden * (len(check) + 4 * inputs.shape[1]),
            f"{self.hidden:,} hidden units",
        )
        network = MLPRegressor(
            hidden_layer_sizes=self.hidden,
            alpha=self.reg,
            batch_size=min(_BATCH, len(learn)),
            learning_rate_init=self.learning_rate,
            random_state=np.random.RandomState(seed % 2**32),
        )
        examples, layers = (
            (inputs[learn], errors[learn], weights[learn].astype(np.float32)),
            [],
        )

        def epochs() -> Iterator[Sweep]:
            for done in range(self.max_iter):
                network.partial_fit(*examples)
                yield Sweep(
                    network,
                    0.0,
                    may_stop=done
                    >= min(_LEAST_STEPS * _BATCH / len(learn), _LEAST_EPOCHS),
                )

        def error(network: Any) -> float:
            outputs = network.predict(inputs[check]).astype(np.float64)
            weighted = weights[check] * outputs
            trust = float(
                np.clip(weighted @ errors[check] / (weighted @ outputs or 1), 0, 1)
            )
            layers.append(
                (
                    copy.deepcopy(network.coefs_),
                    copy.deepcopy(network.intercepts_),
                    trust,
                )
            )
            return math.sqrt(
                np.average((errors[check] - outputs) ** 2, weights=weights[check])
            )

        curve, converged = self._loop().validate(
            epochs(), error, _PATIENCE if self.tol else self.max_iter
        )
        fit.converged = fit.converged and converged
        (first, second), (first_biases, second_biases), trust = layers[
            len(curve) - 1 if self.tol else -1
        ]
        return (
            first,
            first_biases,
            size * trust * second[:, 0],
            size * trust * float(second_biases[0]),
        )


def _described(side: Factors, unit: float) -> np.ndarray:
    """Factors, bias and a constant, free of the data's units."""
    factors, biases = side.factors.astype(np.float64), side.biases.astype(np.float64)
    return np.column_stack(
        [factors / math.sqrt(unit), biases / unit, np.ones(len(side))]
    )


def _latent_vectors(state: LowRank, rank: int, unit: float) -> list[np.ndarray]:
    """For each side, its bias and leading coordinates in the SVD of the factors'
    product; the first has variance 1.
    """
    described = [_described(side, unit) for side in (state.users, state.items)]
    (left, left_core), (right, right_core) = (
        np.linalg.qr(rows[:, : state.rank_]) for rows in described
    )
    to_left, values, to_right = np.linalg.svd(
        left_core @ right_core.T, full_matrices=False
    )
    vectors = [left @ to_left[:, :rank], right @ to_right[:rank].T]
    # An SVD's own signs can flip with rounding.
    signs = np.sign(np.sum(vectors[1] ** 3, axis=0))
    scales = signs * values[:rank] / max(values[0], 1e-3)
    return [
        np.column_stack([v * scales * math.sqrt(len(v)), rows[:, -2]])
        for v, rows in zip(vectors, described, strict=True)
    ]
