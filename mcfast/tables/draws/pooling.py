"""Rubin's rules: from the analyses of several drawn tables to one result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from mcfast._checks import check_number


def pool(
    estimates: Any,
    variances: Any = None,
    *,
    level: float = 0.95,
    df: float | None = None,
    test: Sequence[Hashable] | None = None,
) -> pd.DataFrame:
    """Combine the analyses of multiply imputed tables by Rubin's rules.

    Parameters
    ----------
    estimates : list of fitted models, or array-like of shape (m,) or (m, n_terms)
        Each table's fitted model, such as a result of statsmodels or lifelines, or its
        estimates. Terms that have labels are matched by them.
    variances : array-like of the same shape or (m, n_terms, n_terms), default=None
        The squared standard errors of the estimates, or their covariance matrices.
        Fitted models bring their own.
    level : float, default=0.95
        The confidence level of the intervals.
    df : float, default=None
        The degrees of freedom that the analysis would have with no gaps, such as rows
        less coefficients. It matters for small tables. By default it is the models'
        `df_resid`, or else infinite.
    test : list of terms, default=None
        Test whether these terms are all zero, such as a category's dummies, in place of
        pooling each. It needs their covariances.

    Returns
    -------
    DataFrame
        A row for each term: the `estimate`, its standard `error`, the interval from
        `lower` to `upper`, its degrees of freedom `df`, `missing_information`, which is
        the share of the information about the term that the gaps cost, and the p-value
        `p`. With `test`, it has one row: the statistic `F`, its degrees of freedom
        `df_terms` and `df`, and `p`.

    References
    ----------
    Rubin, "Multiple Imputation for Nonresponse in Surveys", 1987. The degrees of
    freedom are those of Barnard and Rubin (1999). The joint test is the D1 of Li,
    Raghunathan and Rubin (1991), with Reiter's (2007) degrees of freedom.

    Examples
    --------
    >>> import mcfast
    >>> mcfast.pool([1.0, 1.2, 1.1], [0.04, 0.05, 0.03]).round(2)
       estimate  error  lower  upper    df  missing_information    p
    0       1.1   0.23   0.63   1.57  32.0                 0.29  0.0
    """
    check_number("level", level, 0, 1, strict=True)
    if df != np.inf:
        check_number("df", df, 0, strict=True, also=[None])
    if variances is None:
        estimates, variances, own_df = _from_models(list(estimates))
        df = own_df if df is None else df
    frame = pd.DataFrame(estimates)
    values = frame.to_numpy(float, na_value=np.nan)
    within = _matched_variances(variances, frame)
    if len(values) < 2:
        raise ValueError(
            f"pooling needs the results of at least 2 tables; got {len(values)}"
        )
    own = np.diagonal(within, axis1=1, axis2=2) if within.ndim == 3 else within
    wrong = ~(np.isfinite(values) & np.isfinite(own) & (own >= 0))
    if wrong.any():
        table, term = np.argwhere(wrong)[0]
        raise ValueError(
            "every table must give a finite estimate of every term, and a "
            f"variance that is not negative; table {table} does not for "
            f"{frame.columns.tolist()[term]!r}"
        )
    if test is None:
        return pd.DataFrame(
            _rubins_rules(values, own, level, df or np.inf), frame.columns
        )
    terms = frame.columns.get_indexer(
        list(test) if pd.api.types.is_list_like(test) else [test]
    )
    if not len(terms) or (terms < 0).any():
        raise ValueError(
            f"test must name some of the terms {frame.columns.tolist()}; got {test!r}"
        )
    if within.ndim < 3 and len(terms) > 1:
        raise ValueError(
            "a test of several terms needs their covariances: pass fitted models "
            "or covariance matrices"
        )
    covariances = (
        within[:, terms][:, :, terms] if within.ndim == 3 else own[:, terms, None]
    )
    return pd.DataFrame(
        [_joint_test(values[:, terms], covariances, df or np.inf)],
        [", ".join(map(str, frame.columns[terms]))],
    )


def _from_models(models: list[Any]) -> tuple[list[Any], list[Any], float | None]:
    """The estimates, covariances and degrees of freedom of fitted models."""
    if all(
        hasattr(model, "params") and hasattr(model, "cov_params") for model in models
    ):
        df = min((getattr(model, "df_resid", np.inf) for model in models), default=None)
        results = [_from_statsmodels(model) for model in models]
        return [each[0] for each in results], [each[1] for each in results], df
    if all(
        hasattr(model, "params_") and hasattr(model, "variance_matrix_")
        for model in models
    ):
        return (
            [model.params_ for model in models],
            [model.variance_matrix_ for model in models],
            None,
        )
    raise ValueError(
        "pool needs the estimates' variances, or fitted models that have them, "
        "such as statsmodels' results"
    )


def _from_statsmodels(fit: Any) -> tuple[Any, Any]:
    """The labelled estimates and their covariance. A mixed model gives its fixed
    effects.
    """
    estimates = getattr(fit, "fe_params", fit.params)
    size = len(estimates)
    covariance = np.asarray(fit.cov_params())[:size, :size]
    # A Cox model keeps its labels apart.
    labels = getattr(
        estimates, "index", getattr(getattr(fit, "model", None), "exog_names", None)
    )
    if labels is None or len(labels) != size:
        return estimates, covariance
    return pd.Series(np.asarray(estimates), labels), pd.DataFrame(
        covariance, labels, labels
    )


def _matched_variances(variances: Any, estimates: pd.DataFrame) -> np.ndarray:
    """Variances or covariance matrices, with their terms in the order of the
    estimates'.
    """
    terms = estimates.columns
    parts = (
        [row for _, row in variances.iterrows()]
        if isinstance(variances, pd.DataFrame)
        else list(variances)
    )
    for k, part in enumerate(parts):
        part = pd.Series(part) if isinstance(part, Mapping) else part
        labelled = isinstance(part, pd.Series | pd.DataFrame) and not isinstance(
            part.index, pd.RangeIndex
        )
        if labelled and not isinstance(terms, pd.RangeIndex):
            if len(unknown := part.index.difference(terms)):
                raise ValueError(
                    f"there is a variance for {unknown[0]!r}, but no estimate"
                )
            part = (
                part.reindex(terms)
                if part.ndim == 1
                else part.reindex(index=terms, columns=terms)
            )
        parts[k] = np.atleast_1d(np.asarray(part, float))
    shapes = {part.shape for part in parts}
    if (
        len(parts) != len(estimates)
        or len(shapes) > 1
        or not shapes <= {(len(terms),), (len(terms), len(terms))}
    ):
        raise ValueError(
            f"there must be a variance for each estimate; got {estimates.shape} "
            f"estimates, and {len(parts)} variances of shape {sorted(shapes)}"
        )
    return np.array(parts)


def _rubins_rules(
    values: np.ndarray, variances: np.ndarray, level: float, df: float
) -> dict[str, np.ndarray]:
    m = len(values)
    estimate = values.mean(axis=0)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    error = np.sqrt(total)
    share = between / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = np.inf if np.isinf(df) else (df + 1) / (df + 3) * df * (1 - share)
        freedom = 1 / (share**2 / (m - 1) + 1 / observed)
        p = 2 * stdtr(freedom, -np.abs(estimate) / error)
    reach = stdtrit(freedom, (1 + level) / 2) * error
    return {
        "estimate": estimate,
        "error": error,
        "lower": estimate - reach,
        "upper": estimate + reach,
        "df": freedom,
        "missing_information": share + (1 - share) * 2 / (freedom + 3),
        "p": p,
    }


def _joint_test(
    values: np.ndarray, covariances: np.ndarray, df: float
) -> dict[str, float]:
    """The Wald test that takes the gaps to cost every term the same share."""
    m, k = values.shape
    estimate = values.mean(axis=0)
    within = covariances.mean(axis=0)
    between = np.atleast_2d(np.cov(values.T))
    # The average relative increase in variance.
    r = max((1 + 1 / m) * np.trace(np.linalg.solve(within, between)) / k, 1e-12)
    statistic = estimate @ np.linalg.solve(within, estimate) / (k * (1 + r))
    t = k * (m - 1)
    if t <= 4:
        freedom = min(t * (1 + 1 / k) * (1 + 1 / r) ** 2 / 2, df)
    else:
        a = r * t / (t - 2)
        freedom = 4 + (t - 4) * (1 + 1 / a) ** 2 if np.isinf(df) else _reiter(a, t, df)
    p = fdtrc(k, freedom, statistic) if freedom < 1e9 else chdtrc(k, k * statistic)
    return {"F": statistic, "df_terms": k, "df": freedom, "p": p}


def _reiter(a: float, t: int, df: float) -> float:
    """Reiter's degrees of freedom for a small table, in his notation."""
    v = (df + 1) / (df + 3) * df
    c1 = v - 2 * (1 + a)
    c2 = v - 4 * (1 + a)
    if c2 <= 0:
        # The approximation falls to 4 here, and then ceases to hold.
        return min(4.0, df)
    terms = (
        c1 / ((1 + a) ** 2 * c2)
        + 8 * c1 / ((1 + a) * c2**2)
        + 4 / ((1 + a) * c2)
        + 4 / (c2 * c1)
        + 16 * c1 / c2**3
        + 8 / c2**2
    )
    return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))
