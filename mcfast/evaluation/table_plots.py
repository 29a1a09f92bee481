"""Plots of a table's gaps, and of the values that were drawn for them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import holds_numbers
from mcfast.data.table import Table
from mcfast.evaluation.plots import new_axes, plain_text, pyplot

_OBSERVED = "0.85"
_DRAWN = "tab:red"
# As many as a page can show legibly.
_MOST_PATTERNS = 25
_MOST_COLUMNS = 50
_MOST_PANELS = 12
_MOST_LABELS = 12


def plot_gaps(table: Any, *, missing: Any = None, ax: Any = None) -> Any:
    """Draw the patterns of a table's gaps, over all of its rows.

    Each line is a pattern, with its number of rows, the commonest first. Past 25 of
    them, a last line is shaded by the share of gaps in all the others. Of more than 50
    columns, those with the most gaps are shown.

    Parameters
    ----------
    table : array, Series, or pandas, Polars or Arrow frame
        As for `complete`.
    missing : value, list or dict, default=None
        As for `describe`.
    ax : matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        What was drawn on.

    Examples
    --------
    >>> import pandas as pd, mcfast
    >>> ax = mcfast.plot_gaps(pd.DataFrame({"a": [1, None, 3], "b": [None, None, 6]}))
    """
    cells = Table(table, missing)
    gaps = cells.missing
    if not gaps.size:
        raise ValueError("the table has no cells")
    shares = gaps.mean(axis=0)
    shown = np.sort(np.argsort(-shares, kind="stable")[:_MOST_COLUMNS])
    shades, labels = _patterns(gaps[:, shown])

    ax = new_axes(ax, height=2.2 + 0.18 * len(shades))
    colours = pyplot().matplotlib.colors.LinearSegmentedColormap.from_list(
        "gaps", [_OBSERVED, _DRAWN]
    )
    ax.pcolormesh(
        shades, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=0.5
    )
    ax.invert_yaxis()
    names = [f"{plain_text(cells.names[k])} ({shares[k]:.0%})" for k in shown]
    ax.set_xticks(np.arange(len(shown)) + 0.5, names, rotation=90)
    ax.set_yticks(np.arange(len(shades)) + 0.5, labels)
    ax.set_ylabel("rows")
    n_complete = np.count_nonzero(~gaps.any(axis=1))
    ax.set_title(
        (
            f"{gaps.mean():.1%} of cells are gaps (red); {n_complete:,} of "
            f"{len(gaps):,} rows have none"
        ),
        fontsize="medium",
    )
    return ax


def _patterns(gaps: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The commonest patterns and the mean of the rest, with their row counts."""
    keys = gaps @ (1 << np.arange(gaps.shape[1], dtype=np.int64))
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    shades = gaps[firsts[order]].astype(float)
    labels = [f"{count:,}" for count in counts[order]]
    others = ~np.isin(keys, keys[firsts[order]])
    if others.any():
        shades = np.vstack([shades, gaps[others].mean(axis=0)])
        labels.append(f"{np.count_nonzero(others):,} others")
    return shades, labels


def plot_draws(
    table: Any,
    draws: Sequence[Any],
    *,
    columns: Sequence[Hashable] | None = None,
    missing: Any = None,
    axes: Any = None,
) -> Any:
    """Draw the distribution of each column's drawn values against its observed ones.

    The two may rightly differ, where the gaps depend on other columns. Look for values
    that could not occur, and for differences that you cannot explain.

    Parameters
    ----------
    table : array, Series, or pandas, Polars or Arrow frame
        The table with its gaps.
    draws : list of tables
        What `multiple_impute` gave for it.
    columns : list of names, default=None
        The columns to show; by default the twelve with the most drawn values.
    missing : value, list or dict, default=None
        What was given to `multiple_impute`.
    axes : sequence of matplotlib Axes, default=None
        Where to draw, one for each column; by default in a new figure.

    Returns
    -------
    array of Axes
        Those that were drawn on.

    Examples
    --------
    >>> import numpy as np, mcfast
    >>> table = np.random.default_rng(0).normal(size=(50, 2))
    >>> table[:10, 0] = np.nan
    >>> axes = mcfast.plot_draws(table, mcfast.multiple_impute(table, m=5))
    """
    cells = Table(table, missing)
    drawn = [Table(each) for each in draws]
    width = cells.shape[1]
    if not drawn or any(
        each.shape[0] != cells.shape[0] or each.shape[1] < width for each in drawn
    ):
        raise ValueError(
            "draws must be a list of tables in the shape of the first argument"
        )
    counts = np.sum(cells.missing & ~drawn[0].missing[:, :width], axis=0)
    if columns is None:
        most = np.argsort(-counts, kind="stable")[:_MOST_PANELS]
        positions = sorted(most[counts[most] > 0].tolist())
    else:
        positions = list(cells.positions(list(columns), "columns"))
    if not positions or not counts[positions].all():
        raise ValueError(
            "there are no drawn values to show in "
            + (cells.listed([k for k in positions if not counts[k]]) or "any column")
        )
    axes = _grid(len(positions)) if axes is None else np.ravel(axes)
    if len(axes) != len(positions):
        raise ValueError(
            f"axes must have one for each of the {len(positions)} columns; got "
            f"{len(axes)}"
        )
    for ax, position in zip(axes, positions, strict=True):
        gaps = cells.missing[:, position]
        observed = cells.field(position)[~gaps]
        samples = [each.field(position)[gaps] for each in drawn]
        continuous = holds_numbers(observed) and observed.nunique() > _MOST_LABELS
        (_draw_numbers if continuous else _draw_labels)(ax, observed, samples)
        ax.set_title(
            f"{plain_text(cells.names[position])} ({counts[position]:,} gaps)",
            fontsize="medium",
        )
    axes[0].legend(fontsize="small")
    return axes


def _grid(n_panels: int) -> np.ndarray:
    n_columns = min(n_panels, 3)
    n_rows = -(-n_panels // n_columns)
    _, axes = pyplot().subplots(
        n_rows,
        n_columns,
        figsize=(3.2 * n_columns + 0.6, 2.7 * n_rows),
        layout="constrained",
        squeeze=False,
    )
    for ax in axes.flat[n_panels:]:
        ax.remove()
    return axes.flat[:n_panels]


def _draw_numbers(ax: Any, observed: pd.Series, samples: list[pd.Series]) -> None:
    """A histogram of the observed values, and an outlined one of the drawn values."""
    values = observed.to_numpy(float)
    pooled = pd.concat(samples).to_numpy(float)
    edges = np.histogram_bin_edges(np.append(values, pooled), bins=25)
    ax.hist(values, edges, density=True, color=_OBSERVED, label="observed")
    ax.hist(pooled, edges, density=True, histtype="step", color=_DRAWN, label="drawn")
    ax.set_yticks([])


def _draw_labels(ax: Any, observed: pd.Series, samples: list[pd.Series]) -> None:
    """Bars of the commonest labels' observed shares, and a dot for each draw's."""
    shares = observed.value_counts(normalize=True)[:_MOST_LABELS].sort_index()
    places = np.arange(len(shares))
    ax.bar(places, shares, color=_OBSERVED, label="observed")
    for k, sample in enumerate(samples):
        own = sample.value_counts(normalize=True).reindex(shares.index, fill_value=0)
        ax.plot(places, own, ".", color=_DRAWN, alpha=0.5, label=None if k else "drawn")
    ax.set_xticks(places, list(map(plain_text, shares.index)), rotation=45, ha="right")
    ax.set_ylabel("share")
