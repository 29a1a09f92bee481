# requires: myfm==0.4.0
"""myFM's Gibbs sampler on one-hot users and items, with a prior for each of the two
groups. It uses one thread.
"""

import numpy as np
from myfm import MyFMRegressor
from scipy.sparse import csr_matrix

from bench.worker import Entries, Result, Split, timed


def gibbs(data: Split, rank: int, max_iter: int) -> Result:
    def one_hot(entries: Entries) -> csr_matrix:
        columns = np.stack(
            [entries.users, data.shape[0] + entries.items], axis=1
        ).ravel()
        starts = np.arange(0, len(columns) + 1, 2)
        return csr_matrix(
            (np.ones(len(columns)), columns, starts),
            shape=(len(entries.users), sum(data.shape)),
        )

    model, features = MyFMRegressor(rank=rank, random_seed=0), one_hot(data.train)
    _, seconds = timed(
        lambda: model.fit(
            features, data.train.values, n_iter=max_iter, group_shapes=list(data.shape)
        )
    )
    return {
        "name": "myFM 0.4.0",
        "seconds": seconds,
        "rmse": data.rmse(model.predict(one_hot(data.test))),
    }
