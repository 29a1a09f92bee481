import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.models.plsa.aspects import Pass


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("rank", [1, 8, 16, 21, 70])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)]
)
def test_a_pass_matches_numpy(gaussian, rank, dtype, tolerance):
    rng = np.random.default_rng(rank)
    # From an empty row to several runs.
    observed = rng.random((12, 150)) < np.linspace(0, 1, 12)[:, None]
    values = rng.uniform(0.1, 3, observed.shape)
    entries = SparseRows.from_dense(np.where(observed, values, np.nan).astype(dtype))
    users = rng.random((12, rank)) * 10.0 ** rng.integers(-4, 4, (12, 1))
    items = rng.random((450 if gaussian else 150, rank))
    gaps = values[:, :, None] - items[::3] if gaussian else None
    densities = np.exp(items[2::3] - items[1::3] * gaps**2) if gaussian else items
    weights = observed * (1.0 if gaussian else values)
    chances = (users[:, None] * densities).sum(axis=2)
    posterior = (weights / chances)[:, :, None] * users[:, None] * densities
    sums = (
        np.stack([(posterior * gaps**k).sum(0) for k in range(3)], 1)
        if gaussian
        else posterior.sum(0) / items
    )

    step, rows = (
        Pass(entries, rank, gaussian=gaussian, for_items=True, n_jobs=1),
        padded(users, dtype),
    )
    assert step.run(rows, padded(items, dtype)) == pytest.approx(
        (weights * np.log(chances)).sum(), rel=tolerance
    )
    assert_allclose(rows, padded(posterior.sum(axis=1), dtype), rtol=tolerance)
    assert_allclose(
        step.item_sums(),
        padded(sums.reshape(-1, rank), dtype),
        rtol=tolerance,
        atol=tolerance,
    )
