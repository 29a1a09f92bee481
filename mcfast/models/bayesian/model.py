"""The default model for ratings."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, draw_seed, number, one_of
from mcfast.data.features import Matrix, feature_groups
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.regression import principal_projection
from mcfast.models.bayesian.inference import Inference
from mcfast.models.bayesian.noise_model import NoiseModel, choose_noise_model
from mcfast.models.bayesian.scorer import BayesianScorer, projected
from mcfast.models.bayesian.screening import constant_raters, sample_of, without_rows
from mcfast.models.bayesian.summary import summarize
from mcfast.models.side_features import Described, FeatureModel
from mcfast.serving.prediction import predict, read_pairs
from mcfast.solvers.loop import Fit, Loop

_MAX_SIDE_FEATURES = 128  # more are replaced by this many singular vectors
# Sweeps for each candidate noise model, by which one that suits is far ahead. Small
# data needs more, and affords them.
_CHOOSING_SWEEPS, _CHOOSING_WORK = (8, 40), 1e6
# The last sweeps only refine the priors, which matter less the more ratings there are.
# On nine million, doubling this saved a third of the sweeps and cost 0.04% in RMSE.
_AUTO_TOL = 5e-3


@dataclass(eq=False, repr=False)
class BayesianMF(FeatureModel):
    """Matrix factorisation by variational Bayes, with no penalty, rate or rank to tune.

    A rating is ``mu + b_u + b_i + x_u . y_i`` plus noise, with a noise level for each
    user and each item. The prior of (b_u, x_u) is centred on a learned function of
    which items the user rated and of any side features, and items mirror this. Where
    ratings carry times, it also learns what each period adds, and trends.

    Users who give everything the same rating have no say in the items. Values that are
    not on a scale such as stars get noise with heavy tails where they call for it, so
    that no outlier can spoil the rest.

    Parameters
    ----------
    rank : int or "auto", default="auto"
        The number of factors. "auto" starts from the data's density, doubles while
        every factor is needed, and drops those that shrink away.
    biases : bool, default=True
        Whether to fit mu and the biases. Without them, times are not used and "auto"
        keeps the values' own scale.
    link : {"auto", "identity", "log"}, default="auto"
        The scale on which the values are fitted. "auto" takes the logarithm of skewed
        amounts, unless held-out entries speak against it. Predictions and their
        deviations are always in the data's units.
    max_iter : int, default=300
        The most sweeps.
    tol : float or "auto", default="auto"
        Stop once a sweep moves the predictions by less than this share of the noise's
        standard deviation. "auto" is 0.005 up to a million ratings, and grows to 0.01
        at eight million.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors and any held-out entries.
    verbose : bool or None, default=None
        Whether to show a progress bar. By default one appears on a terminal after two
        seconds.

    Attributes
    ----------
    user_ids_, item_ids_ : ndarray
        The sorted ids.
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The posterior means of the factors, the strongest first.
    user_biases_, item_biases_ : ndarray
        Those of the biases.
    offset_ : float
        The constant of the scores.
    rank_ : int
        The number of factors.
    noise_ : float
        The standard deviation of the noise.
    link_ : {"identity", "log"}
        The scale that was used. The factors, biases, offset and noise are on it.
    scale_ : tuple of float or None
        The range to which predictions are clipped, if any.
    history_ : DataFrame
        A row for each sweep, with the noise and the rank.
    n_iter_ : int
        The number of sweeps.
    converged_ : bool
        Whether the fit ended before `max_iter`.

    References
    ----------
    Y. J. Lim and Y. W. Teh, "Variational Bayesian Approach to Movie Rating Prediction",
    KDD Cup and Workshop, 2007.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> train, test = mcfast.Ratings(*skewed_ratings(200, 100, 8000)).split(0.2)
    >>> means, deviations = (
    ...     mcfast.BayesianMF().fit(train).predict(test, return_std=True)
    ... )
    >>> round(float((abs(means - test.values) < 1.645 * deviations).mean()), 1)
    0.9
    """

    rank: int | str = "auto"
    _: KW_ONLY
    biases: bool = True
    link: str = "auto"
    max_iter: int = 300
    tol: float | str = "auto"
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    compared_up_to = math.inf
    _rules: ClassVar[dict[str, Rule]] = {
        "rank": number(1, integer=True, also=["auto"]),
        "tol": number(0, also=["auto"]),
        "link": one_of("auto", "identity", "log"),
    }

    def predict(
        self,
        users: Any,
        items: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
        return_std: bool = False,
        times: Any = None,
        unknown: str = "baseline",
    ) -> Any:
        """Predict each (user, item) pair, and if asked how far off that may be.

        Parameters
        ----------
        users : id, array-like, DataFrame or Ratings
            The users. Given alone, it holds the pairs: an (n, 2) array, a frame or
            `Ratings`.
        items : id or array-like, default=None
            The items. A single user or item goes with all of the others.
        user_features, item_features : DataFrame, array or sparse matrix, default=None
            Describe ids that the model has not met. An array has a row for each pair.
        return_std : bool, default=False
            Also return the standard deviations.
        times : array-like, default=None
            When each rating is given, for a model that was fitted with times. By
            default, the pairs' own times.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            For an id that the model has not met: fall back on what is known, give NaN,
            or raise an error.

        Returns
        -------
        predictions : ndarray of shape (n,)
            The predictions, as float64.
        deviations : ndarray of shape (n,)
            Only with `return_std`: the standard deviation of each rating around its
            prediction, noise included.
        """
        fitted = self._for_pairs(users, items, user_features, item_features)
        pairs = read_pairs(fitted, users, items, times, unknown)
        predictions = predict(fitted, pairs, unknown)
        if not return_std:
            return predictions
        assert isinstance(fitted.scorer, BayesianScorer)
        deviations = (
            fitted.scorer.deviations(*pairs, fitted.n_jobs)
            if len(predictions)
            else predictions
        )
        return predictions, np.where(np.isnan(predictions), np.nan, deviations)

    def _loop(self, n_entries: int = 0) -> Loop:
        auto = _AUTO_TOL * float(np.clip(np.cbrt(n_entries / 1e6), 1, 2))
        return replace(
            super()._loop(), tol=auto if isinstance(self.tol, str) else self.tol
        )

    def _solve(
        self, ratings: Ratings, features: dict[str, Described] | None = None
    ) -> Fit[BayesianScorer]:
        source, seed = ratings.by_user, draw_seed(self.random_state)
        sample = sample_of(source, seed, self.n_jobs)
        constant, least_constant = constant_raters(source, sample)
        entries = without_rows(source, constant)
        link = "identity" if self.link == "auto" and not self.biases else self.link

        def quick_scores(
            candidate: NoiseModel, train: SparseRows, held_out: SparseRows
        ) -> np.ndarray:
            sweeps = min(
                int(np.clip(_CHOOSING_WORK / len(train), *_CHOOSING_SWEEPS)),
                self.max_iter,
            )
            loop = replace(
                self._loop(), name="BayesianMF (choosing the noise)", max_iter=sweeps
            )
            scorer = self._infer(train, candidate, {}, seed, loop).state
            return scorer.linear_scores(
                held_out.rows(), held_out.indices, None, self.n_jobs
            )

        sample = sample if entries is source else sample_of(entries, seed, self.n_jobs)
        noise = choose_noise_model(entries, sample, link, seed, quick_scores)
        fit = self._infer(
            entries, noise, features or {}, seed, self._loop(len(entries))
        )
        scorer = fit.state
        if least_constant is not None:
            scorer.least_constant, scorer.users.is_constant = least_constant, constant
        if (rows := np.flatnonzero(constant)).size:
            scorer.users.put(
                rows,
                scorer.fold_in(
                    source.take_rows(rows), "user", scorer.items, self.n_jobs
                ),
            )
        return fit

    def _infer(
        self,
        entries: SparseRows,
        noise: NoiseModel,
        features: dict[str, Described],
        seed: int,
        loop: Loop,
    ) -> Fit[BayesianScorer]:
        likelihood = noise.likelihood(
            entries, self.biases, np.dtype(self.dtype), seed, self.n_jobs
        )
        projections = {
            side: _projection(described.matrix, seed)
            for side, described in features.items()
        }
        side_features = {
            side: (
                projected(described.matrix, projections[side]),
                _groups(described, projections[side]),
            )
            for side, described in features.items()
        }
        rank, problem = (
            None if self.rank == "auto" else int(self.rank),
            likelihood.problem,
        )
        inference = Inference(likelihood, side_features, rank, self.biases, seed)
        fit = loop.run(inference.sweeps())
        inference.settle()
        state, priors, periods = summarize(
            inference, projections, drop_idle=rank is None
        )
        for row in fit.history:
            row["noise"] *= problem.unit
        scorer = BayesianScorer.extending(
            state,
            noise_=fit.history[-1]["noise"],
            unit_=problem.unit,
            mean_=problem.offset,
            biases=self.biases,
            priors=priors,
            periods=periods,
            encodings_={
                side: described.encoding for side, described in features.items()
            },
            link=noise.link,
            heavy_tails=likelihood.sample is not None,
        )
        return fit.of(scorer)


def _projection(matrix: Matrix, seed: int) -> np.ndarray | None:
    return (
        None
        if matrix.shape[1] <= _MAX_SIDE_FEATURES
        else principal_projection(matrix, _MAX_SIDE_FEATURES, seed)
    )


def _groups(described: Described, projection: np.ndarray | None) -> np.ndarray:
    return (
        feature_groups(described.encoding)
        if projection is None
        else np.arange(projection.shape[1]) // 4
    )
