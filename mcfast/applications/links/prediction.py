"""Scores for every pair, lists of candidates, and cross-validation."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_choice, check_number
from mcfast._kernels import single_threaded_blas
from mcfast.applications.links.blend import blend
from mcfast.applications.links.network import Network
from mcfast.applications.links.published import bnnr, drrs

METHODS = {"blend": blend, "drrs": drrs, "bnnr": bnnr}
Method = str | Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def predict_links(
    links: Any, row_similarity: Any = None, column_similarity: Any = None, method: Method = "blend"
) -> Any:
    """A score for every pair, higher where a link is likelier: a frame with the labels of a frame, or else an array.

    Parameters
    ----------
    links : a matrix with 1 for each known link, and 0 or NaN elsewhere.
    row_similarity, column_similarity : square matrices from 0 to 1, or None. Frames are matched to the links by label.
    method : "blend", the published "drrs" or "bnnr", or a function of the three arrays.
    """
    scores = _scores(Network.of(links, row_similarity, column_similarity), method)
    return pd.DataFrame(scores, links.index, links.columns) if isinstance(links, pd.DataFrame) else scores


def rank_links(
    links: Any,
    row_similarity: Any = None,
    column_similarity: Any = None,
    method: Method = "blend",
    *,
    n: int = 10,
    per: str | None = "row",
) -> pd.DataFrame:
    """The `n` best pairs that are not linked yet, `per` "row", "column" or None (in all): row, column, score, rank."""
    check_number("n", n, 1, integer=True)
    check_choice("per", per, ("row", "column", None))
    network = Network.of(links, row_similarity, column_similarity)
    scores = np.where(network.links > 0, -np.inf, _scores(network, method))
    cells = np.arange(scores.size).reshape(scores.shape)
    groups = {"row": cells, "column": cells.T, None: cells.reshape(1, -1)}[per]
    best = np.take_along_axis(groups, np.argsort(-scores.flat[groups], axis=1, kind="stable")[:, :n], axis=1)
    unlinked = np.isfinite(scores.flat[best])
    rows, columns = np.unravel_index(best[unlinked], scores.shape)
    row_labels, column_labels = links.axes if isinstance(links, pd.DataFrame) else map(np.arange, scores.shape)
    ranks = unlinked.nonzero()[1] + 1
    return pd.DataFrame(
        {"row": row_labels[rows], "column": column_labels[columns], "score": scores[rows, columns], "rank": ranks}
    )


def cross_validate_links(
    links: Any,
    row_similarity: Any = None,
    column_similarity: Any = None,
    method: Method = "blend",
    *,
    hold_out: str = "links",
    folds: int = 10,
    random_state: Any = 0,
) -> dict[str, float]:
    """How well held-out links are ranked against the unknown pairs: "auc" and "aupr", as means over the folds.

    With `hold_out="links"`, only pairs whose row and column both keep a link count. Where every row and column has a
    link, an empty one gives a held-out link away; "auc_all_pairs" and "aupr_all_pairs" include those, as papers do.
    "rows" or "columns" holds out all the links of some of those, and ranks their pairs: a new drug has no known link.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    check_choice("hold_out", hold_out, ("links", "rows", "columns"))
    check_number("folds", folds, 2, integer=True)
    network = Network.of(links, row_similarity, column_similarity)
    results: dict[str, list[float]] = {}
    for kept, judged in _folds(network.links > 0, hold_out, folds, np.random.default_rng(random_state)):
        scores = _scores(network._replace(links=kept.astype(np.float32)), method)
        for suffix, pairs in judged.items():
            truth = network.links[pairs]
            for name, measure in (("auc", roc_auc_score), ("aupr", average_precision_score)):
                figures = results.setdefault(name + suffix, [])
                if 0 < truth.sum() < len(truth):
                    figures.append(measure(truth, scores[pairs]))
    if not all(results.values()):
        raise ValueError("no fold has both a held-out link and an unknown pair to rank: there are too few of either")
    return {name: float(np.mean(figures)) for name, figures in results.items()}


def _folds(
    linked: np.ndarray, hold_out: str, folds: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """For each fold, the links that it keeps, and the sets of pairs on which it is judged."""
    units = linked if hold_out == "links" else linked.any(axis=int(hold_out == "rows"), keepdims=True)
    if folds > units.sum():
        raise ValueError(f"{folds} folds need as many {hold_out} to hold out, and there are {units.sum()}")
    for fold in np.array_split(rng.permutation(np.flatnonzero(units)), folds):
        hidden = np.zeros(units.shape, bool)
        hidden.flat[fold] = True
        kept = linked & ~hidden
        if hold_out == "links":
            yield kept, {"": ~kept & kept.any(axis=1, keepdims=True) & kept.any(axis=0), "_all_pairs": ~kept}
        else:
            yield kept, {"": np.broadcast_to(hidden, linked.shape)}


def _scores(network: Network, method: Method) -> np.ndarray:
    if callable(method):
        return np.asarray(method(*network), float)
    check_choice("method", method, METHODS)
    with single_threaded_blas():
        return METHODS[method](network).astype(float, copy=False)
