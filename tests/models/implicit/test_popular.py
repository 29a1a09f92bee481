from numpy.testing import assert_allclose
from samples import count_triples

import mcfast
from mcfast import Ratings


def test_popular_counts_users_and_not_plays():
    model = mcfast.fit(
        Ratings([1, 2, 3, 3], ["a", "a", "a", "b"], [1, 1, 1, 1000], kind="counts"),
        "popular",
    )
    assert_allclose(model.predict(1, ["a", "b", "new"]), [1, 1 / 3, 0])


def test_popular_scores_stay_shares_of_the_users_after_an_update():
    users, items, values = count_triples()
    first, late = (
        Ratings(users[part], items[part], values[part], kind="counts")
        for part in (users < 9, users >= 9)
    )
    whole = mcfast.fit(Ratings(users, items, values, kind="counts"), "popular")
    assert_allclose(
        mcfast.fit(first, "popular").update(late).to_dense(), whole.to_dense()
    )
