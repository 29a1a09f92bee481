"""Files of format 1, as release 0.1.0 wrote them."""

from typing import Any

from mcfast.serving.updating import REFIT_SHARE

Tree = dict[str, Any]

# Format 1 held every model as low-rank factors, with its parameters, `attributes` and
# `extras` beside them.
_SCORERS = {
    "Baseline": "baseline",
    "ALS": "als",
    "SGD": "sgd",
    "SVDpp": "svdpp",
    "ImputedSVD": "imputed-svd",
    "BayesianMF": "bayesian",
    "GaussianPLSA": "gaussian-plsa",
    "PLSA": "plsa",
    "Popular": "popular",
    "ImplicitALS": "implicit-als",
    "Inductive": "inductive",
    "KernelRefit": "kernel-refit",
    "NeuralSVD": "neural-svd",
    "BoxLowRank": "box",
    "MinNuclearNorm": "min-nuclear-norm",
    **dict.fromkeys(["SoftImpute", "PFBS", "APG", "FPC", "ADMM"], "nuclear-norm"),
    **dict.fromkeys(["SVT", "MinRank", "LMaFit"], "recovery"),
}
_OF_COUNTS = ("PLSA", "Popular", "ImplicitALS", "Inductive")
# The defaults of 0.1.0 that a scorer needs, for a second stage's base that was given by
# name.
_DEFAULTS = {
    "scale_reg": True,
    "solver": "auto",
    "biases": True,
    "reg": 4.0,
    "tempering": 1.0,
}


def from_format_1(tree: Tree) -> Tree:
    """The tree in format 2."""
    attributes, ratings = tree["attributes"], tree["ratings"]
    # It kept neither features nor implicit pairs, so a model that may have had them
    # cannot be fitted again.
    may_refit = (
        ratings
        and not attributes.get("encodings_")
        and tree["model"]["class"] != "SVDpp"
    )
    return {
        **{
            side: {name: tree[side][name] for name in ("ids", "positional")}
            for side in ("users", "items")
        },
        "scorer": _scorer(tree["model"], attributes, tree),
        "ratings": ratings and ratings | {"n_columns": len(tree["items"]["ids"])},
        "input_kind": "counts" if tree["model"]["class"] in _OF_COUNTS else None,
        "scale_": tree["scale"],
        "history_": attributes["history_"],
        "converged_": attributes["converged_"],
        "features": {},
        "refit_after": int(REFIT_SHARE * len(ratings["indices"]))
        if may_refit
        else None,
        "tuning": {
            name: attributes[name]
            for name in ("trials_", "best_params_")
            if name in attributes
        },
    }


def _scorer(model: Tree, attributes: Tree, tree: Tree) -> Tree:
    """Everything in one dictionary, from which the scorer's type picks its
    own fields.
    """
    name, params = model["class"], model["params"]
    scorer = (
        params
        | attributes
        | tree["extras"]
        | {"type": _SCORERS[name], "offset": tree["offset"]}
    )
    for side in ("users", "items"):
        extras = tree[side]["extras"]
        scorer[side] = (
            extras
            | tree[side]
            | {"rows": tree[side]["factors"], "prior_means": extras.get("biases")}
        )
    if "base_attributes_" in attributes:
        base = model["nested"].get("base") or {
            "class": _class_named(params["base"]),
            "params": _DEFAULTS,
        }
        scorer["base"] = _scorer(
            base,
            {"history_": attributes["history_"]} | attributes["base_attributes_"],
            tree,
        )
        scorer |= {
            "regressions": tree["users"]["extras"],
            "places": tree["items"]["extras"].get("places"),
        }
        scorer["network"] = attributes.get("network_") or None
    if name in ("SGD", "SVDpp") and "validation_rmse" in attributes["history_"]:
        scorer["held_out_error"] = float(
            attributes["history_"]["validation_rmse"].iloc[-1]
        )
    if name == "BoxLowRank":
        scorer["follows_data"] = [
            bound
            for bound in ("lower", "upper")
            if isinstance(params.get(bound, ""), str)
        ]
    if name == "BayesianMF":
        periods = attributes["periods_"]
        scorer["priors"] = {
            side: it | {"cold_start": it["newcomer"]}
            for side, it in attributes["priors_"].items()
        }
        scorer["periods"] = periods and [
            each | {"posterior_variance": each["doubt"]} for each in periods
        ]
    if name == "Inductive":
        scorer["feature_maps"] = {
            side: _feature_map(each)
            for side, each in attributes["feature_maps_"].items()
        }
    return _DEFAULTS | {"delta": None} | scorer


def _class_named(name: str) -> str:
    return {each.lower(): each for each in _SCORERS}[
        name.lower().replace("-", "").replace("_", "").replace("++", "pp")
    ]


def _feature_map(old: Tree) -> Tree:
    lift = old.get("lift")
    return old | {
        "lift": lift
        and {
            "projection": lift.get("projection"),
            "kernel": lift if "knots" in lift else None,
        }
    }
