"""The small network that turns the parts' signals into one score, and how it is
learned. See ranker.pyx.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from mcfast._kernels import ranker, threads

HIDDEN = 32
# A step's gradient is summed in fixed blocks, so that threads do not change it.
_BLOCKS, _USERS_A_BLOCK = 4, 16
_RATE, _WARM_UP = 0.02, 30
# The weight decay is the first plus the second over the number of hits. Chosen on
# validation shares of seven data sets.
_DECAY, _DECAY_HITS = 0.1, 2000


@dataclass(frozen=True, eq=False)
class Examples:
    """Users' candidates, of which some were held out of their histories."""

    signals: np.ndarray  # (signals, users, candidates)
    context: np.ndarray  # (users, numbers)
    offsets: np.ndarray  # the logarithm of how many items each candidate stands for
    targets: np.ndarray  # how much each candidate is a hit

    def __len__(self) -> int:
        return len(self.context)

    @cached_property
    def n_hits(self) -> int:
        """On the shortlists."""
        return int(np.count_nonzero(self.targets[self.offsets == 0]))

    def of_users(self, users: np.ndarray) -> Examples:
        return Examples(
            self.signals.take(users, axis=1),
            self.context[users],
            self.offsets[users],
            self.targets[users],
        )

    def without(
        self, signals: np.ndarray | slice, context: np.ndarray | slice
    ) -> Examples:
        """The signals that stay are moved within their memory, which is large, so these
        examples are spoiled.
        """
        kept = np.delete(np.arange(len(self.signals)), signals)
        for new, old in enumerate(kept):
            self.signals[new] = self.signals[old]
        return replace(
            self,
            signals=self.signals[: len(kept)],
            context=np.delete(self.context, context, 1),
        )


@dataclass(frozen=True, eq=False)
class Ranker:
    layers: Annotated[np.ndarray, "*, 32"]
    centres: Annotated[np.ndarray, "*"]  # of the signals, which are subtracted first
    # As it was in learning. Within it, the context goes from -2 to 2.
    context_range: Annotated[np.ndarray, "2, *"]

    @classmethod
    def linear(cls, weights: np.ndarray, n_context: int) -> Ranker:
        """The plain weighted sum of the signals."""
        layers = np.zeros(
            (len(weights) + n_context + _n_last(len(weights)), HIDDEN), np.float32
        )
        layers[len(weights) + n_context + 2 :].flat[: len(weights)] = weights
        return cls(
            layers,
            np.zeros(len(weights), np.float32),
            np.zeros((2, n_context), np.float32),
        )

    def takes(self, n_signals: int, n_context: int) -> bool:
        arrays, n_rows = (
            (self.layers, self.centres, self.context_range),
            n_signals + n_context + _n_last(n_signals),
        )
        shapes = [(n_rows, HIDDEN), (n_signals,), (2, n_context)]
        return [array.shape for array in arrays] == shapes and all(
            array.dtype == np.float32 for array in arrays
        )

    def score(
        self, signals: np.ndarray, context: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The logits of each user's candidates."""
        scores = np.empty(signals.shape[1:], np.float32)
        if scores.size:
            n_threads = threads(n_jobs, signals.size * HIDDEN / 8)
            ranker.score(
                signals, self._standard(context), self._raw_layers, scores, n_threads
            )
        return scores

    def losses(self, examples: Examples, n_jobs: int | None) -> np.ndarray:
        """Each user's cross-entropy."""
        logits = (
            self.score(examples.signals, examples.context, n_jobs) + examples.offsets
        )
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return -np.einsum(
            "ij,ij->i", examples.targets, np.where(examples.targets > 0, logits, 0)
        )

    def learned(
        self,
        examples: Examples,
        users: np.ndarray,
        n_steps: int,
        seed: int,
        n_jobs: int | None,
        muted: np.ndarray | None = None,
    ) -> Ranker:
        """By Adam on these of the users, from a linear ranker, towards which the
        weights also decay.

        The inputs that `muted` marks, among the signals and then the context, play no
        part.
        """
        random, n_signals = np.random.default_rng(seed), len(self.centres)
        sample = examples.of_users(users[:: 1 + len(users) // 300])
        centres = (
            sample.signals[:, sample.offsets == 0]
            .mean(axis=1, dtype=np.float64)
            .astype(np.float32)
        )
        ends = np.quantile(examples.context[users], [0.001, 0.999], axis=0).astype(
            np.float32
        )
        learner = replace(self, centres=centres, context_range=ends)
        signals, context = examples.signals, learner._standard(examples.context)
        layers, n_inputs = self.layers.copy(), len(self.layers) - _n_last(n_signals)
        layers[:n_inputs] = random.standard_normal(
            (n_inputs, HIDDEN), np.float32
        ) / np.sqrt(n_inputs)
        layers[:n_signals] *= 2  # the signals vary by about a half
        is_used = np.ones_like(layers)
        if muted is not None:
            is_used[:n_inputs][muted] = 0
            is_used[n_inputs + 2 :].flat[np.flatnonzero(muted[:n_signals])] = 0
        layers *= is_used

        decay = _DECAY + _DECAY_HITS / examples.n_hits
        mean, square = np.zeros_like(layers), np.zeros_like(layers)
        gradients, losses = (
            np.empty((_BLOCKS, *layers.shape), np.float32),
            np.empty(_BLOCKS),
        )
        batches = random.choice(
            users.astype(np.int32), (n_steps, _BLOCKS, _USERS_A_BLOCK)
        )
        n_threads = min(
            threads(n_jobs, batches[0].size * signals[:, 0].size * HIDDEN / 4), _BLOCKS
        )
        for step, batch in enumerate(batches, 1):
            raw = _for_raw_signals(layers, centres)
            ranker.gradient(
                signals,
                context,
                raw,
                examples.offsets,
                examples.targets,
                batch,
                gradients,
                losses,
                n_threads,
            )
            gradient = gradients.sum(axis=0)
            gradient[:n_signals] -= centres[:, None] * gradient[n_inputs]
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = _RATE * min(step / _WARM_UP, 1 - step / n_steps)
            layers -= rate * (
                mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
                + decay * (layers - self.layers)
            )
            layers *= is_used
        return replace(learner, layers=layers)

    @cached_property
    def _raw_layers(self) -> np.ndarray:
        return _for_raw_signals(self.layers, self.centres)

    def _standard(self, context: np.ndarray) -> np.ndarray:
        lowest, highest = self.context_range
        within = np.minimum(np.maximum(context, lowest, order="C"), highest)
        return (2 * within - lowest - highest) * (2 / np.maximum(highest - lowest, 1))


def _n_last(n_signals: int) -> int:
    """The rows after those of the inputs: the biases, the output weights, and as many
    as the direct weights fill.
    """
    return 2 + -(-n_signals // HIDDEN)


def _for_raw_signals(layers: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The layers with the centres moved into the biases. The output shifts by a
    constant, which plays no part.
    """
    raw = layers.copy()
    raw[-_n_last(len(centres))] -= np.einsum("i,ij->j", centres, layers[: len(centres)])
    return raw
