"""DRRS and BNNR in plain NumPy, with a full decomposition at every step."""

import numpy as np

from bench.jobs.applications import link_result
from bench.worker import Result


def shrink(matrix: np.ndarray, threshold: float, decomposition: str) -> np.ndarray:
    if decomposition == "svd":
        left, values, right = np.linalg.svd(matrix)
    else:
        values, left = np.linalg.eigh(matrix)
        right = left.T
    kept = np.abs(values) > threshold
    return (left[:, kept] * (values - threshold * np.sign(values))[kept]) @ right[kept]


def drrs(block: np.ndarray, decomposition: str) -> np.ndarray:
    observed = block > 0
    step = observed.mean() ** -0.5
    tau = step * np.linalg.norm(block)
    dual = np.ceil(tau / step / np.linalg.norm(block, 2)) * step * block
    for _ in range(100):
        low_rank = shrink(dual, tau, decomposition)
        dual += step * observed * (block - low_rank)
    return low_rank


def bnnr(block: np.ndarray, decomposition: str) -> np.ndarray:
    low_rank, multiplier, divisor = block, block.copy(), 10 + (block > 0)
    for _ in range(100):
        bounded = np.clip((multiplier + block + 10 * low_rank) / divisor, 0, 1)
        low_rank = shrink(bounded - multiplier / 10, 0.1, decomposition)
        multiplier += 10 * (low_rank - bounded)
    return bounded


def fit(_: None, method: str, decomposition: str) -> Result:
    def predict(links: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        block = np.block([[rows, links], [links.T, columns]])
        return {"drrs": drrs, "bnnr": bnnr}[method](block, decomposition)[
            : len(rows), len(rows) :
        ]

    return {"name": f"NumPy {np.__version__}, {decomposition}", **link_result(predict)}
