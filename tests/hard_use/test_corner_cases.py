"""Options that are each ordinary, in combinations that are easy to get wrong."""

import numpy as np
import pytest

import mcfast
from mcfast.data.synthetic import skewed_ratings
from mcfast.models.spectral.trial import Trial


@pytest.mark.parametrize(
    ("sep", "cells", "missing", "kept"),
    [
        (";", "1 1.000 2,5 1000", "1.000", [1, 2.5]),
        (";", "1 1.000 2", "1.000", [1, 2]),
        ("\t", "1 1,000 2.5 1000.0", "1,000", [1, 2.5]),
        (";", "1.125 1,125 2,5", 1.125, [1125, 2.5]),
        (";", "1 -9,90 2,5", "-9.9", [1, 2.5]),
        ("\t", "1 -9.90 2.5", "-9,9", [1, 2.5]),
        (",", "1 99.0 skip 2", ["99", "Skip"], [1, 2]),
    ],
)
def test_a_missing_code_drops_its_own_value_and_no_other(tmp_path, sep, cells, missing, kept):
    rows = [("user", "item", "rating"), *((str(k), "7", cell) for k, cell in enumerate(cells.split()))]
    path = tmp_path / "ratings.csv"
    path.write_text("\n".join(map(sep.join, rows)))
    assert mcfast.read_ratings(path, missing=missing).values.tolist() == kept


def test_imputed_svd_updates_as_if_ratings_of_no_weight_were_absent():
    rng = np.random.default_rng(0)
    matrix, counted = rng.normal(size=(30, 20)), rng.random((30, 20)) < 0.7
    news = mcfast.Ratings([1, 30], [20, 2], [4.0, 2.0])
    masked = mcfast.ImputedSVD(3).fit(mcfast.Ratings.from_matrix(matrix, weight=counted))
    plain = mcfast.ImputedSVD(3).fit(np.where(counted, matrix, np.nan))
    np.testing.assert_allclose(masked.update(news).to_dense(), plain.update(news).to_dense(), atol=1e-4)


def test_a_trial_ends_when_a_cap_rules_out_a_match(monkeypatch):
    steps, sweeps = [], Trial.sweeps
    monkeypatch.setattr(Trial, "sweeps", lambda *given: (steps.append(sweep) or sweep for sweep in sweeps(*given)))
    model = mcfast.MinNuclearNorm(rank=2, max_iter=2000).fit(mcfast.Ratings(*skewed_ratings(200, 200, 5000)))
    assert model.stopped_early_
    assert 0 < len(steps) < 500


@pytest.mark.parametrize("model", ["SVT", "LMaFit", "MinRank", "MinNuclearNorm"])
@pytest.mark.parametrize("mean", [300, 1e5])
def test_a_large_mean_does_not_pass_for_a_fit(model, mean):
    rng = np.random.default_rng(0)
    whole = mean + rng.normal(size=(100, 2)) @ rng.normal(size=(2, 80))
    fitted = mcfast.fit(np.where(rng.random(whole.shape) < 0.5, whole, np.nan), model)
    assert np.std(fitted.to_dense() - whole) < 0.01
