"""`warm_start=True` goes on from the last fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples, stars

import mcfast
from mcfast import Ratings


def test_a_last_fit_with_no_factors_does_not_hold_back_the_next():
    rng = np.random.default_rng(1)
    noise = np.where(rng.random((400, 400)) < 0.01, rng.normal(size=(400, 400)), np.nan)
    model = mcfast.ALS(warm_start=True).fit(noise)
    assert not model.item_factors_.any()
    assert_array_equal(
        model.fit(stars()).to_dense(), mcfast.ALS().fit(stars()).to_dense()
    )


def test_implicit_als_goes_on_where_it_stopped_and_takes_new_ids():
    users, items, values = count_triples()
    counts, options = (
        Ratings(users, items, values, kind="counts"),
        {"rank": 4, "tol": 0, "dtype": "float64"},
    )
    model = (
        mcfast.ImplicitALS(max_iter=2, warm_start=True, **options)
        .fit(counts)
        .fit(counts)
    )
    assert_allclose(
        model.to_dense(),
        mcfast.ImplicitALS(max_iter=4, **options).fit(counts).to_dense(),
        atol=1e-9,
    )
    model.set_params(rank=6).fit(Ratings(users + 5, items + 5, values, kind="counts"))
    assert model.item_factors_.all()


@pytest.mark.parametrize("unit", [1, 1000])
def test_svdpp_keeps_its_implicit_factors(unit):
    ratings = Ratings(stars().users, stars().items, unit * stars().values)
    model = mcfast.SVDpp(rank=4, warm_start=True).fit(ratings)
    before = model.implicit_factors_
    model.set_params(max_iter=1, tol=0, learning_rate=1e-6).fit(ratings)
    assert np.linalg.norm(model.implicit_factors_ - before) < 0.05 * np.linalg.norm(
        before
    )
    assert model.set_params(rank=6).fit(ratings).implicit_factors_.shape == (60, 6)
