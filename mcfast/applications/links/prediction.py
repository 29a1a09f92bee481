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
    links: Any,
    row_similarity: Any = None,
    column_similarity: Any = None,
    method: Method = "blend",
) -> Any:
    """Score every pair of a row and a column, such as a drug and a disease, by how
    likely a link is.

    The default method is a weighted geometric mean of kernel ridge regressions on the
    pairs, walks along the links, the links of similar rows and columns, and the
    degrees. The two published methods complete the block matrix of similarities and
    links: DRRS by singular value thresholding, and BNNR by ADMM within [0, 1].

    Parameters
    ----------
    links : array-like, sparse matrix or DataFrame
        A matrix with 1 for each known link, and 0 or NaN elsewhere. It may have up to
        20,000 rows and columns together.
    row_similarity, column_similarity : matrix or DataFrame, default=None
        Square matrices that say, from 0 to 1, how alike two rows or two columns are.
        Frames are matched to the links by label. None makes each alike only to itself.
    method : {"blend", "drrs", "bnnr"} or callable, default="blend"
        The default blend, one of the published methods, or a function from the three
        arrays to the scores.

    Returns
    -------
    DataFrame or ndarray
        The scores, which rank the pairs and are not probabilities. A frame of links
        gives a frame with its labels.

    References
    ----------
    H. Luo, M. Li, S. Wang, Q. Liu, Y. Li and J. Wang, "Computational Drug Repositioning
    Using Low-Rank Matrix Approximation and Randomized Algorithms", Bioinformatics,
    2018.

    M. Yang, H. Luo, Y. Li and J. Wang, "Drug Repositioning Based on Bounded Nuclear
    Norm Regularization", Bioinformatics, 2019.

    Examples
    --------
    >>> import pandas as pd
    >>> from mcfast.applications import predict_links
    >>> links = pd.DataFrame(
    ...     {"pain": [1, 1, 0], "fever": [1, 0, 0], "cough": [0, 0, 1]},
    ...     index=["a", "b", "c"],
    ... )
    >>> predict_links(links).loc["b"].sort_values(ascending=False).index.tolist()
    ['pain', 'fever', 'cough']
    """
    scores = _scores(Network.of(links, row_similarity, column_similarity), method)
    return (
        pd.DataFrame(scores, links.index, links.columns)
        if isinstance(links, pd.DataFrame)
        else scores
    )


def rank_links(
    links: Any,
    row_similarity: Any = None,
    column_similarity: Any = None,
    method: Method = "blend",
    *,
    n: int = 10,
    per: str | None = "row",
) -> pd.DataFrame:
    """List the likeliest pairs among those that are not linked yet.

    Parameters
    ----------
    links : array-like, sparse matrix or DataFrame
        A matrix with 1 for each known link, and 0 or NaN elsewhere. It may have up to
        20,000 rows and columns together.
    row_similarity, column_similarity : matrix or DataFrame, default=None
        Square matrices that say, from 0 to 1, how alike two rows or two columns are.
        Frames are matched to the links by label. None makes each alike only to itself.
    method : {"blend", "drrs", "bnnr"} or callable, default="blend"
        How pairs are scored: see `predict_links`.
    n : int, default=10
        The length of each list.
    per : {"row", "column"} or None, default="row"
        Whether there is a list for each row, one for each column, or (None) one in all.

    Returns
    -------
    DataFrame
        row, column, score and rank (from 1). Rows and columns are a frame's labels, or
        else positions.

    Examples
    --------
    >>> import pandas as pd
    >>> from mcfast.applications import rank_links
    >>> links = pd.DataFrame(
    ...     {"pain": [1, 1, 0], "fever": [1, 0, 0], "cough": [0, 0, 1]},
    ...     index=["a", "b", "c"],
    ... )
    >>> rank_links(links, n=1, per=None).drop(columns="score")
      row column  rank
    0   b  fever     1
    """
    check_number("n", n, 1, integer=True)
    check_choice("per", per, ("row", "column", None))
    network = Network.of(links, row_similarity, column_similarity)
    scores = np.where(network.links > 0, -np.inf, _scores(network, method))
    cells = np.arange(scores.size).reshape(scores.shape)
    groups = {"row": cells, "column": cells.T, None: cells.reshape(1, -1)}[per]
    best = np.take_along_axis(
        groups, np.argsort(-scores.flat[groups], axis=1, kind="stable")[:, :n], axis=1
    )
    unlinked = np.isfinite(scores.flat[best])
    rows, columns = np.unravel_index(best[unlinked], scores.shape)
    row_labels, column_labels = (
        links.axes if isinstance(links, pd.DataFrame) else map(np.arange, scores.shape)
    )
    ranks = unlinked.nonzero()[1] + 1
    return pd.DataFrame(
        {
            "row": row_labels[rows],
            "column": column_labels[columns],
            "score": scores[rows, columns],
            "rank": ranks,
        }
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
    """Measure how well a method ranks held-out links against the unknown pairs.

    Parameters
    ----------
    links : array-like, sparse matrix or DataFrame
        A matrix with 1 for each known link, and 0 or NaN elsewhere. It may have up to
        20,000 rows and columns together.
    row_similarity, column_similarity : matrix or DataFrame, default=None
        Square matrices that say, from 0 to 1, how alike two rows or two columns are.
        Frames are matched to the links by label. None makes each alike only to itself.
    method : {"blend", "drrs", "bnnr"} or callable, default="blend"
        How pairs are scored: see `predict_links`.
    hold_out : {"links", "rows", "columns"}, default="links"
        With "links", single links are held out, and only pairs whose row and column
        both keep a link count. "rows" or "columns" holds out all the links of some of
        those, and ranks their pairs, as for a new drug with no known link.
    folds : int, default=10
        The number of folds.
    random_state : int, Generator or None, default=0
        Seeds the folds.

    Returns
    -------
    dict of str to float
        "auc" and "aupr" (the average precision), as means over the folds. With
        ``hold_out="links"``, "auc_all_pairs" and "aupr_all_pairs" also count the pairs
        of empty rows and columns, as papers do. Those are too optimistic: if every row
        and column has a link, one that is empty in a fold must have had its link held
        out.

    Examples
    --------
    >>> import numpy as np
    >>> from mcfast.applications import cross_validate_links
    >>> drugs, diseases = np.indices((18, 12))
    >>> figures = cross_validate_links(drugs % 3 == diseases % 3, folds=5)
    >>> round(figures["auc"], 2), round(figures["aupr"], 2)
    (1.0, 1.0)
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    check_choice("hold_out", hold_out, ("links", "rows", "columns"))
    check_number("folds", folds, 2, integer=True)
    network = Network.of(links, row_similarity, column_similarity)
    results: dict[str, list[float]] = {}
    for kept, judged in _folds(
        network.links > 0, hold_out, folds, np.random.default_rng(random_state)
    ):
        scores = _scores(network._replace(links=kept.astype(np.float32)), method)
        for suffix, pairs in judged.items():
            truth = network.links[pairs]
            for name, measure in (
                ("auc", roc_auc_score),
                ("aupr", average_precision_score),
            ):
                figures = results.setdefault(name + suffix, [])
                if 0 < truth.sum() < len(truth):
                    figures.append(measure(truth, scores[pairs]))
    if not all(results.values()):
        raise ValueError(
            "no fold has both a held-out link and an unknown pair to rank: there are "
            "too few of either"
        )
    return {name: float(np.mean(figures)) for name, figures in results.items()}


def _folds(
    linked: np.ndarray, hold_out: str, folds: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """For each fold, the links that it keeps, and the sets of pairs on which it is
    judged.
    """
    units = (
        linked
        if hold_out == "links"
        else linked.any(axis=int(hold_out == "rows"), keepdims=True)
    )
    if folds > units.sum():
        raise ValueError(
            f"{folds} folds need as many {hold_out} to hold out, and there are "
            f"{units.sum()}"
        )
    for fold in np.array_split(rng.permutation(np.flatnonzero(units)), folds):
        hidden = np.zeros(units.shape, bool)
        hidden.flat[fold] = True
        kept = linked & ~hidden
        if hold_out == "links":
            yield (
                kept,
                {
                    "": ~kept & kept.any(axis=1, keepdims=True) & kept.any(axis=0),
                    "_all_pairs": ~kept,
                },
            )
        else:
            yield kept, {"": np.broadcast_to(hidden, linked.shape)}


def _scores(network: Network, method: Method) -> np.ndarray:
    if callable(method):
        return np.asarray(method(*network), float)
    check_choice("method", method, METHODS)
    with single_threaded_blas():
        return METHODS[method](network).astype(float, copy=False)
