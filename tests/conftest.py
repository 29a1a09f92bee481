import pytest

# SciPy has a BLAS of its own, which must be loaded to be limited.
import scipy.linalg  # noqa: F401
from hypothesis import settings
from threadpoolctl import threadpool_limits

from mcfast._kernels import machine

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """The tests' own NumPy is small, and idle BLAS threads would spin on the cores of
    the other test processes.
    """
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def eager_threads(monkeypatch):
    """Small jobs get all the threads that they ask for, and BLAS has threads for a fit
    to hold back.
    """
    monkeypatch.setattr(machine, "_WORK_PER_THREAD", 1e-3)
    with threadpool_limits(2, "blas"):
        yield
