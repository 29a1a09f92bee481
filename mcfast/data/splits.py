"""Ways to choose test entries. Each returns a mask over sorted entries, so the order of the input does not matter."""

import numbers

import numpy as np

from mcfast._checks import check_number
from mcfast.data.sparse import SparseRows


def _test_count(test_size: float, n: int) -> int:
    if n < 2:
        raise ValueError("a split needs at least two ratings")
    if isinstance(test_size, numbers.Integral):
        check_number("test_size", test_size, 1, n - 1, integer=True)
        return int(test_size)
    check_number("test_size", test_size, 0, 1, strict=True)
    return min(max(round(test_size * n), 1), n - 1)


def at_random(entries: SparseRows, test_size: float, random_state: int | None) -> np.ndarray:
    n = len(entries)
    test = np.zeros(n, bool)
    test[np.random.default_rng(random_state).choice(n, _test_count(test_size, n), replace=False, shuffle=False)] = True
    return test
