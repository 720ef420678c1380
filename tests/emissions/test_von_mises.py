"""Angles: what the contract tests cannot see, since it happens only where the circle is cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import emlab as em
from emlab.study import recovery
from tests.emissions.cases import log_density, sticky

pytestmark = pytest.mark.filterwarnings("error")

TRUTH = sticky(em.VonMises([0.0, np.pi], [2.0, 6.0]))
X = TRUTH.sample(400, seed=0)[0]


@pytest.mark.parametrize("kappa", [1e-9, 0.3, 29.9, 30.1, 800.0, 1e5])
def test_density_and_estimate_are_scipys_at_any_concentration(kappa):
    x = np.random.default_rng(0).vonmises(3.0, kappa, (300, 1))
    emission = em.VonMises([3.0], [kappa])
    assert_allclose(log_density(emission, x), stats.vonmises.logpdf(x, kappa, 3.0), atol=1e-9)
    fitted = em.run_em(sticky(emission), x, max_iter=1).model.emission
    expected = stats.vonmises.fit(x[:, 0], fscale=1)[:2]
    assert_allclose([fitted.concentrations[0, 0], fitted.means[0, 0]], expected, rtol=1e-8)


@pytest.mark.parametrize(("mean", "kappa"), [(0.0, 0.01), (3.0, 2.0), (-1.0, 18.0), (0.5, 90.0)])
def test_both_tails_keep_their_digits(mean, kappa):
    marginal, density = em.VonMises([mean], [kappa]).marginal(0), stats.vonmises(kappa, mean).pdf
    for x in (-3.0, -0.7, 0.4, 2.9):
        for found, ends in ((marginal.cdf(x), (-np.pi, x)), (marginal.sf(x), (x, np.pi))):
            assert_allclose(found, integrate.quad(density, *ends, epsabs=0)[0], rtol=1e-8)


@pytest.mark.parametrize("turn", [0.0, 1.0, np.pi])
def test_where_the_circle_is_cut_does_not_change_the_fit(turn):
    fit = em.fit_hmm((X + turn) % (2 * np.pi), 2, "von_mises")
    assert fit.log_likelihood == pytest.approx(em.run_em(TRUTH, X).log_likelihood, abs=1e-3)
    assert (abs(fit.model.emission.means) <= np.pi).all()


def test_degrees_are_refused():
    with pytest.raises(ValueError, match=r"must be in radians.*multiply degrees"):
        em.fit_hmm(np.degrees(X), 2, "von_mises")
    with pytest.raises(ValueError, match="is 180; it must be an angle in radians"):
        em.VonMises([0, 180], [1, 1])


def test_compass_points_give_no_spike_and_no_wild_residual():
    points = np.round(X / (np.pi / 4)) * (np.pi / 4)
    fit = em.fit_hmm(points, 3, "von_mises")
    # A spike is a state whose density, over one point's interval, would come to more than one.
    peaks = stats.vonmises.pdf(0.0, fit.model.emission.concentrations)
    assert peaks.max() * np.pi / 4 <= 1 and not fit.spikes
    assert abs(fit.residuals()).max() < 5


def test_a_forecast_between_two_directions_lies_between_them():
    model = em.HMM([0.5, 0.5], np.full((2, 2), 0.5), em.VonMises([3.0, -2.8], [20.0, 20.0]))
    ahead, draws = model.forecast([3.0], steps=1), model.sample(50_000, seed=0)[0]
    assert_allclose(ahead.mean, 0.1 - np.pi)
    assert_allclose(ahead.variance, stats.circstd(draws) ** 2, rtol=0.03)
    assert_allclose(ahead.quantile(0.3), np.quantile(draws, 0.3), atol=0.01)


def test_errors_of_a_mean_at_the_cut_are_measured_round_the_circle():
    x = np.random.default_rng(1).vonmises(0.0, 5.0, 200)
    fit = em.fit_mixture(x - stats.circmean(x, np.pi, -np.pi) + np.pi, 1, "von_mises")
    wald = fit.summary().loc["means[0,0]", "std_error"]
    resampled = fit.summary(method="bootstrap", n_boot=60).loc["means[0,0]", "std_error"]
    assert resampled == pytest.approx(wald, rel=0.3)
    found = recovery.match_states(sticky(em.VonMises([-3.1, 0.1], [4.0, 4.0])), TRUTH)
    assert_allclose(found.emission.means[:, 0], [0.1, 2 * np.pi - 3.1])
