"""What all equations share: their variable, their terms and their regression."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np

from mcfast.tables.blend import error_removed
from mcfast.tables.draws.terms import Terms, choose_terms
from mcfast.tables.limits import tail_range, widened_range
from mcfast.tables.scales import LOG, ROOT, Scale
from mcfast.tables.settings import Settings


@dataclass
class Variable:
    """One variable of the table, and what may predict it."""

    columns: slice  # among the encoded values
    observed: np.ndarray  # rows
    gaps: np.ndarray  # rows
    values: np.ndarray  # of the observed rows
    # The responses, as rows: a standardised number, or a label's dummies or embedding.
    targets: np.ndarray
    is_number: bool
    usable: np.ndarray  # the features that may predict it
    interacting: np.ndarray  # those that may enter products
    forced_products: list[tuple[int, int]]  # the products that are always terms
    fixed: np.ndarray  # further terms, with a row for each

    def holding_out(self, hidden: np.ndarray, kept: np.ndarray) -> Variable:
        """The variable with some observed rows `hidden`, and those `kept` as data."""
        return replace(
            self,
            observed=self.observed[kept],
            gaps=self.observed[hidden],
            values=self.values[kept],
            targets=self.targets[:, kept],
        )


def scale_in_words(scale: Scale) -> str:
    """What follows a model's name, if it was fitted to a transformed column."""
    return {LOG: " of the logarithm", ROOT: " of the square root"}.get(
        scale.powers[0], ""
    )


class Equation:
    """A model of one variable given the others, from which its gaps are drawn.

    Each chain has a shallow copy. Copies share their arrays, so these are never
    changed.
    """

    def __init__(self, variable: Variable, settings: Settings) -> None:
        self.variable = variable
        self.settings = settings
        self.rows = variable.observed  # on which the regression is fitted
        self.targets = variable.targets
        self.terms = Terms.of(np.zeros(1, int))
        self.limits = widened_range(variable.values, 2.0)[:, 0]
        self.tails = tail_range(variable.values[:, 0])
        # A frequent value, such as 0, is copied from a donor with no adjustment.
        _, places, counts = np.unique(
            variable.values[:, 0], return_inverse=True, return_counts=True
        )
        self.is_frequent = (counts >= max(3, 0.04 * len(places)))[places] | (
            not variable.is_number
        )
        # A column of nearly nothing else is a scale, whose rare values are exact too.
        self.is_frequent |= self.is_frequent.mean() > 0.9
        self.discrete = bool(self.is_frequent.mean() > 0.1)

    @property
    def method(self) -> str:
        """Its name, for a paper's methods."""
        raise NotImplementedError

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Encoded values for the variable's gaps."""
        raise NotImplementedError

    def adapt(self, features: np.ndarray, rng: np.random.Generator) -> None:
        """Learn whatever the draws need beside the terms, from these features."""

    def choose_terms(self, features: np.ndarray, usable: np.ndarray) -> None:
        """Set the terms, from a sample of the rows and these of the usable features."""
        variable = self.variable
        sample = self._sample()
        self.terms = choose_terms(
            features[:, self.rows[sample]],
            self.targets[:, sample],
            usable,
            variable.interacting,
            variable.forced_products,
            lambda data: self._whiten(data, sample),
            self.settings,
        )

    def curvature(self, features: np.ndarray) -> tuple[float, float]:
        """The share of the linear terms' squared error that the products remove, and
        the skewness of what is left.
        """
        linear = copy.copy(self)
        linear.terms = Terms.of(self.terms.linear)
        before, after = (
            self.targets
            - equation._regress(features, np.ones(len(self.rows)))[:, self.rows]
            for equation in (linear, copy.copy(self))
        )
        skewness = np.mean(after**3) / (np.mean(after**2) ** 1.5 + 1e-300)
        return error_removed(before, after), skewness

    def _limits_at(self, predicted: np.ndarray) -> np.ndarray:
        """The lowest and highest draw for each gap, from all rows' predicted values.

        A draw may lie in the column's `tails`, and farther out by as much as its
        prediction exceeds those of the observed rows.
        """
        shown = predicted[self.variable.observed]
        wanted = predicted[self.variable.gaps]
        excess = [
            np.minimum(wanted - shown.min(), 0),
            np.maximum(wanted - shown.max(), 0),
        ]
        return (self.tails[:, None] + excess).clip(*self.limits)

    def _sample(self) -> np.ndarray:
        """The places among `rows` of enough to choose terms by."""
        return np.arange(0, len(self.rows), 1 + len(self.rows) // 10_000)

    def _whiten(self, data: np.ndarray, sample: np.ndarray | None = None) -> np.ndarray:
        """The data with its errors decorrelated, for generalised least squares.

        It has a column for each fitted row, or for each in `sample`. Here the errors
        are independent already.
        """
        return data

    def _regress(self, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted regression's prediction of every row, with a row for each
        target.

        It also sets the `slopes`, and the `inflation` by which its residuals fall short
        of the errors.
        """
        terms = self.terms.evaluate(features, self.rows if self.discrete else None)
        if len(self.variable.fixed):
            terms = np.vstack([terms, self.variable.fixed])
        size = len(terms)
        n_rows = len(self.rows)
        data = self._whiten(np.vstack([terms.take(self.rows, axis=1), self.targets]))
        data *= np.sqrt(weights)
        products = data @ data.T
        gram = products[:size, :size]
        penalties = np.zeros(size)
        penalties[: len(self.terms.penalties)] = self.terms.penalties
        ridge = gram.diagonal() * (penalties / n_rows + 1e-9) + 1e-9
        solved = np.linalg.solve(gram + np.diag(ridge), products[:size])
        # Under bootstrap weights, the residual variance is too small by a factor of
        # about 1 - 2 df / n.
        self.inflation = max(1 - 2 * np.trace(solved) / n_rows, 0.3) ** -0.5
        self.slopes = solved[:, size:].T
        return self.slopes @ terms
