"""The terms of a column's regression: its predictors, and their products."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from mcfast.tables.settings import Settings


class Terms(NamedTuple):
    """Features, and products of two or three. The first is the constant."""

    linear: np.ndarray
    products: np.ndarray  # three places among `linear` in each row
    # The ridge penalty on each term, in rows. Only those of no clear effect have one.
    penalties: np.ndarray

    @classmethod
    def of(cls, linear: np.ndarray) -> Terms:
        return cls(linear, np.empty((0, 3), int), np.zeros(len(linear)))

    def evaluate(
        self, features: np.ndarray, within: np.ndarray | None = None
    ) -> np.ndarray:
        """The terms' values, with a row for each.

        With `within`, no feature goes beyond the range that it has in those places.
        """
        values = np.empty((len(self.penalties), features.shape[1]))
        linear = values[: len(self.linear)]
        features.take(self.linear, axis=0, out=linear, mode="clip")
        if within is not None:
            inside = linear.take(within, axis=1)
            linear.clip(
                inside.min(axis=1)[:, None], inside.max(axis=1)[:, None], out=linear
            )
        for row, (first, second, third) in zip(
            values[len(linear) :], self.products, strict=True
        ):
            np.multiply(linear[first], linear[second], out=row)
            if third:
                row *= linear[third]
        return values

    def predict_with(
        self, features: np.ndarray, slopes: np.ndarray, replaced: dict[int, np.ndarray]
    ) -> np.ndarray:
        """A regression's predictions, where some features take several values in turn.

        `replaced` has a matrix for each of those, with a column for each turn.
        """
        factors = [
            [place] for place in range(len(self.linear))
        ] + self.products.tolist()
        changes = np.isin(self.linear, list(replaced))
        varies = np.append(changes, changes[self.products].any(axis=1))
        total = ((slopes * ~varies) @ self.evaluate(features))[:, None]
        for term in np.flatnonzero(varies):
            values = [
                replaced.get(feature, features[feature, :, None])
                for feature in self.linear[factors[term]].tolist()
            ]
            total = total + math.prod(values, start=slopes[term])
        return total + np.zeros_like(next(iter(replaced.values())))

    @property
    def clear_products(self) -> np.ndarray:
        """The features of each product that has a clear effect."""
        return self.linear[self.products[self.penalties[len(self.linear) :] == 0]]


def forward_selection(
    gram: np.ndarray, n_targets: int, n_rows: int, chosen: list[int]
) -> list[int]:
    """The terms that clearly explain the targets, in the order in which they enter.

    `gram` holds the products of the terms, and then the targets, with each other. It is
    overwritten. The terms `chosen` enter first.
    """
    n_terms = len(gram) - n_targets
    least = 1e-9 * gram.diagonal().copy() + 1e-300
    # The best of n useless terms gains about 2 log n variances.
    threshold = 2 * np.log(n_terms) + 2 * n_targets
    entered: list[int] = []
    forced = list(chosen)
    while len(entered) < max(min(n_rows / 4, 40), len(chosen)):
        left = gram.diagonal()
        usable = left[:n_terms] > least[:n_terms]
        if forced:
            term = forced.pop(0)
            if not usable[term]:
                continue
        else:
            shares = gram[:n_terms, n_terms:] ** 2 / np.maximum(
                left[n_terms:], least[n_terms:]
            )
            shares = np.where(
                usable,
                shares.sum(axis=1) / np.maximum(left[:n_terms], least[:n_terms]),
                0,
            )
            term = int(shares.argmax())
            if (n_rows - len(entered)) * shares[term] < threshold * (
                1 - min(shares[term] / n_targets, 1)
            ):
                break
        # Take the term out of all the others.
        gram -= np.outer(gram[term], gram[term] / gram[term, term])
        entered.append(term)
    return entered


def choose_terms(
    features: np.ndarray,
    targets: np.ndarray,
    usable: np.ndarray,
    interacting: np.ndarray,
    forced_products: list[tuple[int, int]],
    whiten: Callable[[np.ndarray], np.ndarray],
    settings: Settings,
) -> Terms:
    """The terms for these targets, which like the features have a row for each.

    Every `usable` feature is a term, up to a limit, since leaving one out would bias
    its coefficient in the analysis towards zero. So are the `forced_products` products.
    Other products of the `interacting` features must earn their place.
    """
    n_rows = targets.shape[1]

    def select(terms: np.ndarray, chosen: list[int]) -> list[int]:
        data = whiten(np.vstack([terms, targets]))
        return forward_selection(data @ data.T, len(targets), n_rows, chosen)

    centred = features[usable] - features[usable].mean(axis=1, keepdims=True)
    closeness = np.sum((centred @ targets.T) ** 2, axis=1) / (
        np.sum(centred**2, axis=1) + 1e-300
    )
    linear = np.append(
        0, usable[np.argsort(-closeness, kind="stable")[: 4 * settings.linear_terms]]
    )
    strong = select(features[linear], [0])
    linear = np.append(linear[strong], np.delete(linear, strong))[
        : 1 + settings.linear_terms
    ]

    places = {feature: place for place, feature in enumerate(linear.tolist())}
    forced_products = [
        (min(places[a], places[b]), max(places[a], places[b]))
        for a, b in forced_products
        if a in places and b in places
    ]
    leading = np.flatnonzero(np.isin(linear, interacting))[
        : settings.interacting_terms
    ].tolist()
    pairs = set(combinations_with_replacement(leading, 2)) - set(forced_products)
    products = [(a, b, 0) for a, b in [*forced_products, *sorted(pairs)]] + [
        (a, a, a) for a in leading
    ]
    candidates = Terms(
        linear,
        np.array(products, int).reshape(-1, 3),
        np.zeros(len(linear) + len(products)),
    )
    # A product may stand in for a weak linear term, so in a narrow table those all go
    # first.
    first = range(len(linear) if 10 * len(linear) < n_rows else len(strong))
    entered = np.array(select(candidates.evaluate(features), list(first)))
    found = entered[entered >= len(linear)]
    kept = np.union1d(found, len(linear) + np.arange(len(forced_products))).astype(int)
    # With 20 rows for each, the strong terms' interactions are all kept, as weak terms.
    interactions = [k for k, (a, b, _) in enumerate(products) if a < b < len(strong)]
    if 20 * len(interactions) <= n_rows:
        kept = np.union1d(kept, len(linear) + np.array(interactions, int))

    # A few weak terms cost little unpenalised. Many would add more noise to the draws
    # than they remove.
    weak = np.append(np.arange(len(linear)) >= len(strong), ~np.isin(kept, found))
    return Terms(
        linear,
        candidates.products[kept - len(linear)],
        weak * np.count_nonzero(weak) ** 2 / 4,
    )
