"""What cannot fit in memory is refused at once, with its size; what is large and sparse never becomes dense."""

import numpy as np
import pytest
import scipy.sparse
from samples import stars

import mcfast
from mcfast import _checks
from mcfast.models import model_class, model_names

MILLION = 10**6
SIZE = r"would need [\d,.]+ GB, and this machine has 16.0 GB"
WITH_RANK = [name for name in model_names() if "rank" in model_class(name)().get_params()]
SMALL = stars(shape=(30, 20))


def diagonal(n, size=None):
    places = np.arange(n)
    return scipy.sparse.coo_array((1.0 + places % 5, (places, places)), shape=(size or n,) * 2)


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(_checks, "_memory", lambda: 16e9)


@pytest.mark.parametrize("name", WITH_RANK)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_rank_of_a_million_is_refused_unless_it_is_a_cap(name):
    if model_class(name)._rank_is_cap:
        assert mcfast.fit(SMALL, name, rank=MILLION, max_iter=2).rank_ <= 32
    else:
        with pytest.raises(MemoryError, match=f"at rank 1,000,000 {SIZE}"):
            mcfast.fit(SMALL, name, rank=MILLION)


@pytest.mark.parametrize("name", ["ImputedSVD", "LMaFit", "BoxLowRank"])
def test_models_that_start_at_their_cap_refuse_one_that_cannot_fit(name):
    with pytest.raises(MemoryError, match=SIZE):
        mcfast.fit(diagonal(100, 100_000), name, rank=MILLION)


@pytest.mark.parametrize("name", model_names())
def test_too_many_rows_are_refused_by_every_model(name, monkeypatch):
    ratings = mcfast.Ratings.from_matrix(diagonal(3, MILLION))
    monkeypatch.setattr(_checks, "_memory", lambda: 2e8)
    with pytest.raises(MemoryError, match="for 1,000,000 users and 1,000,000 items"):
        mcfast.fit(ratings, name)


def test_answers_of_a_million_squared_are_refused():
    model = mcfast.Baseline().fit(diagonal(3, MILLION))
    for request in (model.to_dense, lambda: model.recommend(n=MILLION), lambda: mcfast.complete(diagonal(3, MILLION))):
        with pytest.raises(MemoryError, match=SIZE):
            request()


def test_other_sizes_are_refused():
    with pytest.raises(MemoryError, match=SIZE):
        mcfast.fit(diagonal(3, 2 * 10**9))
    with pytest.raises(ValueError, match="at most 2,147,483,646 rows"):
        mcfast.fit(diagonal(3, 10**12))
    with pytest.raises(MemoryError, match=SIZE):
        mcfast.NeuralSVD(hidden=10**10).fit(stars())


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.undo()
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "some").write_text("500000000\n")
    monkeypatch.setattr(_checks, "_CONTAINER_LIMITS", [tmp_path / name for name in ("none", "some", "absent")])
    with pytest.raises(MemoryError, match=r"this machine has 0\.5 GB"):
        _checks.check_memory(6e8, "this")


def test_cells_past_two_to_the_32_keep_their_places():
    """Any product of a row and a column number in 32 bits would wrap here."""
    corner, size = stars(shape=(30, 20)), 70_000
    users, items = size - 30 + corner.users, size - 20 + corner.items
    matrix = scipy.sparse.coo_array((corner.values, (users, items)), shape=(size, size))
    model = mcfast.ALS(4, reg=0.01, max_iter=5, tol=0).fit(matrix)
    assert np.abs(model.predict(users, items) - corner.values).mean() < 0.4
    assert not set(model.recommend(size - 1, n=20)["item"]) & set(items[users == size - 1])
    model.update(mcfast.Ratings([size - 1], [size - 1], [1.0]))
    assert model.fitted.ratings.to_sparse()[size - 1, size - 1] == 1
