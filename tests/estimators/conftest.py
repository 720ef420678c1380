import pytest
import sklearn.cluster  # noqa: F401  It loads the OpenMP library that is to be limited.
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread_for_k_means():
    """hmmlearn runs k-means in each fit. On a busy machine its threads spin for seconds."""
    with threadpool_limits(1, "openmp"):
        yield
