# requires: irspack==0.5.2
"""irspack: its EASE; and its own scoring, masking of seen items and top-N selection, on
factors that it is given.
"""

import numpy as np
from irspack import DenseSLIMRecommender, IALSRecommender
from irspack.utils.id_mapping import retrieve_recommend_from_score

from bench.quality import list_agreement
from bench.worker import THREADS, Result, Split, best_time


def top_10(data: Split, factors: str, block: int = 256) -> Result:
    users, items = np.load(factors).values()
    model = IALSRecommender(
        data.matrix(), n_components=users.shape[1], train_epochs=0, n_threads=THREADS
    ).learn()
    model.trainer.core_trainer.user, model.trainer.core_trainer.item = users, items

    def recommend() -> list[list[tuple[int, float]]]:
        lists = []
        for start in range(0, len(users), block):
            scores = model.get_score_remove_seen_block(
                start, min(start + block, len(users))
            )
            lists += retrieve_recommend_from_score(scores, [], 10, THREADS)
        return lists

    lists, seconds = best_time(recommend, 3)
    agreement = list_agreement(data, users, items, np.array(lists)[:, :, 0])
    return {"name": "irspack 0.5.2", "seconds": seconds, "agreement": agreement}


def ease(data: Split, reg: float, weights: str) -> Result:
    clicks = (data.matrix() > 0).astype(np.float64)
    model, seconds = best_time(lambda: DenseSLIMRecommender(clicks, reg=reg).learn(), 1)
    np.save(weights, model.W[:100])
    return {"name": "irspack 0.5.2", "seconds": seconds}
