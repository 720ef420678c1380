"""What one trial records, checked in this process against independent calculations."""

import numpy as np
import pytest
import scipy.stats
from hmmlearn.hmm import PoissonHMM

import emlab as em
from emlab.backends import get_backend
from emlab.family import families
from emlab.study import recovery
from emlab.study.fits import run_fit
from emlab.study.plan import make_plan
from emlab.study.problem import Problem
from emlab.study.timing import run_timed
from tests.study.toys import COUNTS, config, toy

OPERATIONS = ["em", "log_likelihood", "posterior", "viterbi", "sample"]


def run(study):
    """(problem, outcome) for each trial."""
    for trial in make_plan(study).trials():
        backend, problem = get_backend(trial.variant.library, trial.variant.options), Problem(trial)
        if trial.timing:
            yield problem, run_timed(trial, backend, problem)
        else:
            yield problem, run_fit(trial, backend, problem, warm=True)


def peer(parameters):
    model = PoissonHMM(2, init_params="")
    model.startprob_, model.transmat_, model.lambdas_ = (
        np.array(parameters[name]) for name in ("start", "transition", "rates")
    )
    return model


def test_the_scores_are_those_that_hmmlearn_computes():
    ((problem, outcome),) = run(config())
    found, data, heldout = outcome.measures, problem.data, problem.heldout
    fitted, truth = peer(outcome.details.model), peer(COUNTS)
    x, unseen = data.x.astype(int), heldout.x.astype(int)

    assert found.log_likelihood == pytest.approx(fitted.score(x, data.lengths))
    assert found.true_log_likelihood == pytest.approx(truth.score(x, data.lengths))
    assert found.heldout_log_likelihood == pytest.approx(fitted.score(unseen, heldout.lengths))
    assert found.true_heldout_log_likelihood == pytest.approx(truth.score(unseen, heldout.lengths))
    assert found.accuracy == pytest.approx((fitted.predict(x, data.lengths) == data.states).mean())
    by_state = np.array([x[data.states == k].mean() for k in (0, 1)])
    expected = np.sqrt(np.mean((by_state - [2, 9]) ** 2))
    assert found.supervised_block_errors["rates"] == pytest.approx(expected)


def test_matched_backends_take_the_same_steps_and_stop_together():
    (_, ours), (_, theirs) = run(config(backends=["native", "hmmlearn"], fit={"tol": 1e-3}))
    np.testing.assert_allclose(ours.details.trace, theirs.details.trace, rtol=1e-10)
    gains = np.diff(ours.details.trace)
    assert gains[-1] < 1e-3 <= gains[:-1].min()
    assert (ours.measures.n_iter, ours.measures.stop_reason) == (len(gains), "converged")
    assert ours.measures.monotone
    audit = ours.details.audit
    np.testing.assert_allclose(np.add(audit["q_gain"], audit["kl"]), gains, atol=1e-9)


def test_reaching_the_cap_is_not_convergence():
    ((_, outcome),) = run(config(fit={"tol": False, "max_iter": 3}))
    found = outcome.measures
    assert (found.n_iter, found.stop_reason, found.converged) == (3, "max_iter", False)


def test_a_faulty_step_and_a_faulty_score_are_exposed():
    ((_, outcome),) = run(config(backends=[toy("Inflates")], fit={"start": "truth", "max_iter": 1}))
    found, trace = outcome.measures, outcome.details.trace
    assert (found.monotone, found.n_falls, found.stop_reason) == (False, 1, "max_iter")
    assert found.largest_fall == trace[0] - trace[1]
    assert found.min_q_gain < 0 < found.max_q_shortfall
    assert found.score_error == pytest.approx(7.0)


def test_states_are_matched_before_errors_are_taken():
    ((_, outcome),) = run(config(backends=[toy("Swaps")], fit={"mode": "default"}))
    found = outcome.measures
    rates = np.sqrt((0.3**2 + 0.4**2) / 2)
    assert found.block_errors == pytest.approx({"start": 0, "transition": 0, "rates": rates})
    assert found.parameter_error == pytest.approx(np.sqrt((0.3**2 + 0.4**2) / 6))
    assert found.monotone is None  # it gave no trace


@pytest.mark.parametrize(
    ("true", "found"),
    [
        # Pairing the nearest first would give the true 3 the found 2, and the true 0 the found 5.
        (em.Gaussian([0, 3], [1, 1], "diag"), em.Gaussian([2, 5], [1, 1], "diag")),
        # In large units, noise in the variances is numerically far larger than the means.
        (em.Gaussian([0, 300], [1e4, 1.1e4], "diag"), em.Gaussian([5, 290], [1.2e4, 1e4], "diag")),
        (em.StudentT([0, 3], [1, 1], [5, 8]), em.StudentT([0.1, 2.9], [1, 1], [1e4, 6])),
        (em.Exponential([1e-4, 1e-3]), em.Exponential([1.2e-4, 9e-4])),
        (em.Poisson([[0, 1], [0, 5]]), em.Poisson([[0, 1.5], [0, 4]])),
    ],
)
def test_matching_finds_the_corresponding_states(true, found):
    truth, estimate = em.Mixture([0.3, 0.7], true), em.Mixture([0.4, 0.6], found)
    for order in ([0, 1], [1, 0]):
        assert recovery.match_states(estimate.permute(order), truth) == estimate


def test_a_misspecified_fit_has_likelihoods_and_no_parameter_error():
    (_, one), (_, two) = run(config({"length": 200}, fit={"states": [1, 2]}))
    assert one.measures.parameter_error is None
    assert two.measures.parameter_error < 0.5
    assert one.measures.heldout_log_likelihood < two.measures.heldout_log_likelihood


def test_right_answers_are_timed():
    timing = {"operations": OPERATIONS, "seconds": 0, "iterations": 2}
    for _, outcome in run(config({"ragged": True}, backends=["native", "hmmlearn"], timing=timing)):
        assert outcome.measures.status == "ok"
        assert outcome.details.timings == [outcome.measures.seconds]


def test_a_wrong_answer_does_not_count():
    study = config(
        {"length": 200}, backends=[toy("Inflates")], timing={"operations": OPERATIONS, "seconds": 0}
    )
    assert [outcome.measures.status for _, outcome in run(study)] == ["wrong"] * 5


def test_a_users_file_is_scored_on_its_heldout_part(tmp_path):
    counts = np.random.default_rng(0).poisson(4.0, 50)
    (tmp_path / "mine.csv").write_text("\n".join(["n", *map(str, counts)]))
    scenario = {"name": "mine", "data": {"path": tmp_path / "mine.csv", "columns": "n"}}
    ((_, outcome),) = run(config(fit={"states": 1, "emission": "poisson"}) | {"scenario": scenario})
    expected = scipy.stats.poisson(counts[:40].mean()).logpmf(counts[40:]).sum()
    assert outcome.measures.heldout_log_likelihood == pytest.approx(expected)
    assert outcome.measures.parameter_error is None


def test_a_files_heldout_rows_are_predicted_from_the_rows_before_them(tmp_path):
    """Each sequence begins low and ends high, so the fitted start rules out the high state."""
    counts = np.random.default_rng(0).poisson(np.tile(np.repeat([2.0, 40.0], 10), 3))
    rows = (f"{i // 20},{n}" for i, n in enumerate(counts))
    (tmp_path / "mine.csv").write_text("\n".join(["site,n", *rows]))
    data = {"path": tmp_path / "mine.csv", "columns": "n", "sequence": "site"}
    study = config(fit={"states": 2, "emission": "poisson", "search": False})
    ((_, outcome),) = run(study | {"scenario": {"name": "mine", "data": data}})
    high, unseen = np.hsplit(counts.reshape(3, 20)[:, 10:], [6])
    expected = scipy.stats.poisson(high.mean()).logpmf(unseen).sum()
    assert outcome.measures.heldout_log_likelihood == pytest.approx(expected)
    assert outcome.measures.heldout_observations == 12


def test_a_files_heldout_rows_take_their_lags_from_the_rows_before_them(tmp_path):
    x = np.random.default_rng(0).normal(size=50).cumsum()
    (tmp_path / "mine.csv").write_text("\n".join(["x", *map(str, x)]))
    scenario = {"name": "mine", "data": {"path": tmp_path / "mine.csv", "columns": "x"}}
    fit = {"states": 1, "emission": "gaussian", "lags": [0, 1], "search": False}
    plain, lagged = (o.measures for _, o in run(config(fit=fit) | {"scenario": scenario}))
    residuals = x[1:] - np.polyval(np.polyfit(x[:39], x[1:40], 1), x[:-1])
    with_lag = scipy.stats.norm(0, residuals[:39].std()).logpdf(residuals[39:]).sum()
    without = scipy.stats.norm(x[1:40].mean(), x[1:40].std()).logpdf(x[40:]).sum()
    assert lagged.heldout_log_likelihood == pytest.approx(with_lag)
    assert plain.heldout_log_likelihood == pytest.approx(without)
    assert plain.heldout_observations == lagged.heldout_observations == 10


def test_a_mixture_is_not_tested_on_the_top_of_a_sorted_file(tmp_path):
    rng = np.random.default_rng(0)
    x = np.sort(np.concatenate([rng.normal(0, 1, 80), rng.normal(50, 1, 20)]))
    (tmp_path / "mine.csv").write_text("\n".join(["x", *map(str, x)]))
    scenario = {"name": "mine", "data": {"path": tmp_path / "mine.csv", "columns": "x"}}
    fit = {"model": "mixture", "states": 2, "emission": "gaussian", "search": False}
    study = config(fit=fit) | {"scenario": scenario}
    ((_, outcome),) = run(study)
    seen = next(make_plan(study).trials()).source.train.x.ravel()
    unseen = np.setdiff1d(x, seen)
    density = sum(
        len(own) / len(seen) * scipy.stats.norm(own.mean(), own.std()).pdf(unseen)
        for own in (seen[seen < 25], seen[seen > 25])
    )
    assert outcome.measures.heldout_log_likelihood == pytest.approx(np.log(density).sum())
    assert outcome.measures.heldout_observations == len(unseen) == 20

    lagged = study | {"fit": fit | {"lags": [0, 1]}}
    assert next(make_plan(lagged).trials()).source.train.x.ravel() == pytest.approx(x[:80])


def test_the_components_of_a_mixture_emission_are_matched_too():
    rates = np.array([[1.0], [4.0], [9.0], [20.0], [30.0], [50.0]])
    mixing = np.array([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3]])
    truth = em.HMM([0.3, 0.7], COUNTS["transition"], em.MixtureEmission(mixing, em.Poisson(rates)))
    order = [1, 2, 0, 3, 5, 4]
    shuffled = {"mixing": mixing.ravel()[order].reshape(2, 3), "components.rates": rates[order]}
    assert recovery.match_states(truth.with_parameters(shuffled).permute([1, 0]), truth) == truth


@pytest.mark.parametrize("emission", families())
def test_every_family_is_recovered_through_gaps(emission):
    random = {"emission": emission, "states": 2, "features": 1 if emission == "categorical" else 3}
    scenario = {"truth": None, "random": random, "length": 500, "missing": 0.1}
    ((_, outcome),) = run(config(scenario, fit={"max_iter": 8}))
    found = outcome.measures
    assert (found.status, found.monotone) == ("ok", True)
    assert found.accuracy > found.true_accuracy - 0.03
    assert found.block_errors["transition"] < 0.06
    assert found.supervised_block_errors["transition"] < 0.04


def test_intervals_and_the_bound_are_the_textbooks_for_one_poisson_state():
    truth = {"start": [1.0], "transition": [[1.0]], "emission": "poisson", "rates": [[6.0]]}
    ((problem, outcome),) = run(config({"truth": truth}, fit={"intervals": True}))
    rate = {name: column[-1] for name, column in outcome.details.estimates.items()}
    assert rate["parameter"] == "rates[0,0]"
    assert rate["std_error"] == pytest.approx(np.sqrt(problem.data.x.mean() / 120), rel=1e-4)
    assert rate["cramer_rao"] == pytest.approx(np.sqrt(6 / 120), rel=0.01)
    found = outcome.measures
    assert (found.n_intervals, found.coverage) == (1, rate["lower"] <= 6 <= rate["upper"])
    assert found.cramer_rao == pytest.approx(rate["cramer_rao"] / np.sqrt(2))
