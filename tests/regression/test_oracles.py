"""Against statsmodels, and against published fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from emlab.emissions.regression import GaussianRegression
from tests.regression.cases import FORMULA, covariates_of, drawn, random_model

# For each family: a draw given the linear predictor and the exposure, and statsmodels' model.
ONE_STATE = {
    "gaussian": (lambda rng, eta, size: rng.normal(eta), sm.OLS),
    "poisson": (lambda rng, eta, size: rng.poisson(size * np.exp(eta)), sm.Poisson),
    "negative_binomial": (
        lambda rng, eta, size: rng.negative_binomial(3, 3 / (3 + size * np.exp(eta))),
        sm.NegativeBinomial,
    ),
    "bernoulli": (lambda rng, eta, size: 1 * (rng.logistic(eta) > 1), sm.Logit),
    "categorical": (lambda rng, eta, size: np.digitize(rng.logistic(eta), [0, 2]), sm.MNLogit),
}


def one_state(draw, n=400):
    rng = np.random.default_rng(0)
    frame = covariates_of(n, rng)
    y = draw(rng, 1 + 0.8 * frame.x.to_numpy() - 0.5 * frame.z.to_numpy(), frame["size"].to_numpy())
    return em.Data(y, covariates=frame), y, sm.add_constant(frame[["x", "z"]].to_numpy())


@pytest.mark.parametrize("family", ONE_STATE)
def test_one_state_has_statsmodels_estimates_and_errors(family):
    draw, peer = ONE_STATE[family]
    data, y, terms = one_state(draw)
    is_count = family in ("poisson", "negative_binomial")
    options = {"exposure": "size"} if is_count else {}
    fit = em.fit_mixture(data, 1, family, regression=FORMULA, tol=1e-12, **options)
    given = {name: data.covariates[column].to_numpy() for name, column in options.items()}
    method = {} if family == "gaussian" else {"method": "newton", "disp": 0}
    expected = peer(y, terms, **given).fit(**method)
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-8)
    table = fit.summary().iloc[4 if family == "categorical" else 1 :][: expected.params.size]
    unbiased = np.sqrt(400 / 397) if family == "gaussian" else 1.0
    assert_allclose(table.estimate, expected.params.T.ravel(), 1e-5)
    assert_allclose(table.std_error * unbiased, expected.bse.T.ravel(), 1e-3)


def test_one_gamma_state_has_statsmodels_coefficients_and_scipys_shape():
    data, y, terms = one_state(lambda rng, eta, size: rng.gamma(3, np.exp(eta) / 3))
    own = em.fit_mixture(data, 1, "gamma", regression=FORMULA, tol=1e-12).model.emission
    expected = sm.GLM(y, terms, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-13)
    assert_allclose(own.coefficients.ravel(), expected.params, 1e-6)
    assert_allclose(own.shapes, stats.gamma.fit(y / expected.mu, floc=0)[0], 1e-6)


def test_an_update_is_weighted_least_squares():
    start, data = random_model("gaussian", seed=1), drawn(random_model("gaussian"))
    updated = em.run_em(start, data, max_iter=1).model.emission
    terms = sm.add_constant(data.covariates[["x", "z"]].to_numpy())
    for k, weights in enumerate(start.posterior(data).T):
        expected = sm.WLS(data.values[:, 0], terms, weights).fit()
        assert_allclose(updated.coefficients[k, 0], expected.params, 1e-11)
        assert_allclose(updated.covariances[k], expected.ssr / weights.sum(), 1e-11)


def test_a_shared_term_reaches_markov_regressions_optimum():
    emission = GaussianRegression(FORMULA, [[0, 1, 2], [2, -1, 2]], [1, 0.5], shared_terms=["z"])
    data = drawn(em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission), (300,))
    fit = em.fit_hmm(data, 2, regression=FORMULA, shared=["z"], stationary=True, tol=1e-10)
    switching = {"switching_exog": [True, False], "switching_variance": True}
    peer = sm.tsa.MarkovRegression(
        data.values, 2, exog=data.covariates[["x", "z"]].values, **switching
    )
    expected = peer.fit([0.9, 0.2, 0, 2, 1, -1, 2, 1, 0.5], em_iter=0, cov_type="approx")
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-6)
    assert fit.n_parameters == len(expected.params)
    errors = fit.summary().std_error
    assert errors["coefficients[0,0,2]"] == pytest.approx(expected.bse[6], 1e-3)


def test_one_state_forecasts_as_a_vector_autoregression_does():
    x = drawn(random_model("full"), (200,)).values
    expected = sm.tsa.VAR(x).fit(2)
    model = em.fit_hmm(x, 1, lags=2).model
    assert_allclose(model.emission.coefficients[0], expected.params.T, 1e-9)
    forecast = model.forecast(x, 6)
    means = expected.forecast(x[-2:], 6)
    variances = expected.mse(6).diagonal(0, 1, 2) * expected.df_resid / expected.nobs
    assert_allclose(forecast.mean, means, 1e-9)
    assert_allclose(forecast.variance, variances, 1e-9)
    assert_allclose(forecast.quantile(0.9), stats.norm.ppf(0.9, means, np.sqrt(variances)), 1e-9)


def test_quantiles_from_sampled_paths_settle_on_the_long_run():
    emission = GaussianRegression("~ 1", [[0, 0.7], [2, -0.3]], [0.2, 1], lags=1)
    model = em.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], emission)
    x, levels = model.sample(400_000, seed=0)[0], [0.05, 0.5, 0.95]
    forecast = model.forecast(x[:10], 20)
    assert_allclose(forecast.quantile(levels)[:, -1, 0], np.quantile(x, levels), atol=0.015)
    assert_allclose([forecast.mean[-1, 0], forecast.variance[-1, 0]], [x.mean(), x.var()], 0.01)


@pytest.mark.parametrize("seed", range(3))
def test_the_federal_funds_rate(published, seed):
    rate = published("fedfunds").fedfunds
    fit = em.fit_hmm(rate, 2, lags=1, covariance_type="tied", stationary=True, seed=seed)
    assert fit.log_likelihood == pytest.approx(-264.710689, abs=1e-5)
    expected = [[0.72446, 0.76314], [-0.09888, 1.06117]]
    assert_allclose(fit.model.emission.coefficients[:, 0], expected, atol=2e-4)
    errors = fit.summary().std_error[["coefficients[0,0,1]", "coefficients[1,0,1]"]]
    assert_allclose(errors, [0.03372, 0.01850], atol=1e-5)
    assert isinstance(fit.residuals(), pd.DataFrame)


def test_the_taylor_rule(published):
    data = em.Data(published("fedfunds")[3:], columns=["fedfunds"])
    options = {"regression": "~ ogap + inf", "lags": 1, "covariance_type": "tied"}
    fit = em.fit_hmm(data, 2, stationary=True, **options)
    terms = data.covariates[["ogap", "inf"]].assign(lag=np.roll(data.values[:, 0], 1))[1:]
    peer = sm.tsa.MarkovRegression(data.values[1:], 2, exog=terms.to_numpy()).fit()
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-4)


def test_growth_with_shared_lags_reaches_markov_regressions_optimum(published):
    growth = published("hamilton_gnp").growth
    fit = em.fit_hmm(growth, 2, lags=4, shared=["lags"], covariance_type="tied", stationary=True)
    lagged = np.column_stack([growth.shift(lag) for lag in range(1, 5)])[4:]
    peer = sm.tsa.MarkovRegression(growth.to_numpy()[4:], 2, exog=lagged, switching_exog=False)
    expected = peer.fit([0.7, 0.1, -0.4, 1.1, 0.1, 0.1, -0.1, -0.1, 0.6], em_iter=0)
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_two_crossing_parabolas(published, seed):
    data = em.Data(published("npreg"), columns=["yn"])
    fit = em.fit_mixture(data, 2, regression="~ x + I(x**2)", seed=seed)
    assert fit.log_likelihood == pytest.approx(-642.532014, abs=1e-5)


def with_covariates_on_the_chain(model):
    moves = [[[0, 0], [-1.5, 1.0]], [[-1.0, -2.0], [0, 0]]]
    return em.HMM(model.start, em.Logit("~ x", moves), model.emission)


@pytest.mark.parametrize("kind", ["forecast", "ordinary"])
def test_a_residual_rests_on_the_referees_posterior_without_its_row(kind):
    model = with_covariates_on_the_chain(random_model("gaussian"))
    data = drawn(model, (7, 5))
    terms = sm.add_constant(data.covariates[["x", "z"]].to_numpy())
    means, deviations = terms @ model.emission.coefficients[:, 0].T, model.emission.deviations().T
    expected = []
    for t, below in enumerate(stats.norm.cdf(data.values, means, deviations)):
        hidden = data.values.copy()
        hidden[t : t + 1 if kind == "ordinary" else None] = np.nan
        expected.append(referee.posterior(model, hidden, (7, 5), data.covariates)[t] @ below)
    scores = em.pseudo_residuals(model, data, kind=kind)[:, 0]
    assert_allclose(scores, stats.norm.ppf(expected), 1e-9)


def test_a_forecast_two_steps_ahead_is_the_integral_over_the_first():
    emission = GaussianRegression("~ x", [[0, 1, 0.7], [2, -1, -0.3]], [0.4, 1], lags=1)
    model = with_covariates_on_the_chain(em.HMM([0.5, 0.5], np.eye(2), emission))
    data, grid = drawn(model, (12,)), np.linspace(-12, 14, 105)
    forecast = model.forecast(data.take(np.arange(10)), 2, covariates=data.covariates[10:])
    pairs = data.take(np.tile(np.arange(12), len(grid) ** 2))
    pairs.values[10::12, 0], pairs.values[11::12, 0] = np.tile(grid, 105), grid.repeat(105)
    density = np.exp(model.log_likelihood(pairs, per_sequence=True)).reshape(105, 105).sum(axis=1)
    mean = np.average(grid, weights=density)
    assert forecast.mean[1, 0] == pytest.approx(mean, 1e-8)
    variance = np.average((grid - mean) ** 2, weights=density)
    assert forecast.variance[1, 0] == pytest.approx(variance, 1e-8)
