"""What cannot fit in memory is refused at once, with its size; what is large and sparse
never becomes dense.
"""

import numpy as np
import pytest
import scipy.sparse
from all_models import (
    NAMES,
    WITH_RANK,
    every_model,
    taken_by,
)
from samples import stars

import mcfast
from mcfast import _checks
from mcfast.models.registry import model_class

MILLION = 10**6
SIZE = r"would need [\d,.]+ GB, and this machine has 16.0 GB"
SMALL = stars(shape=(30, 20))
# Any product of a row and a column number in 32 bits would wrap in the far corner.
SIDE = 70_000
CORNER = scipy.sparse.coo_array(
    (SMALL.values, (SIDE - 30 + SMALL.users, SIDE - 20 + SMALL.items)),
    shape=(SIDE, SIDE),
)


def diagonal(n, size=None):
    places = np.arange(n)
    return scipy.sparse.coo_array(
        (1.0 + places % 5, (places, places)), shape=(size or n,) * 2
    )


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(_checks, "memory_limit", lambda: 16e9)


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


@every_model
def test_too_many_rows_are_refused_by_every_model(name, monkeypatch):
    ratings = mcfast.Ratings.from_matrix(diagonal(3, MILLION))
    monkeypatch.setattr(_checks, "memory_limit", lambda: 2e8)
    with pytest.raises(MemoryError, match="for 1,000,000 users and 1,000,000 items"):
        mcfast.fit(ratings, name)


def test_answers_of_a_million_squared_are_refused():
    model = mcfast.Baseline().fit(diagonal(3, MILLION))
    for request in (
        model.to_dense,
        lambda: model.recommend(n=MILLION),
        lambda: mcfast.complete(diagonal(3, MILLION)),
    ):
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
    monkeypatch.setattr(
        _checks,
        "_CONTAINER_LIMITS",
        [tmp_path / name for name in ("none", "some", "absent")],
    )
    with pytest.raises(MemoryError, match=r"this machine has 0\.5 GB"):
        _checks.check_memory(6e8, "this")


# Which refuses such a catalogue.
@pytest.mark.parametrize("name", [name for name in NAMES if name != "EASE"])
def test_a_matrix_of_more_than_two_to_the_32_cells_is_served_but_never_made_dense(name):
    model = mcfast.fit(
        CORNER,
        name,
        **taken_by(
            name,
            rank=2,
            reg=1.0,
            max_iter=1,
            tol=0,
            base=mcfast.ALS(2, max_iter=1, tol=0),
        ),
    )
    assert model.fitted.ratings.by_user.indptr.dtype == np.int64
    seen = CORNER.col[CORNER.row == SIDE - 1]
    assert set(model.recommend(SIDE - 1, 20, items=CORNER.col)["item"]) == set(
        CORNER.col
    ) - set(seen)
    with pytest.raises(MemoryError, match=SIZE):
        model.to_dense()


def test_cells_past_two_to_the_32_keep_their_places():
    model = mcfast.ALS(4, reg=0.01, max_iter=5, tol=0).fit(CORNER)
    assert np.abs(model.predict(CORNER.row, CORNER.col) - CORNER.data).mean() < 0.4
    model.update(mcfast.Ratings([SIDE - 1], [SIDE - 1], [1.0]))
    assert model.fitted.ratings.to_sparse()[SIDE - 1, SIDE - 1] == 1
