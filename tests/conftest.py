import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.fixture(scope="session")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="session")
def cluster():
    """A client of the cluster that `gainsmith sweep --workers 2` starts."""
    from gainsmith.cli.sweep import _client

    with ExitStack() as stack:
        with mock.patch.dict(os.environ):  # Dask sets its workers' variables in this process.
            client = stack.enter_context(_client(2, None))
        yield client


@pytest.fixture(params=["threads", "pool", "cluster"])
def executor(request):
    return request.getfixturevalue(request.param)
