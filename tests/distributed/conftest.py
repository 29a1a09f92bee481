import pytest
from distributed import Client

from mcfast.distributed.workers import local_cluster


@pytest.fixture(scope="session")
def client():
    """Two worker processes, and so two blocks: tasks are most of a small fit's time. It
    is not the default client.
    """
    with (
        local_cluster(n_workers=2, threads_per_worker=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
