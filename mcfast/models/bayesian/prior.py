"""One side's prior: each row's vector is Gaussian around a learned linear function of
its features.
"""

from __future__ import annotations

import numpy as np

from mcfast.linalg import dense
from mcfast.models.bayesian.posterior import Posterior

# Variational Bayes prunes weak factors too eagerly. Drawing their variances a little
# towards a falling profile that all factors share keeps them alive for as long as they
# help.
_VARIANCE_POOLING, _COEFFICIENT_POOLING = 0.1, 0.15
# A stronger factor gives no more than one of this strength, or idle ones would fit the
# noise.
_POOLED_STRENGTH = 0.05
_WELL_DECIDED, _LONGEST_STEP = 0.3, 15.0
_FIRST_BIAS_VARIANCE = 0.2
_LEAST_VARIANCE = 1e-9
# The rows' weights in the regression soon settle, so after this many fits they are
# renewed only once in as many.
_FRESH_FITS = 4


def _pooled(
    variances: np.ndarray, profile: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    given = shares * variances[1:]
    variances[1:] += given.sum() / profile.sum() * profile - given
    return np.maximum(variances, _LEAST_VARIANCE)


class Prior:
    """Column k of a row with features f is N(f . coefficients[:, k], variances[k]).

    Coefficient (j, k) is N(0, relevance[j]^2 * coefficient_variances[k]). The relevance
    is learned for each of `groups` of features, so that useless ones fade; it stays 1
    for group -1.
    """

    def __init__(
        self,
        features: np.ndarray,
        groups: np.ndarray,
        size: int,
        biases: bool,
        n_jobs: int | None,
    ) -> None:
        """`features` are padded rows."""
        self.features, self.groups, self.biases, self.n_jobs = (
            features,
            groups,
            biases,
            n_jobs,
        )
        self.profile = 0.125 * np.sqrt(10 / (np.arange(1, size) + 2))
        self.variances = np.concatenate(
            [[_FIRST_BIAS_VARIANCE if biases else _LEAST_VARIANCE], self.profile]
        )
        self.coefficient_variances = np.ones(size)
        self.coefficients = np.zeros((len(groups), size))
        self.relevance = np.where(groups < 0, 1.0, 0.5)
        self.n_fits = 0

    def learn(self, posterior: Posterior, strengths: np.ndarray | None) -> None:
        """Refit to the posteriors, and set their prior means.

        `strengths` are the variances that the factors explain, over the noise's.
        Without them, no variance moves.
        """
        (n_features, size), scales = self.coefficients.shape, posterior.prior_scales
        self.n_fits += 1
        if (
            self.n_fits <= _FRESH_FITS
            or self.n_fits % _FRESH_FITS == 0
            or (self.groups >= 0).any()
        ):
            # One eigenbasis solves the ridge regressions of all columns, whatever their
            # penalties.
            gram = dense.gram(
                self.features, n_features, self.n_jobs, scales
            ) * np.outer(self.relevance, self.relevance)
            self.row_weights, self.eigen = scales.copy(), np.linalg.eigh(gram)
        spectrum, basis = np.maximum(self.eigen[0], 0), self.eigen[1]
        moments = dense.cross(
            self.features,
            posterior.vectors(),
            (n_features, size),
            self.n_jobs,
            self.row_weights,
        )
        moments *= self.relevance[:, None]
        posterior_variances = 1 / (
            spectrum[:, None] / self.variances + 1 / self.coefficient_variances
        )
        scaled = basis @ (posterior_variances * (basis.T @ moments) / self.variances)
        scaled[:, 0] *= self.biases
        self.coefficients = scaled * self.relevance[:, None]
        dense.transform(
            self.features, self.coefficients, self.n_jobs, out=posterior.prior_means
        )
        if strengths is None:
            return

        giving = np.sqrt(_POOLED_STRENGTH / np.maximum(strengths, _POOLED_STRENGTH))
        uncertain = basis**2 @ posterior_variances
        self._learn_relevance(
            scaled**2 / self.coefficient_variances,
            1 - uncertain / self.coefficient_variances,
        )
        self.coefficient_variances = _pooled(
            (scaled**2 + uncertain).mean(axis=0),
            self.profile,
            giving * _COEFFICIENT_POOLING,
        )
        deviations = posterior.squared_deviations()
        variances = (scales @ deviations + spectrum @ posterior_variances) / len(scales)
        # Where rows have few ratings, their posteriors are nearly the prior and this
        # step is tiny: lengthen it.
        decided = 1 - (scales @ posterior.variances[:, :size]) / (
            len(scales) * self.variances
        )
        more_steps = np.clip(_WELL_DECIDED / decided.clip(1e-6) - 1, 0, _LONGEST_STEP)
        variances *= ((variances / self.variances).clip(0.5, 2) ** more_steps).clip(
            0.5, 2
        )
        variances[0] *= self.biases
        self.variances = _pooled(variances, self.profile, giving * _VARIANCE_POOLING)
        posterior.learn_prior_scales(deviations, 1 / self.variances)

    def _learn_relevance(self, squares: np.ndarray, determined: np.ndarray) -> None:
        """MacKay's update: a group's coefficients should be as large as the number of
        them that the data determine.
        """
        learned = self.groups >= 0
        groups = self.groups[learned]
        size, number = (
            np.bincount(groups, part[learned].sum(axis=1)) + 1e-3
            for part in (squares, determined)
        )
        self.relevance[learned] *= np.sqrt(size / number).clip(0.5, 2)[groups]
