from .data.ratings import Ratings as Ratings
from .evaluation.metrics import evaluate as evaluate
from .models.base import Model as Model
from .models.choice import fit as fit
from .models.factor import ALS as ALS
from .models.factor import SGD as SGD
from .models.factor import Baseline as Baseline
from .models.storage import load as load
