"""Gene expression: the error on hidden values, for one table or each table in a folder.

python examples/genes.py $MCFAST_DATA/gene-expression
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import run
from matplotlib.figure import Figure
from sklearn.impute import KNNImputer

import mcfast

SHARES = (0.1, 0.5, 0.8)


def neighbours(table: np.ndarray) -> np.ndarray:
    return KNNImputer(n_neighbors=10, keep_empty_features=True).fit_transform(table)


METHODS = {
    "nearest genes": neighbours,
    "nearest samples": lambda table: neighbours(table.T).T,
    "SoftImpute": lambda table: mcfast.complete(table, "softimpute"),
    "mcfast.complete": mcfast.complete,
}


def errors(expression: np.ndarray) -> pd.DataFrame:
    """RMSE for each hidden share and method."""
    draws, rows = np.random.default_rng(0).random(expression.shape), {}
    for share in SHARES:
        table = np.where(draws < share, np.nan, expression)
        hidden = (draws < share) & ~np.isnan(expression)
        rows[share] = {
            name: np.sqrt(np.mean((fill(table) - expression)[hidden] ** 2))
            for name, fill in METHODS.items()
        }
    return pd.DataFrame(rows).T.rename_axis("hidden share")


def main(path: Path, figure: Figure) -> pd.DataFrame:
    files, results = sorted(path.glob("*.csv*")) if path.is_dir() else [path], {}
    for file, axes in zip(
        files, figure.subplots(1, len(files), squeeze=False)[0], strict=True
    ):
        values, name = (
            mcfast.read_table(file).select_dtypes("number").to_numpy(),
            file.name.partition(".")[0],
        )
        # Genes outnumber samples.
        results[name] = errors(values if len(values) > values.shape[1] else values.T)
        results[name].plot(ax=axes, marker="o", ylabel="RMSE", title=name)
    return pd.concat(results)


if __name__ == "__main__":
    run(main, __doc__, "genes.png")
