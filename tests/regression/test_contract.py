"""What every regression must do, against the referee and against differences.

tests/models/test_properties.py checks their inference under every kind of chain.
"""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from emlab.driver.options import pose
from emlab.search.estimate import settled
from tests.regression.cases import CASES, drawn, for_referee, options_of, random_model

every_case = pytest.mark.parametrize("case", CASES)


@pytest.mark.parametrize("case", ["gaussian", "full", "diag", "spherical", "tied", "shared tied"])
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_a_gaussian_update_is_the_referees_least_squares(case, gaps):
    data, start = drawn(random_model(case), gaps=gaps), random_model(case, seed=1)
    updated = em.run_em(start, data, max_iter=1).model.parameters()
    for name, block in referee.em_step(start, **for_referee(data)).items():
        assert_allclose(updated[name], block, 1e-9, 1e-11, err_msg=name)


@every_case
def test_repeated_steps_reach_the_referees_maximum_of_q(case):
    model = random_model(case, kind="mixture")
    data = drawn(model, (150,))
    problem = pose(model, data)[0]
    gamma = model.smooth(problem.data)
    own = settled(model.emission, problem.data, gamma, problem.context, passes=150)
    form = referee.read_family(own)  # From here, the referee's optimiser must find nothing higher.
    x = form.with_inputs(data.values.astype(float), data.offsets, data.covariates)[form.lags :]
    best, q = form.maximize(x, gamma), np.sum(gamma * form.log_density(x))
    assert q == pytest.approx(np.sum(gamma * best.log_density(x)), abs=1e-5)


@every_case
@pytest.mark.parametrize("accelerate", [False, True])
def test_no_update_lowers_the_likelihood(case, accelerate):
    for seed in range(3):
        data = drawn(random_model(case, seed), seed=seed, gaps=0.05 * seed)
        start = random_model(case, seed + 10, 3, separation=1 + 3 * seed)
        history = em.run_em(start, data, max_iter=15, tol=None, accelerate=accelerate).history
        assert np.diff(history).min() > -1e-9


@every_case
def test_the_gradient_is_the_slope_of_the_objective(case):
    model, rng = random_model(case), np.random.default_rng(0)
    prior = {name: (0.3, 2.0) for name in model.emission.priors if name.endswith("coefficients")}
    problem = pose(model, drawn(random_model(case, seed=1), gaps=0.05), prior=prior)[0]
    gradient = model.emission.gradient(model.expect(problem.data).emission, problem.context)
    for name, block in model.emission.parameters().items():
        space = model.spaces()[name]
        noise = 1e-6 * rng.normal(size=block.shape)
        ends = [
            model.with_parameters({name: space.perturbed(block, s, 1.0)}) for s in (noise, -noise)
        ]
        rise = problem.e_step(ends[0]).objective - problem.e_step(ends[1]).objective
        change = ends[0].parameters()[name] - ends[1].parameters()[name]
        assert np.vdot(gradient[name], change) == pytest.approx(rise, rel=1e-4), name


@every_case
def test_statistics_of_batches_add_although_their_bases_differ(case):
    model = random_model(case)
    data = drawn(model, (120, 3, 77))
    problem = pose(model, data)[0]
    batches = [data.take(np.arange(*bounds)) for bounds in [(0, 120), (120, 123), (123, 200)]]
    first, second, third = (model.expect(model.prepare(batch)).emission for batch in batches)
    added = model.emission.maximize((first + second + third) * 0.5, problem.context)
    whole = model.emission.maximize(model.expect(problem.data).emission, problem.context)
    for name, block in whole.parameters().items():
        # A long step is cut by the range of the first batch's terms, which is not that of all.
        assert_allclose(added.parameters()[name], block, 0.2, 0.2, err_msg=name)
    gradients = [
        model.emission.gradient(statistics, problem.context)
        for statistics in (first + second + third, model.expect(problem.data).emission)
    ]
    for name, block in gradients[1].items():
        assert_allclose(gradients[0][name], block, 1e-2 if "binomial" in case else 1e-8, 1e-8)


@every_case
def test_a_default_fit_beats_the_truth_whatever_the_covariates_units(case):
    truth = random_model(case)
    data, name = drawn(truth, (400,), gaps=0.02), CASES[case][0]
    fit = em.fit_hmm(data, 2, name, n_starts=3, **options_of(case))
    assert fit.log_likelihood > truth.log_likelihood(data)
    assert np.diff(fit.model.emission.mean()[:, 0]) > 0
    rescaled = data.evolve(covariates=data.covariates.assign(x=1e6 * data.covariates.x + 1e9))
    again = em.fit_hmm(rescaled, 2, name, n_starts=3, **options_of(case))
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)
    assert_allclose(again.model.posterior(rescaled), fit.model.posterior(data), atol=0.01)


@every_case
@pytest.mark.filterwarnings("ignore:Perfect separation")
def test_a_weight_is_a_number_of_copies(case):
    model = random_model(case)
    data = drawn(model)
    twice = data.take(np.r_[:200, 120:200])
    weighted = em.run_em(model, data, weights=[1, 2], max_iter=30, accelerate=True)
    copied = em.run_em(weighted.model, twice, max_iter=1)
    assert_allclose(copied.history, weighted.log_likelihood, atol=1e-3)


@every_case
def test_residuals_are_standard_normal_under_the_truth(case):
    model = random_model(case)
    data = drawn(model, (1500, 1500), gaps=0.02)
    scores = em.pseudo_residuals(model, data)
    has_density = model.prepare(data).values == model.prepare(data).values
    assert np.isfinite(scores).sum() == has_density.sum()
    for column in scores.T:
        assert stats.kstest(column[column == column], "norm").pvalue > 1e-3


@every_case
def test_a_model_survives_a_file_and_a_pickle(case, tmp_path):
    data = drawn(random_model(case))
    model = em.fit_hmm(data, 2, CASES[case][0], n_starts=1, max_iter=2, **options_of(case)).model
    model.save(tmp_path / "model.json")
    for copy in (em.load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.log_likelihood(data) == model.log_likelihood(data)


@every_case
def test_a_forecast_matches_simulation(case):
    """Each of many copies of the data is drawn on from its last rows, in a state known there."""
    model, count, steps = random_model(case), 4000, 3
    data, lags = drawn(model, (20 + steps,)), model.emission.lags
    past, future = data.take(np.arange(20)), data.covariates[20:]
    forecast = model.forecast(past, steps, covariates=future)
    copies = data.take(np.tile(np.arange(20 - lags, 20 + steps), count))
    onward = em.HMM(forecast.states[0], model.transition, model.emission)
    x = onward.sample_like(copies, np.random.default_rng(0))[0].astype(float)
    x = x.reshape(count, lags + steps, -1)[:, lags:]
    plain = ~model.emission.angles()
    errors = (x.mean(axis=0) - forecast.mean) / np.sqrt(forecast.variance / count)
    assert abs(errors[:, plain]).max() < 4
    assert_allclose(x.var(axis=0)[:, plain], forecast.variance[:, plain], 0.2)
    for q, quantile in zip([0.1, 0.7], forecast.quantile([0.1, 0.7]), strict=True):
        assert (x < quantile).mean(axis=0).max() < q + 0.025
        assert (x <= quantile).mean(axis=0).min() > q - 0.025
