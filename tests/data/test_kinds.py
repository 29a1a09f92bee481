"""Data is taken for what it is, in whatever form it comes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import mcfast
from mcfast import Ratings
from mcfast.data.inputs import as_ratings

N = 2000
RNG = np.random.default_rng(0)
USERS, ITEMS = np.divmod(RNG.choice(200 * 150, N, replace=False), 150)
STARS = RNG.choice(5, N, p=[0.06, 0.11, 0.27, 0.34, 0.22]) + 1.0
JOKES = RNG.uniform(-10, 10, N).round(2)
PLAYS = np.ceil(RNG.lognormal(3, 1.5, N))


def frame_of(values, name="value"):
    return pd.DataFrame({"user": USERS, "item": ITEMS, name: values})


def with_some(values, code, every):
    return np.where(np.arange(N) % every == 7 % every, code, values)


KINDS = {
    "ones": (np.ones(N), "counts"),
    "plays": (PLAYS, "counts"),
    "clicks": (RNG.geometric(0.7, N), "counts"),
    "visits": (RNG.geometric(0.25, N), "counts"),
    "clicks and one robot": (with_some(RNG.geometric(0.7, N), 500, N), "counts"),
    "stars": (STARS, "ratings"),
    "stars, mostly one": (RNG.choice(5, N, p=[0.5, 0.2, 0.1, 0.1, 0.1]) + 1, "ratings"),
    "an unused step": (np.where(STARS == 2, 1, STARS), "ratings"),
    "many zeros": (with_some(STARS + 5, 0, 2), "ratings"),
    "likes": (STARS > 3, "ratings"),
    "thumbs": (RNG.choice([-1, 1, 2], N), "ratings"),
    "agreement": (RNG.choice([-3, -2, -1, 1, 2, 3], N), "ratings"),
    "weights of events": (RNG.choice([1, 3, 10], N), "ratings"),
    "points": (RNG.choice([1, 2, 3, 4, 5, 6, 7, 8, 10, 12], N), "ratings"),
    "percentages": (RNG.integers(0, 101, N), "ratings"),
    "rounded measurements": (RNG.normal(4.5, 1.5, N).round(), "ratings"),
    "one wild measurement": (with_some(JOKES, 9999, N), "ratings"),
    "amounts": (PLAYS + 0.25, "ratings"),
}


@pytest.mark.parametrize(("values", "kind"), KINDS.values(), ids=KINDS)
def test_every_form_gives_the_same_kind(tmp_path, values, kind):
    frame, array = frame_of(values.astype(float)), np.full((200, 150), np.nan)
    array[USERS, ITEMS] = values
    frame.to_csv(tmp_path / "a.csv", index=False, header=False)
    forms = [
        frame,
        array,
        scipy.sparse.coo_array((values, (USERS, ITEMS))),
        mcfast.read_ratings(tmp_path / "a.csv"),
    ]
    assert [as_ratings(form).kind for form in forms] == [kind] * 4


@pytest.mark.parametrize(
    "name", ["plays", "Clicks", "Quantity", "views", "play_count", "listenCount"]
)
def test_a_name_shows_counts_and_the_caller_has_the_last_word(tmp_path, name):
    (frame := frame_of(STARS, name)).to_csv(path := tmp_path / "a.csv", index=False)
    for read, data in ((Ratings.from_frame, frame), (mcfast.read_ratings, path)):
        assert read(data).kind == "counts" and name in read(data).kind_reason
        assert (
            read(data, kind="ratings").kind
            == read(data, scale=(1, 5)).kind
            == "ratings"
        )


def test_amounts_and_full_matrices_are_not_counts():
    assert (
        Ratings.from_frame(frame_of(PLAYS, "total_spend"), value="total_spend").kind
        == "ratings"
    )
    assert as_ratings(PLAYS.reshape(50, 40)).kind == "ratings"


def test_ones_get_a_model_of_counts():
    clicks = pd.DataFrame(
        {"user": USERS, "item": USERS % 4 + 4 * (ITEMS % 20), "rating": 1}
    )
    lists = mcfast.fit(clicks).recommend(n=3)
    assert (lists.item % 4 == lists.user % 4).mean() > 0.8


STRAYS = [
    (STARS, 9999, N),
    (STARS, 44, N),
    (STARS, 9, 10),
    (STARS, -1, 5),
    (STARS / 2, 99, 2),
    (2 * STARS - RNG.integers(2, size=N), -1, 5),
    (RNG.integers(0, 11, N), -1, 20),
    (RNG.integers(0, 11, N), -99, N),
    (RNG.integers(0, 101, N), 999, N),
    (STARS > 3, 99, 10),
    (JOKES, 99, 2),
    (JOKES + 10, -200, 50),
]


@pytest.mark.parametrize("name", ["rating", "value"])
@pytest.mark.parametrize(("values", "code", "every"), STRAYS)
def test_a_code_or_typo_is_named(values, code, every, name):
    frame = frame_of(dirty := with_some(values, code, every), name)
    with pytest.raises(
        ValueError, match=f"row {7 % every} .*value {code} .*missing={code}.*scale="
    ):
        mcfast.fit(frame)
    assert (
        Ratings.from_frame(frame, missing=code).values.tolist()
        == dirty[dirty != code].tolist()
    )
    assert (
        len(Ratings.from_frame(frame, scale=(-200, 9999)))
        == len(Ratings.from_frame(frame, weight=dirty != code))
        == N
    )


def test_several_codes_in_words_and_in_matrices():
    dirty = with_some(with_some(STARS, 98, 9), -9, 10)
    with pytest.raises(ValueError, match="others, 1 to 5"):
        as_ratings(frame_of(dirty))
    assert (
        Ratings.from_matrix(dirty.reshape(50, 40), missing=[98, -9]).values.max() == 5
    )
    assert mcfast.fit(frame_of(dirty), "baseline", missing=[98, -9]).scale_ == (1, 5)
    assert Ratings(
        [1, 2, 3], [1, 1, 1], [4, "unrated", "99"], missing=["unrated", 99]
    ).values.tolist() == [4]
    answers = pd.Categorical(
        ["no", "unsure", "yes"], ["no", "unsure", "yes"], ordered=True
    )
    assert Ratings([1, 2, 3], [1, 1, 1], answers, missing="unsure").values.tolist() == [
        1,
        2,
    ]


def test_a_column_in_other_units_is_no_code():
    assert (
        len(
            Ratings.from_matrix(
                np.column_stack([STARS.reshape(50, 40), np.full(50, 2024)])
            )
        )
        == N + 50
    )


def test_new_values_are_judged_by_the_old_scale():
    model = mcfast.Baseline().fit(frame_of(STARS))
    for code in (9999, -1):
        with pytest.raises(ValueError, match=f"value {code} .*missing="):
            model.update(frame_of(code)[:1])
        with pytest.raises(ValueError, match=f"value {code} "):
            model.recommend_for({3: code})
    assert model.update(frame_of(with_some(6, 99, 2))[:4], missing=99).scale_ == (1, 6)


@pytest.mark.parametrize("name", ["rating", "plays"])
def test_a_model_of_ratings_takes_what_alone_would_be_counts(tmp_path, name):
    ones, model = frame_of(1, name)[:50], mcfast.Baseline().fit(frame_of(STARS)[50:])
    ones.to_csv(tmp_path / "a.csv", index=False)
    errors = model.predict(ones.user, ones.item) - 1
    for data in (
        ones,
        as_ratings(ones),
        mcfast.read_ratings(tmp_path / "a.csv", like=model),
    ):
        assert mcfast.evaluate(model, data, allow_training_pairs=True)[
            "rmse"
        ] == pytest.approx(np.mean(errors**2) ** 0.5)
        assert len(model.recommend_for(data, n=1)) == ones.user.nunique()
        updated = mcfast.Baseline().fit(frame_of(STARS)).update(data).fitted.ratings
        assert (updated.kind, updated.values.sum()) == (
            "ratings",
            STARS[50:].sum() + 50,
        )
    for data in (ones[["user", "item"]], as_ratings(pd.concat([ones, ones]))):
        with pytest.raises(ValueError, match="holds ratings"):
            model.update(data)


@pytest.mark.parametrize("n_columns", [2, 3, 4])
def test_rows_of_ids_are_not_a_matrix(n_columns):
    rows = np.column_stack([USERS, ITEMS, STARS, 1.6e9 + np.arange(N)])[:, :n_columns]
    for data in (rows, rows.tolist(), np.tile(rows, (3, 1)), tuple(rows.T)):
        with pytest.raises(ValueError, match=r"pass Ratings\(X"):
            as_ratings(data)
    assert as_ratings(STARS.reshape(-1, 2 * n_columns - 4 or 5)).n_users > 100


@pytest.mark.parametrize("name", ["id", "movieId", "film_nr", 0])
def test_features_are_matched_by_the_column_that_holds_the_ids(name):
    ratings, ids = frame_of(STARS).assign(item=2 * ITEMS + 1), 2 * np.arange(150) + 1
    films = pd.DataFrame({name: ids, "genre": np.where(ids % 3, "drama", "horror")})

    def fit(features):
        return mcfast.BayesianMF(rank=2, max_iter=2, tol=0).fit(
            ratings, item_features=features
        )

    expected = fit(films.set_index(name)).to_dense()
    for features in (films, films.sample(frac=1, random_state=0)):
        np.testing.assert_array_equal(fit(features).to_dense(), expected)
    with pytest.raises(ValueError, match="only row numbers"):
        fit(films[["genre"]])


@pytest.mark.parametrize("times", [1.5e9, 1.5e12, 1.5e15, 1.5e18, 20240101, 45_000, 0])
def test_times_mean_the_same_in_a_frame_and_a_file(tmp_path, times):
    frame = frame_of(STARS)[:20].assign(
        date=int(times) + np.arange(20) * max(1, int(times // 1e9))
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    seconds = as_ratings(frame).times
    np.testing.assert_array_equal(
        mcfast.read_ratings(tmp_path / "a.csv").times, seconds
    )
    assert times == 0 or 1.4e9 < seconds[0] < 1.8e9
