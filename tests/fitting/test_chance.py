"""Rows that lie close by chance get no state of their own; a narrow state with evidence does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em


def with_narrow_state(n_close, deviation):
    """A thousand evenly spread normal rows, with a few more that lie close together at 0.3."""
    quantiles = [stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (1000, n_close)]
    x = np.r_[quantiles[0], 0.3 + deviation * quantiles[1]]
    share = n_close / len(x)
    return x, [1 - share, share], em.Gaussian([0.0, 0.3], [1.0, deviation**2])


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("n_close", "deviation", "paid"),
    [(8, 0.01, "all"), (32, 0.01, "part"), (80, 0.01, "none"), (8, 0.5, "none")],
)
def test_the_price_falls_away_as_the_evidence_grows(n_close, deviation, paid, nested):
    x, weights, gaussian = with_narrow_state(n_close, deviation)
    model = em.Mixture(weights, gaussian)
    if nested:
        model = em.Mixture([1.0], em.MixtureEmission([weights], gaussian))
    odds = weights[1] * stats.norm.pdf(x, 0.3, deviation) / (weights[0] * stats.norm.pdf(x))
    evidence = (np.log1p(odds) - odds / (1 + odds)).sum()
    price = 4 * np.log(1 / deviation / 3)
    expected = {"all": price, "part": 2 * price - evidence, "none": 0.0}[paid]
    assert paid != "part" or 1 < expected < price
    fit = em.run_em(model, x, max_iter=0)
    assert_allclose(fit.discount, expected)
    assert fit.spikes == (() if paid == "none" else (0 if nested else 1,))


def test_weights_that_sum_to_one_shrink_the_price_like_the_likelihood():
    x, weights, gaussian = with_narrow_state(32, 0.01)
    whole, shrunk = (
        em.run_em(em.Mixture(weights, gaussian), x, max_iter=0, weights=np.full(len(x), weight))
        for weight in (1.0, 1 / len(x))
    )
    assert_allclose(shrunk.discount * len(x), whole.discount)


def test_gaps_in_another_column_leave_the_price_as_it_is():
    x, weights, gaussian = with_narrow_state(8, 0.01)
    other = np.where(np.arange(len(x)) % 2, np.nan, np.cos(np.arange(len(x))))
    both = em.Independent([gaussian, em.Gaussian([0.0, 0.0], [1.0, 1.0])])
    fit = em.run_em(em.Mixture(weights, both), np.c_[x, other], max_iter=0)
    assert_allclose(fit.discount, 4 * np.log(100 / 3))


@pytest.mark.parametrize("has_other_column", [False, True])
def test_rows_on_a_mass_at_zero_do_not_prove_a_width(has_other_column):
    """The zeros show beyond doubt that the second state exists, but not that it is narrow."""
    x, _, _ = with_narrow_state(8, 0.01)
    base = em.LogNormal([0.0, 0.3], [1.0, 0.01])
    emission = em.Inflated([[0.0, 1.0], [300 / 308, 8 / 308]], base)
    x = np.r_[np.exp(x), np.zeros(300)]
    if has_other_column:
        emission = em.Independent([emission, em.Gaussian([0.0, 0.0], [1.0, 1.0])])
        x = np.c_[x, np.cos(np.arange(len(x)))]
    fit = em.run_em(em.Mixture([1000 / 1308, 308 / 1308], emission), x, max_iter=0)
    width_at_the_median = 0.01 * np.exp(0.3)
    assert_allclose(fit.discount, 4 * np.log(1 / width_at_the_median / 3))


@pytest.mark.parametrize("seed", [91, 96, 98])
def test_a_proper_fit_wins_when_the_first_few_leaders_narrow_in_their_last_updates(seed):
    x = np.random.default_rng(seed).vonmises(np.arange(2000) % 4 * 0.5, 4)
    assert em.fit_mixture(x, 4, "von_mises").spikes == ()


@pytest.mark.parametrize(
    ("n_columns", "n_close", "narrowing"), [(10, 40, 1000), (10, 30, 100), (5, 20, 100)]
)
def test_a_tight_cluster_in_several_columns_is_found_whole(n_columns, n_close, narrowing):
    x = np.random.default_rng(0).normal(size=(500 + n_close, n_columns))
    x[500:] = 0.3 + x[500:] / narrowing
    fit = em.fit_mixture(x, 2)
    states = fit.model.decode(x)
    assert np.array_equal(np.flatnonzero(states == states[-1]), np.arange(500, len(x)))
    assert fit.discount == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_spare_state_does_not_shrink_onto_a_few_rows(family, seed):
    x = np.random.default_rng(seed).normal(10, 1, 600)
    deviations = em.fit_mixture(x, 2, family, n_starts=12).model.emission.standard_deviation()
    assert deviations.min() > 0.03


@pytest.mark.parametrize("seed", range(3))
def test_four_groups_of_galaxies_are_the_published_ones(published, seed):
    """Six of them lie within 55 km/s. A state for those is 0.6 nats likelier."""
    fit = em.fit_mixture(published("galaxies")["velocity"], 4, seed=seed)
    assert fit.model.emission.standard_deviation().min() > 400


@pytest.mark.parametrize("seed", range(2))
def test_two_years_of_interest_rates_near_zero_are_a_regime(published, seed):
    rates = published("fedfunds")["fedfunds"]
    states = em.fit_hmm(rates, 4, seed=seed).model.decode(rates)
    assert np.array_equal(states == 0, rates < 0.3)
