"""Covariates on the start, the transitions and a mixture's weights."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import emlab as em
from emlab import referee
from tests.chain.routes import fast, rescued

KINDS = ["transition", "start", "both", "membership"]


def frame_of(n, rng):
    return pd.DataFrame({"a": rng.normal(size=n), "b": rng.random(n)})


def model_of(kind, rng, k=3):
    emission = em.Gaussian(2.0 * np.arange(k), np.ones(k))
    start, transition = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    if kind != "transition":
        start = em.Logit("~ a + b", rng.normal(size=(k, 3)))
    if kind in ("transition", "both"):
        transition = em.Logit("~ a + b", rng.normal(size=(k, k, 3)))
    return (
        em.Mixture(start, emission) if kind == "membership" else em.HMM(start, transition, emission)
    )


def drawn(kind, lengths, seed=0, k=3):
    rng = np.random.default_rng(seed)
    model, frame = model_of(kind, rng, k), frame_of(sum(lengths), rng)
    x, states = model.sample(lengths, rng, covariates=frame)
    return model, x, frame, states


def test_all_paths_enumerated_with_each_row_governing_the_move_into_it():
    model, x, frame, _ = drawn("both", [5])
    z, data = np.column_stack([np.ones(5), frame]), em.Data(x, covariates=frame)
    start = softmax(model.start.coefficients @ z[0])
    matrices = [softmax(model.transition.coefficients @ row, axis=1) for row in z]
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    scores = np.log(start[paths[:, 0]]) + norm.logpdf(x[:, 0], 2.0 * paths).sum(axis=1)
    scores += sum(np.log(matrices[t][paths[:, t - 1], paths[:, t]]) for t in range(1, 5))
    shares = softmax(scores)
    gamma = np.einsum("p,ptk->tk", shares, np.eye(3)[paths])
    xi = np.einsum("p,pti,ptj->tij", shares, np.eye(3)[paths[:, :-1]], np.eye(3)[paths[:, 1:]])
    found = model.forward_backward(data)
    assert_allclose(model.transition_at(frame), matrices, 1e-12)
    assert_allclose(model.start_at(frame)[0], start, 1e-12)
    assert_allclose(found.gamma, gamma, 1e-10)
    assert_allclose(found.xi, xi, 1e-10)
    assert_allclose(logsumexp(found.log_alpha + found.log_beta, axis=1), logsumexp(scores), 1e-12)
    assert_allclose(referee.log_likelihood(model, x, covariates=frame), logsumexp(scores), 1e-12)
    assert_allclose(referee.posterior(model, x, covariates=frame), gamma, 1e-10)
    assert_array_equal(referee.viterbi(model, x, covariates=frame), paths[scores.argmax()])
    draws = model.sample_posterior(data, n_paths=4000, seed=0)
    pairs = np.einsum("pti,ptj->tij", np.eye(3)[draws[:, :-1]], np.eye(3)[draws[:, 1:]]) / 4000
    assert_allclose(pairs, xi, atol=0.035)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lengths", [[2], [40_000, 2, 1500]])
def test_the_fast_route_agrees_with_the_referee(kind, lengths):
    model, x, frame, _ = drawn(kind, lengths)
    x[3::7] = np.nan
    data = em.Data(x, lengths, covariates=frame)
    plain = referee.lattice_of(model, x, lengths, covariates=frame)
    assert_allclose(fast(model.log_likelihood, data), plain.log_likelihood, 1e-12)
    assert_allclose(
        model.log_likelihood(data, per_sequence=True).sum(), plain.log_likelihood, 1e-12
    )
    assert_allclose(fast(model.posterior, data), plain.gamma, atol=1e-10)
    assert_allclose(fast(model.filter, data), plain.filtered, atol=1e-10)
    assert_array_equal(fast(model.decode, data), plain.best_path())
    own = model.lattice(model.prepare(data))
    assert_allclose(own.gamma, plain.gamma, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_with_weights_and_known_states_every_update_raises_q_and_ends_at_its_maximum(kind):
    lengths = [12] * 150
    _, x, frame, states = drawn(kind, lengths, k=2)
    rng = np.random.default_rng(1)
    states[rng.random(len(x)) < 0.7] = -1
    weights = rng.integers(0, 3, len(x) if kind == "membership" else len(lengths))
    data = em.Data(x, lengths, covariates=frame, weights=weights, states=states)
    fit = em.run_em(model_of(kind, rng, 2), data, tol=1e-11, keep_models=True)
    audit = em.audit([*fit.models[:4], fit.model, fit.model], data)
    assert fit.converged and not audit.attrs["is_exact"]
    assert (audit.q_gain[:3] > 0).all() and np.diff(fit.history).min() > -1e-9
    assert_allclose(audit.q_gain + audit.kl, audit.gain, atol=1e-8)
    assert_allclose(audit.log_likelihood.iloc[-1], fit.log_likelihood, 1e-12)
    assert audit.q_shortfall.iloc[0] > 1e-4 and abs(audit.q_shortfall.iloc[-1]) < 1e-9


def test_an_update_from_the_plain_route_is_that_from_the_fast_one():
    lengths = [30, 20, 9] * 5
    model, x, frame, _ = drawn("both", lengths)
    prepared = model.prepare(em.Data(x, lengths, covariates=frame))
    quick = model.expect(prepared).dynamics
    exact = model.dynamics.exact_statistics(model.lattice(prepared), prepared.inputs)
    for name, sums in quick.logits.items():
        assert_allclose(sums.gradient, exact.logits[name].gradient, atol=1e-10)
        assert_allclose(sums.curvature, exact.logits[name].curvature, atol=1e-10)


def test_a_move_too_rare_for_a_double_is_scored_in_log_space():
    transition = em.Logit("~ a", [[[0, 0], [0, 1]], [[0, 1], [0, 0]]])
    model = em.HMM([1, 0], transition, em.Categorical(np.eye(2)))
    data = em.Data([0, 0, 1], covariates={"a": [0.0, -2000, -2000]})
    assert rescued(model.log_likelihood, data) == -2000
    assert_array_equal(model.decode(data), [0, 0, 1])


@pytest.mark.parametrize("seed", range(3))
def test_a_default_fit_recovers_the_truth_whatever_the_units(seed):
    truth, x, frame, _ = drawn("transition", [4000], seed, k=2)
    data = em.Data(x, covariates=frame)
    other = em.Data(x, covariates=frame * [1e-4, 1e7] + [2000, 0])
    fit, moved = (em.fit_hmm(d, 2, transition="~ a + b", seed=seed) for d in (data, other))
    assert fit.n_parameters == 1 + 6 + 4
    assert 0 < fit.log_likelihood - truth.log_likelihood(data) < 20
    assert abs(fit.model.transition_at(frame) - truth.transition_at(frame)).mean() < 0.05
    assert_allclose(moved.log_likelihood, fit.log_likelihood, atol=1e-5)
    assert_allclose(moved.model.transition_at(other), fit.model.transition_at(data), atol=1e-4)


def test_a_formula_of_categories_alone_gives_each_its_own_frequencies():
    rng = np.random.default_rng(0)
    states, site = rng.integers(0, 2, 600), rng.choice(["wood", "field"], 600)
    data = em.Data(states + 0.1 * rng.normal(size=600), covariates={"site": site})
    table = pd.crosstab([site[1:], states[:-1]], states[1:], normalize="index")
    for formula in "~ site", "~ 0 + site":
        supervised = em.fit_supervised(data, states, "gaussian", transition=formula)
        for model in em.fit_hmm(data, 2, transition=formula).model, supervised:
            found = model.transition_at({"site": ["field", "wood"]})
            assert_allclose(found.reshape(4, 2), table, atol=1e-5)


def test_perfect_separation_ends_in_a_finite_fit_that_says_so():
    rng = np.random.default_rng(0)
    frame = frame_of(300, rng)
    data = em.Data(10.0 * (frame.a > 0) + rng.normal(size=300), covariates=frame)
    with pytest.warns(RuntimeWarning, match="separat"):
        fit = em.fit_mixture(data, 2, membership="~ a")
    assert fit.converged and np.isfinite(fit.model.weights.coefficients).all()
    assert_array_equal(fit.model.start_at(frame).argmax(axis=1), frame.a > 0)


def test_only_the_covariates_that_are_needed_must_be_there():
    model, x, frame, _ = drawn("transition", [4, 4])
    whole = model.log_likelihood(em.Data(x, [4, 4], covariates=frame))
    frame.loc[[0, 4], "a"] = np.nan
    assert_allclose(model.log_likelihood(em.Data(x, [4, 4], covariates=frame)), whole, 1e-13)
    frame.loc[6, "b"] = np.nan
    with pytest.raises(ValueError, match=r"'b' is missing at step 2 of sequence 1 \(row 6"):
        model.log_likelihood(em.Data(x, [4, 4], covariates=frame))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transition": "~ a + c"}, "collinear: in these data c follows from Intercept and a"),
        ({"start": "~ a"}, "terms of the start are collinear"),
        ({"transition": "~ a", "stationary": True}, "stationary ties the start"),
        ({"transition": np.eye(2)}, "must be a formula"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    _, x, frame, _ = drawn("transition", [50])
    with pytest.raises(ValueError, match=message):
        em.fit_hmm(em.Data(x, covariates=frame.assign(c=1 - frame.a)), 2, **options)


def test_steps_with_no_row_have_no_covariates():
    model, x, frame, _ = drawn("transition", [60])
    frame = frame.assign(x=x, hour=pd.date_range("2020", periods=60, freq="h")).drop([20, 21, 40])
    with pytest.raises(ValueError, match=r"just before step 20.* have no rows"):
        model.log_likelihood(em.Data(frame, columns="x", time="hour"))


@pytest.mark.parametrize("kind", KINDS)
def test_renumbering_saving_and_pickling_keep_the_model(kind, tmp_path):
    model, x, frame, _ = drawn(kind, [20, 10])
    data = em.Data(x, [20, 10], covariates=frame)
    assert_allclose(model.permute([2, 0, 1]).posterior(data), model.posterior(data)[:, [2, 0, 1]])
    model.save(tmp_path / "model.json")
    assert em.load_model(tmp_path / "model.json") == model == pickle.loads(pickle.dumps(model))


def test_forecasts_and_long_run_shares_follow_the_covariates():
    model, x, frame, _ = drawn("transition", [12])
    hidden = np.where(np.arange(12)[:, None] < 9, x, np.nan)
    ahead = model.forecast(em.Data(x[:9], covariates=frame[:9]), 3, covariates=frame[9:])
    assert_allclose(ahead.states, referee.posterior(model, hidden, covariates=frame)[9:], 1e-10)
    far = np.linalg.matrix_power(model.transition_at(frame), 4096)
    assert_allclose(model.long_run_at(frame), far[:, 0], 1e-8)
    with pytest.raises(ValueError, match="depend on covariates"):
        _ = model.mean_dwell_times


def test_long_run_shares_leave_out_a_first_state_that_is_left_for_good():
    allowed = [[1, 1, 1], [0, 1, 1], [0, 1, 1]]
    moves = em.Logit("~ a", np.random.default_rng(0).normal(size=(3, 3, 2)), allowed)
    model, rows = em.HMM([1, 0, 0], moves, em.Poisson([1.0, 2.0, 3.0])), {"a": [-1.0, 0.0, 0.5]}
    far = np.linalg.matrix_power(model.transition_at(rows), 4096)
    assert_allclose(model.long_run_at(rows), far[:, 0], atol=1e-10)


def test_memory_never_holds_a_matrix_for_every_row():
    n, k = 120_000, 10
    rng = np.random.default_rng(0)
    model = model_of("transition", rng, k)
    frame = frame_of(n, rng)
    data = em.Data(model.sample(n, rng, frame)[0], covariates=frame)
    em.run_em(model, data.take(np.arange(3000)), max_iter=1)
    tracemalloc.start()
    em.run_em(model, data, max_iter=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * k * k / 2


def test_a_forecast_with_lags_holds_no_matrix_for_each_step():
    rng, steps, k = np.random.default_rng(0), 5000, 30
    emission = em.GaussianRegression.draw(rng, k, 1, 2.0, lags=1)
    model = em.HMM(np.full(k, 1 / k), em.Logit("~ a", rng.normal(size=(k, k, 2))), emission)
    data, future = em.Data(rng.normal(size=9), covariates=frame_of(9, rng)), frame_of(steps, rng)
    near = model.forecast(data, 3, covariates=future[:3]).mean
    tracemalloc.start()
    forecast = model.forecast(data, steps, covariates=future)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * steps * k * k / 2
    assert_allclose(forecast.mean[:3], near)


@pytest.mark.parametrize("seed", range(3))
def test_published_fits(published, seed):
    elk = em.Data(published("elk"), columns=["step", "angle"], sequence="ID")
    parts = [{"emission": "gamma", "zero_mass": True}, "von_mises"]
    fit = em.fit_hmm(elk, 2, "independent", parts=parts, transition="~ dist_water", seed=seed)
    assert_allclose(fit.log_likelihood, -1887.445589, atol=1e-4)
    speed = published("speed")
    speed["before"] = speed.groupby("series").Pacc.shift()
    data = em.Data(speed, columns="rt", sequence="series")
    fit = em.fit_hmm(data, 2, transition="~ before", seed=seed)
    assert_allclose(fit.log_likelihood, -38.121898, atol=1e-4)
    assert fit.n_parameters == 9
