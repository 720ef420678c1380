"""Missing coordinates under a full covariance, which are filled in a pattern at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from emlab import referee
from tests.examples import assert_parameters, one_step, random_model, referee_step, with_gaps


def assert_step(model, x):
    assert_allclose(model.log_density(x), referee.lattice_of(model, x).log_b, 1e-11, 1e-11)
    assert_parameters(one_step(model, x), referee_step(model, x))


@pytest.mark.parametrize(("n_columns", "share"), [(2, 0.4), (3, 0.01), (5, 0.7), (9, 0.13)])
def test_patterns_of_any_frequency(n_columns, share):
    model = random_model(0, "full", 2, n_columns)
    assert_step(model, with_gaps(model.sample(203, seed=0)[0], share))


def test_patterns_that_share_a_key_are_told_apart():
    model = random_model(0, "full", 2, 19)
    x = model.sample(300, seed=0)[0]
    x[0::5, 1] = x[1::5, 17] = x[2::5, 1::16] = x[3::10, :16] = np.nan
    assert_step(model, x)
