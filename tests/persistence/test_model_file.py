import copy
import datetime
import functools
import uuid

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from all_models import FOR_COUNTS
from numpy.testing import assert_array_equal
from samples import stars
from saved.specimens import N_USERS, NAMES, specimen

import mcfast
from mcfast.persistence.archive import read_archive, write_archive


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "model"
    mcfast.ALS(rank=2).fit(stars(shape=(12, 8))).save(path)
    return path


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "é\0"],
        [1, "1", 2.5],
        [b"a", b"\xff", b"c"],
        [2**64 + 1, 3, -1],
        [(1, "a"), (1, "b"), (2, "a")],
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        [datetime.time(hour) for hour in (1, 2, 3)],
        pd.period_range("2020", periods=3, freq="M"),
        pd.interval_range(0, 3),
        [uuid.UUID(int=k) for k in range(3)],
    ],
)
def test_ids_of_any_kind_survive(ids, tmp_path):
    model = mcfast.Baseline().fit(mcfast.Ratings(ids, [1, 2, 3], [1.0, 2.5, 5.0]))
    model.save(tmp_path / "model")
    assert_array_equal(
        mcfast.load(tmp_path / "model").predict(ids, 1, unknown="raise"),
        model.predict(ids, 1),
    )


def test_without_ratings_lists_never_silently_include_seen_items(saved, tmp_path):
    mcfast.load(saved).save(tmp_path / "bare", keep_ratings=False)
    assert read_archive(tmp_path / "bare")["ratings"] is None
    bare = mcfast.load(tmp_path / "bare")
    with pytest.raises(ValueError, match="keep_ratings"):
        bare.recommend()
    assert len(bare.recommend(0, n=8, exclude_seen=False)) == 8


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        ("model", "class", lambda _: "Future", "Future"),
        ("scorer/users", "rows", lambda factors: factors[1:], "disagree"),
        ("scorer/items", "rows", lambda factors: factors[:, :1], "disagree"),
        ("scorer/items", "biases", lambda biases: biases * np.nan, "not finite"),
        ("scorer", "type", lambda _: "future", "unknown type"),
        ("items", "ids", lambda ids: ids * 0, "distinct"),
        ("ratings", "indices", lambda indices: indices + 1, "out of range"),
        ("ratings", "indptr", lambda indptr: indptr[::-1].copy(), "out of range"),
        ("ratings", "values", lambda values: values[1:], "disagree"),
        ("ratings", "scale", lambda _: (5, 1), "/ratings/scale"),
        (None, "scale_", lambda _: (1, "5"), "/scale"),
        ("scorer", "offset", lambda _: np.inf, "/offset"),
        ("scorer", "unit_", lambda _: 0.0, "unit_ must be a number > 0"),
        ("scorer", "bias_reg_", lambda _: (1.0, -1.0), "bias_reg_"),
        (None, "history_", lambda _: 3, "history_"),
        (
            "model",
            "params",
            lambda params: params | {"n_jobs": "all"},
            "cannot load .* n_jobs must be",
        ),
    ],
)
def test_inconsistent_files_are_refused(saved, tmp_path, part, name, change, message):
    tree = read_archive(saved)
    branch = functools.reduce(dict.get, part.split("/") if part else (), tree)
    branch[name] = change(branch[name])
    write_archive(tmp_path / "bad", tree)
    with pytest.raises(ValueError, match=message):
        mcfast.load(tmp_path / "bad")


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def disk_full(stream, **_):
        stream.write(b"half")
        raise OSError("No space left on device")

    (target := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="No space"):
        mcfast.load(saved).save(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_kernel_refit_saved_without_ratings_does_not_give_them_away(tmp_path):
    """Its supports are the items that each user rated, and its coefficients are a
    linear map of the values.
    """
    model = mcfast.KernelRefit(mcfast.ALS(rank=2)).fit(stars())
    model.save(tmp_path / "bare", keep_ratings=False)
    assert not any(
        extra.any()
        for extra in read_archive(tmp_path / "bare")["scorer"]["regressions"].values()
    )
    bare = mcfast.load(tmp_path / "bare")
    for call in (
        lambda: bare.predict(0, 0),
        bare.to_dense,
        lambda: bare.recommend(0, exclude_seen=False),
    ):
        with pytest.raises(ValueError, match="keep_ratings=False"):
            call()
    assert bare.predict(999, 0) == model.predict(999, 0)
    assert model.fitted.scorer.regressions.coefficients.any()


def test_a_parameter_that_load_would_refuse_is_not_saved(saved, tmp_path):
    with pytest.raises(ValueError, match="rank must be"):
        mcfast.load(saved).set_params(rank=-1).save(tmp_path / "model")


@pytest.mark.parametrize("name", NAMES)
def test_parameters_set_after_the_fit_cannot_disagree_with_its_arrays(name):
    model, history = copy.deepcopy(specimen(name)), {100: 4, 103: 2}
    expected = model.recommend_for(history)
    sizes = {"rank": 40, "hidden": 40, "feature_rank": 40, "dtype": "float64"}
    model.set_params(
        **{key: sizes[key] for key in sizes.keys() & model.get_params(deep=False)}
    )
    assert model.recommend_for(history).equals(expected)
    types = model.event_types_ and ["view", "buy"]
    model.update(mcfast.Ratings(["new", "u00"], [100, 999], [4.0, 2.0], event=types))
    assert np.isfinite(model.to_dense()).all()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_seeds_a_fit_and_is_left_out_of_the_file(make, tmp_path):
    first, again, other = (
        mcfast.SGD(2, max_iter=2, tol=0, random_state=make(seed)).fit(stars())
        for seed in (0, 0, 1)
    )
    assert_array_equal(first.to_dense(), again.to_dense())
    assert not np.array_equal(first.to_dense(), other.to_dense())
    first.save(tmp_path / "model")
    assert mcfast.load(tmp_path / "model").random_state is None


def test_what_load_could_not_rebuild_is_not_saved(tmp_path):
    class Mine(mcfast.Baseline):
        pass

    with pytest.raises(TypeError, match="Mine is not one"):
        Mine().fit(stars()).save(tmp_path / "model")
    with pytest.raises(TypeError, match="no place for the type frozenset"):
        mcfast.Baseline().fit(mcfast.Ratings([frozenset("a")], [1], [3])).save(
            tmp_path / "model"
        )
    assert not list(tmp_path.iterdir())


def test_an_archive_holds_series_and_sparse_matrices(tmp_path):
    matrix = scipy.sparse.csr_array(np.eye(3, 4))
    write_archive(
        tmp_path / "archive", {"series": pd.Series([1.5, 2]), "matrix": matrix}
    )
    tree = read_archive(tmp_path / "archive")
    assert_array_equal(tree["series"], [1.5, 2])
    assert_array_equal(tree["matrix"].toarray(), matrix.toarray())


def arrays_of(tree):
    """But for a network's `centres`, one for each signal, of which there may be as many
    as users.
    """
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from () if key == "centres" else arrays_of(branch)
    elif isinstance(tree, np.ndarray):
        yield tree


@pytest.mark.parametrize("name", NAMES)
def test_a_file_without_users_holds_none_and_serves_new_ones(name, tmp_path):
    model, history = specimen(name), {100: 4, 103: 2}
    model.save(tmp_path / "model", keep_users=False)
    for array in arrays_of(read_archive(tmp_path / "model")):
        assert N_USERS not in array.shape and "u07" not in array.ravel().tolist()
    shared = mcfast.load(tmp_path / "model")
    assert len(shared.user_ids_) == len(shared.recommend(exclude_seen=False)) == 0
    if "counts" in name or name.partition("-")[0] in FOR_COUNTS:
        # In so little data, rare items and links are many, and they are gone.
        n_users = model.fitted.entries.column_counts
        assert set(model.item_ids_[n_users >= 5]) <= set(shared.item_ids_)
        assert len(shared.recommend_for(history, n=3, unknown="ignore")) == 3
        return
    assert shared.predict("u07", 100) == pytest.approx(model.predict("nobody", 100))
    pd.testing.assert_frame_equal(
        shared.recommend_for(history), model.recommend_for(history), atol=1e-6
    )
    if name != "Baseline":
        pd.testing.assert_frame_equal(
            shared.similar_items(100), model.similar_items(100)
        )


def test_a_file_without_ratings_does_not_point_to_what_a_user_rated(tmp_path):
    mcfast.BayesianMF().fit(stars()).save(tmp_path / "model", keep_ratings=False)
    assert not read_archive(tmp_path / "model")["scorer"]["users"]["pattern"].any()
