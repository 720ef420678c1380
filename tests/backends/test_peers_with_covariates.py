"""statsmodels, depmixS4 and dynamax on models with covariates or lags, beside the referee."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.backends import get_backend
from emlab.backends.native import as_arguments
from emlab.backends.support import refusal
from emlab.check.case import Case
from emlab.check.suite import suite
from tests.backends.test_adapters import assert_same, installed

CASES = {case.name.partition("covariates/")[2]: case for case in suite(1, pattern="covariates/")}
LEVELS = em.Gaussian([0.0, 3.0, 7.0], [1.0, 2.0, 1.0], "diag")
MOVES = [[0.5, 0.3, 0.2], [0.3, 0.4, 0.3], [0.2, 0.3, 0.5]]


def answer(name, operation, case, model=None, n_iter=1):
    backend, model = installed(name), model or case.model
    assert refusal(backend, operation, model, case.x, case.lengths) is None
    return backend.prepare(operation, model, case.x, case.lengths, n_iter, **case.keywords).answer()


def drawn(model, lengths, frame=None):
    x = model.sample(lengths, 0, frame)[0]
    return Case("drawn", "core", "", model, x, np.array(lengths), 1, covariates=frame)


def updated(case, model):
    return model.with_parameters(case.lattice(model).updated().blocks())


@pytest.mark.parametrize(
    ("name", "case_name"),
    [
        ("statsmodels", "transition/gaussian/three-states"),
        ("statsmodels", "transition-length-one"),
        ("statsmodels", "lags/with-transition"),
        ("statsmodels", "lags/gaussian/shared"),
        ("statsmodels", "shared/gaussian/diag"),
        ("depmixS4", "transition/gaussian/three-states"),
        ("depmixS4", "transition-missing"),
        ("depmixS4", "start/with-transition"),
        ("depmixS4", "lags/with-transition"),
        ("depmixS4", "lags-short-sequences"),
        ("depmixS4", "lags-missing"),
        ("depmixS4", "regression/categorical"),
        ("depmixS4", "regression/bernoulli/mixture"),
        ("dynamax", "regression/categorical"),
    ],
)
def test_scores_and_posteriors_are_the_referees(name, case_name):
    case = CASES[case_name]
    right = case.lattice()
    assert answer(name, "log_likelihood", case) == pytest.approx(right.log_likelihood, abs=1e-8)
    np.testing.assert_allclose(answer(name, "posterior", case), right.gamma, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "case_name"),
    [
        ("statsmodels", "regression/gaussian/single"),
        ("statsmodels", "lags/gaussian/single"),
        ("depmixS4", "regression/gaussian/full"),
        ("depmixS4", "regression/gaussian/diag"),
        ("depmixS4", "lags/gaussian/ragged"),
        ("dynamax", "lags/gaussian/equal"),
    ],
)
def test_least_squares_updates_are_the_referees(name, case_name):
    case = CASES[case_name]
    right = updated(case, updated(case, updated(case, case.model)))
    assert_same(answer(name, "em", case, n_iter=3), right, 1e-8)


@pytest.mark.parametrize(
    "case_name", ["regression/with-transition", "membership/poisson", "regression/poisson"]
)
def test_depmixs4s_iterated_updates_find_the_maximum_of_q(case_name):
    case = CASES[case_name]
    late = answer("depmixS4", "em", case, n_iter=15)
    assert_same(answer("depmixS4", "em", case, late), updated(case, late), 1e-5)


def test_depmixs4_takes_a_regression_beside_a_plain_column():
    frame = pd.DataFrame({"u": np.random.default_rng(0).normal(size=200)})
    lines = em.GaussianRegression("~ u", [[0, 1, 0.3], [4, -1, 0.2]], [1, 2], lags=1)
    parts = em.Independent([em.Poisson([1.0, 5.0]), lines])
    case = drawn(em.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], parts), [120, 80], frame)
    assert_same(answer("depmixS4", "em", case), updated(case, case.model), 1e-8)


def test_depmixs4s_viterbi_reads_each_moves_covariates_a_row_late():
    case = CASES["transition/gaussian/single"]
    late = case.covariates.shift(-1).fillna(0)
    theirs = answer("depmixS4", "viterbi", case)
    assert (theirs != case.lattice().best_path()).any()
    # The last move has no later row to read.
    np.testing.assert_equal(theirs[:-9], replace(case, covariates=late).lattice().best_path()[:-9])


@pytest.mark.parametrize("case_name", ["regression/with-transition", "membership/poisson"])
def test_depmixs4s_default_fit_reaches_the_optimum(case_name):
    case = CASES[case_name]
    fitted = answer("depmixS4", "fit", case)
    optimum = em.run_em(
        case.model, *as_arguments(case.x, case.lengths, case.covariates), tol=1e-9
    ).log_likelihood
    assert fitted.models[-1] == fitted.model
    assert case.lattice(fitted.model).log_likelihood == pytest.approx(optimum, abs=0.1)


@pytest.mark.parametrize("start", [[0.2, 0.3, 0.5], [0.0, 1.0, 0.0]])
@pytest.mark.parametrize("emission", [LEVELS, em.Gaussian([0.0, 3.0, 7.0], [[2.0]], "tied")])
def test_statsmodels_takes_a_start_that_no_earlier_distribution_leads_to(start, emission):
    case = drawn(em.HMM(start, MOVES, emission), [150])
    [step] = installed("statsmodels").trace(case.model, case.x, case.lengths, 1)
    assert step.reported == pytest.approx(case.lattice().log_likelihood, abs=1e-10)
    assert_same(step.model, updated(case, case.model), 1e-10)


def test_statsmodels_default_fit_is_the_stationary_optimum():
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    levels = em.Gaussian([0.0, 4.0], [1.0, 2.0], "diag")
    case = drawn(em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], levels), [300])
    fitted = answer("statsmodels", "fit", case)
    score = referee.log_likelihood(fitted.model, case.x, case.lengths)
    assert fitted.converged
    assert score == pytest.approx(MarkovRegression(case.x, 2, switching_variance=True).fit().llf)
    optimum = em.run_em(case.model, case.x, stationary=True, tol=1e-10).log_likelihood
    assert score == pytest.approx(optimum, abs=1e-4)


@pytest.mark.parametrize("first_is_missing", [False, True])
def test_statsmodels_fits_covariates_on_the_transitions_as_its_users_do(first_is_missing):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    u = np.random.default_rng(0).normal(size=300)
    moves = em.Logit("~ u", [[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]])
    model = em.HMM([0.5, 0.5], moves, em.Gaussian([0.0, 4.0], [1.0, 2.0], "diag"))
    frame = pd.DataFrame({"u": u})
    if first_is_missing:
        frame.loc[0, "u"], u[0] = np.nan, u[1]
    case = drawn(model, [300], frame)
    own = MarkovRegression(case.x, 2, exog_tvtp=np.c_[np.ones(300), u], switching_variance=True)
    fitted = answer("statsmodels", "fit", case).model
    assert case.lattice(fitted).log_likelihood == pytest.approx(own.fit().llf, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "case_name", "reason"),
    [
        ("statsmodels", "transition/gaussian/single", "leaves transitions with covariates"),
        ("statsmodels", "shared/gaussian/tied", "unweighted least squares"),
        ("statsmodels", "lags/gaussian/ragged", "one sequence"),
        ("statsmodels", "lags/gaussian/equal", "one column"),
        ("statsmodels", "transition/zeros", "cannot rule a move out"),
        ("depmixS4", "transition/zeros", "cannot rule a move out"),
        ("depmixS4", "regression/gamma", "rate fixed at 1"),
        ("dynamax", "regression/poisson", "no poisson regression"),
        ("dynamax", "regression/gaussian/diag", "full covariance"),
        ("dynamax", "regression/bernoulli", "one column"),
        ("dynamax", "regression/categorical", "gradient descent"),
    ],
)
def test_what_a_library_cannot_express_is_declined_with_the_reason(name, case_name, reason):
    case = CASES[case_name]
    assert reason in refusal(get_backend(name), "em", case.model, case.x, case.lengths)
