"""The number of components that best predicts held-out cells.

Components are fitted to most of the rows. Each of the other rows gets its scores from
most of its cells, and the rest of them are predicted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.decomposition.matrix import Matrix

# The limit of "auto", which bounds the time of the search.
MOST_COMPONENTS = 64
_N_FOLDS = 5
_N_PARTS = 5  # of a tested row's cells, one of which is hidden at a time
# A small matrix goes through more folds to hide so many cells, and through more parts,
# which need no further fit, to hide so many.
_FOLDS_CELLS = 10_000
_PARTS_CELLS = 50_000
# A large one holds out no more rows than have so many cells.
_MOST_TESTED_CELLS = 4_000_000
# The search ends after so many ranks in a row that are no better.
_PATIENCE = 3
# A rank is no better unless it lowers the loss by this share, and by a standard error.
_LEAST_GAIN = 0.01
_STEP_SHARE = 0.2  # of the rank, from which to the next, and at least 1


class Fold(NamedTuple):
    train: Matrix
    shown: SparseRows  # of the other rows
    hidden: SparseRows


# From a rank to the loss of each hidden cell.
Losses = Callable[[int], np.ndarray]


def choose_rank(matrix: Matrix, tester: Callable[[Fold], Losses], seed: int) -> int:
    """The lowest rank that the best one does not clearly beat."""
    n_rows, n_columns = matrix.shape
    testers = [tester(fold) for fold in _folds(matrix, seed) if len(fold.hidden)]
    n_training_rows = n_rows - math.ceil(n_rows / _N_FOLDS)
    most = min(n_training_rows - 1, n_columns - 1, MOST_COMPONENTS)
    if not testers or most <= 1:
        return 1

    def test(rank: int) -> None:
        losses[rank] = np.concatenate([each(rank) for each in testers])

    losses: dict[int, np.ndarray] = {}
    best = rank = 1
    while rank <= most and sum(tried > best for tried in losses) < _PATIENCE:
        test(rank)
        if _is_clearly_lower(losses[rank], losses[best]):
            best = rank
        rank += max(1, int(_STEP_SHARE * rank))
    # The steps may have passed over a lower rank that is as good.
    while (best := lowest_sufficient(losses)) > 1 and best - 1 not in losses:
        test(best - 1)
    return best


def lowest_sufficient(losses: dict[int, np.ndarray]) -> int:
    """Of these ranks, the lowest that the best one does not clearly beat."""
    best = min(losses.values(), key=np.mean)
    return min(rank for rank, own in losses.items() if not _is_clearly_lower(best, own))


def _is_clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    gains = others - losses
    chance = gains.std() / math.sqrt(len(gains))
    return bool(gains.mean() > max(chance, _LEAST_GAIN * others.mean()))


def _folds(matrix: Matrix, seed: int) -> Iterator[Fold]:
    n_rows, n_columns = matrix.shape
    rng = np.random.default_rng(seed)
    order = rng.permutation(n_rows)
    row_cells = len(matrix.observed) / n_rows if matrix.has_gaps else n_columns
    n_tested = min(
        math.ceil(n_rows / _N_FOLDS), math.ceil(_MOST_TESTED_CELLS / row_cells)
    )
    part_cells = n_tested * row_cells / _N_PARTS
    n_folds = min(math.ceil(_FOLDS_CELLS / part_cells), _N_FOLDS)
    n_copies = min(math.ceil(_PARTS_CELLS / (n_folds * part_cells)), _N_PARTS)
    for start in range(0, n_rows, n_tested)[:n_folds]:
        tested = np.sort(order[start : start + n_tested])
        train = matrix.take_rows(np.setdiff1d(order, tested))
        # Each copy of the tested rows hides another part of their cells.
        entries = matrix.take_rows(np.tile(tested, n_copies)).observed
        parts = rng.integers(_N_PARTS, size=len(entries) // n_copies)
        is_hidden = (parts == np.arange(n_copies)[:, None]).ravel()
        if len(train.values) and not np.isnan(train.values).all():
            yield Fold(train, entries.select(~is_hidden), entries.select(is_hidden))
