import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from tests.emissions.cases import log_density
from tests.examples import one_step


def test_three_coins():
    """Li Hang, Statistical Learning Methods, example 9.1."""
    start = em.Mixture([0.4, 0.6], em.Bernoulli([0.6, 0.7]))
    model = em.run_em(start, [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]).model
    found = [model.weights[0], *model.emission.probabilities[:, 0]]
    assert_allclose(found, [0.4064, 0.5368, 0.6432], atol=5e-5)


def test_certainties_rule_values_out_and_stay():
    emission, x = em.Bernoulli([0.0, 1.0, 0.5]), np.array([0, 1, np.nan])
    assert_array_equal(np.exp(log_density(emission, x)), [[1, 0, 0.5], [0, 1, 0.5], [1, 1, 1]])
    model = one_step(em.Mixture([0.2, 0.3, 0.5], emission), x, prior={"probabilities": (1, 2)})
    assert_array_equal(model.emission.probabilities[:2, 0], [0, 1])


def test_a_zero_of_little_weight_stays_possible():
    model = one_step(em.Mixture([1.0], em.Bernoulli([0.5])), [1, 0], weights=[1, 1e-30])
    assert np.isfinite(model.log_likelihood([0]))


def test_prior_adds_observations():
    x, states = np.array([True, True, False]), [0, 0, 0]
    model = em.fit_supervised(x, states, "bernoulli", prior={"probabilities": (1, 4)})
    assert_allclose(model.emission.probabilities, [[3 / 7]])
    with pytest.raises(ValueError, match="total above its weight"):
        em.fit_supervised(x, states, "bernoulli", prior={"probabilities": (4, 1)})


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_other_values_are_refused(value):
    with pytest.raises(ValueError, match=r"x\[1, 0\].*must be 0 or 1"):
        em.fit_hmm(np.array([0, value, 1]), 2, "bernoulli")
