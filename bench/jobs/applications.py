"""Links and tensors.

Links are one fold of Fdataset, against the same 100 steps in dense NumPy on two BLAS
threads: with an SVD, as the methods were published, and with a symmetric
eigendecomposition. The tensor is scikit-learn's china.jpg with 80% hidden.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import mcfast
from bench import data
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.rows import Row, faster
from bench.worker import Result, Split, timed

FDATASET = "drug-disease/Fdataset.mat"


def link_result(predict: Callable[..., np.ndarray]) -> Result:
    """The time of one prediction without a tenth of the links, and their AUC against
    all unknown pairs.
    """
    from scipy.io import loadmat
    from sklearn.metrics import roc_auc_score

    file = loadmat(data.data_file(FDATASET))
    links = file["didr"].T.astype(float)
    kept = links * (np.random.default_rng(0).random(links.shape) > 0.1)
    scores, seconds = timed(lambda: predict(kept, file["drug"], file["disease"]))
    return {
        "seconds": seconds,
        "auc": roc_auc_score(links[kept == 0], scores[kept == 0]),
    }


def predict_links(_: None, method: str) -> Result:
    mcfast.applications.predict_links(np.eye(3), method=method)  # loads the imports
    return link_result(
        lambda *network: mcfast.applications.predict_links(*network, method)
    )


def _links(method: str) -> Iterator[Row]:
    data.data_file(FDATASET)
    ours = Ours(predict_links, None, method=method).best_of(2)
    for decomposition in ("svd", "eigh"):
        peer = Peer(
            "dense_links.fit",
            None,
            method=method,
            decomposition=decomposition,
            blas_threads=2,
        ).best_of()
        row = faster(f"{method.upper()}, against {decomposition}", ours, peer, times=5)
        yield row if decomposition == "svd" else row._replace(target="", verdict="")


@job
def links_drrs() -> Iterator[Row]:
    """DRRS on Fdataset, against dense NumPy."""
    return _links("drrs")


@job
def links_bnnr() -> Iterator[Row]:
    """BNNR on Fdataset, against dense NumPy."""
    return _links("bnnr")


@data.cached
def photograph() -> Split:
    from sklearn.datasets import load_sample_image

    picture = load_sample_image("china.jpg").reshape(427, -1)
    hidden = np.random.default_rng(0).random(picture.shape) < 0.8
    rows, columns = np.unravel_index(
        np.argsort(hidden, axis=None, kind="stable"), picture.shape
    )
    return data.split_at(
        np.count_nonzero(~hidden), rows, columns, picture[rows, columns]
    )


def complete_photograph(split: Split, **options: Any) -> Result:
    given, complete_tensor = np.full(split.shape, np.nan), mcfast.complete_tensor
    given[split.train.users, split.train.items] = split.train.values
    filled, seconds = timed(
        lambda: complete_tensor(given.reshape(len(given), -1, 3), **options)
    )
    return {
        "seconds": seconds,
        "rmse": split.rmse(
            filled.reshape(split.shape)[split.test.users, split.test.items]
        ),
    }


@job
def tensor() -> Iterator[Row]:
    """A photograph, against TensorLy's masked Tucker decomposition at its best rank."""
    settings = [
        {"rank": rank, "max_iter": steps}
        for rank in (16, 20, 24)
        for steps in (40, 60, 80, 120)
    ]
    runs = Peer("tensorly.masked", photograph(), form="Tucker", blas_threads=2).results(
        settings
    )
    ours = Ours(complete_photograph, photograph())
    if runs:
        good_enough = 1.002 * min(run["rmse"] for run in runs)
        peer = _quickest_within(runs, good_enough)
        stopped = ours.results(
            [{"max_iter": steps, "tol": 0} for steps in range(6, 30)]
        )
        yield faster(
            "Photograph, to the peer's least error",
            _quickest_within(stopped, peer["rmse"]),
            peer,
            times=5,
        )
    row = faster("Photograph, defaults", ours.best_of(3), peer if runs else {}, times=5)
    yield row._replace(target="", verdict="")


def _quickest_within(runs: list[Result], rmse: float) -> Result:
    return min(
        [run for run in runs if run["rmse"] <= rmse] or runs[-1:],
        key=lambda run: run["seconds"],
    )
