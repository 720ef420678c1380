import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import emlab as em
from tests.emissions.cases import log_density
from tests.emissions.exact import digamma, exact, lgamma, sixty_digits  # noqa: F401
from tests.examples import assert_parameters, assert_sound, one_step

START = em.Mixture([1.0], em.Gamma([2.0], [3.0]))


def draws(shape, unit=1.0):
    return np.random.default_rng(0).gamma(shape, unit / shape, 40)


@pytest.mark.parametrize("shape", [0.02, 1.0, 9.7, 900.0, 1e5, 1e12, 1e18])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_one_step_finds_the_shape(shape, unit):
    x = draws(shape, unit)
    mean = sum(map(exact, x)) / len(x)
    gap = mean.ln() - sum(exact(value).ln() for value in x) / len(x)
    expected = optimize.brentq(
        lambda a: float(exact(a).ln() - digamma(exact(a)) - gap), shape / 5, shape * 5, rtol=1e-14
    )
    fitted = one_step(START, x).emission
    assert_allclose(fitted.shapes, expected, rtol=1e-10)
    assert_allclose(fitted.mean(), float(mean), rtol=1e-14)


@pytest.mark.parametrize("shape", [2.0**-5, 2.0**9, 2.0**20, 2.0**60])
def test_density_does_not_cancel(shape):
    x, a, b = np.r_[draws(shape)[:5], 1e-310, 1e100, np.nan], exact(shape), exact(shape)
    expected = [a * b.ln() - lgamma(a) + (a - 1) * v.ln() - b * v for v in map(exact, x[:-1])]
    found = log_density(em.Gamma([shape], [shape]), x)[:, 0]
    assert_allclose(found, [*map(float, expected), 0.0], rtol=1e-12, atol=1e-11)


def test_each_block_is_exact_with_the_other_frozen():
    x = draws(5.0)
    assert_allclose(one_step(START, x, frozen="shapes").emission.rates, 2 / x.mean(), rtol=1e-13)
    shape = one_step(START, x, frozen="rates").emission.shapes
    assert_allclose(special.digamma(shape), np.log(3 * x).mean(), rtol=1e-11)


def test_prior_gives_the_joint_mode():
    x = draws(5.0)
    fitted = one_step(START, x, prior={"rates": (4.0, 7.0)}).emission
    assert_allclose(fitted.rates, (len(x) * fitted.shapes + 7) / (x.sum() + 4), rtol=1e-12)
    assert_allclose(special.digamma(fitted.shapes), np.log(fitted.rates * x).mean(), rtol=1e-11)


def test_units_rescale_the_rates_alone():
    x = np.r_[draws(8.0), draws(20.0, 6.0)]
    plain, scaled = (em.fit_hmm(x * unit, 2, "gamma", tol=1e-12).model for unit in (1, 1e-30))
    plain, scaled = (m.permute(m.emission.mean()[:, 0].argsort()) for m in (plain, scaled))
    assert_parameters(scaled, plain.parameters() | {"rates": plain.emission.rates * 1e30}, 1e-6)


def test_a_stuck_value_is_capped_and_reported():
    x = np.r_[draws(3.0), [7.0] * 30]
    fit = em.run_em(em.Mixture([0.5, 0.5], em.Gamma([3, 70], [3, 10])), x)
    assert_sound(fit, x)
    assert fit.floored_states == (1,)


def test_zero_is_refused():
    with pytest.raises(ValueError, match=r"x\[1, 0\] is 0.0; gamma values must be above zero"):
        START.log_likelihood([1.0, 0.0])
