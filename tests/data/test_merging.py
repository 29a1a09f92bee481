import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcfast import Ratings
from mcfast.data.merging import merged

rows = st.lists(
    st.tuples(
        st.integers(0, 5), st.integers(0, 5), st.integers(1, 9), st.integers(1, 3)
    ),
    min_size=1,
)


@given(rows, rows, st.sampled_from(["ratings", "counts"]))
def test_merging_agrees_with_a_dictionary(old, new, kind):
    old, new = (
        {(user, item): rest for user, item, *rest in part} for part in (old, new)
    )
    expected = {pair: value for pair, (value, _) in old.items()}
    for pair, (value, weight) in new.items():
        expected[pair] = value * weight + (
            expected.get(pair, 0) if kind == "counts" else 0
        )
    (values, _), (more, weights) = (
        np.array(list(part.values())).T for part in (old, new)
    )
    parts = (
        Ratings(*zip(*old, strict=True), values, kind=kind),
        Ratings(*zip(*new, strict=True), more, weight=weights),
    )
    both, _ = merged(*parts)
    pairs = zip(both.users, both.items, strict=True)
    assert dict(zip(pairs, both.values * both.weights, strict=True)) == pytest.approx(
        expected
    )


def test_counts_that_add_up_keep_the_later_time():
    old, new = (Ratings([1, 1], [1, 2], time=times) for times in ([5, 9], [7, 3]))
    assert merged(old, new)[0].times.tolist() == [7, 9]
