"""Records of arrays with a row for each user or each item."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels.padding import padded, padded_zeros


@dataclass(eq=False)
class Rows:
    """A subclass adds the arrays as fields, and they all move together when ids are
    added or picked.
    """

    def per_row(self) -> dict[str, np.ndarray]:
        return {
            name: array
            for name, array in vars(self).items()
            if isinstance(array, np.ndarray)
        }

    def __len__(self) -> int:
        return len(next(iter(self.per_row().values())))

    def take(self, positions: np.ndarray) -> Self:
        """A copy of these rows. Position -1 gives zeros."""
        taken: dict[str, Any] = {
            name: self._taken(name, array, positions)
            for name, array in self.per_row().items()
        }
        return replace(self, **taken)

    def _taken(self, name: str, array: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return take_rows(array, positions)

    def put(self, positions: np.ndarray, new: Self) -> None:
        """Replace these rows, in place."""
        for name, array in self.per_row().items():
            array[positions] = getattr(new, name)

    def placed(self, sources: np.ndarray, positions: np.ndarray, new: Self) -> Self:
        """A copy of the rows `sources`, with `new` at `positions`."""
        placed = self.take(sources)
        placed.put(positions, new)
        return placed

    def __add__(self, more: Self) -> Self:
        """These rows followed by more."""
        positions = np.arange(len(self) + len(more))
        return self.placed(
            np.where(positions < len(self), positions, -1), positions[len(self) :], more
        )


def take_rows(
    array: np.ndarray, positions: np.ndarray, otherwise: Any = 0, out: Any = None
) -> np.ndarray:
    """A copy of `array[positions]`, with `otherwise` for position -1."""
    if not len(array):
        array = np.zeros((1, *array.shape[1:]), array.dtype)
    # `take` would first copy the whole of a strided array, and in its default mode it
    # buffers `out`.
    taken = (
        array.take(positions, 0, out, mode="wrap")
        if array.flags.c_contiguous
        else array[positions]
    )
    taken[positions < 0] = otherwise
    return taken


@dataclass(eq=False)
class Factors(Rows):
    """The users' or the items' factors and biases."""

    # The fields that a known row keeps. A new row's are zero.
    kept_by_updates: ClassVar[tuple[str, ...]] = ()
    # The users' fields that no prediction or list needs.
    only_for_updates: ClassVar[tuple[str, ...]] = ()
    rows: np.ndarray  # the factors, padded for the kernels
    biases: np.ndarray
    unknown: np.ndarray  # the padded factors of an id that the model has never met
    rank: int

    @classmethod
    def zeros(cls, n: int, rank: int, dtype: DTypeLike, **more: Any) -> Self:
        rows = padded_zeros(n, rank, dtype)
        return cls(
            rows, np.zeros(n, dtype), np.zeros(rows.shape[1], dtype), rank, **more
        )

    @classmethod
    def of(
        cls,
        factors: np.ndarray,
        biases: np.ndarray | None = None,
        dtype: DTypeLike | None = None,
        **more: Any,
    ) -> Self:
        """From factors with no padding, which are copied. `more` are a subclass's
        fields.
        """
        rows = padded(factors, dtype)
        biases = (
            np.zeros(len(rows), rows.dtype)
            if biases is None
            else biases.astype(rows.dtype)
        )
        return cls(
            rows, biases, np.zeros(rows.shape[1], rows.dtype), factors.shape[1], **more
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickling and copying lose the alignment.
        vars(self).update(state, rows=padded(state["rows"]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)  # which copies the rows; the default would do that twice
        vars(twin).update(
            copy.deepcopy(
                {name: field for name, field in vars(self).items() if name != "rows"},
                memo,
            )
        )
        return twin

    @property
    def factors(self) -> np.ndarray:
        """A view without the padding."""
        return self.rows[:, : self.rank]

    def per_row(self) -> dict[str, np.ndarray]:
        return {
            name: array
            for name, array in super().per_row().items()
            if name != "unknown"
        }

    def _taken(self, name: str, array: np.ndarray, positions: np.ndarray) -> np.ndarray:
        if name != "rows":
            return take_rows(array, positions)
        return take_rows(
            array,
            positions,
            self.unknown,
            padded_zeros(len(positions), array.shape[1], array.dtype),
        )

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy with factors and biases in this precision, and no
        `unknown` factors.
        """
        return replace(self, **vars(Factors.of(self.factors, self.biases, dtype)))

    def rescale(self, unit: float) -> None:
        """For scores that are `unit` times as large, once both sides are rescaled."""
        self.unknown = self.unknown.copy()  # copies from `take` share it
        for array, factor in (
            (self.rows, np.sqrt(unit)),
            (self.unknown, np.sqrt(unit)),
            (self.biases, unit),
        ):
            # Which float32 may not hold, though it holds the product.
            array *= np.float64(factor)

    def is_finite(self) -> bool:
        arrays = self.rows, self.biases, self.unknown
        return bool(
            np.isfinite(
                [(array.min(initial=0), array.max(initial=0)) for array in arrays]
            ).all()
        )
