"""The third stage: a small network that scores candidates by their features.

It has one hidden layer and a direct path, and is trained by the softmax loss over each
user's candidates (Cao et al., 2007). src/ranker.pyx gives the layout of `layers`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from mcfast._kernels import ranker, threads

# The number of hidden units. It must equal HIDDEN in src/ranker.pyx.
HIDDEN = 32
# A step's gradient is summed in fixed blocks, so that threads do not change it.
_N_BLOCKS = 4
_USERS_A_BLOCK = 16
# The rate rises over the first steps, and then falls to zero.
_LEARNING_RATE = 0.02
_WARM_UP_STEPS = 30
# The weight decay is _DECAY + _DECAY_HITS / the number of hits. These were chosen on
# validation shares of seven data sets.
_DECAY = 0.1
_DECAY_HITS = 2000


@dataclass(frozen=True, eq=False)
class Examples:
    """Users' candidates, of which some were held out of their histories."""

    features: np.ndarray  # (features, users, candidates)
    context: np.ndarray  # (users, numbers)
    offsets: np.ndarray  # the logarithm of how many items each candidate stands for
    targets: np.ndarray  # how much each candidate counts as a hit

    def __len__(self) -> int:
        return len(self.context)

    @cached_property
    def n_hits(self) -> int:
        """The number of hits on the shortlists."""
        return int(np.count_nonzero(self.targets[self.offsets == 0]))

    def of_users(self, users: np.ndarray) -> Examples:
        return Examples(
            self.features.take(users, axis=1),
            self.context[users],
            self.offsets[users],
            self.targets[users],
        )

    def without(self, dropped: slice) -> Examples:
        """Drop some features and their scales. This spoils the present examples.

        The features are large, so those that stay are moved within their memory.
        """
        kept = np.delete(np.arange(len(self.features)), dropped)
        for new, old in enumerate(kept):
            self.features[new] = self.features[old]
        context = np.delete(self.context, dropped, axis=1)
        return replace(self, features=self.features[: len(kept)], context=context)


@dataclass(frozen=True, eq=False)
class Ranker:
    layers: Annotated[np.ndarray, "*, 32"]
    centres: Annotated[np.ndarray, "*"]  # which are subtracted from the features
    # The range of each number of the context in training. It is mapped to -2 .. 2.
    context_range: Annotated[np.ndarray, "2, *"]

    @classmethod
    def linear(cls, weights: np.ndarray, n_context: int) -> Ranker:
        """The plain weighted sum of the features."""
        n_inputs = len(weights) + n_context
        layers = np.zeros((n_inputs + _n_last_rows(len(weights)), HIDDEN), np.float32)
        layers[n_inputs + 2 :].flat[: len(weights)] = weights
        centres = np.zeros(len(weights), np.float32)
        return cls(layers, centres, np.zeros((2, n_context), np.float32))

    def has_layout_of(self, other: Ranker) -> bool:
        own = self.layers, self.centres, self.context_range
        others = other.layers, other.centres, other.context_range
        return all(
            (array.shape, array.dtype) == (like.shape, like.dtype)
            for array, like in zip(own, others, strict=True)
        )

    def score(
        self, features: np.ndarray, context: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The logits of each user's candidates."""
        logits = np.empty(features.shape[1:], np.float32)
        if logits.size:
            n_threads = threads(n_jobs, features.size * HIDDEN / 8)
            context = self._standardised(context)
            ranker.score(features, context, self._uncentred_layers, logits, n_threads)
        return logits

    def trained(
        self, examples: Examples, n_steps: int, seed: int, n_jobs: int | None
    ) -> Ranker:
        """Train by AdamW from this linear ranker, towards which the weights decay."""
        rng = np.random.default_rng(seed)
        users = np.flatnonzero(examples.targets.any(axis=1)).astype(np.int32)
        result = self._scaled_for(examples, users)
        context = result._standardised(examples.context)
        n_features = len(self.centres)
        n_inputs = n_features + context.shape[1]
        layers = self.layers.copy()
        noise = rng.standard_normal((n_inputs, HIDDEN), np.float32)
        layers[:n_inputs] = noise / np.sqrt(n_inputs)
        layers[:n_features] *= 2  # since the features vary by about a half

        decay = _DECAY + _DECAY_HITS / examples.n_hits
        mean = np.zeros_like(layers)
        mean_square = np.zeros_like(layers)
        gradients = np.empty((_N_BLOCKS, *layers.shape), np.float32)
        losses = np.empty(_N_BLOCKS)
        batches = rng.choice(users, (n_steps, _N_BLOCKS, _USERS_A_BLOCK))
        work = batches[0].size * examples.features[:, 0].size * HIDDEN / 4
        n_threads = min(threads(n_jobs, work), _N_BLOCKS)
        for step, batch in enumerate(batches, 1):
            ranker.gradient(
                examples.features,
                context,
                _uncentred(layers, result.centres),
                examples.offsets,
                examples.targets,
                batch,
                gradients,
                losses,
                n_threads,
            )
            gradient = gradients.sum(axis=0)
            # The kernel's biases depend on the weights, through the centres.
            gradient[:n_features] -= result.centres[:, None] * gradient[n_inputs]
            mean += 0.1 * (gradient - mean)
            mean_square += 0.01 * (gradient**2 - mean_square)
            direction = mean / (np.sqrt(mean_square / (1 - 0.99**step)) + 1e-6)
            rate = _LEARNING_RATE * min(step / _WARM_UP_STEPS, 1 - step / n_steps)
            layers -= rate * (direction + decay * (layers - self.layers))
        return replace(result, layers=layers)

    def _scaled_for(self, examples: Examples, users: np.ndarray) -> Ranker:
        """With the centres and the context's range of these users' examples."""
        sample = examples.of_users(users[:: 1 + len(users) // 300])
        listed = sample.features[:, sample.offsets == 0]
        centres = listed.mean(axis=1, dtype=np.float64).astype(np.float32)
        ends = np.quantile(examples.context[users], [0.001, 0.999], axis=0)
        return replace(self, centres=centres, context_range=ends.astype(np.float32))

    @cached_property
    def _uncentred_layers(self) -> np.ndarray:
        return _uncentred(self.layers, self.centres)

    def _standardised(self, context: np.ndarray) -> np.ndarray:
        lowest, highest = self.context_range
        within = np.minimum(np.maximum(context, lowest, order="C"), highest)
        return (2 * within - lowest - highest) * (2 / np.maximum(highest - lowest, 1))


def _n_last_rows(n_features: int) -> int:
    """After the inputs' rows come the biases, the output and the direct weights."""
    return 2 + -(-n_features // HIDDEN)


def _uncentred(layers: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The layers for features as they are, with the centres moved into the biases.

    The direct path then shifts all logits alike, which a softmax ignores.
    """
    result = layers.copy()
    shift = np.einsum("i,ij->j", centres, layers[: len(centres)])
    result[-_n_last_rows(len(centres))] -= shift
    return result
