"""A covariance matrix of daily returns with half its pairs missing, completed so that
it is positive semi-definite.

The file has one column of prices for each stock.

python examples/covariance.py $MCFAST_DATA/stocks/sp500_prices.csv.gz
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import run
from matplotlib.figure import Figure

import mcfast

LARGEST_MOVE = 0.35  # of the log price in a day; beyond it lie stock splits


def complete_covariance(covariance: np.ndarray) -> np.ndarray:
    """Common factors from the known correlations, plus each stock's own variance."""
    scales = np.sqrt(np.outer(np.diagonal(covariance), np.diagonal(covariance)))
    correlations = covariance / scales
    # Its ones are no part of the low-rank matrix.
    np.fill_diagonal(correlations, np.nan)
    common = mcfast.ADMM(constraint="psd").fit(correlations).to_dense()
    return scales * (common + np.diag(np.maximum(1 - np.diagonal(common), 0)))


def main(path: Path, figure: Figure) -> pd.DataFrame:
    returns = np.log(mcfast.read_table(path).select_dtypes("number")).diff()
    truth = 252 * returns.mask(returns.abs() > LARGEST_MOVE).cov().to_numpy()
    hidden = np.triu(np.random.default_rng(0).random(truth.shape) < 0.5, 1) & ~np.isnan(
        truth
    )
    given = np.where(hidden | hidden.T, np.nan, truth)
    gaps = np.isnan(given)
    estimates = {
        "mean of the known pairs": np.where(
            gaps, np.nanmean(given[np.triu_indices_from(given, 1)]), given
        ),
        "mean of the hidden pairs": np.where(gaps, truth[hidden].mean(), given),
        "mcfast": complete_covariance(given),
    }
    spectra = {
        name: np.linalg.eigvalsh(estimate) for name, estimate in estimates.items()
    }
    errors = {
        name: np.sqrt(np.mean((estimate - truth)[hidden] ** 2))
        for name, estimate in estimates.items()
    }

    pairs, spectrum = figure.subplots(1, 2)
    pairs.plot(
        truth[hidden], estimates["mcfast"][hidden], ".", markersize=2, label="mcfast"
    )
    pairs.axhline(truth[hidden].mean(), color="C1", label="their mean")
    pairs.set(
        xlabel="true covariance, a year", ylabel="completed", title="Hidden pairs"
    )
    pairs.legend()
    for name in ("mcfast", "mean of the hidden pairs"):
        spectrum.plot(spectra[name][::-1], label=name)
    spectrum.axhline(0, color="grey", linewidth=0.5)
    spectrum.set_yscale("symlog", linthresh=0.1)
    spectrum.set(
        xlabel="place",
        ylabel="eigenvalue",
        title="No portfolio may have a negative variance",
    )
    spectrum.legend()
    return pd.DataFrame(
        {
            "RMSE": errors,
            "least eigenvalue": {name: values[0] for name, values in spectra.items()},
        }
    )


if __name__ == "__main__":
    run(main, __doc__, "covariance.png")
