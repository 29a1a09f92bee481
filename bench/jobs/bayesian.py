"""The default model of ratings.

The accuracy of `mcfast.fit` and of `BayesianMF` at their defaults, which were chosen on
validation shares. Unless a row says so, a model sees neither times nor side features.
Book-Crossing is read as it is, with 0 for a book that was not rated.
"""

from collections.abc import Iterator
from statistics import mean

import numpy as np
import pandas as pd

from bench import data, tasks
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import Row, at_most
from bench.worker import Entries, Result, Split

RATING_FILES = {
    "MovieLens 100K": "ml-100k/u.data",
    "MovieLens 1M": "ml-1m/ratings.dat*",
    "MovieLens latest-small": "ml-latest-small/ratings.csv",
    "MovieTweetings": "movietweetings-100k/ratings.dat*",
    "Book-Crossing": "tables/book-crossing.csv",
}


def with_everything(_: None) -> Result:
    import mcfast

    train, test = (
        mcfast.read_ratings(data.data_file(f"ml-100k/u1.{part}"))
        for part in ("base", "test")
    )
    users, items = (
        pd.read_csv(
            data.data_file(f"ml-100k/u.{side}"),
            sep="|",
            header=None,
            index_col=0,
            encoding="latin-1",
        )
        for side in ("user", "item")
    )
    items[2] = pd.to_datetime(items[2], format="%d-%b-%Y")
    model = mcfast.fit(
        train,
        user_features=users[[1, 2, 3]],
        item_features=items.drop(columns=[1, 3, 4]),
    )
    return mcfast.evaluate(model, test)


def cost_of_noise(split: Split) -> Result:
    import mcfast

    rng = np.random.default_rng(0)
    users, items = (
        pd.DataFrame(rng.normal(size=(n, 20))).assign(
            label=rng.choice(list("abcdefgh"), n)
        )
        for n in split.shape
    )
    ratings, pairs = mcfast.Ratings(*split.train), split.test[:2]
    plain, noisy = (
        mcfast.fit(ratings),
        mcfast.fit(ratings, user_features=users, item_features=items),
    )
    return {
        "cost": split.rmse(noisy.predict(*pairs)) / split.rmse(plain.predict(*pairs))
        - 1
    }


def against_simpler_models(_: None, pattern: str) -> Result:
    import mcfast

    options = {"encoding": "latin-1", "duplicates": "last"} if "book" in pattern else {}
    ratings = mcfast.read_ratings(data.data_file(pattern), time=False, **options)

    def errors(ratings: mcfast.Ratings, seed: int, *models: str | None) -> list[float]:
        train, test = ratings.split(0.1 if len(ratings) > 1000 else 0.2, seed)
        return [
            mcfast.evaluate(mcfast.fit(train, model), test, unknown="baseline")["rmse"]
            for model in models
        ]

    train, test = ratings.split(0.1, 1)
    predictions, deviations = mcfast.fit(train).predict(test, return_std=True)
    entries = Entries(ratings.users, ratings.items, ratings.values)
    samples = (
        np.random.default_rng(seed).choice(len(ratings), 250, replace=False)
        for seed in range(10)
    )
    small = [
        errors(mcfast.Ratings(*(array[rows] for array in entries)), 0, None, "baseline")
        for rows in samples
    ]
    return {
        "errors": errors(ratings, 1, None, "als", "baseline"),
        "coverage": float(
            np.mean(np.abs(predictions - test.values) <= 1.645 * deviations)
        ),
        "small": float(np.divide(*np.mean(small, axis=0))),
    }


@job
def corrected_ratings() -> Iterator[Row]:
    """The default's predictions, beside those of `BayesianMF` that they correct."""
    cases = {
        "MovieLens 100K, mean of u1 to u5": [
            data.movielens_100k(k) for k in range(1, 6)
        ],
        "MovieLens 1M": [data.movielens_1m()],
        "MovieTweetings": [data.movietweetings()],
    }
    for (name, splits), target in zip(cases.items(), (0.871, 0.814, None), strict=True):
        results = [
            Ours(tasks.fit, split).results([{}, {"model": "BayesianMF"}])
            for split in splits
        ]
        ours, plain = (
            mean(result["rmse"] for result in own) for own in zip(*results, strict=True)
        )
        row = at_most(f"RMSE, {name}", ours, target or 0.98 * plain)
        yield row._replace(peer="`BayesianMF`", peer_figure=f"{plain:.4f}")


@job
def bayesian_100k() -> Iterator[Row]:
    """MovieLens 100K: ratings alone, with times and side features, and with features of
    pure noise.
    """
    folds = [data.movielens_100k(fold) for fold in range(1, 6)]
    rmse = mean(
        Ours(tasks.fit, fold, model="BayesianMF").best_of()["rmse"] for fold in folds
    )
    yield at_most("RMSE of `BayesianMF`, mean of u1 to u5", rmse, 0.879)
    yield at_most(
        "RMSE, u1 with times and side features",
        Ours(with_everything, None).best_of()["rmse"],
        0.878,
    )
    cost = mean(Ours(cost_of_noise, fold).best_of()["cost"] for fold in folds)
    yield at_most(
        "RMSE added by 21 features of noise on each side", cost, 0.003, "{:.2%}"
    )


@job
def bayesian_everywhere() -> Iterator[Row]:
    """On each set of ratings: against default ALS and Baseline, the coverage of its
    intervals, and tiny samples.
    """
    for name, pattern in RATING_FILES.items():
        data.data_file(pattern)
        result = Ours(against_simpler_models, None, pattern=pattern).best_of()
        ours, als, baseline = result["errors"]
        row = at_most(f"RMSE, {name}", ours, min(als, baseline))
        yield row._replace(
            peer="`ALS`, `Baseline`", peer_figure=f"{als:.4f}, {baseline:.4f}"
        )
        verdict = "met" if 0.87 <= result["coverage"] <= 0.93 else "short"
        yield Row(
            "Covered by 90% intervals",
            mcfast=f"{result['coverage']:.1%}",
            target="87% to 93%",
            verdict=verdict,
        )
        yield at_most(
            "RMSE over `Baseline`'s, ten samples of 200 ratings",
            result["small"],
            1.01,
            "{:.3f}",
        )


def with_constant_raters(_: None) -> Result:
    import mcfast

    def measured(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, float]:
        means, deviations = (
            mcfast.BayesianMF().fit(train).predict(test, return_std=True)
        )
        errors = np.abs(means - test["value"])
        return np.sqrt(np.mean(errors**2)), np.mean(errors <= 1.645 * deviations)

    results: dict[str, list[tuple[float, float]]] = {}
    for fold in range(1, 6):
        files = (data.data_file(f"ml-100k/u{fold}.{part}") for part in ("base", "test"))
        train, test = (
            mcfast.read_ratings(file, time=False).to_frame() for file in files
        )
        cases = {"clean": (train, test)}
        for n in (20, 50):
            bots = pd.DataFrame({"user": 10_000 + np.arange(n)}).merge(
                train[["item"]].drop_duplicates(), how="cross"
            )
            cases[f"{n} accounts"] = pd.concat([train, bots.assign(value=5.0)]), test
        gives_fives = np.random.default_rng(fold).random(1000) < 0.4
        others = test[~gives_fives[test["user"]]]
        cases["fives"] = (
            train.assign(value=train["value"].mask(gives_fives[train["user"]], 5.0)),
            others,
        )
        cases["without them"] = train[~gives_fives[train["user"]]], others
        for name, case in cases.items():
            results.setdefault(name, []).append(measured(*case))
    return {name: np.mean(each, axis=0).tolist() for name, each in results.items()}


def on_spend(_: None, netted: bool) -> Result:
    import mcfast

    lines = pd.read_csv(data.data_file("online-retail/invoices.csv*")).eval(
        "value = Quantity * UnitPrice"
    )
    spend = (
        (lines if netted else lines[lines["value"] > 0])
        .groupby(["CustomerID", "StockCode"])["value"]
        .sum()
    )
    ratings, errors = (
        mcfast.Ratings(
            *map(spend.index.get_level_values, (0, 1)), spend, kind="ratings"
        ),
        [],
    )
    for seed in range(3):
        train, test = ratings.split(0.1, seed)
        guesses = mcfast.BayesianMF().fit(train).predict(test), train.values.mean()
        errors.append(
            [np.sqrt(np.mean((guess - test.values) ** 2)) for guess in guesses]
        )
    return {"errors": np.mean(errors, axis=0).tolist()}


@job
def bayesian_untidy() -> Iterator[Row]:
    """MovieLens 100K's five folds with users who give only fives; and each customer's
    spend on each product.
    """
    result = Ours(with_constant_raters, None).best_of()
    for name, reference, what in (
        ("20 accounts", "clean", "20 accounts give every film five stars"),
        ("50 accounts", "clean", "50 such accounts"),
        ("fives", "without them", "40% of the users give only fives"),
    ):
        row = at_most(
            f"The others' RMSE over that of a fit without them: {what}",
            result[name][0] / result[reference][0],
            1.01,
        )
        yield row._replace(
            mcfast_quality=(
                f"RMSE {result[name][0]:.4f}, 90% intervals cover {result[name][1]:.1%}"
            )
        )
    for netted, what in ((False, "purchases"), (True, "purchases less returns")):
        ours, of_mean = Ours(on_spend, None, netted=netted).best_of()["errors"]
        row = at_most(
            f"RMSE over the mean's, three splits of {what}",
            ours / of_mean,
            0.95,
            "{:.3f}",
        )
        yield row._replace(
            mcfast_quality=f"RMSE {ours:.1f}",
            peer="The mean",
            peer_quality=f"RMSE {of_mean:.1f}",
        )
