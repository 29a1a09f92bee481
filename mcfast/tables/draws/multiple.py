"""`multiple_impute`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from mcfast._checks import check_memory, check_number
from mcfast._kernels import single_threaded_blas
from mcfast.tables.containers import open_table, with_fills
from mcfast.tables.draws.derived import Formula, as_identity, with_derived_columns
from mcfast.tables.draws.result import Draws
from mcfast.tables.draws.sampler import draw_gaps
from mcfast.tables.job import Job
from mcfast.tables.settings import Settings


def multiple_impute(
    table: Any,
    m: int = 20,
    *,
    bounds: tuple[Any, Any] | None = None,
    kinds: Mapping[Hashable, str] | None = None,
    order: Any = None,
    group: Any = None,
    missing: Any = None,
    derived: Mapping[Hashable, Formula] | None = None,
    delta: Mapping[Hashable, float] | None = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Draws:
    """Return `m` copies of a table, each with its gaps drawn at random from what they
    could be.

    An analysis of one fill is too sure of itself. Analyse each of these instead, and
    give the results to `pool`. The table should hold every variable of the analysis,
    the outcome included.

    Parameters
    ----------
    table : array, or pandas, Polars or Arrow frame
        As for `complete`.
    m : int, default=20
        The number of copies.
    bounds : (lower, upper), default=None
        As for `complete`.
    kinds : dict, default=None
        As for `describe`.
    order : name, list of names, {"rows", "columns"} or False, default=None
        As for `describe`.
    group : name, list of names or False, default=None
        As for `describe`.
    missing : value, list or dict, default=None
        As for `describe`.
    derived : dict, default=None
        Formulas that hold in every drawn table, by the name of the column that each
        gives: functions of a pandas frame, or text for its `eval`. A pandas frame gains
        any such column that it lacks. Exact sums, products and ratios need none.
    delta : dict, default=None
        What to add to the draws of some columns of numbers, by name. It shows how a
        result would change if the missing values were not like the observed ones.
    n_jobs : int, default=-1
        The number of threads; -1 is all cores.
    random_state : int, Generator or None, default=0
        The seed.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, once the work has
        proved long.

    Returns
    -------
    Draws
        A list of `m` tables of the same kind and column types as `table`. Its
        `summary()`, `methods`, `traces` and `structure` tell how they were drawn.

    References
    ----------
    van Buuren, "Flexible Imputation of Missing Data", 2018.

    Examples
    --------
    >>> import numpy as np, mcfast
    >>> table = np.random.default_rng(0).normal(size=(50, 2))
    >>> table[:10, 0] = np.nan
    >>> first, second = mcfast.multiple_impute(table, m=2)
    >>> int(np.count_nonzero(first != second))
    10
    """
    settings = Settings.from_parameters(
        {"n_jobs": n_jobs, "random_state": random_state, "verbose": verbose}
    )
    cells = open_table(with_derived_columns(table, derived or {}, missing), missing)
    return draw_tables(
        Job(cells, bounds, kinds=kinds, order=order, group=group),
        m,
        settings,
        derived or {},
        delta or {},
    )


def draw_tables(
    job: Job,
    m: int,
    settings: Settings,
    derived: Mapping[Hashable, Formula],
    delta: Mapping[Hashable, float],
) -> Draws:
    """What `multiple_impute` returns, for a table that has been opened."""
    check_number("m", m, 1, integer=True)
    n_rows, width = job.table.shape
    # Each copy holds its cells, and the drawn ones once more. A frame has some
    # overhead.
    n_bytes = 8.0 * (n_rows * width + np.count_nonzero(job.gaps)) + 2000
    check_memory(m * n_bytes, f"{m:,} tables of {n_rows:,} x {width:,}")
    job.warn_of_empty_columns()
    identities = [as_identity(job, name, formula) for name, formula in derived.items()]
    with single_threaded_blas():
        draws, stages = draw_gaps(job, m, settings, identities, _shifts(job, delta))

    def table(drawn: np.ndarray) -> Any:
        values = job.values.copy()
        values[job.gaps] = drawn
        return with_fills(job.table, job.encoding, values)

    return Draws(map(table, draws), job, stages, dict(delta))


def _shifts(job: Job, delta: Mapping[Hashable, float]) -> np.ndarray:
    """What to add to the draws of each encoded column."""
    if not isinstance(delta, Mapping):
        raise ValueError(f"delta must be a dict such as {{'pain': 2}}; got {delta!r}")
    encoding = job.encoding
    shifts = np.zeros(job.values.shape[1])
    for position, (name, shift) in zip(
        job.table.positions(list(delta), "delta"), delta.items(), strict=True
    ):
        check_number(f"delta of {name!r}", shift, -np.inf)
        if (
            position not in encoding.numbers
            or not job.gaps[:, encoding.starts[position]].any()
        ):
            raise ValueError(
                f"delta names {name!r}, which is no column of numbers with gaps"
            )
        shifts[encoding.starts[position]] = shift
    return shifts / encoding.units
