import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples

import mcfast
from mcfast import Ratings
from mcfast.models.implicit.feature_space import Coordinates

USERS, ITEMS, COUNTS = count_triples()
KNOWN = (USERS < 100) & (ITEMS < 48)
TRAIN = Ratings(USERS[KNOWN], ITEMS[KNOWN], COUNTS[KNOWN], kind="counts")


def features(n, form):
    """Each row's group, which is its number modulo 4, in several disguises."""
    groups, rng = np.arange(n) % 4, np.random.default_rng(n)
    return {
        "labels": pd.DataFrame({"group": [f"g{group}" for group in groups]}),
        # No straight line tells them apart.
        "one number": pd.DataFrame({"year": 1990 + 5 * groups + rng.random(n)}),
        "embedding": np.random.default_rng(0).standard_normal((4, 200))[groups]
        + rng.standard_normal((n, 200)),
        "words": scipy.sparse.hstack(
            [np.eye(4)[groups], scipy.sparse.random(n, 1500, 0.002, random_state=0)]
        ).tocsr(),
    }[form]


@pytest.mark.parametrize("form", ["labels", "one number", "embedding", "words"])
def test_users_and_items_with_features_alone_find_their_group(form):
    model = mcfast.Inductive().fit(
        TRAIN, user_features=features(120, form), item_features=features(60, form)
    )
    scores = model.to_dense()
    for users, first_item in (
        (range(100), 48),
        (range(100, 120), 0),
        (range(100, 120), 48),
    ):
        best = scores[users, first_item:].argmax(axis=1)
        assert np.mean(best % 4 == np.array(users) % 4) > 0.9


def test_features_given_later_serve_as_well_and_survive_saving(tmp_path):
    table = features(60, "labels")
    mcfast.Inductive().fit(TRAIN, item_features=table).save(tmp_path / "model")
    model = mcfast.load(tmp_path / "model")
    twin = table.loc[[57]].set_axis([1000])
    assert_allclose(
        model.predict(range(100), 1000, item_features=twin),
        model.predict(range(100), 57),
        atol=1e-5,
    )


def test_a_history_of_new_items_alone_is_enough():
    model = mcfast.Inductive().fit(TRAIN, item_features=features(60, "labels"))
    for item in (56, 57, 58, 59):
        assert (model.recommend_for({item: 1}, n=5)["item"] % 4 == item % 4).all()


def test_without_features_it_is_implicit_als():
    assert_array_equal(
        mcfast.Inductive().fit(TRAIN).to_dense(),
        mcfast.ImplicitALS().fit(TRAIN).to_dense(),
    )


@pytest.mark.parametrize("sides", [("user",), ("item",), ("user", "item")])
def test_the_full_boosting_step_minimises_the_loss_along_its_line(sides):
    given = {
        f"{side}_features": features({"user": 100, "item": 48}[side], "labels")
        for side in sides
    }
    options = {
        "rank": 2,
        "confidence": "linear",
        "alpha": 1,
        "balance": 0,
        "dtype": "float64",
    }
    base = mcfast.ImplicitALS(**options).fit(TRAIN).to_dense()
    model = mcfast.Inductive(learning_rate=1, **options).fit(TRAIN, **given)
    counts, term = TRAIN.to_sparse().toarray(), model.to_dense() - base
    losses = [
        np.sum((1 + counts) * ((counts > 0) - base - share * term) ** 2)
        for share in (0, 0.99, 1, 1.01)
    ]
    assert np.argmin(losses) == 2
    form = model.fitted.scorer
    folded = model.fitted.scorer.fold_in(TRAIN.by_user, "user", form.items, 1)
    assert folded.rows.shape == form.users.rows.shape
    if "user" not in sides:
        assert (
            np.corrcoef(
                (folded.rows @ form.items.rows.T).ravel(), model.to_dense().ravel()
            )[0, 1]
            > 0.95
        )


def test_coordinates_give_a_ridge_regression_with_an_intercept():
    rng = np.random.default_rng(0)
    inputs = 5 + rng.standard_normal((50, 6))
    targets = inputs @ rng.standard_normal((6, 3)) + rng.standard_normal((50, 3))
    space = Coordinates.learn(inputs, targets)
    moments = space.of(inputs).T @ targets
    errors = targets - space.of(inputs) @ moments
    assert_allclose(errors.sum(axis=0), 0, atol=1e-9)
    penalties = inputs.T @ errors / (space.weights @ moments)
    assert_allclose(penalties, penalties[0, 0])
    assert 0 < penalties[0, 0] < 10


def test_features_that_say_nothing_do_no_harm():
    table = pd.DataFrame({"same": np.ones(48)})
    model = mcfast.Inductive().fit(TRAIN, item_features=table)
    assert (
        np.corrcoef(
            model.to_dense().ravel(), mcfast.ImplicitALS().fit(TRAIN).to_dense().ravel()
        )[0, 1]
        > 0.98
    )
