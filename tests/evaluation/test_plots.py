import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank, plays, stars

import mcfast

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def draw_and_close():
    pyplot.switch_backend("agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=30)
    pyplot.close("all")


def test_convergence_and_singular_values():
    models = [mcfast.fit(stars(), "als", rank=rank) for rank in (2, 5)]
    ax = mcfast.plot_convergence(models)
    assert [line.get_label() for line in ax.lines] == ["ALS(rank=2)", "ALS(rank=5)"]
    assert_array_equal(ax.lines[1].get_ydata(), models[1].history_["validation_rmse"])
    values = np.linalg.svdvals(models[1].user_factors_ @ models[1].item_factors_.T)[:5]
    assert_allclose(
        mcfast.plot_singular_values(models[1]).lines[0].get_ydata(), values, atol=1e-4
    )
    with pytest.raises(ValueError, match="metric must be one of"):
        mcfast.plot_convergence(models, "loss")


def test_path():
    train, test = stars().split()
    model = mcfast.fit(train, "softimpute")
    assert_array_equal(
        mcfast.plot_path(model).lines[0].get_xydata(),
        model.path_[["reg", "validation_rmse"]],
    )
    path = list(mcfast.SoftImpute().path(train, regs=[8, 4]))
    assert_array_equal(
        mcfast.plot_path(path, test).lines[0].get_ydata(),
        [-each.score(test) for each in path[::-1]],
    )
    with pytest.raises(ValueError, match="only if it chose its penalty"):
        mcfast.plot_path(path[0])


def test_comparison_puts_the_best_on_top():
    table = pd.DataFrame(
        {
            "model": ["$a^$", "b", "c"],
            "rmse": [0.8, 0.9, np.nan],
            "seconds": [12.3, 0.5, np.nan],
        }
    )
    assert mcfast.plot_comparison(table).lines[0].get_xydata().tolist() == [
        [0.9, 0],
        [0.8, 1],
    ]


def test_matrix_before_and_after():
    whole, observed = low_rank()
    model = mcfast.fit(observed, "als")
    for arguments, expected in (
        ((observed, whole), whole),
        ((model,), model.to_dense()),
    ):
        before, after = (
            ax.images[0].get_array().filled(np.nan)
            for ax in mcfast.plot_matrix(*arguments)
        )
        assert_array_equal(before, observed)
        assert_allclose(after, expected, atol=1e-5)
    assert mcfast.plot_matrix(*low_rank((400, 5))[::-1])[0].images[
        0
    ].get_array().shape == (300, 5)


def test_columns_in_other_units_are_drawn_on_one_scale():
    whole, observed = (
        pd.DataFrame(matrix * np.geomspace(1, 1e6, 40)) for matrix in low_rank()
    )
    before = mcfast.plot_matrix(observed, whole)[0].images[0].get_array().filled(np.nan)
    assert_allclose(before, (observed - observed.mean()) / observed.std())


def test_counts_are_drawn_as_seen_or_not():
    before, after = (
        ax.images[0].get_array()
        for ax in mcfast.plot_matrix(mcfast.fit(plays(), rank=4))
    )
    assert (before.min(), before.max(), after.max()) == (1, 1, 1)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: mcfast.plot_matrix(np.ones((2, 2))), "before and after"),
        (
            lambda: mcfast.plot_matrix(np.ones((2, 2)), np.ones((2, 3))),
            "differ in shape",
        ),
        (
            lambda: mcfast.plot_singular_values(mcfast.fit(stars(), "baseline")),
            "no factors",
        ),
    ],
)
def test_what_cannot_be_drawn_is_named(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
