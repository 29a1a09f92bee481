"""The user's own formulas for columns, as identities of the encoded values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_floats
from mcfast.data.table import Table
from mcfast.tables.draws.identities import Identity
from mcfast.tables.job import Job

Formula = Callable[[pd.DataFrame], Any] | str


def evaluate(formula: Formula, frame: pd.DataFrame) -> Any:
    with np.errstate(all="ignore"):
        return frame.eval(formula) if isinstance(formula, str) else formula(frame)


def with_derived_columns(
    table: Any, derived: Mapping[Hashable, Formula], missing: Any
) -> Any:
    """A pandas frame with the derived columns that it lacks, or that are empty,
    computed.
    """
    if not isinstance(derived, Mapping):
        raise ValueError(
            "derived must be a dict from a column's name to its formula; got "
            f"{derived!r}"
        )
    for name, formula in derived.items() if isinstance(table, pd.DataFrame) else ():
        if name not in table or table[name].isna().all():
            table = table.copy()
            # A code for a gap must not enter the formula.
            codes = missing
            if isinstance(missing, Mapping):
                codes = {key: missing[key] for key in missing if key not in derived}
            table[name] = evaluate(formula, Table(table, codes).frame)
    return table


def as_identity(job: Job, name: Hashable, formula: Formula) -> Identity:
    """The formula as a function of encoded values, checked on observed cells."""
    table = job.table
    encoding = job.encoding
    (position,) = table.positions([name], "derived")
    block = encoding.block(position)
    if position not in encoding.owners[encoding.fills] or block.stop > block.start + 1:
        raise ValueError(
            f"derived names {name!r}, which is no column of numbers or labels "
            "that is filled"
        )
    frame = (
        pd.DataFrame(table.array)
        if table.frame is None
        else table.frame.reset_index(drop=True)
    )
    sources = [
        k
        for k in np.unique(encoding.owners[encoding.fills]).tolist()
        if k != position and _depends(formula, frame, k)
    ]
    coder = encoding.coders.get(position)

    def function(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        current = frame.take(rows).reset_index(drop=True)
        for source in sources:
            cells = values[:, encoding.block(source)]
            known = ~np.isnan(cells[:, 0])
            decoded = pd.Series(
                encoding.decode(np.nan_to_num(cells), source)
            ).infer_objects()
            current.isetitem(source, decoded.where(known))
        result = pd.Series(np.asarray(evaluate(formula, current)))
        if coder is not None:
            return coder.encode(result)[:, 0]
        return (
            as_floats(result.replace([np.inf, -np.inf], np.nan), "value")
            / encoding.units[block.start]
        )

    observed = job.values[:, block.start]
    columns = encoding.starts[sources].tolist()
    known = ~np.isnan(job.values[:, [block.start, *columns]]).any(axis=1)
    errors = np.abs(function(job.values, np.arange(len(frame))) - observed)[known]
    # A column may have been rounded after it was computed.
    if len(errors) and not np.median(errors) <= 0.25 * np.std(observed[known]):
        raise ValueError(
            f"the formula for {name!r} does not give that column's observed values"
        )
    numbers = (
        coder is None
        and not encoding.n_labels[columns].any()
        and len(np.unique(observed[known])) > 2
    )
    return Identity(
        block.start, columns, function, "the given formula of", smooth=numbers
    )


def _depends(formula: Formula, frame: pd.DataFrame, position: int) -> bool:
    """Whether the formula's result changes when one column is shuffled."""
    shuffled = frame.copy(deep=False)
    order = np.random.default_rng(0).permutation(len(frame))
    shuffled.isetitem(position, frame.iloc[order, position].array)
    before, after = (
        pd.Series(np.asarray(evaluate(formula, each))) for each in (frame, shuffled)
    )
    return not before.equals(after)
