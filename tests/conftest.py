import pytest
from hypothesis import settings

from mcfast._kernels import machine

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def eager_threads(monkeypatch):
    """Small jobs get all the threads that they ask for."""
    monkeypatch.setattr(machine, "_WORK_PER_THREAD", 1e-3)
