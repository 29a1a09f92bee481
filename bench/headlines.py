"""docs/benchmarks.md: the main results and their charts, taken from the recorded tables
so that they never differ.
"""

from matplotlib.figure import Figure

from bench import charts
from bench.jobs import families
from bench.pages import FOLDER, recorded, table

PAGE = """\
# Benchmarks

How accurate and how fast mcfast is at its default settings, beside other libraries
at their best, on two cores. [The method](benchmarks/method.md) says how each figure is
taken, and how to take it again.

## Predicting ratings

![Test error against time to fit, for mcfast and its peers](benchmarks/ratings.png)

The default model predicts with `BayesianMF`, and then
[corrects it](benchmarks/bayesian.md).
[The chart's figures](benchmarks/overview.md)

## Recommending

![The quality of lists on four data sets, beside tuned models](benchmarks/lists.png)

On the splits that papers use, [the default lists](benchmarks/lists.md) have these
results. The best that we found published for Gowalla is ChebyCF's 0.1941 and 0.1616,
and for Amazon-CDs SimpleX's 0.1763 and 0.1145. GR-MC reports 0.2081 and 0.1640 for
Gowalla, on a split that we could not confirm.

{records}

## Filling tables

![Error and speed of mcfast.complete, relative to missForest](benchmarks/tables.png)

A fifth of each table's cells are hidden.
[The chart's figures, and those for categories](benchmarks/mixed_tables.md)

## Speed

On nine million ratings, with the processor's best instruction set.

{speed}

## Every result

Missed targets are marked **short**.

{pages}
"""
# What is timed, and the family and job whose first row it is.
SPEED = [
    ("The default `SGD` fit, against 30 epochs", "whole_fits", "sgd-fit"),
    ("An SGD epoch, rank 32", "training", "sgd-32"),
    ("An ALS sweep, rank 32", "training", "als-cg-32"),
    ("The top 10 for each of 70,000 users", "serving", "top-10"),
]


def write() -> None:
    for chart in (charts.ratings, charts.lists, charts.tables):
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        chart(axes := figure.subplots())
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
        figure.savefig(FOLDER / f"{chart.__name__}.png", dpi=110)
    shown = "What", "mcfast", "Peer", "Peer's figure", "Ratio"
    speed = [recorded(family, job)[0] | {"What": what} for what, family, job in SPEED]
    titles = sorted(
        (text.partition("\n")[0].rstrip("."), name)
        for name, (text, _) in families().items()
    )
    page = PAGE.format(
        records=table(
            [
                {name: row[name] for name in shown[:2]}
                for row in recorded("lists", "records")
            ]
        ),
        speed=table([{name: row[name] for name in shown} for row in speed]),
        pages="\n".join(f"- [{title}](benchmarks/{name}.md)" for title, name in titles),
    )
    FOLDER.with_suffix(".md").write_text(page, encoding="utf-8")
