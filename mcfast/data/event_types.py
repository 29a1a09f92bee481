"""The types of a log's events, such as view, cart and buy.

Each type is one bit of `SparseRows.types`. So a pair's entry, which merges its events,
tells all the types that they have.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column
from mcfast.data.sparse import SparseRows
from mcfast.errors import RowError

# Each type is one bit of a uint32.
MAX_TYPES = 32


def type_name(cell: Any) -> str:
    """The one spelling of a type: "Buy " is "buy", and the code 4.0 is "4"."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return str(cell).strip().casefold()


def has_types(entries: SparseRows, bits: int) -> np.ndarray:
    """The mask of the entries of these types. With no bits or no types, it is all."""
    if not bits or entries.types is None:
        return np.ones(len(entries), bool)
    return entries.types & np.uint32(bits) != 0


def of_types(entries: SparseRows, bits: int) -> SparseRows:
    """The entries that `has_types` marks."""
    if not bits or entries.types is None:
        return entries
    return entries.select(has_types(entries, bits))


def conversion_rates(
    pairs: SparseRows, types: Iterable[int], target_bits: int
) -> np.ndarray:
    """For each of these bits, the share of the pairs of that type that have the target.

    Each is smoothed by one more pair at the overall rate, so that none is 0 / 0.
    """
    has_target = has_types(pairs, target_bits)
    masks = [has_types(pairs, bit) for bit in types]
    n_converted = np.array([np.count_nonzero(mask & has_target) for mask in masks])
    n_pairs = np.array([np.count_nonzero(mask) for mask in masks])
    return (n_converted + has_target.mean()) / (n_pairs + 1)


@dataclass(frozen=True)
class EventTypes:
    names: list[str]  # of bit 0, 1, ... In a fit's data, the commonest comes first.
    # The types to predict. If there are none, any event is.
    targets: list[str]

    @classmethod
    def encode(cls, column: Any) -> tuple[EventTypes, np.ndarray]:
        """The types in a column, and each row's bit."""
        codes, distinct = pd.factorize(as_column(column, "event types"))
        # The last is for empty cells, whose code is -1.
        spellings = [*map(type_name, distinct.tolist()), ""]
        names, places = np.unique(spellings, return_inverse=True)
        codes = places[codes]
        if not codes.all():
            raise RowError(int(codes.argmin()), "the event type is empty")
        _check_number_of_types(len(names) - 1)
        counts = np.bincount(codes, minlength=len(names))
        order = np.argsort(-counts, kind="stable")[:-1]
        bits = np.zeros(len(names), np.uint32)
        bits[order] = 1 << np.arange(len(order))
        return cls(names[order].tolist(), []), bits[codes]

    @property
    def bits(self) -> list[int]:
        return [1 << place for place in range(len(self.names))]

    @property
    def target_bits(self) -> int:
        return sum(1 << self.names.index(name) for name in self.targets)

    def with_target(self, target: Any) -> EventTypes:
        """The same types, of which this one, or these, are to be predicted."""
        targets = sorted(set(map(type_name, as_column(target, "target").tolist())))
        if unknown := [name for name in targets if name not in self.names]:
            raise ValueError(
                f"target={unknown[0]!r} is none of the event types {self.names}"
            )
        return replace(self, targets=targets)

    def union(self, other: EventTypes) -> EventTypes:
        """These types with their bits and targets, and then the other's new ones."""
        names = list(dict.fromkeys(self.names + other.names))
        _check_number_of_types(len(names))
        return replace(self, names=names)

    def translated(self, types: np.ndarray, other: EventTypes) -> np.ndarray:
        """Bits that stand for the other's types, as bits of these."""
        result = np.zeros_like(types)
        for old, name in enumerate(other.names):
            result |= (types >> old & 1) << self.names.index(name)
        return result

    def named(self, types: np.ndarray) -> pd.Categorical:
        """The name of each event's type."""
        return pd.Categorical.from_codes(np.log2(types).astype(np.int8), self.names)

    def is_consistent(self) -> bool:
        is_distinct = len(set(self.names)) == len(self.names) <= MAX_TYPES
        return is_distinct and set(self.targets) <= set(self.names)


def with_default_quantities(values: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Count 1 for an event with no quantity, as a view has beside a purchase.

    That is an empty cell, or a zero in a type that has only zeros.
    """
    has_quantity = np.nan_to_num(values) != 0
    counted_types = np.bitwise_or.reduce(types[has_quantity])
    return np.where(np.isnan(values) | (types & counted_types == 0), 1, values)


def _check_number_of_types(n_types: int) -> None:
    if n_types > MAX_TYPES:
        raise ValueError(
            f"there are {n_types:,} event types, and at most {MAX_TYPES} are taken. If "
            "this column holds something else, pass event=False"
        )
