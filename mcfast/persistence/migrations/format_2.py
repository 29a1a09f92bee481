"""Files of format 2, as release 0.2.0 wrote them.

It held the default model as up to three nested scorers: for ratings, for side features,
and a blend of parts. They become one pipeline with the same scores.
"""

import numpy as np
import scipy.sparse

from mcfast.persistence.migrations.format_1 import Tree

_BLENDS = ("rated-blend", "described-blend", "blend", "timed-blend")


def from_format_2(tree: Tree) -> Tree:
    """The tree in format 3."""
    scorer = tree["scorer"]
    if scorer["type"] in _BLENDS:
        scorer = _pipeline(scorer)
    absent = dict.fromkeys(["item_counts", "cancelled", "event_types"])
    return tree | absent | {"scorer": scorer}


def _pipeline(blend: Tree) -> Tree:
    side_features = None
    if blend["type"] == "rated-blend":
        blend = blend["blend"]
    if blend["type"] == "described-blend":
        names = "encodings_", "lookalikes", "user_map"
        side_features = {name: blend.get(name) for name in names}
        blend = blend["blend"]
    facts = blend["facts"]
    feedback = {"type": "implicit-feedback"}
    predictor = None
    if blend.get("taste") is not None:
        feedback = blend["taste"] | {"type": "explicit-feedback"}
        predictor = {"type": "rating-predictor", "model": blend["values"]}
    return {
        "type": "pipeline",
        "feedback": feedback,
        "sources": [_source(part) for part in blend["members"]],
        "statistics": facts | {"n_users": facts["counts"], "features": facts["traits"]},
        "rankers": blend["rankers"],
        "shares": blend["shares"],
        "half_life_": blend.get("half_life_"),
        "predictor": predictor,
        "side_features": side_features,
    }


def _source(part: Tree) -> Tree:
    source = part | {
        "type": part["type"].replace("-part", "-source"),
        "model": part.get("base"),
    }
    if source["type"] == "trend-source":
        source["half_lives"] = part["half_life"] * np.array([1 / 12, 1 / 2])
        source["recent"] = part["facts"][:2]
        source["lifts"] = part["facts"][2:]
    if source["type"] == "ease-source":
        source = {"type": "slim-source", "model": _as_sparse(part["base"])}
    return source


def _as_sparse(ease: Tree) -> Tree:
    """EASE is no longer a source. Its weights give the same feature as a SLIM's."""
    matrix = scipy.sparse.csr_array(ease["weights"])
    weights = {
        "indptr": matrix.indptr.astype(np.int64),
        "indices": matrix.indices.astype(np.int32),
        "values": matrix.data,
        "n_columns": matrix.shape[1],
        "weights": None,
        "times": None,
    }
    # An update learns the weights by this recipe, which was that of the other SLIM.
    recipe = {
        "n_neighbours": 200,
        "user_damping": 0.5,
        "item_damping": 0.5,
        "target_damping": 0.0,
        "regression": {"reg": 5.0, "relative_reg": 0.3, "l1": 0.0, "n_passes": 3},
    }
    return {
        "type": "neighbours",
        "weights": weights,
        "popularity": ease["popularity"],
        "recipe": recipe,
    }
