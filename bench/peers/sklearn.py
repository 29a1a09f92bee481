"""scikit-learn, in the version that mcfast itself depends on."""

import sklearn
from sklearn.decomposition import NMF

from bench.quality import log_likelihood
from bench.worker import Result, Split, timed

NAME = f"scikit-learn {sklearn.__version__}"


def kl_nmf(data: Split, rank: int, max_iter: int) -> Result:
    """NMF under the Kullback-Leibler loss, which has the same optimum as pLSA."""
    model = NMF(
        rank,
        init="random",
        solver="mu",
        beta_loss="kullback-leibler",
        max_iter=max_iter,
        tol=0,
        random_state=0,
    )
    matrix = data.matrix()
    users, seconds = timed(lambda: model.fit_transform(matrix))
    return {
        "name": NAME,
        "seconds": seconds,
        "log_likelihood": log_likelihood(data, users, model.components_.T.copy()),
    }
