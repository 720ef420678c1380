"""Errors, the bootstrap and the criteria for models with covariates, regressions and lags."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit

import emlab as em
from emlab import referee
from emlab.diagnostics.simulation import simulate
from tests.fitting.test_summary import STICKY, exact_fit, information_by_differences

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"z": RNG.normal(size=400), "w": RNG.normal(size=400)})
MOVES = em.Logit("~ z", [[[0, 0], [-1.5, 1]], [[-1, -0.5], [0, 0]]])
DRIVEN = em.HMM([0.5, 0.5], MOVES, em.Poisson([1.0, 7.0]))


def data_of(model, n, seed=0, lengths=None):
    x, _ = model.sample(lengths or n, seed, FRAME[:n])
    return em.Data(x, lengths, covariates=FRAME[:n])


def test_logits_on_the_start_and_the_transitions_against_the_referee():
    def model_at(p):
        moves = em.Logit("~ z", [[[0, 0], p[2:4]], [p[4:6], [0, 0]]])
        return em.HMM(em.Logit("~ w", [[0, 0], p[:2]]), moves, em.Poisson(p[6:]))

    truth = model_at([0, 1, -1.5, 1, -1, -0.5, 1, 7])
    data = data_of(truth, 120, lengths=[3] * 40)
    fit = exact_fit(truth, data)
    rows = fit.summary().query("flag == ''")

    def log_likelihood(p):
        return referee.log_likelihood(model_at(p), data.values, data.lengths, data.covariates)

    information = information_by_differences(log_likelihood, rows.estimate.to_numpy(), 1e-3)
    cov = fit.cov().loc[rows.index, rows.index]
    assert_allclose(cov, np.linalg.inv(information), rtol=1e-3, atol=1e-6)
    assert fit.n_parameters == 8
    assert rows.term.tolist() == ["Intercept", "w", *["Intercept", "z"] * 2, "", ""]
    assert rows.state.tolist()[2:6] == ["0 to 1"] * 2 + ["1 to 0"] * 2


def test_a_shared_slope_is_one_parameter():
    def model_at(p):
        lines = em.GaussianRegression("~ z", [[p[2], p[3]], [p[4], p[3]]], p[5:], "diag", 0, "z")
        return em.Mixture(em.Logit("~ w", [[0, 0], p[:2]]), lines)

    data = data_of(model_at([0, 1, 0, 2, 3, 1, 1]), 200)
    fit = exact_fit(model_at([0, 1, 0, 2, 3, 1, 1]), data)
    table = fit.summary().query("flag == ''")
    rows, (y, z, w) = table.drop("coefficients[1,0,1]"), (data.values[:, 0], *FRAME[:200].T.values)

    def log_likelihood(p):
        second = expit(p[0] + p[1] * w)
        first, other = (stats.norm.pdf(y, a + p[3] * z, v**0.5) for a, v in (p[[2, 5]], p[[4, 6]]))
        return np.log((1 - second) * first + second * other).sum()

    information = information_by_differences(log_likelihood, rows.estimate.to_numpy(), 1e-3)
    assert_allclose(rows.std_error, np.sqrt(np.linalg.inv(information).diagonal()), rtol=1e-4)
    assert (
        table.loc["coefficients[0,0,1]"].iloc[:4].equals(table.loc["coefficients[1,0,1]"].iloc[:4])
    )
    assert fit.n_parameters == 7


@pytest.mark.parametrize(
    "family", ["gaussian", "poisson", "bernoulli", "negative_binomial", "categorical"]
)
def test_one_state_has_the_errors_of_statsmodels_even_for_a_year(family):
    sm = pytest.importorskip("statsmodels.api")
    rng, frame = np.random.default_rng(1), FRAME.assign(year=2000 + 5 * FRAME.w, z=FRAME.z * 1e-6)
    mean, columns = np.exp(0.5 * FRAME.z), sm.add_constant(FRAME[["z", "w"]])
    y, peer = {
        "gaussian": (rng.normal(mean), sm.OLS),
        "poisson": (rng.poisson(mean), sm.Poisson),
        "bernoulli": (rng.binomial(1, mean / (1 + mean)), sm.Logit),
        "negative_binomial": (rng.poisson(3 * mean * rng.gamma(2, 0.5, 400)), sm.NegativeBinomial),
        "categorical": (rng.binomial(2, mean / (1 + mean)), sm.MNLogit),
    }[family]
    options = {} if family == "gaussian" else {"disp": 0, "method": "newton"}
    cov = np.asarray(peer(y, columns).fit(**options).cov_params())
    cov = cov[-3:, -3:] if family == "categorical" else cov[:3, :3]
    cov = cov * (397 / 400 if family == "gaussian" else 1)
    to_terms = np.array([[1, 0, -400], [0, 1e6, 0], [0, 0, 0.2]])
    fit = em.fit_mixture(
        em.Data(y, covariates=frame), 1, family, regression="~ z + year", tol=1e-10
    )
    found = fit.cov().filter(like="coefficients").filter(like="coefficients", axis=0)
    assert_allclose(found.iloc[-3:, -3:], to_terms @ cov @ to_terms.T, rtol=1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (3, 2000), (1e3, 1.7e9)])
def test_a_covariates_units_and_origin_change_only_its_own_rows(scale, shift):
    lines = em.PoissonRegression("~ z", [[0, 0.3], [2, -0.2]])
    data = data_of(em.HMM([0.5, 0.5], MOVES, lines), 400)
    moved = em.Data(data.values, covariates=FRAME * scale + shift)
    options = {"transition": "~ z", "regression": "~ z", "n_starts": 2, "tol": 1e-10}
    fit, other = (em.fit_hmm(x, 2, "poisson", **options) for x in (data, moved))
    table, of_moved = fit.summary(), other.summary()
    assert of_moved.flag.equals(table.flag)
    slopes = table.term == "z"
    assert_allclose(of_moved.std_error[slopes] * scale, table.std_error[slopes], rtol=1e-3)
    at, at_moved = (
        f.interval(lambda model, z=z: model.transition_at({"z": [z]}))
        for f, z in [(fit, 1.0), (other, scale + shift)]
    )
    assert_allclose(at_moved.iloc[:, :4], at.iloc[:, :4], rtol=1e-3)


def test_the_federal_funds_rate(published):
    rate = published("fedfunds")["fedfunds"]
    table = em.fit_hmm(rate, 2, lags=1, covariance_type="tied", stationary=True).summary()
    slopes = table[table.term == "lag1"].sort_values("estimate")
    assert_allclose(slopes.std_error, [0.03372, 0.01850], atol=1e-5)


def test_a_switching_autoregression_against_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    lines = em.GaussianRegression("~ z", [[0, 1, 0.5], [3, -1, 0.2]], [1.0, 2.0], "diag", lags=1)
    data = data_of(em.HMM([0.5, 0.5], STICKY, lines), 200)
    table = exact_fit(em.HMM([0.5, 0.5], STICKY, lines), data, stationary=True).summary()
    y = data.values[:, 0]
    peer = sm.tsa.MarkovRegression(
        y[1:], 2, exog=np.c_[FRAME.z[1:200], y[:-1]], switching_variance=True
    )
    names = [f"coefficients[{k},0,{term}]" for term in range(3) for k in range(2)]
    rows = table.loc[["transition[0,0]", "transition[1,0]", *names, *table.index[-2:]]]
    assert_allclose(
        rows.std_error, peer.smooth(rows.estimate.to_numpy(), cov_type="approx").bse, rtol=1e-4
    )


def test_each_part_has_its_own_terms():
    rng = np.random.default_rng(1)
    frame = FRAME.assign(a=rng.normal(FRAME.z), b=rng.poisson(2, 400), year=2000 + FRAME.w)
    parts = [
        {"emission": "gaussian", "regression": "~ z"},
        {"emission": "poisson", "regression": "~ year"},
    ]
    both = em.fit_mixture(em.Data(frame, columns=["a", "b"]), 1, "independent", parts=parts)
    alone = em.fit_mixture(em.Data(frame, columns="b"), 1, "poisson", regression="~ year")
    rows = both.summary().query("column == 'b'")
    assert rows.term.tolist() == ["Intercept", "year"]
    assert_allclose(rows.std_error, alone.summary().std_error[1:], rtol=1e-4)


def test_separation_is_flagged_and_leaves_the_other_errors_right():
    """Site a, the reference, has no success. The contrast of b with c is still an ordinary one."""
    frame = pd.DataFrame({"site": np.repeat(list("abc"), 40)})
    y = np.repeat([0, 0, 1, 0, 1], [40, 10, 30, 25, 15])
    with pytest.warns(RuntimeWarning, match="separation"):
        fit = em.fit_mixture(em.Data(y, covariates=frame), 1, "bernoulli", regression="~ site")
    assert fit.separated == tuple(f"coefficients[0,0,{term}]" for term in range(3))
    assert "Perfect separation" in repr(fit)

    def log_odds(model):
        intercept, b, c = model.emission.coefficients[0, 0]
        return [intercept + b, b - c, np.exp(b), expit(intercept)]

    with pytest.warns(RuntimeWarning, match="Perfect separation"):
        table, functions = fit.summary(), fit.interval(log_odds)
    assert table.flag.tolist() == ["fixed", *["separated"] * 3]
    assert len(table.attrs["notes"]) == 1
    assert functions.flag.tolist() == ["", "", "separated", "separated"]
    expected = np.sqrt(np.cumsum([1 / 10 + 1 / 30, 1 / 25 + 1 / 15]))
    assert_allclose(functions.std_error[:2], expected, rtol=1e-4)


def test_a_draw_keeps_the_covariates_the_first_rows_and_the_gaps():
    lines = em.GaussianRegression("~ z", [[0, 100, 0.5, 0.25]], [1e-12], "diag", lags=2)
    model, x = em.HMM([1], [[1]], lines), np.arange(12.0) ** 2
    x[8] = np.nan
    design = model.prepare(em.Data(x, [4, 8], covariates=FRAME[:12], weights=[2, 1]))
    drawn, _ = simulate(model, design, np.random.default_rng(0))
    rows = np.r_[0:4, 0:12]
    assert drawn.lengths.tolist() == [4, 4, 8]
    assert_array_equal(drawn.covariates.z, FRAME.z[rows])
    y, z = drawn.values[:, 0], drawn.covariates.z.to_numpy()
    assert_array_equal(y[[0, 1, 4, 5, 8, 9, 12]], [0, 1, 0, 1, 16, 25, np.nan])
    later = np.array([2, 3, 6, 7, 10, 11, 15])
    assert_allclose(y[later], 100 * z[later] + y[later - 1] / 2 + y[later - 2] / 4, atol=1e-4)


def test_the_bootstrap_agrees_with_the_information():
    lines = em.GaussianRegression("~ w", [[0, 1, 0.5], [4, -1, 0.2]], [1.0, 1.0], "diag", lags=1)
    truth = em.HMM([0.5, 0.5], MOVES, lines)
    fit = exact_fit(truth, data_of(truth, 400), frozen="start")
    drawn = fit.summary(method="bootstrap", n_boot=100)
    assert_allclose(drawn.std_error, fit.summary().std_error, rtol=0.3)


def test_a_profile_refits_the_coefficients():
    """A rate that is within an error of zero has an interval from the likelihood ratio."""
    truth = em.Mixture(em.Logit("~ z", [[0, 0], [0, 1]]), em.Poisson([0.02, 3.0]))
    data = data_of(truth, 120, seed=4)
    fit = exact_fit(truth, data)
    row = fit.summary().loc["rates[0,0]"]
    assert row.std_error > 1.1 * row.estimate
    start = fit.model.with_parameters({"rates": [row.upper, 4.0]})

    def loss(p):
        model = start.with_parameters(
            {"weights.coefficients": [[0, 0], p[:2]], "rates": [row.upper, p[2]]}
        )
        return -referee.log_likelihood(model, data.values, None, data.covariates)

    fall = fit.log_likelihood + minimize(loss, [0, 1, 4], method="L-BFGS-B").fun
    assert_allclose(fall, stats.chi2(1).ppf(0.95) / 2, atol=0.01)


def test_icl_has_the_entropy_of_all_paths():
    data = data_of(DRIVEN.with_parameters({"rates": [2.0, 4.0]}), 7)
    fit = em.run_em(DRIVEN, data, max_iter=0, frozen="transition")
    scores = [
        referee.path_score(DRIVEN, data.values, path, None, data.covariates)
        for path in itertools.product([0, 1], repeat=7)
    ]
    assert_allclose(fit.icl - fit.bic, 2 * stats.entropy(np.exp(scores)), rtol=1e-9)


def test_a_ridge_among_latent_classes_shows_with_covariates_too():
    """With one item, a covariate of two values cannot tell two classes' four parameters apart."""
    frame = pd.DataFrame({"z": np.repeat([0.0, 1.0], 100)})
    y = np.repeat([0, 1, 0, 1], [70, 30, 40, 60])
    start = em.Mixture(em.Logit("~ z", [[0, 0], [-1, 2]]), em.Bernoulli([0.2, 0.7]))
    with pytest.warns(RuntimeWarning, match="singular or indefinite in 2 direction"):
        table = exact_fit(start, em.Data(y, covariates=frame)).summary()
    assert table.flag.tolist() == ["fixed"] * 2 + ["unidentified"] * 4


def test_held_out_rows_of_an_autoregression_are_scored_given_their_lags():
    y = np.random.default_rng(0).normal(size=(6, 20)).cumsum(axis=1)
    found = em.select_states(y.ravel(), 1, lengths=[20] * 6, lags=1, folds=6)
    expected = 0.0
    for held in range(6):
        train = np.delete(y, held, axis=0)
        line = np.polynomial.Polynomial.fit(train[:, :-1].ravel(), train[:, 1:].ravel(), 1)
        sd = np.std(train[:, 1:] - line(train[:, :-1]))
        expected += stats.norm.logpdf(y[held, 1:], line(y[held, :-1]), sd).sum()
    assert_allclose(found.table.held_out[1], expected, rtol=1e-6)
    assert found.fits[1].n_observations == 6 * 19


@pytest.mark.parametrize("model", ["hmm", "mixture"])
def test_selection_finds_two_autoregressions(model):
    lines = em.GaussianRegression("~ z", [[0, 2, 0.5], [1, -2, 0.2]], [0.3, 0.3], "diag", lags=1)
    data = data_of(em.HMM([0.5, 0.5], MOVES, lines), 300)
    chain = {"transition" if model == "hmm" else "membership": "~ z"}
    found = em.select_states(
        data, 2, model=model, regression="~ z", lags=1, folds=2, n_starts=4, **chain
    )
    assert set(found.choices.values()) == {2}
    assert found.table.n_parameters.tolist() == [4, 13 if model == "hmm" else 10]


def test_a_fold_knows_the_categories_and_the_range_that_it_lacks():
    frame = FRAME[:100].assign(site=["rare"] + ["a", "b", "c"] * 33)
    data = em.Data(np.random.default_rng(1).normal(size=100), covariates=frame)
    found = em.select_states(data, 1, model="mixture", regression="~ site + bs(z, df=4)")
    assert -50 < found.table.held_out[1] - found.table.log_likelihood[1] < 0


def test_the_bootstrap_says_when_replicates_are_separated():
    data = em.Data(np.repeat([0, 1, 0, 1], [10, 10, 9, 1]), covariates={"z": [0] * 20 + [1] * 10})
    fit = em.fit_mixture(data, 1, "bernoulli", regression="~ z")
    with pytest.warns(RuntimeWarning, match="of 20 bootstrap fits had separated coefficients"):
        fit.summary(method="bootstrap", n_boot=20)


def test_a_frozen_slope_is_an_offset():
    y = np.random.default_rng(1).normal(FRAME.z + FRAME.w)
    start = em.Mixture([1.0], em.GaussianRegression("~ z + w", [[0, 0.5, 0]], [1.0]))
    fit = exact_fit(start, em.Data(y, covariates=FRAME), frozen="coefficients[0,0,1]")
    line, rows = stats.linregress(FRAME.w, y - 0.5 * FRAME.z), fit.summary().iloc[[1, 3]]
    assert_allclose(rows.estimate, [line.intercept, line.slope])
    expected = np.array([line.intercept_stderr, line.stderr]) * np.sqrt(398 / 400)
    assert_allclose(rows.std_error, expected, rtol=1e-5)
