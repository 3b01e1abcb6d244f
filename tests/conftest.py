import gc
import os

import pytest
from buckets import server  # noqa: F401
from threadpoolctl import threadpool_limits

from daskpca.thresholds import thresholds

# Read when gcsfs is imported. It would otherwise ask Google for the type of each bucket.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"


def pytest_collection_finish():
    """Spare each garbage collection the imported libraries and the thousands of test items."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """BLAS threads that spin beside busy workers, or other tests, make small solves very slow."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def short_waits_between_tries(monkeypatch):
    monkeypatch.setattr(thresholds, "retry_seconds", 0.001)


@pytest.fixture
def set_thresholds(monkeypatch):
    """Changes some of daskpca's thresholds, for one test."""

    def change(**values):
        for name, value in values.items():
            monkeypatch.setattr(thresholds, name, value)

    return change


@pytest.fixture
def nothing_kept(set_thresholds):
    """Every pass reads the source, as it does of data beyond both memory and disk."""
    set_thresholds(most_kept_bytes=0)
