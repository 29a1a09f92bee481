"""The parameters of the table model: those that its user gives, and the fixed ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from mcfast._kernels import threads
from mcfast._parameters import COMMON_RULES, draw_seed, number
from mcfast._progress import progress
from mcfast.solvers.loop import Loop

T = TypeVar("T")

_PARAMETERS = ("rank", "max_iter", "tol", "dtype", "n_jobs", "random_state", "verbose")
_RULES = COMMON_RULES | {
    "rank": number(1, integer=True, also=["auto"]),
    "tol": number(0, also=["auto"]),
}
# A model that may be shared holds no average over fewer rows than this.
PRIVATE_ROWS = 5


@dataclass(frozen=True)
class Settings:
    """What decides a fit, apart from the table.

    The tuned values were chosen on about fifty of R's data sets and on validation parts
    of the loggers, none of them a test split of the benchmarks.
    """

    # The user's, as in `mcfast.complete`.
    rank: int | None = None
    max_iter: int = 300
    tol: float = 5e-3
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    seed: int = 0
    verbose: bool | None = None
    # The fewest rows that anything in the model may describe.
    least_rows: int = 1

    # Outliers. A suspect lies so many robust standard deviations out; Student's t with
    # 3 degrees of freedom has one cell in 700 there.
    outlier_distance: float = 10.0
    # It is cleared by a prediction that covers this share of its distance. A flood's
    # first day may be several times the day before.
    explained_share: float = 1 / 8
    # The screen needs only the strongest relations.
    screen_rank: int = 8

    # Held-out cells. A larger share would make the trial harder than the real task.
    held_out_share: float = 0.12
    # Past these, more cells, rows, passes or rounds no longer change the blend.
    held_out_cells: int = 30_000
    scored_rows: int = 8000
    most_passes: int = 24
    most_rounds: int = 6
    # Four folds and the whole table fit into the lanes of one cache line.
    n_folds: int = 4
    # The weight of a blend's prior. The error is flat from 3 to 30.
    prior_cells: float = 10.0
    # The share of the held-out squared error that a stage must remove to be kept.
    least_gain: float = 0.005

    # Rows. More than these add little, but a rare column gets so many of its cells.
    fitted_rows: int = 20_000
    fitted_cells: int = 500
    # Full covariances cost the cube of a row's gaps, so past any of these a table is
    # wide.
    most_numbers: int = 40
    most_gaps: int = 50
    most_columns: int = 320
    # With more labels, an embedding is as accurate as dummies and much quicker.
    most_dummies: int = 16
    embedding_size: int = 8
    # The covariance's prior counts as `ridge` times as many rows as there are columns.
    ridge: float = 0.7

    # Mixtures. Sixteen components fill a cache line, and 32 did worse.
    n_mixtures: int = 8
    n_components: int = 16
    # A component's prior covariance, as a share of the table's. Flat from 0.15 to 0.4.
    component_spread: float = 0.15
    # More sweeps make each mixture better, and their average worse.
    mixture_sweeps: int = 3
    temperature: float = 0.7

    # Factors. The rank doubles from the first as long as all of it is needed.
    first_rank: int = 32
    largest_rank: int = 128
    neighbourhoods: tuple[int, ...] = (4, 16, 64)
    neighbour_rows: int = 8192

    # The draws that are averaged for a censored cell. They add 1/50 to its squared
    # error.
    censored_rounds: int = 50

    # Trees. Deeper or slower ones gain under 0.1% for twice the time.
    boosting_rounds: int = 30
    learning_rate: float = 0.2
    tree_depth: int = 8
    tree_features: int = 32
    leaf_rows: int = PRIVATE_ROWS
    voting_trees: int = 24
    # In a wide table, the most variables that get trees.
    wide_trees: int = 64

    # Series. The fills settle after two sweeps of the regressions or the
    # autoregression.
    series_sweeps: int = 2
    # At 150 rows for each slope, more would lower the error by under 0.5%.
    regression_rows: int = 10_000
    # These bound the time, which grows with their squares or cubes.
    most_predictors: int = 32
    autoregression_width: int = 96
    most_path_steps: int = 100
    # The model of rows is tried on a series that leaves this share of itself
    # unexplained.
    least_unexplained: float = 0.3

    # Draws. Several chains show whether they have converged, and run in threads.
    n_chains: int = 4
    # A chain's sweeps before its first draw, and for each draw. mice makes five in all.
    burn_in: int = 6
    thinning: int = 2
    # The donors that a cell chooses among. More would blur a discrete column's
    # relations.
    n_donors: int = 8
    # The share of a leaf's rows that residuals are borrowed from. A residual can be
    # lent farther than a value, and a wider choice is the steadier.
    residual_reach: float = 0.15
    # The most predictors of a column, and of those the most that enter products.
    linear_terms: int = 50
    interacting_terms: int = 10
    # The squared error, in variances, that a split of the donors must remove.
    split_gain: float = 12.0
    # The fewest rows in a leaf of the tree that a `TreeEquation` takes donors from.
    donor_leaf_rows: int = 3
    # An outcome's products must remove this share of its squared error to steer its
    # predictors' draws.
    least_curvature: float = 0.05

    @classmethod
    def from_parameters(
        cls, params: Mapping[str, Any], least_rows: int = 1
    ) -> Settings:
        """The settings for the parameters of `mcfast.complete`, which are checked."""
        given = {}
        for name, value in params.items():
            if name not in _PARAMETERS:
                raise ValueError(
                    f"the table model has no parameter {name!r}; it takes "
                    f"{', '.join(_PARAMETERS)}"
                )
            if name in _RULES:
                _RULES[name](name, value)
            if not (isinstance(value, str) and value == "auto"):
                given[name] = value
        seed = draw_seed(given.pop("random_state", 0))
        return cls(seed=seed, least_rows=least_rows, **given)

    def loop(self) -> Loop:
        return Loop("The table's model", self.max_iter, self.tol, self.verbose)

    def each(
        self, task: Callable[[Any], T], items: Sequence[Any], label: str
    ) -> list[T]:
        """Run independent tasks in threads, under a progress bar."""
        n_threads = min(threads(self.n_jobs), len(items))
        with ThreadPoolExecutor(max(n_threads, 1)) as pool:
            results = (pool.map if n_threads > 1 else map)(task, items)
            return list(progress(results, label, self.verbose, len(items)))
