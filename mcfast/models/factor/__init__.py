"""Models that fit factors directly."""

from mcfast.models.factor.als import ALS
from mcfast.models.factor.baseline import Baseline
from mcfast.models.factor.implicit_als import ImplicitALS
from mcfast.models.factor.imputed_svd import ImputedSVD
from mcfast.models.factor.inductive import Inductive
from mcfast.models.factor.kernel_refit import KernelRefit
from mcfast.models.factor.neural_svd import NeuralSVD
from mcfast.models.factor.popular import Popular
from mcfast.models.factor.sgd import SGD
from mcfast.models.factor.svdpp import SVDpp

__all__ = [
    "ALS",
    "SGD",
    "Baseline",
    "ImplicitALS",
    "ImputedSVD",
    "Inductive",
    "KernelRefit",
    "NeuralSVD",
    "Popular",
    "SVDpp",
]
