# requires: irspack==0.5.2
"""irspack's iALS and SLIM on the 0/1 matrix of the pairs, tuned on validation pairs."""

from typing import Any

import numpy as np
from irspack import IALSRecommender, SLIMRecommender

from bench.lists import Scores, ndcg_of, search
from bench.worker import THREADS, Result, Split, timed


def _clicks(data: Split) -> Any:
    return (data.matrix() > 0).astype(np.float64)


def _ials(data: Split, n_components: float, **settings: Any) -> Scores:
    model = IALSRecommender(
        _clicks(data), int(n_components), train_epochs=12, n_threads=THREADS, **settings
    )
    return model.learn().get_score


def _slim(data: Split, **settings: Any) -> Scores:
    return (
        SLIMRecommender(_clicks(data), n_threads=THREADS, **settings).learn().get_score
    )


_MODELS = {"iALS": _ials, "SLIM": _slim}
_STEPS = {
    "iALS": {"reg": 2**0.5, "alpha0": 2, "n_components": 2},
    "SLIM": {"alpha": 2, "l1_ratio": 10},
}


def tune(data: Split, model: str, **start: float) -> Result:
    return search(data, _MODELS[model], start, _STEPS[model])


def fit(data: Split, model: str, **settings: float) -> Result:
    scores, seconds = timed(lambda: _MODELS[model](data, **settings))
    described = ", ".join(f"{name} {value:g}" for name, value in settings.items())
    return {
        "name": f"irspack 0.5.2 {model} ({described})",
        "seconds": seconds,
        "ndcg": ndcg_of(data, scores),
    }
