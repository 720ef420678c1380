"""Figures from the literature, each to the digits that were printed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em


@pytest.fixture
def earthquakes(published):
    """Zucchini and MacDonald (2009)."""
    return published("earthquakes")["count"].to_numpy()


def poisson_start(rates, stay):
    k = len(rates)
    transition = np.where(np.eye(k), stay, (1 - stay) / (k - 1))
    return em.HMM(np.full(k, 1 / k), transition, em.Poisson(rates))


def by_rate(model):
    return model.permute(np.argsort(model.emission.rates[:, 0]))


def test_earthquakes_two_states_by_em(earthquakes):
    fit = em.run_em(poisson_start([10, 30], 0.9), earthquakes, max_iter=50, tol=None)
    expected = [413.27542, 343.76023, 343.13618, 341.87870]
    assert_allclose(-fit.history[[0, 1, 2, 50]], expected, rtol=0, atol=5e-6)
    assert_allclose(fit.model.emission.rates[:, 0], [15.421, 26.018], rtol=0, atol=5e-4)


def test_earthquakes_three_states_by_em(earthquakes):
    fit = em.run_em(poisson_start([10, 20, 30], 0.8), earthquakes, max_iter=30, tol=None)
    expected = [342.90781, 332.12143, 330.63689, 328.52748]
    assert_allclose(-fit.history[[0, 1, 2, 30]], expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize(("k", "expected"), [(2, 341.87870), (3, 328.52748)])
def test_earthquakes_by_the_default_fit(earthquakes, k, expected):
    fit = em.fit_hmm(earthquakes, k, "poisson")
    assert -fit.log_likelihood == pytest.approx(expected, abs=1e-5)


def test_earthquakes_stationary(earthquakes):
    fits = [em.fit_hmm(earthquakes, k, "poisson", stationary=True) for k in (1, 2, 3, 4)]
    losses, sizes = -np.array([fit.log_likelihood for fit in fits]), np.arange(1, 5) ** 2
    assert_allclose(losses[1:3], [342.31827, 329.46028], rtol=0, atol=1e-5)
    aic, bic = 2 * losses + 2 * sizes, 2 * losses + np.log(len(earthquakes)) * sizes
    assert aic.argmin() == bic.argmin() == 2
    assert_allclose([aic[2], bic[2]], [676.92, 700.98], rtol=0, atol=5e-3)
    ahead = by_rate(fits[2].model).forecast(earthquakes, 1).states
    assert_allclose(ahead, [[0.951, 0.028, 0.021]], rtol=0, atol=5e-4)


@pytest.mark.parametrize(("k", "expected"), [(1, 391.9189), (2, 360.3690), (3, 356.8489)])
def test_earthquakes_as_mixtures(earthquakes, k, expected):
    fit = em.fit_mixture(earthquakes, k, "poisson")
    assert -fit.log_likelihood == pytest.approx(expected, abs=5e-5)


def test_fetal_lamb(published):
    """Bacri, Berentsen, Bulla and Hølleland (2022)."""
    x = published("fetal_lamb")["count"]
    model = by_rate(em.fit_hmm(x, 2, "poisson", stationary=True, tol=1e-11).model)
    assert_allclose(model.emission.rates[:, 0], [0.25637, 3.11475], rtol=0, atol=1e-5)
    assert_allclose(model.transition[[0, 1], [1, 0]], [0.01128, 0.31034], rtol=0, atol=1e-5)


def test_old_faithful(published):
    """mclust."""
    fit = em.fit_mixture(published("faithful"), 2)
    assert fit.log_likelihood == pytest.approx(-1130.264, abs=5e-4)


def test_the_dishonest_casino(published):
    """Durbin, Eddy, Krogh and Mitchison (1998), figure 3.5."""
    rolls = published("durbin_casino")
    dice = em.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], labels=range(1, 7))
    path = em.HMM([0.99, 0.01], [[0.95, 0.05], [0.1, 0.9]], dice).decode(rolls["roll"])
    assert path.map({0: "F", 1: "L"}).tolist() == rolls["viterbi_published"].tolist()
