"""What the solvers of NMF share: how far to extrapolate, and when to stop."""

from __future__ import annotations

import math
from collections import deque

import numpy as np
from numpy.typing import DTypeLike

from mcfast.solvers.loop import Sweep

Pair = tuple[np.ndarray, np.ndarray]  # W and H

# These are the rates of Ang and Gillis (2019).
_FIRST_MOMENTUM = 0.5
_GROWTH = 1.05
_LIMIT_GROWTH = 1.01
_DECAY = 1.5
# One sweep's gain is too erratic to stop by.
_WINDOW = 5


class Momentum:
    """The share of a step by which to go on. It rises for as long as the loss falls."""

    def __init__(self) -> None:
        self.value = _FIRST_MOMENTUM
        self.limit = 1.0

    def adapt(self, has_fallen: bool) -> None:
        if has_fallen:
            self.value = min(_GROWTH * self.value, self.limit)
            self.limit = min(_LIMIT_GROWTH * self.limit, 1.0)
        else:
            self.limit = self.value
            self.value /= _DECAY


class Progress:
    """The latest losses. One that is below `floor` is lost in rounding."""

    def __init__(self, floor: float) -> None:
        self.floor = floor
        self.losses = deque([math.inf] * _WINDOW, _WINDOW)

    def has_fallen(self, loss: float) -> bool:
        return loss <= self.losses[-1]

    def record(self, state: Pair, loss: float) -> Sweep[Pair]:
        """The sweep's change is the share by which the loss lately moved in one."""
        spread = max(abs(earlier - loss) for earlier in self.losses)
        self.losses.append(loss)
        is_rounded = loss <= self.floor
        change = 0.0 if is_rounded else spread / (_WINDOW * loss)
        return Sweep(state, change, {"loss": loss, "is_rounded": is_rounded})


def rounding_floor(size: float, dtype: DTypeLike) -> float:
    """The least loss that can be told from 0, as a difference of sums of this size."""
    return 1e-2 * math.sqrt(np.finfo(dtype).eps) * size
