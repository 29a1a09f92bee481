"""The charts of the headline page, drawn from the recorded tables."""

import re
from itertools import groupby

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, PercentFormatter

from bench.pages import recorded

OURS = "tab:red"


def seconds(cell: str) -> float:
    number, unit = cell.partition(",")[0].split()
    return float(number) / (1000 if unit == "ms" else 1)


def error(cell: str) -> float:
    """The first figure after the time."""
    return float(re.findall(r", \D*([\d.]+)", cell)[0])


def ratings(axes: Axes) -> None:
    for peer, rows in groupby(
        recorded("overview", "accuracy-and-time"), lambda row: row["Peer"]
    ):
        cells = {
            row["What"].strip("`"): row["Peer's figure"] or row["mcfast"]
            for row in rows
        }
        points = [(seconds(cell), error(cell)) for cell in cells.values()]
        if peer:
            axes.plot(*zip(*points, strict=True), "s-", label=peer)
            continue
        axes.plot(
            *zip(*points, strict=True),
            "o",
            color=OURS,
            markersize=8,
            label="mcfast, at its defaults",
        )
        for name, point in zip(cells, points, strict=True):
            axes.annotate(
                name,
                point,
                (-8, 0),
                textcoords="offset points",
                color=OURS,
                ha="right",
                va="center",
            )
    axes.set(xscale="log", xlabel="Seconds to fit, on two cores", ylabel="Test RMSE")
    axes.set_title("Ratings, on MovieLens 1M: lower and further left is better")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.margins(0.12)
    axes.legend()


def lists(axes: Axes) -> None:
    ndcg: dict[str, dict[str, float]] = {}
    for row in filter(lambda row: row["Peer"], recorded("lists", "tuned-peers")):
        name = re.findall("iALS|SLIM|EASE", row["Peer"])[0]
        of_data = ndcg.setdefault(
            row["What"].partition(", ")[2].replace(" as ", "\nas "), {}
        )
        of_data |= {
            "mcfast, at its defaults": float(row["mcfast"]),
            f"{name}, tuned": float(row["Peer's figure"]),
        }
    pd.DataFrame(ndcg).T.plot.bar(
        ax=axes, rot=0, width=0.8, color=[OURS, "tab:blue", "tab:green", "tab:gray"]
    )
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.3f", fontsize=7)
    axes.legend(loc="upper right", fontsize=8)
    axes.set(ylabel="NDCG@10", title="Lists from clicks: higher is better")


def tables(axes: Axes) -> None:
    rows = [row for row in recorded("mixed_tables", "mixed-at-random") if row["Peer"]]
    gains = {}
    for row in rows:
        ours, theirs = row["mcfast"], row["Peer's figure"]
        gains[f"{row['What']} ({seconds(theirs) / seconds(ours):.0f}x as fast)"] = (
            1 - error(ours) / error(theirs)
        )
    pd.Series(gains).sort_values().plot.barh(ax=axes, width=0.7, color=OURS)
    axes.set(
        xlabel="Less error in the filled numbers",
        title=f"Ten tables of mixed types, against {rows[0]['Peer']}",
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
