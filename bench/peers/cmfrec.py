# requires: cmfrec==3.5.1.post14 threadpoolctl
"""cmfrec's prediction of pairs, on factors that it is given. It takes positions, so it
looks up no ids.
"""

import numpy as np
from cmfrec import CMF

from bench.worker import THREADS, Result, Split, best_time


def predict(data: Split, factors: str) -> Result:
    users, items = np.load(factors).values()
    plain = {
        "user_bias": False,
        "item_bias": False,
        "center": False,
        "precompute_for_predictions": False,
    }
    model = CMF(
        k=users.shape[1],
        niter=1,
        finalize_chol=False,
        use_float=True,
        nthreads=THREADS,
        verbose=False,
        **plain,
    )
    model.fit(data.matrix().tocoo())
    model.A_[:], model.B_[:] = users, items
    predictions, seconds = best_time(
        lambda: model.predict(data.test.users, data.test.items), 15
    )
    return {"name": "cmfrec 3.5.1", "seconds": seconds, "rmse": data.rmse(predictions)}
