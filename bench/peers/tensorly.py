# requires: tensorly
"""TensorLy's masked decompositions, in float32 and on centred values."""

import numpy as np
import tensorly
from tensorly.decomposition import parafac, tucker

from bench.worker import Result, Split, timed


def masked(
    data: Split, form: str, rank: int, max_iter: int, init: str = "random"
) -> Result:
    """A photograph, whose three colours are side by side in the split's columns."""
    mean = data.train.values.mean()
    picture, mask = np.zeros((2, *data.shape), np.float32)
    (
        picture[data.train.users, data.train.items],
        mask[data.train.users, data.train.items],
    ) = data.train.values - mean, 1
    picture, mask = (array.reshape(data.shape[0], -1, 3) for array in (picture, mask))
    options = {
        "mask": mask,
        "n_iter_max": max_iter,
        "init": init,
        "tol": 0,
        "random_state": 0,
    }
    decompose, ranks = (
        (tucker, [rank, rank, 3]) if form == "Tucker" else (parafac, rank)
    )
    filled, seconds = timed(lambda: decompose(picture, ranks, **options).to_tensor())
    predictions = mean + filled.reshape(data.shape)[data.test.users, data.test.items]
    name = f"TensorLy {tensorly.__version__}, {form}, rank {rank}"
    return {"name": name, "seconds": seconds, "rmse": data.rmse(predictions)}
