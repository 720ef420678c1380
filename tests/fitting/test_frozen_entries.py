"""Single entries can be frozen, and the rest then reach the constrained maximum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import emlab as em
from emlab import referee
from emlab.diagnostics.entries import Entries
from tests.fitting.test_summary import errors_by_differences, exact_fit

CYCLE = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.25, 0.05, 0.7]])
COUNTS = em.HMM([0.4, 0.3, 0.3], CYCLE, em.Poisson([1.0, 6.0, 15.0]))
MATRIX = np.array([[1, 0.6, 0.2], [0.6, 2, -0.5], [0.2, -0.5, 1]])
MEANS = np.array([[0.0, 0, 0], [3, 3, 3]])
TWO = np.array([[1.0, 2.0], [6.0, 9.0]])

FAMILIES = {
    "full means": (em.Gaussian(MEANS, [MATRIX] * 2), ["means[0,1]"]),
    "full matrix": (em.Gaussian(MEANS, [MATRIX] * 2), ["covariances[1,0,1]", "covariances[1,2,2]"]),
    "tied": (em.Gaussian(MEANS, MATRIX, "tied"), ["means[1,0]", "covariances[0,2]"]),
    "diag": (em.Gaussian(TWO, TWO / 4, "diag"), ["means[0,0]", "covariances[1,1]"]),
    "spherical": (em.Gaussian(TWO, [1, 2], "spherical"), ["means[0,1]", "covariances[1]"]),
    "student_t": (em.StudentT(TWO, TWO / 4, 5), ["means[0,0]", "scales[0,1]", "dof[1]"]),
    "gamma": (em.Gamma(3 * TWO, np.ones((2, 2))), ["shapes[0,0]", "rates[1,1]"]),
    "beta": (em.Beta(TWO, TWO[::-1]), ["alphas[0,0]", "betas[1]"]),
    "log_normal": (em.LogNormal(TWO / 3, TWO / 12), ["log_means[1,0]"]),
    "von_mises": (em.VonMises(TWO / 4, TWO + 3), ["means[0,0]", "concentrations[1,0]"]),
    "exponential": (em.Exponential(TWO), ["rates[0,1]"]),
    "poisson": (em.Poisson(TWO), ["rates[:,1]"]),
    "negative_binomial": (em.NegativeBinomial(3 * TWO, 0 * TWO + 0.3), ["means[0,0]"]),
    "bernoulli": (em.Bernoulli(TWO / 10), ["probabilities[0,0]"]),
    "categorical": (em.Categorical(CYCLE[:2]), ["probabilities[0,1]"]),
    "multinomial": (em.Multinomial(CYCLE[:2], 6), ["probabilities[1,2]"]),
    "inflated": (em.Inflated([[0.2, 0.8]] * 2, em.Poisson([2, 9])), ["base.rates[0]", "shares[1]"]),
    "mixture": (
        em.MixtureEmission([[0.5, 0.5]] * 2, em.Gaussian([0, 4, 8, 12], [1] * 4)),
        ["components.means[1,0]", "mixing[1,0]"],
    ),
    "independent": (
        em.Independent([em.Gamma([2, 9], [1, 1]), em.Categorical(CYCLE[:2])]),
        ["parts[0].rates[0,0]", "parts[1].probabilities[1,0]"],
    ),
}


def assert_constrained_maximum(fit, start, x):
    """The referee's likelihood is level along every free direction, and the frozen entries stay."""
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-9
    table, entries = fit.summary(), Entries(fit.solution)
    frozen = entries.join(fit.problem.context.held)
    assert frozen.any()
    assert_array_equal(entries.values[frozen], Entries(start).values[frozen])
    assert (table.flag[frozen] == "fixed").all()
    held = (table.flag != "").to_numpy()
    for direction in entries.directions(held, entries.free(held)):
        step = np.zeros(len(held))
        step[~held] = 1e-5 * direction
        up, down = (referee.log_likelihood(entries.moved(s).untied(), x) for s in (step, -step))
        assert abs(up - down) / 2e-5 < 2e-3


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_reaches_the_constrained_maximum(name):
    emission, frozen = FAMILIES[name]
    start = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission)
    x, _ = start.sample(120, seed=3)
    fit = exact_fit(start, x, frozen=["start", "transition", *frozen], max_iter=3000)
    assert_constrained_maximum(fit, start, x)
    assert np.diff(em.run_em(start, x, frozen=frozen, max_iter=10, tol=None).history).min() > -1e-9


@pytest.mark.parametrize("stationary", [False, True])
def test_the_rest_of_a_row_of_transitions_shares_what_is_left(stationary):
    x, _ = COUNTS.sample(200, seed=0)
    fit = exact_fit(COUNTS, x, frozen="transition[0,1]", stationary=stationary)
    assert_constrained_maximum(fit, COUNTS, x)
    assert fit.n_parameters == 3 + 5 + 2 * (not stationary)


def test_a_row_of_probabilities_has_the_closed_form_and_intervals_within_what_is_left():
    start = em.Mixture([1.0], em.Categorical([[0.6, 0.2, 0.2]]))
    mask = {"probabilities": [[True, False, False]]}
    table = exact_fit(start, np.repeat([0, 1, 2], [3, 2, 6]), frozen=mask).summary()
    row, share = table.loc["probabilities[0,2]"], 6 / 8
    assert_allclose(table.estimate[1:], [0.6, 0.1, 0.3])
    assert_allclose(row.std_error, 0.4 * np.sqrt(share * (1 - share) / 8), rtol=1e-5)
    odds = 3 * np.exp(stats.norm.ppf([0.025, 0.975]) / np.sqrt(8 * share * (1 - share)))
    assert_allclose([row.lower, row.upper], 0.4 * odds / (1 + odds), rtol=1e-5)


def test_a_profile_leaves_a_frozen_entry_alone():
    start, weights = em.Mixture([1.0], em.Categorical([[0.6, 0.2, 0.2]])), [3, 0.3, 9]
    fit = exact_fit(start, np.arange(3), weights=weights, frozen="probabilities[0,0]")

    def fall(share):
        return 0.3 * np.log(0.3 / 9.3 / share) + 9 * np.log(9 / 9.3 / (1 - share)) - 1.920729

    upper = 0.4 * optimize.brentq(fall, 0.04, 0.9)
    table = fit.summary()
    assert_allclose(table.upper["probabilities[0,1]"], upper, rtol=3e-3)
    assert_allclose(table.lower["probabilities[0,2]"], 0.4 - upper, rtol=3e-3)


def test_errors_with_a_correlation_frozen_at_zero():
    x = np.random.default_rng(0).multivariate_normal(np.zeros(3), MATRIX, 200)
    start = em.Mixture([1.0], em.Gaussian(MEANS[:1], [np.eye(3)]))
    fit = exact_fit(start, x, frozen=["means", "covariances[0,0,2]"])
    free = [f"covariances[0,{i},{j}]" for i, j in [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)]]

    def log_likelihood(p):
        matrix = [[p[0], p[1], 0], [p[1], p[2], p[3]], [0, p[3], p[4]]]
        return stats.multivariate_normal(np.zeros(3), matrix).logpdf(x).sum()

    rows = fit.summary().loc[free]
    expected = errors_by_differences(log_likelihood, rows.estimate.to_numpy(), 2e-4)
    assert_allclose(rows.std_error, expected, rtol=1e-4)
    assert fit.n_parameters == 5


def test_a_slope_frozen_at_zero_gives_the_fit_without_its_covariate():
    frame = pd.DataFrame({"z": np.random.default_rng(0).normal(size=300)})
    logit = em.Logit("~ z", [[[0, 0], [-2, 0]], [[-1, 0], [0, 0]]])
    start = em.HMM([0.5, 0.5], logit, em.Poisson([1.0, 8.0]))
    x, _ = start.sample(300, seed=0, covariates=frame)
    fit = exact_fit(start, em.Data(x, covariates=frame), frozen="transition.coefficients[:,:,1]")
    plain = exact_fit(start.relaxed(), x)
    assert_allclose([fit.log_likelihood, fit.bic], [plain.log_likelihood, plain.bic], rtol=1e-9)


def test_the_bootstrap_keeps_frozen_entries():
    fit = exact_fit(COUNTS, COUNTS.sample(200, seed=0)[0], frozen=["rates[1]", "transition[0,1]"])
    table = fit.interval(lambda m: m.emission.rates[:, 0], method="bootstrap", n_boot=5)
    assert table.flag.tolist() == ["", "fixed", ""]


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ("rates[3,0]", r"rates has shape \(3, 1\)"),
        ("rates[0,0,0]", r"rates has shape \(3, 1\)"),
        ("rate[0]", "choose among start"),
        ("rates[-1]", "choose among start"),
        ({"rates": [1, 0, 0]}, "booleans of shape"),
        ({"transition": [True, False, False]}, "booleans of shape"),
        ("start[0]", "derives from transition"),
    ],
)
def test_a_bad_entry_is_named(frozen, message):
    with pytest.raises(ValueError, match=message):
        em.run_em(COUNTS, [1, 2, 3], frozen=frozen, stationary=True)
