"""The models by name, for the tests that hold all of them to a promise. A new one joins
once it is exported.
"""

import pytest
from samples import count_triples, star_triples

from mcfast.models.registry import model_class, model_names

NAMES = model_names()
FOR_COUNTS = [name for name in NAMES if model_class(name).input_kind == "counts"]
FOR_RATINGS = [name for name in NAMES if name not in FOR_COUNTS]
WITH_FACTORS = [
    name for name in NAMES if ".neighbours." not in model_class(name).__module__
]
WITH_RANK = [name for name in NAMES if "rank" in model_class(name)().get_params()]
every_model = pytest.mark.parametrize("name", NAMES)
every_model_of_counts = pytest.mark.parametrize("name", FOR_COUNTS)
every_model_of_ratings = pytest.mark.parametrize("name", FOR_RATINGS)


def list_columns(name):
    return ["item", "score", "rank"] + ["rating"] * (name == "Ensemble")


def triples_for(name, **options):
    return (count_triples if name in FOR_COUNTS else star_triples)(**options)


def taken_by(name, **params):
    """Those of the parameters that the model has."""
    # It is given ratings here.
    names = model_class("BayesianMF" if name == "Ensemble" else name)().get_params()
    return {key: value for key, value in params.items() if key in names}
