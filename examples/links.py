"""New uses for drugs: cross-validation of each method on a MATLAB file in the layout of
Fdataset.

python examples/links.py $MCFAST_DATA/drug-disease/Fdataset.mat
"""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
from common import run
from matplotlib.figure import Figure

from mcfast.applications import cross_validate_links


def degrees(links: np.ndarray, *_: np.ndarray) -> np.ndarray:
    """The baseline: busy drugs and busy diseases."""
    return np.outer(links.sum(axis=1) + 1, links.sum(axis=0) + 1)


def main(path: Path, figure: Figure) -> pd.DataFrame:
    data = scipy.io.loadmat(path)
    network = data["didr"].T, data["drug"], data["disease"]
    results = {}
    for name, method in {
        "degrees": degrees,
        "drrs": "drrs",
        "bnnr": "bnnr",
        "blend": "blend",
    }.items():
        new_drugs = cross_validate_links(*network, method, hold_out="rows")
        results[name] = cross_validate_links(*network, method) | {
            f"{k}_new_drugs": v for k, v in new_drugs.items()
        }
    table = pd.DataFrame(results).T

    cases = ["both keep a link", "all pairs", "new drugs"]
    for axes, measure in zip(figure.subplots(1, 2), ("auc", "aupr"), strict=True):
        columns = [measure, f"{measure}_all_pairs", f"{measure}_new_drugs"]
        table[columns].set_axis(cases, axis=1).T.plot.bar(
            ax=axes, rot=0, ylabel=measure.upper(), legend=measure == "aupr"
        )
    figure.suptitle("Held-out links against unknown pairs, 10 folds")
    return table


if __name__ == "__main__":
    run(main, __doc__, "links.png")
