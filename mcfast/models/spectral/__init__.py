"""Models that work on singular values."""

from mcfast.models.spectral.admm import ADMM
from mcfast.models.spectral.proximal import APG, FPC, PFBS
from mcfast.models.spectral.soft_impute import SoftImpute

__all__ = ["ADMM", "APG", "FPC", "PFBS", "SoftImpute"]
