"""Models that work on singular values."""

from mcfast.models.spectral.admm import ADMM
from mcfast.models.spectral.box import BoxLowRank
from mcfast.models.spectral.lmafit import LMaFit
from mcfast.models.spectral.min_nuclear_norm import MinNuclearNorm
from mcfast.models.spectral.min_rank import MinRank
from mcfast.models.spectral.proximal import APG, FPC, PFBS
from mcfast.models.spectral.soft_impute import SoftImpute
from mcfast.models.spectral.svt import SVT

__all__ = ["ADMM", "APG", "FPC", "PFBS", "SVT", "BoxLowRank", "LMaFit", "MinNuclearNorm", "MinRank", "SoftImpute"]
