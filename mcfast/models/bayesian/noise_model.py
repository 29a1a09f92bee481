"""The choice of a scale and of tails for the noise, on held-out entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.models.bayesian.drift import TimedLikelihood
from mcfast.models.bayesian.likelihood import Likelihood
from mcfast.models.bayesian.link import LogLink
from mcfast.models.bayesian.screening import (
    fences,
    has_long_tail,
    has_wild_values,
    sample_of,
    without_spike,
)
from mcfast.solvers.holdout import MIN_HELD_OUT, hold_out
from mcfast.solvers.problem import Problem

_HELD_OUT_SHARE, _LARGEST_SHARE, _FEWEST_HELD_OUT = 0.1, 0.3, 5
# By which a bolder model must win: a cautious one costs little, and its absence can
# cost all.
_STANDARD_ERRORS = 3.0


class NoiseModel(NamedTuple):
    link: LogLink | None = None
    robust: bool = True  # whether the tails may be heavy

    def likelihood(
        self,
        entries: SparseRows,
        biases: bool,
        dtype: np.dtype,
        seed: int,
        n_jobs: int | None,
    ) -> Likelihood:
        """Wild values are clipped for the start, so that they set neither the mean nor
        the unit.
        """
        times, entries = entries.times, replace(entries, times=None)
        entries = entries if self.link is None else self.link.forward(entries)
        sample = sample_of(entries, seed, n_jobs)
        bounds = fences(sample.values) if self.robust else None
        is_wild = has_wild_values(entries, bounds)
        clipped = (
            entries.with_values(np.clip(entries.values, *bounds))
            if bounds and is_wild
            else entries
        )
        problem = Problem.standardized(clipped, biases, dtype, n_jobs)
        units = problem.offset, problem.unit, problem.dtype
        tails = (
            entries.standardized(*units) if is_wild else None,
            sample.standardized(*units) if bounds else None,
        )
        # Beside it, any other value would pass for an outlier.
        if len(without_spike(sample.values)) < len(sample):
            tails = None, None
        if biases and times is not None and not np.isnan(times).all():
            return TimedLikelihood(times, problem, *tails)
        return Likelihood(problem, *tails)


# From a noise model, training entries and held-out ones, to a quick fit's scores for
# those, on its own scale.
QuickFit = Callable[[NoiseModel, SparseRows, SparseRows], np.ndarray]


def choose_noise_model(
    entries: SparseRows, sample: SparseRows, link: str, seed: int, scores: QuickFit
) -> NoiseModel:
    """Values with neither a long tail nor wild ones among them need no trying out.
    `link` is the parameter.

    Large values may be errors, or amounts that multiply, or the true corner of a
    low-rank matrix. Candidates are judged by absolute errors, since squares would leave
    the choice to the largest value or two. The most cautious comes first.
    """
    logarithm = None
    if link == "log" or (link == "auto" and has_long_tail(sample.values)):
        logarithm = LogLink.suiting(sample.values)
    elif not has_wild_values(entries, fences(sample.values)):
        return NoiseModel()
    problem = Problem(replace(entries, times=None), 0.0, 1.0, np.dtype(np.float64))
    share = float(np.clip(MIN_HELD_OUT / len(entries), _HELD_OUT_SHARE, _LARGEST_SHARE))
    if (split := hold_out(problem, share, seed, _FEWEST_HELD_OUT)) is None:
        return NoiseModel(logarithm if link == "log" else None)
    train, held_out = split.train.kept(), split.held_out

    best, least, has_spike = (
        NoiseModel(logarithm),
        None,
        len(without_spike(sample.values)) < len(sample),
    )
    challengers = (
        []
        if link == "log"
        else [NoiseModel()] * (logarithm is not None) + [NoiseModel(robust=False)]
    )
    for candidate in [best, *challengers]:
        predictions = found = scores(candidate, train, held_out)
        # Typical values, as the other candidates' are, and not yet means.
        if candidate.link is not None:
            predictions, candidate = (
                candidate.link.mean(found),
                NoiseModel(candidate.link.smeared(found, held_out.values)),
            )
        errors = held_out.with_values(
            np.abs(predictions - held_out.values)
        ).weighted_values()
        if has_spike:  # absolute errors would favour predicting the spike everywhere
            means = found if candidate.link is None else candidate.link.mean(found)
            tamed = held_out.values.clip(*fences(sample.values) or (None, np.inf))
            errors = held_out.with_values((means - tamed) ** 2).weighted_values()
        if least is None or (
            errors.mean() < least.mean()
            if has_spike
            else _is_clearly_lower(errors, least)
        ):
            best, least = candidate, errors
    return best


def _is_clearly_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """By half, or by a sign test: the gains on a few large values swell a standard
    error as much as they do a mean.
    """
    wins = np.sign(others - errors).sum() > _STANDARD_ERRORS * math.sqrt(len(errors))
    return bool(errors.mean() < (1 if wins else 0.5) * others.mean())
