"""Inference from tables with gaps.

`mcfast.multiple_impute` at its defaults, beside R's mice.

The simulation draws 400 samples of each design in `bench/designs.py`, and 10 tables of
each. Both libraries' tables get the same analysis, pooled by Rubin's rules. mice gets
the method that suits the design: `pmm`, `cart` or `2l.pan`, which is told the groups,
their means and the random slopes. A design is met if every judged term has a bias under
5% and its 95% interval covers 92% to 98%. One term's coverage is known to about 1.1
points, so a valid method misses that band for about one term in 150. The widths are
compared on the designs that mice meets.

The energy distance is between the true table and a drawn one, in the true columns'
standard deviations and with categories as dummies (as in Grzesiak et al., 2025). A
fifth of the cells is hidden at random, by three masks, and each gets 4 draws. The ten
mixed tables are [those of the comparison with missForest](mixed_tables.md).
"""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bench import data
from bench.contestants import Ours, Peer
from bench.designs import DESIGNS, Design, hidden
from bench.jobs import job, mixed_tables
from bench.rows import Row, at_most, faster
from bench.worker import THREADS, Result, best_time

N_SAMPLES = 400
M = 10
FOLDER = data.CACHE / "tables"


def mice(
    tables: list[pd.DataFrame], stem: str, m: int, method: str, slopes: str = ""
) -> tuple[Result, list[list[pd.DataFrame]]]:
    """mice's result, and its drawn tables for each of these."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    pd.concat(table.assign(sample=k) for k, table in enumerate(tables)).to_csv(
        FOLDER / f"{stem}.csv", index=False
    )
    result = Peer(
        "imputers.draws", FOLDER, stem=stem, m=m, method=method, slopes=slopes
    ).best_of()
    path = FOLDER / f"{stem}-drawn.csv"
    if not result or not path.exists():
        return result, []
    samples = pd.read_csv(path).groupby("sample")
    return result, [
        [table.reset_index(drop=True) for _, table in sample.groupby(".imp")]
        for _, sample in samples
    ]


def pooled(design: Design, tables: list[pd.DataFrame]) -> np.ndarray:
    """The judged terms' estimates and the two ends of their intervals."""
    import mcfast

    estimates, variances, freedoms = zip(*map(design.analyse, tables), strict=True)
    return (
        mcfast.pool(estimates, variances, df=freedoms[0])[
            ["estimate", "lower", "upper"]
        ]
        .to_numpy()
        .T
    )


def sample(name: str, seed: int) -> pd.DataFrame:
    return DESIGNS[name].make(np.random.default_rng(seed))


def by_mcfast(name: str, seed: int) -> np.ndarray:
    import mcfast

    return pooled(
        DESIGNS[name],
        mcfast.multiple_impute(sample(name, seed), M, n_jobs=1, random_state=seed),
    )


def by_mice(name: str) -> tuple[str, list[np.ndarray]]:
    design = DESIGNS[name]

    def run(first: int) -> tuple[Result, list[np.ndarray]]:
        tables = [
            sample(name, seed).drop(columns="date", errors="ignore")
            for seed in range(first, first + 40)
        ]
        result, drawn = mice(
            tables,
            f"design-{list(DESIGNS).index(name)}-{first}",
            M,
            design.mice,
            design.slopes,
        )
        return result, [pooled(design, own) for own in drawn]

    with ThreadPoolExecutor(THREADS) as pool:
        parts = list(pool.map(run, range(0, N_SAMPLES, 40)))
    return parts[0][0].get("name", ""), [each for _, part in parts for each in part]


def judged(results: list[np.ndarray], truth: list[float]) -> tuple[str, bool, float]:
    """The results in words, whether they are valid, and the intervals' mean width."""
    estimates, lower, upper = np.transpose(results, (1, 0, 2))
    bias = np.abs(estimates.mean(axis=0) / truth - 1).max()
    covered = ((lower <= truth) & (upper >= truth)).mean(axis=0)
    shares = " to ".join(
        dict.fromkeys(f"{share:.1%}" for share in (covered.min(), covered.max()))
    )
    width = float(np.mean(upper - lower))
    valid = bool(bias < 0.05 and covered.min() >= 0.92 and covered.max() <= 0.98)
    return f"bias {bias:.1%}, covers {shares}, {width:.3f} wide", valid, width


@job
def pooled_coverage() -> Iterator[Row]:
    """The bias and coverage of pooled estimates."""
    ratios = []
    for name, design in DESIGNS.items():
        with ProcessPoolExecutor(THREADS) as pool:
            results = list(
                pool.map(by_mcfast, [name] * N_SAMPLES, range(N_SAMPLES), chunksize=20)
            )
        text, valid, width = judged(results, design.truth)
        row = Row(name, mcfast=text, verdict="met" if valid else "short")
        peer, results = by_mice(name)
        if results:
            text, valid, peer_width = judged(results, design.truth)
            row = row._replace(
                peer=f"{peer}, `{design.mice}`",
                peer_figure=text,
                ratio=f"{width / peer_width:.2f}" * valid,
            )
            ratios += [width / peer_width] * valid
        yield row
    if ratios:
        yield at_most(
            "Width over that of mice's valid intervals, on average",
            np.mean(ratios),
            1.0,
            "{:.3f}",
        )


def energy_distance(whole: pd.DataFrame, drawn: pd.DataFrame) -> float:
    def points(table: pd.DataFrame) -> np.ndarray:
        numbers = whole.select_dtypes("number")
        dummies = [
            table[name].to_numpy(str)[:, None] == np.unique(whole[name].to_numpy(str))
            for name in whole
            if name not in numbers
        ]
        return np.hstack([table[numbers.columns] / numbers.std(), *dummies])

    true, other = points(whole), points(drawn)
    return (
        len(true)
        / 2
        * (
            2 * cdist(true, other).mean()
            - cdist(true, true).mean()
            - cdist(other, other).mean()
        )
    )


def beside_cart(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    import mcfast

    ratios = []
    for name, whole in tables.items():
        gappy = [
            whole.mask(np.random.default_rng(seed).random(whole.shape) < 0.2)
            for seed in range(3)
        ]
        ours = np.mean(
            [
                energy_distance(whole, drawn)
                for table in gappy
                for drawn in mcfast.multiple_impute(table, 4)
            ]
        )
        row = Row(name, mcfast=f"{ours:.3g}")
        result, samples = mice(gappy, f"energy-{name}", 4, "cart")
        if samples:
            theirs = np.mean(
                [energy_distance(whole, drawn) for own in samples for drawn in own]
            )
            ratios.append(ours / theirs)
            row = row._replace(
                peer=f"{result['name']}, `cart`",
                peer_figure=f"{theirs:.3g}",
                ratio=f"{ratios[-1]:.2f}",
            )
        yield row
    if ratios:
        yield at_most(
            "The geometric mean of the ratios",
            np.exp(np.log(ratios).mean()),
            0.85,
            "{:.3f}",
        )


@job
def energy_small() -> Iterator[Row]:
    """The energy distance on eight tables of numbers."""
    paths = sorted(data.data_file("small-tables").glob("*.csv.gz"))
    return beside_cart(
        {path.name.partition(".")[0]: pd.read_csv(path).astype(float) for path in paths}
    )


@job
def energy_mixed() -> Iterator[Row]:
    """The energy distance on ten tables of mixed types."""
    return beside_cart({name: mixed_tables.load(name) for name in mixed_tables.TABLES})


def survey(n_rows: int) -> pd.DataFrame:
    """Six numbers, two of them skewed, a yes or no, and a category, with a fifth
    hidden.
    """
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(8, n_rows)) + rng.normal(size=n_rows)
    columns = [
        *latent[:4],
        *np.exp(latent[4:6] / 2),
        latent[6] > 0,
        np.digitize(latent[7], [-1, 0, 1]),
    ]
    table = pd.DataFrame(
        {
            name: hidden(cells, rng, 0.2)
            for name, cells in zip("abcdefgh", columns, strict=True)
        }
    )
    return table.assign(
        **{name: table[name].map(dict(enumerate("pqrs"))) for name in "gh"}
    )


def twenty_draws(_: None, n_rows: int) -> Result:
    import mcfast

    table = survey(n_rows)
    return {"seconds": best_time(lambda: mcfast.multiple_impute(table, 20), 2)[1]}


@job
def draw_speed() -> Iterator[Row]:
    """Twenty draws of a generated table of eight mixed columns, at the defaults."""
    for n_rows in (1000, 100_000):
        peer, _ = mice([survey(n_rows)], f"survey-{n_rows}", 20, "default")
        yield faster(
            f"{n_rows:,} rows",
            Ours(twenty_draws, None, n_rows=n_rows).best_of(),
            peer,
            5,
        )
