import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import emlab as em
from tests.emissions.cases import log_density
from tests.emissions.exact import digamma, exact, lgamma, sixty_digits  # noqa: F401
from tests.examples import one_step

START = em.Mixture([1.0], em.NegativeBinomial([3.0], [0.5]))
SIZES = [(0.6, 8.0), (6.0, 0.4), (300.0, 0.01), (1e7, 1e-6), (1e12, 2.0), (1e12, 1e-11)]


def draws(mean, dispersion, n=40):
    return em.NegativeBinomial([mean], [dispersion]).sample(
        np.zeros(n, int), np.random.default_rng(0)
    )[:, 0]


@pytest.mark.parametrize(("mean", "dispersion"), [*SIZES, (5.0, 1e-13)])
def test_density_does_not_cancel(mean, dispersion):
    x, mu, r = np.r_[draws(mean, dispersion, 6), 0, 10**14], exact(mean), 1 / exact(dispersion)
    odds = (r / (r + mu)).ln(), (mu / (r + mu)).ln()
    expected = [
        float(lgamma(v + r) - lgamma(r) - lgamma(v + 1) + r * odds[0] + v * odds[1])
        for v in map(exact, x)
    ]
    found = log_density(em.NegativeBinomial([mean], [dispersion]), x)[:, 0]
    assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("frozen", [(), ("means",)])
@pytest.mark.parametrize(("mean", "dispersion"), SIZES)
def test_one_step_finds_the_dispersion(mean, dispersion, frozen):
    x = draws(mean, dispersion, 24)
    mu = exact(mean) if frozen else sum(map(exact, x)) / len(x)

    def slope(alpha):
        r = 1 / exact(alpha)
        own = sum(digamma(v + r) + (mu - v) / (r + mu) for v in map(exact, x))
        return float(own / len(x) - digamma(r) - (1 + mu / r).ln())

    expected = optimize.brentq(slope, dispersion / 5, dispersion * 5, xtol=1e-300, rtol=1e-13)
    fitted = one_step(START.with_parameters({"means": [mean]}), x, frozen=frozen).emission
    assert_allclose(fitted.dispersions, expected, rtol=1e-10)
    assert_allclose(fitted.means, float(mu), rtol=1e-14)


def test_counts_narrower_than_poisson_give_poisson():
    x = np.array([4, 5, 5, 6])
    fitted = one_step(START, x).emission
    assert fitted.dispersions == 0
    assert_allclose(log_density(fitted, x)[:, 0], stats.poisson.logpmf(x, 5), rtol=1e-13)
    assert_allclose(fitted.marginal(0).cdf(x[:, None])[:, 0], stats.poisson.cdf(x, 5), rtol=1e-8)
    assert one_step(em.Mixture([1.0], fitted), [0, 0, 20]).emission.dispersions > 1


def test_a_mean_of_zero_emits_only_zeros():
    emission = em.NegativeBinomial([0.0], [0.3])
    assert_array_equal(log_density(emission, np.array([0, 2]))[:, 0], [0, -np.inf])
    assert_allclose(emission.marginal(0).pmf(0), 1.0)
