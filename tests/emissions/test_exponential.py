import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from tests.examples import assert_sound


def test_rate_is_the_weight_over_the_total():
    x, states = np.array([0.0, 1.0, np.nan, 5.0]), [0] * 4
    assert_allclose(em.fit_supervised(x, states, "exponential").emission.rates, 3 / 6)
    model = em.fit_supervised(x, states, "exponential", prior={"rates": (4, 1)})
    assert_allclose(model.emission.rates, 4 / 10)


def test_states_many_decades_apart_meet_no_floor():
    model = em.fit_supervised(np.array([1e-12, 3e-12, 1, 2, 3]), [0, 0, 1, 1, 1], "exponential")
    assert_allclose(model.emission.mean()[:, 0], [2e-12, 2])


@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_a_state_of_zeros_is_floored_in_the_datas_units(unit):
    x = unit * np.array([0, 0, 0, 0, 0.5, 1, 2, 4])
    fit = em.run_em(em.Mixture([0.5, 0.5], em.Exponential([20 / unit, 1 / unit])), x)
    assert_sound(fit, x)
    assert fit.floored_states == (0,)
    assert_allclose(fit.model.emission.mean()[0], 0.5e-6 * unit)


def test_a_negative_value_is_refused():
    with pytest.raises(ValueError, match=r"x\[1, 0\] is -1.0; .* zero or more"):
        em.fit_hmm(np.array([1.0, -1.0]), 2, "exponential")
