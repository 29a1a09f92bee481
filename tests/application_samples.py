"""Small generated data for the applications and their examples."""

import numpy as np
import pandas as pd


def network(seed=0):
    """60 x 40 links, mostly within five groups that the similarities show too."""
    rng = np.random.default_rng(seed)
    groups = np.arange(60) % 5, np.arange(40) % 5

    def similarity(group):
        points = np.eye(5)[group] + 0.3 * rng.normal(size=(len(group), 5))
        return np.exp(-np.square(points[:, None] - points).sum(axis=2))

    links = rng.random((60, 40)) < np.where(groups[0][:, None] == groups[1], 0.4, 0.005)
    return links.astype(float), *map(similarity, groups)


STRENGTHS = np.linspace(-12, 12, 16)  # in points, of the teams 1101 to 1116
MARGIN_NOISE, HOME_ADVANTAGE = 10, 4


def ncaa_results(seasons=(2015,), n=600, seed=0, days=(0, 130)):
    """Games in Kaggle's layout. The stronger team is more often the host."""
    rng, n = np.random.default_rng(seed), n * len(seasons)
    teams = np.argsort(rng.random((n, 16)))[:, :2]
    lead = STRENGTHS[teams[:, 0]] - STRENGTHS[teams[:, 1]]
    home = np.sign(lead + rng.normal(0, 8, n)) * (rng.random(n) < 0.8) * (days[0] < 130)
    margin = lead + HOME_ADVANTAGE * home + rng.normal(0, MARGIN_NOISE, n)
    won, losing_score = margin > 0, rng.integers(55, 70, n)
    gap = np.maximum(np.rint(abs(margin)), 1).astype(int)
    return pd.DataFrame(
        {
            "Season": np.repeat(seasons, n // len(seasons)),
            "DayNum": rng.integers(*days, n),
            "WTeamID": 1101 + np.where(won, *teams.T),
            "WScore": losing_score + gap,
            "LTeamID": 1101 + np.where(won, *teams.T[::-1]),
            "LScore": losing_score,
            "WLoc": np.array(list("ANH"))[np.where(won, home, -home).astype(int) + 1],
            **{
                side + name: rng.integers(low, low + 5, n)
                for side in "WL"
                for name, low in (("FTM", 0), ("FTA", 4))
            },
        }
    )


def invoices(n=6000, seed=0):
    """Lines in Online Retail's layout. Customers buy within one of eight ranges, which
    the descriptions name.
    """
    rng = np.random.default_rng(seed)
    customers = rng.integers(240, size=n)
    products = customers % 8 + 8 * rng.integers(50, size=n)
    dates = pd.Timestamp("2011-01-01") + pd.to_timedelta(
        rng.integers(12, size=n) * 25, "D"
    )
    return pd.DataFrame(
        {
            "InvoiceNo": np.arange(n),
            "StockCode": 10000 + products,
            "Description": [f"range{k % 8} size{k % 7}" for k in products],
            "Quantity": rng.choice([-2, 2, 6], n, p=[0.05, 0.5, 0.45]),
            "InvoiceDate": dates,
            "UnitPrice": 2.5,
            "CustomerID": pd.Series(12000 + customers, dtype="Int64").mask(
                rng.random(n) < 0.1
            ),
        }
    )


def labelled_network():
    links, rows, columns = network()
    drugs, diseases = (
        [f"drug {k}" for k in range(len(rows))],
        [f"0{k}" for k in range(len(columns))],
    )
    return (
        pd.DataFrame(links, drugs, diseases),
        pd.DataFrame(rows, drugs, drugs),
        pd.DataFrame(columns, diseases, diseases),
    )
