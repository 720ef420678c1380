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
    parser.addoption("--quick", action="store_true", help="leave out the eight slowest tests")


def pytest_collection_modifyitems(config, items):
    """Keep the tests that need only public attributes."""

    def wanted(item):
        if config.getoption("--quick") and re.search("GMMHMM.*test_criterion", item.nodeid):
            return False
        # That one names _check, but in hmmlearn it ends before the call.
        private = re.search(r"\._(init|check|covars_)", inspect.getsource(item.function))
        return not private or item.originalname == "test_bad_covariance_type"

    items[:] = filter(wanted, items)
