import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import plays

import mcfast
from mcfast import Ratings

COUNTS = plays()


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
@pytest.mark.parametrize(
    ("confidence", "balance", "scale_reg"),
    [("linear", 0, False), ("damped", 0.4, True)],
)
def test_implicit_als_reaches_a_stationary_point_of_its_objective(
    solver, confidence, balance, scale_reg
):
    options = {
        "confidence": confidence,
        "balance": balance,
        "scale_reg": scale_reg,
        "solver": solver,
    }
    model = mcfast.ImplicitALS(
        4, 3.0, alpha=2, max_iter=400, tol=0, dtype="float64", **options
    ).fit(COUNTS)
    counts, x, y = (
        COUNTS.to_sparse().toarray(),
        model.user_factors_,
        model.item_factors_,
    )
    clicked = counts > 0
    typical = np.exp(np.log(np.where(clicked, counts, 1)).sum(1) / clicked.sum(1))[
        :, None
    ]
    c = 1 + 2 * (
        counts if confidence == "linear" else np.sqrt(np.log2(1 + counts / typical))
    )
    a, b = (
        (clicked.sum(axis) / clicked.sum(axis).mean()) ** -balance for axis in (1, 0)
    )
    user_reg, item_reg = 3 * a * c.mean(1) ** scale_reg, 3 * b * c.mean(0) ** scale_reg
    errors = x @ y.T - clicked
    pull = np.outer(a, b) * c * errors

    assert_allclose(pull @ y + user_reg[:, None] * x, 0, atol=1e-4)
    assert_allclose(pull.T @ x + item_reg[:, None] * y, 0, atol=1e-4)
    objective = model.history_["objective"]
    assert objective.iloc[-1] == pytest.approx(
        (pull * errors).sum() + user_reg @ (x**2).sum(1) + item_reg @ (y**2).sum(1)
    )
    assert objective.diff().max() < 1e-8
    form = model.fitted.scorer
    assert_allclose(
        model.fitted.scorer.fold_in(COUNTS.by_user, "user", form.items, 1).rows,
        form.users.rows,
        atol=1e-4,
    )
    assert_allclose(
        model.fitted.scorer.fold_in(COUNTS.by_item, "item", form.users, 1).rows,
        form.items.rows,
        atol=1e-4,
    )


def test_implicit_als_refuses_a_confidence_beyond_its_precision():
    with pytest.raises(ValueError, match="lower alpha"):
        mcfast.ImplicitALS(confidence="linear").fit(Ratings([1], [1], [1e20]))
