"""Models that fit factors directly."""

from mcfast.models.factor.als import ALS
from mcfast.models.factor.baseline import Baseline
from mcfast.models.factor.implicit_als import ImplicitALS
from mcfast.models.factor.popular import Popular
from mcfast.models.factor.sgd import SGD

__all__ = ["ALS", "SGD", "Baseline", "ImplicitALS", "Popular"]
