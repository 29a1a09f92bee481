"""Learning the correction of predicted ratings, from errors on held-out ratings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcfast.data.blockwise import Sharded
from mcfast.data.sparse import SparseRows
from mcfast.models.bayesian.scorer import BayesianScorer
from mcfast.models.default.ratings.correction import Correction, mapped
from mcfast.models.default.ratings.features import PairFeatures, RatedItems, Scale
from mcfast.models.default.settings import Settings
from mcfast.scoring.scorer import Users

# The ridge penalties among which cross-validation chooses, for standardised terms.
_PENALTIES = np.logspace(0, 5, 11)
_N_PARTS = 5


class HeldOutErrors(NamedTuple):
    features: np.ndarray  # (features, ratings)
    errors: np.ndarray  # in standard deviations
    history_lengths: np.ndarray


def learn_correction(
    model: BayesianScorer,
    entries: SparseRows,
    scale: Scale,
    refit: Callable[[SparseRows], BayesianScorer],
    settings: Settings,
    seed: int,
    n_jobs: int | None,
) -> Correction | None:
    """The correction of a model of these entries, or None unless it clearly helps.

    `refit` fits the same model to some of the entries.
    """
    # Amounts on a log link have no scale that a user could use in their own way.
    if isinstance(entries, Sharded) or model.link is not None:
        return None
    if not settings.least_corrected_ratings <= len(entries) <= settings.many_pairs:
        return None
    rng = np.random.default_rng(seed)
    folds = rng.integers(settings.rating_folds, size=len(entries), dtype=np.int8)
    share = min(settings.wanted_errors / len(entries), 1)
    parts = []
    for fold in range(math.ceil(share * settings.rating_folds)):
        train = entries.select(folds != fold)
        hidden = entries.select(folds == fold)
        hidden = hidden.select(hidden.draw(settings.wanted_errors / len(hidden), seed))
        parts.append(_errors(refit(train), train, hidden, scale, n_jobs))
    features, errors, lengths = map(np.hstack, zip(*parts, strict=True))

    ranges = np.quantile(features, [0.001, 0.999], axis=1).astype(np.float32)
    quadratic, error_ratio = _quadratic_ridge(mapped(features, ranges), errors, rng)
    if error_ratio == 1:
        return None
    items = RatedItems.of(model, entries, scale, n_jobs)
    shortest_history = int(np.sort(lengths)[settings.least_short_errors])
    return Correction(items, ranges, quadratic, shortest_history, error_ratio)


def _errors(
    model: BayesianScorer,
    train: SparseRows,
    hidden: SparseRows,
    scale: Scale,
    n_jobs: int | None,
) -> HeldOutErrors:
    rows = hidden.rows()
    predictions = model.linear_scores(rows, hidden.indices, hidden.times, n_jobs)
    everybody = np.arange(train.n_rows, dtype=np.int32)
    users = Users(everybody, train, everybody, train.n_columns)
    items = RatedItems.of(model, train, scale, n_jobs)
    features = PairFeatures(model, items, users, n_jobs)
    return HeldOutErrors(
        features.of_pairs(rows, hidden.indices, predictions),
        scale.differences(hidden.values, predictions),
        train.counts[rows],
    )


def _quadratic_ridge(
    terms: np.ndarray, errors: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The Q for which z' Q z best predicts the errors, z being a column of `terms`.

    It comes with the share of the RMSE that it leaves, by cross-validation. Unless the
    gain is above two standard errors, Q is zero and that share is 1.
    """
    order = rng.permutation(len(errors))
    errors = errors[order].astype(np.float64)
    # z = T t is the constant and the standardised features, so Q = T' W T.
    deviations = np.maximum(terms[1:].std(axis=1), 1e-3)
    transform = np.diag(np.append(1, 1 / deviations))
    transform[1:, 0] = -terms[1:].mean(axis=1) / deviations
    standard = transform @ terms.take(order, axis=1)

    designs = [_products(part) for part in np.array_split(standard, _N_PARTS, axis=1)]
    targets = np.array_split(errors, _N_PARTS)
    grams = [design @ design.T for design in designs]
    moments = [design @ own for design, own in zip(designs, targets, strict=True)]
    whole_gram = np.sum(grams, axis=0)
    whole_moments = np.sum(moments, axis=0)
    # Each part is predicted from the others, at every penalty.
    predictions = np.vstack(
        [
            design.T @ _ridge_path(whole_gram - gram, whole_moments - moment)
            for design, gram, moment in zip(designs, grams, moments, strict=True)
        ]
    )
    gains = errors[:, None] ** 2 - (errors[:, None] - predictions) ** 2
    weights = np.zeros_like(transform)
    best = gains.mean(axis=0).argmax()
    if gains[:, best].mean() <= 2 * gains[:, best].std() / math.sqrt(len(errors)):
        return weights, 1.0
    pairs = np.triu_indices(len(terms))
    weights[pairs] = _ridge_path(whole_gram, whole_moments)[:, best]
    error_ratio = math.sqrt(1 - gains[:, best].mean() / np.mean(errors**2))
    return transform.T @ weights @ transform, error_ratio


def _products(terms: np.ndarray) -> np.ndarray:
    """A row for the product of each two rows, in the order of `np.triu_indices`."""
    first, second = np.triu_indices(len(terms))
    products = np.empty((len(first), terms.shape[1]))
    for product, one, other in zip(products, first, second, strict=True):
        np.multiply(terms[one], terms[other], out=product)
    return products


def _ridge_path(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """(X'X + a I)^-1 X'y, in a column for each penalty a."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    shrunk = (vectors.T @ moments)[:, None] / (eigenvalues[:, None] + _PENALTIES)
    return vectors @ shrunk
