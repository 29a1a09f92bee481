"""What the examples share: their command line, and the invoices that two of
them use.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import mcfast

Example = Callable[..., pd.DataFrame]


def run(
    example: Example, description: str | None, plot: str, *, needs_data: bool = True
) -> None:
    """Call example(path, figure), print the figures that it returns, and save what it
    drew.
    """
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs=None if needs_data else "?")
    parser.add_argument(
        "--plot",
        type=Path,
        default=plot,
        help="where to save the plot (default: %(default)s)",
    )
    arguments = parser.parse_args()
    figure = Figure((11, 4.2), layout="constrained")
    print(
        example(arguments.data, figure).to_string(
            float_format="{:.4g}".format, na_rep=""
        )
    )
    figure.savefig(arguments.plot, dpi=110)
    print(f"The plot is in {arguments.plot}")


def read_invoices(path: Path) -> pd.DataFrame:
    """Lines in the layout of UCI's Online Retail, without postage, fees
    and write-offs.
    """
    lines = mcfast.read_table(
        path, index=False, text=["InvoiceNo", "StockCode", "CustomerID"]
    )
    lines = lines[lines["StockCode"].str.match(r"\d") & (lines["UnitPrice"] > 0)]
    return lines.assign(
        StockCode=lines["StockCode"].str.upper(),
        InvoiceDate=pd.to_datetime(lines["InvoiceDate"]),
    )
