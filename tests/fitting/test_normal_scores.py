"""The vector forms of the normal distribution function and its inverse, against SciPy's."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from emlab.diagnostics.normal_scores import normal_cdf, upper_score


def test_the_distribution_function_keeps_its_digits_in_the_far_tail():
    z = np.append(np.linspace(-37, 9, 5001), [-np.inf, -1e200, 0.0, 1e200, np.inf])
    assert_allclose(normal_cdf(z), special.ndtr(z), 1e-12)


def test_the_inverse():
    tails = np.append(np.geomspace(1e-300, 0.5, 3001), np.linspace(1e-3, 0.5, 1000))
    assert_allclose(upper_score(tails), -special.ndtri(tails), 1e-12, 1e-12)
    assert_allclose(upper_score(np.zeros(1)), -special.ndtri(1e-300), 1e-12)
