import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mcfast


@pytest.mark.parametrize("n_items", [280, 1500])
def test_a_long_diverse_list_starts_as_a_short_one_and_repeats_nothing(n_items):
    rng = np.random.default_rng(0)
    users, items = rng.integers(300, size=4 * n_items), np.arange(4 * n_items) % n_items
    model = mcfast.ImplicitALS(4, tol=0, max_iter=3).fit(mcfast.Ratings(users, items))
    long, unseen = (
        model.recommend(0, n=2000, diversity=0.5),
        np.setdiff1d(items, items[users == 0]),
    )
    assert_array_equal(np.sort(long["item"]), unseen)
    assert_array_equal(
        long["score"],
        model.recommend(0, n=2000).set_index("item")["score"][long["item"]],
    )
    if n_items < 1000:  # then both lists scale the same candidates' scores
        assert_array_equal(
            long["item"][:100], model.recommend(0, n=100, diversity=0.5)["item"]
        )
