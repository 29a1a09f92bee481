"""Models with a likelihood."""

from mcfast.models.probabilistic.bayesian.model import BayesianMF
from mcfast.models.probabilistic.gaussian_plsa import GaussianPLSA
from mcfast.models.probabilistic.plsa import PLSA

__all__ = [
    "PLSA",
    "BayesianMF",
    "GaussianPLSA",
]
