"""Lists and predictions.

Both sides score the same factors: five ALS sweeps at rank 64 on the large matrix,
without biases. mcfast's ids have gaps, so its times include looking them up; the peers
take positions. Agreement is the share of the exact lists of unseen items, in float64,
over 500 users.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import data, tasks
from bench.contestants import Ours, Peer, instruction_sets
from bench.jobs import job
from bench.quality import list_agreement
from bench.rows import Row, faster
from bench.worker import Entries, Result, Split, best_time

FACTORS = data.CACHE / "factors.npz"


def with_ids(entries: Entries) -> Entries:
    return Entries(3 * entries.users + 1, 3 * entries.items + 1, entries.values)


def shared_model(split: Split) -> Any:
    """Fit the model, and leave its factors where the peer will read them."""
    model = tasks.fit_arrays(
        with_ids(split.train), "als", rank=64, biases=False, max_iter=5, tol=0
    )
    np.savez(FACTORS, users=model.user_factors_, items=model.item_factors_)
    return model


def recommend(split: Split) -> Result:
    model = shared_model(split)
    frame, seconds = best_time(lambda: model.recommend(n=10), 3)
    lists = np.searchsorted(model.item_ids_, frame["item"]).reshape(-1, 10)
    return {
        "seconds": seconds,
        "agreement": list_agreement(
            split, model.user_factors_, model.item_factors_, lists
        ),
    }


def predict(split: Split) -> Result:
    model, pairs = shared_model(split), with_ids(split.test)
    predictions, seconds = best_time(
        lambda: model.predict(pairs.users, pairs.items), 15
    )
    return {"seconds": seconds, "rmse": split.rmse(predictions)}


@job
def top_10() -> Iterator[Row]:
    """The top 10 unseen items for every user, against irspack."""
    ours = {isa: Ours(recommend, data.large()).best_of() for isa in instruction_sets()}
    peer = Peer("irspack.top_10", data.large(), factors=FACTORS).best_of()
    for isa, result in ours.items():
        yield faster("Top 10 for every user, rank 64", result, peer, times=4).on(isa)


@job
def predict_million() -> Iterator[Row]:
    """A million predictions, against cmfrec."""
    ours = Ours(predict, data.large()).best_of()
    peer = Peer("cmfrec.predict", data.large(), factors=FACTORS).best_of()
    yield faster("A million predictions, rank 64", ours, peer, times=2)
