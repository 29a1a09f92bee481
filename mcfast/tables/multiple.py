"""Multiple imputation: several fills of one table, and Rubin's rules for the results of
analysing each.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from mcfast._checks import check_number
from mcfast.tables.containers import Table
from mcfast.tables.filling import Filling, start_filling


def multiple_impute(
    table: Any,
    m: int = 20,
    *,
    bounds: tuple[Any, Any] | None = None,
    order: Hashable = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> list[Any]:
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
    order : {"rows", "columns", False} or column name, default=None
        As for `complete`.
    n_jobs : int, default=-1
        The number of threads; -1 is all cores.
    random_state : int, Generator or None, default=0
        The seed.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, once the work has
        proved long.

    Returns
    -------
    list
        `m` tables of the same kind and column types as `table`.

    References
    ----------
    Schafer, "Analysis of Incomplete Multivariate Data", 1997.

    Examples
    --------
    >>> import numpy as np, mcfast
    >>> table = np.random.default_rng(0).normal(size=(50, 2))
    >>> table[:10, 0] = np.nan
    >>> first, second = mcfast.multiple_impute(table, m=2)
    >>> int(np.count_nonzero(first != second))
    10
    """
    check_number("m", m, 1, integer=True)
    cells, params = (
        Table(table),
        {"n_jobs": n_jobs, "random_state": random_state, "verbose": verbose},
    )
    filling = start_filling(cells, None, params, bounds=bounds, order=order)
    assert isinstance(filling, Filling)
    return [cells.filled(values) for values in filling.draws(m)]


def pool(
    estimates: Any, variances: Any, *, level: float = 0.95, df: float | None = None
) -> pd.DataFrame:
    """Combine the analyses of multiply imputed tables by Rubin's rules.

    Parameters
    ----------
    estimates : array-like of shape (m,) or (m, n_terms)
        Each table's estimates, such as a regression's coefficients. Series or a frame
        lend their names to the terms.
    variances : array-like of the same shape, or of shape (m, n_terms, n_terms)
        Their squared standard errors, or their covariance matrices.
    level : float, default=0.95
        The confidence level of the intervals.
    df : float, default=None
        The degrees of freedom that the analysis would have with no gaps, such as rows
        less coefficients. It matters for small tables. By default it is infinite.

    Returns
    -------
    DataFrame
        A row for each term: the `estimate`, its standard `error`, the interval from
        `lower` to `upper`, its degrees of freedom `df`, and `missing_information`, the
        share of the information about the term that the gaps cost.

    References
    ----------
    Rubin, "Multiple Imputation for Nonresponse in Surveys", 1987. Barnard and Rubin,
    "Small-sample degrees of freedom with multiple imputation", Biometrika, 1999.

    Examples
    --------
    >>> import mcfast
    >>> mcfast.pool([1.0, 1.2, 1.1], [0.04, 0.05, 0.03]).round(2)
       estimate  error  lower  upper    df  missing_information
    0       1.1   0.23   0.63   1.57  32.0                 0.29
    """
    check_number("level", level, 0, 1, strict=True)
    check_number("df", df, 0, strict=True, also=[None])
    frame = pd.DataFrame(estimates)
    labelled = isinstance(variances, pd.DataFrame) or isinstance(
        next(iter(variances), None), pd.Series | dict
    )
    if labelled and set((given := pd.DataFrame(variances)).columns) == set(
        frame.columns
    ):
        variances = given[frame.columns]
    values, within = frame.to_numpy(float), np.asarray(variances, float)
    within = (
        np.diagonal(within, axis1=1, axis2=2)
        if within.ndim == 3
        else within[:, None]
        if within.ndim == 1
        else within
    )
    if within.shape != values.shape:
        raise ValueError(
            f"there must be a variance for each estimate; got shapes {values.shape} "
            f"and {within.shape}"
        )
    if (m := len(values)) < 2:
        raise ValueError(f"pooling needs the results of at least 2 tables; got {m}")
    if not (
        np.isfinite(values).all() and np.isfinite(within).all() and (within >= 0).all()
    ):
        raise ValueError(
            "every table must give a finite estimate of every term, and a variance "
            "that is not negative"
        )
    estimate, between = values.mean(axis=0), (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = within.mean(axis=0) + between
    share = between / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore"):
        observed = np.inf if df is None else (df + 1) / (df + 3) * df * (1 - share)
        freedom = 1 / (share**2 / (m - 1) + 1 / observed)
    reach = stdtrit(freedom, (1 + level) / 2) * np.sqrt(total)
    result = {
        "estimate": estimate,
        "error": np.sqrt(total),
        "lower": estimate - reach,
        "upper": estimate + reach,
    }
    return pd.DataFrame(
        result
        | {
            "df": freedom,
            "missing_information": share + (1 - share) * 2 / (freedom + 3),
        },
        frame.columns,
    )
