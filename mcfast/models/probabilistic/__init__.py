"""Models with a likelihood."""
from mcfast.models.probabilistic.plsa import PLSA
from mcfast.models.probabilistic.gaussian_plsa import GaussianPLSA

__all__ = ["GaussianPLSA", "PLSA", ]
