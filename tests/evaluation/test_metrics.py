import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import count_triples, star_triples, stars
from scipy.spatial.distance import pdist
from sklearn.model_selection import GridSearchCV, KFold

import mcfast
from mcfast import Baseline, Ratings


def by_the_book(model, test, n, **options):
    wanted = test.to_frame().groupby("user")["item"].apply(set)
    lists = model.recommend(wanted.index.to_numpy(), n, **options)
    rows = []
    for user, relevant in wanted.items():
        places = [
            k + 1
            for k, item in enumerate(lists["item"][lists["user"] == user])
            if item in relevant
        ]
        reachable = min(n, len(relevant))
        rows.append(
            {
                "precision": len(places) / n,
                "recall": len(places) / len(relevant),
                "ndcg": sum(1 / math.log2(1 + k) for k in places)
                / sum(1 / math.log2(2 + k) for k in range(reachable)),
                "map": sum((j + 1) / k for j, k in enumerate(places)) / reachable,
                "hit_rate": bool(places),
            }
        )
    means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    factors = dict(zip(model.item_ids_, model.item_factors_, strict=True))
    distances = [
        pdist([factors[item] for item in items], "cosine")
        for _, items in lists.groupby("user")["item"]
    ]
    if model.rank_ > 1:
        means["diversity"] = np.mean([each.mean() for each in distances if len(each)])
    if len(lists):
        shares = model.fitted.ratings.to_frame()["item"].value_counts() / len(
            model.user_ids_
        )
        means["novelty"] = -np.log2(shares[lists["item"]]).mean()
    return means | {"coverage": lists["item"].nunique() / len(model.item_ids_)}


@given(
    st.integers(0, 1000),
    st.sampled_from([1, 3, 40]),
    st.sampled_from(["baseline", "nan"]),
    st.booleans(),
)
def test_measures_follow_their_definitions(seed, n, unknown, exclude_seen):
    rng = np.random.default_rng(seed)
    train = Ratings(rng.integers(8, size=40), rng.integers(12, size=40))
    # With unknown ids and pairs already seen.
    test = Ratings(rng.integers(10, size=30), rng.integers(14, size=30))
    model, options = (
        mcfast.fit(train, "popular"),
        {"unknown": unknown, "exclude_seen": exclude_seen},
    )
    measured = mcfast.evaluate(model, test, n, allow_training_pairs=True, **options)
    assert measured == pytest.approx(by_the_book(model, test, n, **options))


def test_a_user_who_gets_no_list_counts():
    model = mcfast.fit(Ratings(["all", "all", "one"], ["a", "b", "a"]), "popular")
    assert mcfast.evaluate(model, Ratings(["all", "one"], ["a", "b"]))["ndcg"] == 0.5


def test_weights_weigh_users_and_zeros_are_not_relevant():
    model = mcfast.fit(
        Ratings([1, 2, 3, 3, 4, 4, 4], ["a", "a", "a", "b", "a", "b", "c"]), "popular"
    )
    test = Ratings(
        [1, 2, 2, 3],
        ["b", "c", "b", "c"],
        [1, 1, 0, 1],
        weight=[3, 1, 1, 0],
        kind="counts",
    )
    assert mcfast.evaluate(model, test, n=1)["hit_rate"] == 0.75


def test_a_model_of_ratings_gets_errors_and_lists():
    train, test = stars().split(0.3)
    model = mcfast.fit(train, "als")
    liked = test.select(test.by_user.values >= 4)
    expected = mcfast.evaluate(model, test) | by_the_book(model, liked, 5)
    assert mcfast.evaluate(model, test, n=5, threshold=4) == pytest.approx(expected)
    for options, message in (
        ({"threshold": 4}, "pass n"),
        ({"n": 5, "threshold": 9}, "nothing"),
        ({"n": 0}, "n must"),
    ):
        with pytest.raises(ValueError, match=message):
            mcfast.evaluate(model, test, **options)


def test_mostly_unknown_pairs_are_refused():
    with pytest.raises(ValueError, match="unknown to the model"):
        mcfast.evaluate(
            mcfast.fit(Ratings([1, 2], [1, 2]), "popular"), Ratings([7, 8], [1, 2])
        )


def test_grid_search_on_counts_maximises_ndcg():
    users, items, counts = count_triples()
    search = GridSearchCV(
        mcfast.ImplicitALS(),
        {"rank": [1, 4]},
        cv=KFold(3, shuffle=True, random_state=0),
    )
    assert search.fit(np.column_stack([users, items]), counts).best_params_ == {
        "rank": 4
    }
    assert 0.5 < search.best_score_ <= 1


def test_scoring_mostly_unknown_pairs_is_refused():
    users, items, values = star_triples()
    model, strangers = Baseline().fit(stars()), Ratings(users + 120, items, values)
    with pytest.raises(ValueError, match="unknown to the model"):
        mcfast.evaluate(model, strangers)
    assert mcfast.evaluate(model, strangers, unknown="baseline")["rmse"] > 0
