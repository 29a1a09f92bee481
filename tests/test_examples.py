"""Each example runs on generated data, beats its baseline there, and draws."""

import importlib
import runpy
import sys
from pathlib import Path

import application_samples as samples
import numpy as np
import pandas as pd
import pytest
import scipy.io
from matplotlib.figure import Figure
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def example(name, path):
        figure = Figure()
        table = importlib.import_module(name).main(path, figure)
        assert figure.axes and all(axes.has_data() for axes in figure.axes)
        return table

    return example


def low_rank(n_rows, n_columns, noise):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_rows, 2)) @ rng.normal(
        size=(2, n_columns)
    ) + noise * rng.normal(size=(n_rows, n_columns))


def test_links(run, tmp_path):
    links, drugs, diseases = samples.network()
    scipy.io.savemat(
        tmp_path / "f.mat",
        {
            "didr": links[:25, :15].T,
            "drug": drugs[:25, :25],
            "disease": diseases[:15, :15],
        },
    )
    auc = run("links", tmp_path / "f.mat")["auc"]
    assert auc.drop("degrees").min() > auc["degrees"] + 0.1


def test_games(run, tmp_path):
    samples.ncaa_results((1, 2)).to_csv(tmp_path / "regular_season.csv", index=False)
    samples.ncaa_results((1, 2), 200, seed=1, days=(136, 150)).to_csv(
        tmp_path / "tournament.csv", index=False
    )
    seeds = [
        (season, f"W{1 + team % 8:02}", 1101 + team)
        for season in (1, 2)
        for team in range(16)
    ]
    pd.DataFrame(seeds, columns=["Season", "Seed", "TeamID"]).to_csv(
        tmp_path / "seeds.csv", index=False
    )
    losses = run("games", tmp_path).iloc[:, 0]
    assert losses["mcfast"] < losses["seeding"] - 0.05


def test_genes(run, tmp_path):
    pd.DataFrame(low_rank(120, 25, 0.2)).add_prefix("sample").to_csv(
        tmp_path / "genes.csv"
    )
    errors = run("genes", tmp_path)
    assert (errors["mcfast.complete"] < errors["nearest genes"]).all()


def test_tobacco(run, tmp_path):
    years = pd.RangeIndex(1975, 1995, name="Year")
    states = pd.Index(["California", *"ABCDEFG"], name="State")
    rng = np.random.default_rng(0)
    packs = rng.normal(0, 3, (20, 1)).cumsum(axis=0) + rng.normal(100, 20, 8)
    sales = pd.DataFrame(packs + rng.normal(size=(20, 8)), years, states)
    sales.loc[1989:, "California"] -= 20
    sales.stack().rename("PacksPerCapita").to_csv(tmp_path / "sales.csv")
    figures = run("tobacco", tmp_path / "sales.csv")["California"]
    assert figures["average effect"] == pytest.approx(-20, abs=2)
    assert figures["placebos that fall as far"] == 0


def test_business_and_follows(run, tmp_path):
    samples.invoices().to_csv(tmp_path / "invoices.csv", index=False)
    ndcg = run("business", tmp_path / "invoices.csv")
    assert (ndcg.loc["mcfast"] > 2 * ndcg.loc["popularity"]).all()
    recall = run("follows", tmp_path / "invoices.csv")
    assert (recall.loc["Inductive"] > 2 * recall.loc["random"]).all()


def test_covariance(run, tmp_path):
    prices = pd.DataFrame(
        100 * np.exp(0.01 * low_rank(300, 30, 1).cumsum(axis=0))
    ).add_prefix("stock")
    prices.to_csv(tmp_path / "prices.csv", index=False)
    table = run("covariance", tmp_path / "prices.csv")
    assert table.loc["mcfast", "least eigenvalue"] > -1e-12
    assert (
        table.loc["mcfast", "RMSE"] < table.loc["mean of the hidden pairs", "RMSE"] / 2
    )


def test_box_starts(run, monkeypatch):
    monkeypatch.setattr("box_starts.RUNS", {"imputed": 1, "random": 2})
    objective = run("box_starts", None)["step 10"]
    assert objective.loc["imputed", "max"] < objective.loc["random", "min"]


def test_tensor_from_its_command_line(tmp_path, monkeypatch, capsys):
    picture = np.clip(
        120 + 15 * low_rank(40, 50, 0.3)[:, :, None] * [1, 0.9, 0.8], 0, 255
    )
    Image.fromarray(picture.astype(np.uint8)).save(tmp_path / "in.png")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(
        sys,
        "argv",
        ["tensor.py", str(tmp_path / "in.png"), "--plot", str(tmp_path / "out.png")],
    )
    runpy.run_path(str(EXAMPLES / "tensor.py"), run_name="__main__")
    errors = dict(
        line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:-1]
    )
    assert min(errors, key=lambda name: float(errors[name])) == "tensor, factor"
    assert Image.open(tmp_path / "out.png").width > 1000
