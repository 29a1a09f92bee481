"""How well each column is filled, as judged on held-out cells."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mcfast.data.inference.structure import Structure
from mcfast.tables.encoding import Angles, Encoding
from mcfast.tables.estimates import HeldOut
from mcfast.tables.statistics import moments


def make_report(
    structure: Structure, encoding: Encoding, values: np.ndarray, held_out: HeldOut
) -> pd.DataFrame:
    """A row for each of the table's columns, as `Imputer.report_` describes it."""
    held_out = held_out.select(encoding.fills[held_out.cells.columns])
    columns = held_out.cells.columns
    truth = values[held_out.cells]
    are_labels = encoding.n_labels > 0
    owners = encoding.owners[columns]
    width = len(structure.gaps)
    counts = np.bincount(owners, minlength=width)
    plain_fills = np.where(are_labels, 0, moments(values)[0])[columns]
    report = structure.columns[["kind", "gaps"]]
    for name, fills in (("error", held_out.means), ("mean_error", plain_fills)):
        losses = np.where(are_labels[columns], fills != truth, (fills - truth) ** 2)
        errors = np.bincount(owners, losses, width) / np.where(
            counts > 0, counts, np.nan
        )
        numbers = np.unique(encoding.owners[encoding.fills & ~are_labels])
        errors[numbers] = (
            np.sqrt(errors[numbers]) * encoding.units[encoding.starts[numbers]]
        )
        # An error of the sine and one of the cosine make a chord, which is about the
        # angle in radians.
        angles = [
            k for k, coder in encoding.coders.items() if isinstance(coder, Angles)
        ]
        errors[angles] = np.degrees(np.sqrt(2) * errors[angles])
        report = report.assign(**{name: errors})
    return report
