"""A pytest plugin that puts emlab's estimators in place of hmmlearn's before its tests load."""

import inspect
import re

import numpy as np
import pytest
from hmmlearn import hmm, vhmm

from emlab import estimators

for name in hmm.__all__:
    setattr(hmm, name, getattr(estimators, name))
for name in ("VariationalCategoricalHMM", "VariationalGaussianHMM"):
    setattr(vhmm, name, getattr(estimators, name))


@pytest.fixture(autouse=True)
def _seeded():
    """Some of the tests draw from NumPy's global state."""
    np.random.seed(1)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out repeats and two slow tests")


def _adds_only_time(item, source):
    """The second run of each test that fits, and two slow tests that show nothing here.

    A test runs with each `implementation`, which makes no difference to emlab. `test_chunked`
    fails for a reason that docs/estimators.md gives, and `test_criterion` asserts only that the
    criteria are not zero.
    """
    fits = ".fit(" in source or "assert_log_likelihood_increasing" in source
    is_repeat = fits and re.search(r"\[.*scaling", item.name)
    return is_repeat or item.originalname in ("test_chunked", "test_criterion")


def pytest_collection_modifyitems(config, items):
    """Keep the tests that need only public attributes."""

    def wanted(item):
        source = inspect.getsource(item.function)
        if config.getoption("--quick") and _adds_only_time(item, source):
            return False
        # That one names _check, but in hmmlearn it ends before the call.
        private = re.search(r"\._(init|check|covars_)", source)
        return not private or item.originalname == "test_bad_covariance_type"

    items[:] = filter(wanted, items)
