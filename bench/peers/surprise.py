# requires: scikit-surprise==1.1.5 pandas
"""Surprise's SVD++, with the cache of each user's items that makes it faster. It uses
one thread.
"""

import numpy as np
import pandas as pd
from surprise import Dataset, Reader, SVDpp

from bench.quality import dots
from bench.worker import Result, Split, timed


def svdpp(data: Split, rank: int, max_iter: int) -> Result:
    reader = Reader(rating_scale=(data.train.values.min(), data.train.values.max()))
    train = Dataset.load_from_df(
        pd.DataFrame(data.train._asdict()), reader
    ).build_full_trainset()
    model = SVDpp(n_factors=rank, n_epochs=max_iter, cache_ratings=True, random_state=0)
    _, seconds = timed(lambda: model.fit(train))

    # Its `predict` sums a user's items anew for every pair, which takes longer than the
    # fit: do the sums once.
    users, items = (
        np.zeros((data.shape[0], rank + 2)),
        np.zeros((data.shape[1], rank + 2)),
    )
    users[:, -1], items[:, -2] = 1, 1
    for user, rated in train.ur.items():
        implicit = model.yj[[item for item, _ in rated]].sum(axis=0) / np.sqrt(
            len(rated)
        )
        users[train.to_raw_uid(user)] = [
            *(model.pu[user] + implicit),
            model.bu[user],
            1,
        ]
    for item in train.all_items():
        items[train.to_raw_iid(item)] = [*model.qi[item], 1, model.bi[item]]
    error = data.rmse(train.global_mean + dots(data.test, users, items))
    return {"name": "Surprise 1.1.5", "seconds": seconds, "rmse": error}
