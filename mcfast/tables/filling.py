"""`describe` and `complete`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from mcfast._kernels import single_threaded_blas
from mcfast._parameters import flag
from mcfast.base import Model
from mcfast.data.inference.structure import Structure, infer_structure
from mcfast.tables.containers import deviations_like, open_table, with_fills
from mcfast.tables.draws.sampler import censored_moments
from mcfast.tables.estimates import Estimate, HeldOut
from mcfast.tables.job import Job
from mcfast.tables.model import TableModel
from mcfast.tables.named import NamedModel, refuse_options
from mcfast.tables.settings import Settings


def describe(
    table: Any,
    *,
    kinds: Mapping[Hashable, str] | None = None,
    order: Any = None,
    group: Any = None,
    missing: Any = None,
) -> Structure:
    """Return what `complete` takes a table for: its columns' kinds, its time and
    groups.

    Whatever it got wrong, set with these keywords here and in `complete`.

    Parameters
    ----------
    table : array, Series, or pandas, Polars or Arrow frame
        Gaps are NaN, null or masked.
    kinds : dict, default=None
        The kinds of some columns, by name: "number", "angle" (in degrees), "ordinal",
        "category", "date", "id" or "text". The last three are never filled.
    order : name, list of names, {"rows", "columns"} or False, default=None
        What gives the time: a column or index level, the parts of a date such as
        ``["year", "month"]``, an axis, or nothing. By default it is found.
    group : name, list of names or False, default=None
        The columns or index levels that tell the units, people or sites apart. By
        default they are found.
    missing : value, list or dict, default=None
        Values that stand for a gap, such as 99: in all columns, or by column name.

    Returns
    -------
    Structure
        Print it, or read its `columns`, `order` and `group`.

    Examples
    --------
    >>> import pandas as pd, mcfast
    >>> table = pd.DataFrame(
    ...     {"site": list("aabb"), "year": [2023, 2024] * 2, "rain": [1.5, None, 7, 8]}
    ... )
    >>> structure = mcfast.describe(table)
    >>> structure.order, structure.group
    (['year'], ['site'])
    """
    return infer_structure(open_table(table, missing), kinds, order, group)[0]


def complete(
    table: Any,
    model: str | Model | None = None,
    *,
    return_std: bool = False,
    bounds: tuple[Any, Any] | None = None,
    kinds: Mapping[Hashable, str] | None = None,
    order: Any = None,
    group: Any = None,
    missing: Any = None,
    **params: Any,
) -> Any:
    """Return a copy of an array or a frame with its gaps filled.

    Numbers, integers, booleans and categories are filled, and each keeps its type. A
    gap is predicted from the rest of its row, from the rows around it in time, and from
    its group. Ids, dates and free text are never filled. Observed cells come back bit
    for bit.

    Parameters
    ----------
    table : array, Series, or pandas, Polars or Arrow frame
        Gaps are NaN, null or masked. Columns may be in any units.
    model : str or Model, default=None
        A model of ratings to use instead of the default, such as "softimpute". It gets
        standardised columns, unless it was given a parameter in the data's units, such
        as `reg`.
    return_std : bool, default=False
        Whether to return the standard deviation of each cell's error too.
    bounds : (lower, upper), default=None
        What is known of the gaps in columns of numbers, such as ``(0,
        detection_limit)``. Each side is None, a number, one for each column (a
        sequence, or a dict or Series by name), or one for each cell. NaN means no
        bound.
    kinds : dict, default=None
        As for `describe`.
    order : name, list of names, {"rows", "columns"} or False, default=None
        As for `describe`.
    group : name, list of names or False, default=None
        As for `describe`.
    missing : value, list or dict, default=None
        As for `describe`. Such cells are filled.
    **params
        The model's parameters. The default takes `n_jobs`, `random_state` and
        `verbose`; `max_iter` and `tol` for its linear model of rows; `rank`, which
        makes that a plain factor model; and `dtype`, the factor model's precision.

    Returns
    -------
    filled : the same kind of container as `table`
        With the same labels and column types.
    deviations : the same kind of container, of floats
        Only with `return_std`. They are 0 at observed cells, and NaN in the gaps of
        columns that are not numbers.

    See Also
    --------
    describe : What the table is taken for.
    Imputer : The same for scikit-learn's pipelines.
    multiple_impute : Several fills, for honest standard errors.

    Examples
    --------
    >>> import pandas as pd, mcfast
    >>> table = pd.DataFrame(
    ...     {"rooms": [1, 2, 3, 4, 5, 6], "rent": [310, None, 905, 1190, 1500, 1810]}
    ... )
    >>> float(mcfast.complete(table).rent[1].round(-2))
    600.0
    """
    flag("return_std", return_std)
    if model is not None:
        refuse_options(
            model, return_std=return_std, bounds=bounds, order=order, group=group
        )
        order = group = False
    job = Job(open_table(table, missing), bounds, kinds=kinds, order=order, group=group)
    estimate, _ = fill(job, model, params, with_variances=return_std)
    filled = with_fills(job.table, job.encoding, estimate.means)
    if return_std:
        return filled, deviations_like(job.table, job.encoding, estimate.variances)
    return filled


def fill(
    job: Job,
    model: str | Model | None,
    params: dict[str, Any],
    with_variances: bool = False,
    judged: bool = False,
) -> tuple[Estimate, HeldOut]:
    """The job's encoded values filled, and held-out cells by which to judge the fills.

    A named model holds cells out only if the fills are to be `judged`.
    """
    job.warn_of_empty_columns()
    if model is None:
        with single_threaded_blas():
            return _fill_by_default(
                job, Settings.from_parameters(params), with_variances
            )
    named = NamedModel(model, params, job.encoding.n_labels)
    if not job.gaps.any():
        return Estimate(job.values, np.empty(0)), HeldOut.nothing()
    held_out = named.held_out(job.values) if judged else HeldOut.nothing()
    return Estimate(named.fill(job.values), np.empty(0)), held_out


def _fill_by_default(
    job: Job, settings: Settings, with_variances: bool
) -> tuple[Estimate, HeldOut]:
    values = job.values
    censored = job.censored
    expected = Estimate(np.empty(0), np.empty(0))
    if censored.any():
        # Censored cells get their expected values first, and then count as observed.
        expected = censored_moments(job, settings)
        values = values.copy()
        values[censored] = expected.means
    model = TableModel(values, job.encoding.n_labels, settings, with_variances)
    estimate = model.fill(job.gaps & ~censored, job.arrangement)
    estimate.means[censored], estimate.variances[censored] = expected
    if job.bounds is not None:
        estimate.means.clip(*job.bounds, out=estimate.means)
    return estimate, model.held_out.select(~np.isnan(job.values[model.held_out.cells]))
