import numpy as np
import pytest

from mcfast.models.implicit import penalty_search
from mcfast.solvers.loop import Loop, Sweep


def search(ndcgs, at_full_rank=True):
    """The number of sweeps made, the best one's place, and the penalty, where it halves
    from 64.
    """
    sweeps = (Sweep(ndcg, np.inf, {"reg": 64 / 2**k}) for k, ndcg in enumerate(ndcgs))
    history = (
        Loop("", 100, 1e-4).run(penalty_search.judged(sweeps, float, 1e-4)).history
    )
    return len(history), *penalty_search.chosen(history, at_full_rank)


@pytest.mark.parametrize(
    ("later", "at_full_rank"), [([0.49, 0.4], True), ([0.5, 0.5], False)]
)
def test_the_penalty_follows_from_where_the_ndcg_nears_its_best(later, at_full_rank):
    # 0.495 lies three quarters of the way from 0.48 to 0.5.
    expected = penalty_search._LAG * 64 / 2**1.75
    assert search([0.1, 0.48, 0.5, *later, 0.3], at_full_rank) == (
        5,
        2,
        pytest.approx(expected),
    )


@pytest.mark.parametrize(
    ("ndcgs", "best"), [([0.1, 0.2, 0.3, 0.3, 0.3, 0.3], 2), ([0.0] * 6, 0)]
)
def test_a_plateau_ends_the_search_at_its_last_penalty(ndcgs, best):
    assert search(ndcgs) == (best + 3, best, pytest.approx(64 / 2 ** (best + 2)))
