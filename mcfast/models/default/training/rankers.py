"""Training a ranker for each level of evidence, and measuring what each source adds."""

from __future__ import annotations

import numpy as np

from mcfast.models.default.batch import Evidence
from mcfast.models.default.features import FeatureExtractor
from mcfast.models.default.ranker import Examples, Ranker
from mcfast.models.default.settings import Settings
from mcfast.models.default.training.examples import ExampleMaker
from mcfast.models.default.training.holdout import HoldOut


def prior_rankers(extractor: FeatureExtractor) -> tuple[list[Ranker], np.ndarray]:
    """The rankers that need no data, and each source's share of their weights."""
    rankers = [extractor.prior_ranker(level) for level in extractor.levels]
    weights = np.array(
        [sum(it.weights(Evidence.ALL_USERS)) for it in extractor.sources]
    )
    return rankers, weights / weights.sum()


def train_rankers(
    extractor: FeatureExtractor, held_out: HoldOut, settings: Settings, seed: int
) -> tuple[list[Ranker], np.ndarray]:
    """The rankers that find the hidden entries, and each source's share in them."""
    n_jobs = held_out.log.n_jobs
    maker = ExampleMaker(
        extractor, held_out.users, held_out.hits, settings, seed, n_jobs
    )
    if len(maker.hits) < settings.least_hits:
        return prior_rankers(extractor)

    def train(level: Evidence, examples: Examples) -> Ranker:
        prior = extractor.prior_ranker(level)
        if examples.n_hits < settings.least_hits:
            return prior
        n_steps = examples.n_hits // settings.hits_a_step if level else 0
        n_steps = min(max(n_steps, settings.least_steps), settings.most_steps_from_hits)
        n_steps = max(n_steps, len(examples) // settings.users_a_step)
        return prior.trained(examples, n_steps, seed, n_jobs)

    highest = extractor.levels[-1]
    examples = maker.with_histories()
    rankers = {highest: train(highest, examples)}
    shares = _shares(extractor.slices(highest), rankers[highest], examples, n_jobs)
    if highest is Evidence.ALL_USERS:
        # The sources that need all users come last, and propose nothing.
        first = extractor.slices(Evidence.HISTORY)[-1].stop
        examples = examples.without(slice(first, extractor.slices(highest)[-1].stop))
        rankers[Evidence.HISTORY] = train(Evidence.HISTORY, examples)
    del examples
    rankers[Evidence.FACTORS] = train(Evidence.FACTORS, maker.without_histories())
    return [rankers[level] for level in extractor.levels], shares


def _shares(
    slices: list[slice], ranker: Ranker, examples: Examples, n_jobs: int | None
) -> np.ndarray:
    """How much the logits of the shortlists change without each slice of features."""
    sample = examples.of_users(np.arange(0, len(examples), 1 + len(examples) // 500))
    logits = ranker.score(sample.features, sample.context, n_jobs)
    changes = np.empty(len(slices))
    for k, own in enumerate(slices):
        features = sample.features.copy()
        features[own] = ranker.centres[own, None, None]
        change = logits - ranker.score(features, sample.context, n_jobs)
        on_shortlist = np.ma.array(change, mask=sample.offsets != 0)
        changes[k] = on_shortlist.std(axis=1).mean() + 1e-9
    return changes / changes.sum()
