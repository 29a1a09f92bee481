"""What a model keeps of a finished inference."""

from __future__ import annotations

import math

import numpy as np

from mcfast.models.bayesian.cold_start import ColdStartPrior
from mcfast.models.bayesian.drift import TimedLikelihood
from mcfast.models.bayesian.inference import Inference
from mcfast.models.bayesian.periods import PeriodEffects
from mcfast.models.bayesian.posterior import PosteriorFactors
from mcfast.models.bayesian.scorer import FittedPrior
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import SIDES

# The variance that a factor must explain to be kept, as a share of the noise variance.
_LEAST_STRENGTH = 1e-4


def summarize(
    inference: Inference, projections: dict[str, np.ndarray | None], drop_idle: bool
) -> tuple[LowRank, dict[str, FittedPrior], list[PeriodEffects] | None]:
    """Return the factors in the data's units, with the strongest factors first; each
    side's prior; and any periods.
    """
    strengths = inference.factor_strengths()
    factors = np.argsort(-strengths, kind="stable")
    if drop_idle:
        factors = factors[: max(1, np.count_nonzero(strengths > _LEAST_STRENGTH))]
    rank, kept = len(factors), np.concatenate([[0], 1 + factors])
    priors = {
        side: _saved_prior(inference, side, kept, projections.get(side))
        for side in SIDES
    }
    sides = {
        side: inference.posteriors[side].as_factors(kept, inference.bases[side])
        for side in SIDES
    }
    periods = _add_times(inference, sides, rank)

    state, problem = LowRank(sides["user"], sides["item"]), inference.likelihood.problem
    for side, prior in priors.items():
        # A scorer gives an unknown id no bias, so the bias expected of one moves to the
        # offset.
        vector = prior.cold_start.mean
        sides[side].unknown[:rank] = vector[1:]
        sides[side].biases -= vector[0]
        state.offset += float(vector[0])
    state.rescale(problem.unit, problem.offset)
    return state, priors, periods


def _saved_prior(
    inference: Inference, side: str, columns: np.ndarray, projection: np.ndarray | None
) -> FittedPrior:
    """All that new rows of a side need. Its rows with no ratings get the cold-start
    prior on the way.
    """
    prior, likelihood = inference.priors[side], inference.likelihood
    described, unrated = (
        prior.features[:, np.flatnonzero(prior.groups >= 0)],
        np.flatnonzero(likelihood.counts[side] == 0),
    )
    cold_start = ColdStartPrior.learn(inference, side, columns, described)
    inference.posteriors[side].put(
        unrated,
        columns,
        cold_start.posterior(len(unrated), likelihood.dtype, described[unrated]),
    )
    learned = (
        prior.coefficients[:, columns],
        prior.variances[columns],
        float(likelihood.noise),
    )
    return FittedPrior(inference.patterns[side], cold_start, *learned, projection)


def _add_times(
    inference: Inference, sides: dict[str, PosteriorFactors], rank: int
) -> list[PeriodEffects] | None:
    """Put what `time_effects` needs of each row into the sides, and return
    the periods.
    """
    likelihood, seed, unit = (
        inference.likelihood,
        inference.seed,
        inference.likelihood.problem.unit,
    )
    if not isinstance(likelihood, TimedLikelihood):
        return None
    periods, typical = likelihood.finish_periods(), likelihood.typical_effects()
    for side, trend in likelihood.trends(inference.means(), sides, rank, seed).items():
        # Factors are about to be rescaled to the data's units, and the slopes will meet
        # them there.
        of_factors = trend.slopes.rows[
            :, : rank * bool(trend.slopes.rows.any())
        ] / math.sqrt(unit)
        sides[side].biases += typical[side]
        sides[side].serial = np.arange(1, len(sides[side]) + 1, dtype=np.int32)
        sides[side].typical, sides[side].spans = (
            typical[side].astype(np.float32),
            trend.spans,
        )
        sides[side].slopes = np.column_stack([trend.slopes.biases, of_factors])
    return periods
