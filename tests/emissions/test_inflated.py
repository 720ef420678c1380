"""A mass at zero, and at one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import emlab as em
from tests.emissions.cases import sticky

pytestmark = pytest.mark.filterwarnings("error")

RAIN = sticky(em.Inflated([[0.8, 0.2], [0.3, 0.7]], em.Gamma([0.8, 0.9], [1.0, 0.125])))


def test_one_state_has_the_shares_of_the_data_and_scipys_fit_to_the_rest():
    rest = np.random.default_rng(0).beta(2, 3, 70)
    fit = em.fit_mixture(np.r_[rest, [0] * 20, [1] * 10], 1, "beta", zero_mass=True, one_mass=True)
    emission, expected = fit.model.emission, stats.beta.fit(rest, floc=0, fscale=1)[:2]
    assert_allclose(emission.shares, [[0.2, 0.1, 0.7]])
    assert_allclose([emission.base.alphas[0, 0], emission.base.betas[0, 0]], expected, rtol=1e-6)
    assert fit.n_parameters == 4
    assert em.fit_mixture(rest, 1, "beta", zero_mass=True).n_parameters == 2


def test_the_zero_inflated_poisson_solves_its_likelihood_equations():
    rng = np.random.default_rng(0)
    x = rng.poisson(2.0, 500) * (rng.random(500) < 0.7)
    rate = optimize.brentq(lambda r: r / -np.expm1(-r) - x[x > 0].mean(), 0.1, 10)
    emission = em.fit_mixture(x, 1, "poisson", zero_mass=True, tol=1e-12).model.emission
    assert_allclose(emission.base.rates, rate, rtol=1e-5)
    assert_allclose(emission.shares[0, 1], x.mean() / rate, rtol=1e-5)


def test_each_of_several_columns_gets_its_own_mass():
    x = np.random.default_rng(0).gamma(2.0, size=(100, 2))
    x[:10, 0] = x[:40, 1] = 0.0
    parts = em.fit_mixture(x, 1, "gamma", zero_mass=True).model.emission.parts
    assert_allclose([part.shares[0, 0] for part in parts], [0.1, 0.4])


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bernoulli", {"zero_mass": True}, "bernoulli family takes no point mass"),
        ("gamma", {"one_mass": True}, "a mass at one applies to the beta family"),
        ("gamma", {"zero_mass": 0.1}, "True or False"),
        ("gaussian", {"zero_mass": True}, "a part for each column"),
    ],
)
def test_a_mass_that_has_no_meaning_is_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        em.fit_hmm(np.eye(4)[:, :2], 2, family, **options)


def test_residuals_are_normal_and_quantiles_rest_on_the_mass():
    x = RAIN.sample(3000, seed=1)[0]
    assert stats.kstest(em.pseudo_residuals(RAIN, x)[:, 0], "norm").pvalue > 0.01
    assert em.pseudo_residuals(RAIN, [0.0]).shape == (1, 1)  # No row is in the upper tail.
    ahead = RAIN.forecast(x, steps=200)
    assert ahead.quantile(0.54)[-1, 0] == 0  # In the long run, 55% are zero.
    assert_allclose(ahead.quantile(0.9)[-1], np.quantile(x, 0.9), rtol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_rounded_amounts_give_no_spike(seed):
    fit = em.fit_hmm(RAIN.sample(400, seed)[0].round(), 2, "gamma", zero_mass=True)
    assert fit.model.emission.base.standard_deviation().min() > 0.4  # Or a step holds over 100%.


@pytest.mark.parametrize("seed", range(3))
def test_a_state_of_zeros_does_not_collapse_onto_another_row(seed):
    truth = sticky(em.Inflated([[1.0, 0.0], [0.2, 0.8]], em.LogNormal([5.0, 5.0], [0.3, 0.3])))
    x = truth.sample(400, seed)[0]
    fit = em.fit_hmm(x, 2, "log_normal", zero_mass=True)
    assert -0.01 < fit.log_likelihood - em.run_em(truth, x).log_likelihood < 5


@pytest.mark.parametrize("seed", range(2))
def test_the_elks_steps_and_angles(published, seed):
    data = em.Data(published("elk"), columns=["step", "angle"], sequence="ID")
    parts = [{"emission": "gamma", "zero_mass": True}, "von_mises"]
    fit = em.fit_hmm(data, 2, "independent", seed=seed, parts=parts)
    assert fit.log_likelihood == pytest.approx(-1895.668658, abs=1e-4)
