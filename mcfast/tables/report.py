"""How well each column is filled, as judged on held-out cells."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mcfast.tables.containers import Table
from mcfast.tables.design import HeldOut, likeliest_levels
from mcfast.tables.scales import magnitudes, moments


def make_report(table: Table, held_out: HeldOut) -> pd.DataFrame:
    """A row for each of the table's columns; `Imputer.report_` describes it."""
    matrix, width, columns = table.matrix, table.shape[1], held_out.columns
    sizes = magnitudes(matrix)
    owners, truth = (
        table.layout.owners[columns],
        matrix[held_out.rows, columns] / sizes[columns],
    )
    guesses = held_out.means / sizes[columns], moments(matrix / sizes)[0][columns]
    counts = np.bincount(owners, minlength=width)
    errors = np.sqrt(
        [
            np.bincount(owners, (guess - truth) ** 2, width) / counts.clip(1)
            for guess in guesses
        ]
    )
    errors[:, table.numeric] *= sizes[table.starts[table.numeric]]
    for k in np.flatnonzero(table.fills & ~table.numeric & (counts > 0)).tolist():
        block, n_levels, own = table.block(k), len(table.columns[k].levels), owners == k
        rows, places = np.unique(held_out.rows[own], return_inverse=True)
        dummies = np.zeros((len(rows), block.stop - block.start))
        dummies[places, columns[own] - block.start] = held_out.means[own]
        levels = likeliest_levels(matrix[rows, block], n_levels + 1)
        errors[:, k] = (
            np.mean(likeliest_levels(dummies, n_levels) != levels),
            np.mean(levels != 0),
        )
    errors[:, (counts == 0) | ~table.fills] = np.nan
    report = {
        "kind": [column.kind for column in table.columns],
        "gaps": table.missing.sum(axis=0),
    }
    return pd.DataFrame(
        report | {"error": errors[0], "mean_error": errors[1]}, table.names
    )
