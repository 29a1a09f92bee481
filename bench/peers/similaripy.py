# requires: similaripy==0.7.0
"""similaripy: each item's nearest items by cosine."""

import numpy as np
import similaripy

from bench.worker import THREADS, Result, Split, best_time


def nearest(data: Split, n: int, cosines: str) -> Result:
    by_item = (data.matrix() > 0).astype(np.float32).T.tocsr()
    # One is the item itself.
    options = {
        "k": n + 1,
        "num_threads": THREADS,
        "verbose": False,
        "format_output": "csr",
    }
    found, seconds = best_time(lambda: similaripy.cosine(by_item, **options), 2)
    np.save(
        cosines,
        np.asarray(found.sum(axis=1, dtype=np.float64)).ravel() - found.diagonal(),
    )
    return {"name": "similaripy 0.7.0", "seconds": seconds}
