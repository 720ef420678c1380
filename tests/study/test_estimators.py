"""Estimators that are not EM, the settings that they can take, and the three that emlab ships."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit

import emlab as em
from emlab import referee
from emlab.backends import Backend, Fitted, Step
from emlab.diagnostics.curvature import gradient_of
from emlab.driver.options import pose
from emlab.examples.direct import Coordinates, DirectMaximisation
from emlab.examples.estimators import StochasticEM, ViterbiTraining
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from emlab.study.truths import draw_truth
from tests.study.test_trials import peer
from tests.study.toys import COUNTS, Plain, config, toy

OVERLAPPING = {"length": 100, "truth": COUNTS | {"rates": [[2.0], [5.0]]}}


class Stays(Backend):
    def fit(self, start, x, lengths, seed, tol=0.5, max_iter=7):
        return Fitted(start, extras={"given_tol": tol, "given_cap": max_iter})


class StaysByKeyword(Backend):
    def fit(self, template, x, lengths, seed, start=None):
        return start or template


def test_fit_takes_the_shared_start_and_in_default_mode_keeps_its_own_limits(run_here):
    fit = {"mode": ["matched", "default"], "tol": 1e-3}
    rows = run_here(config(backends=["native", Stays, StaysByKeyword, toy("Swaps")], fit=fit))
    assert_allclose(rows.log_likelihood[1:3], rows.details[0].trace[0])
    assert rows.status[3] == "unsupported"
    assert rows.metrics[1] == {"given_tol": 1e-3, "given_cap": 100}
    assert rows.metrics[5] == {"given_tol": 0.5, "given_cap": 7}


class Jitters(Backend):
    def em_step(self, model, x, lengths, rng):
        rates = np.array(COUNTS["rates"]) + (u := rng.random())
        return Step(model.with_parameters({"rates": rates}), extras={"last": u})

    def has_converged(self, models):
        return len(models) == 13


def test_a_random_step_is_seeded_stops_itself_and_is_not_judged_as_em(run_here):
    rows, again = (run_here(config(backends=[Jitters], replicates=2)) for _ in range(2))
    assert rows["last"].tolist() == again["last"].tolist() and rows["last"].nunique() == 2
    assert (rows.n_iter == 12).all() and rows.converged.all()
    trace = rows.details[0].trace
    assert len(set(trace)) == 13 and (np.diff(trace) < 0).any()
    assert rows[["monotone", "n_falls", "min_q_gain", "max_q_shortfall"]].isna().all(axis=None)
    assert run_here(config(backends=[Jitters], timing={})).status[0] == "unsupported"


@dataclass
class Tuned(Plain):
    tol: float = 1.0
    weights: list[float] | None = None
    untyped: object = None


def test_options_as_axes():
    entry = {"library": Tuned, "options": {"tol": [1, 2], "weights": [3, 4], "untyped": [5, 6]}}
    listed = {"name": "b", "library": Tuned, "axes": {"weights": [[1], [1, 2]]}}
    study = config({"backends": ["Tuned", "b"]}, backends=[entry, listed, "native"])
    trials = list(make_plan(study).trials())
    names = ["Tuned (tol=1)", "Tuned (tol=2)", "b (weights=[1])", "b (weights=[1,2])"]
    assert [trial.labels.backend for trial in trials] == names
    assert trials[1].variant.backend() == Tuned(2, [3, 4], [5, 6])
    assert trials[1].labels.axes == {"stationary": False, "tol": 1e-6, "backend_tol": 2}
    assert trials[3].variant.backend().weights == [1, 2]
    with pytest.raises(StudyError, match="accelerate = 'maybe'"):
        make_plan(config(backends=[{"name": "native", "axes": {"accelerate": ["maybe"]}}]))


def test_tol_is_an_axis_of_matched_mode(run_here):
    fit = {"mode": ["matched", "default"], "tol": [1.0, 1e-6, False], "max_iter": 30}
    rows = run_here(config(fit=fit | {"audit": False}))
    assert len(rows) == 4 and rows.tol.tolist()[:3] == [1.0, 1e-6, False]
    assert rows.n_iter[0] < rows.n_iter[1] < rows.n_iter[2] == 30


class ClaimsStationary(Plain):
    def em_step(self, model, x, lengths, stationary):
        return super().em_step(model, x, lengths)


def test_stationary_fits_reach_the_maximum_that_scipy_finds_with_hmmlearns_likelihood(run_here):
    numerical = {"name": "n", "library": DirectMaximisation, "options": {"gradient": "numerical"}}
    backends = ["native", DirectMaximisation, numerical, "hmmlearn", ClaimsStationary]
    rows = run_here(config(backends=backends, fit={"stationary": True, "max_iter": 30}))
    data = rows.trial[0].source.training(0)

    def minus_log_likelihood(z):
        a, b = expit(z[:2])
        start, transition = [b / (a + b), a / (a + b)], [[1 - a, a], [b, 1 - b]]
        model = peer({"start": start, "transition": transition, "rates": np.exp(z[2:, None])})
        return -model.score(data.x, data.lengths)

    best = -minimize(minus_log_likelihood, [-2, -1.5, 0.7, 2.2]).fun
    assert rows.status.tolist() == ["ok", "ok", "ok", "unsupported", "failed"]
    assert_allclose(rows.log_likelihood[:3], best, atol=1e-4, rtol=0)
    assert rows.search_log_likelihood[0] == pytest.approx(best, abs=1e-3)
    assert rows.monotone[0] and rows.min_q_gain[0] > -1e-9 and np.isnan(rows.max_q_shortfall[0])
    assert "not the stationary distribution" in rows.message[4]


class Forgets(Backend):
    def __init__(self, how: str):
        self.how = how

    def fit(self, start, x, lengths, seed):
        if self.how == "states":
            return em.HMM([1.0], [[1.0]], em.Poisson([3.0]))
        return None if self.how == "return" else start.rate


def test_a_backends_mistakes_are_results_that_name_them(run_here):
    rows = run_here(
        config(backends=[{"library": Forgets, "axes": {"how": ["states", "return", ""]}}])
    )
    assert set(rows.status) == {"failed"}
    for message, words in zip(
        rows.message,
        ["a 1-state poisson hmm", "it gave None", "test_estimators.py, line"],
        strict=True,
    ):
        assert words in message


class Prunes(Backend):
    def em_step(self, model, x, lengths):
        return em.HMM([1.0], [[1.0]], em.Poisson([3.0]))


@pytest.mark.parametrize("more", [{}, {"fit": {"audit": False}}, {"timing": {"seconds": 0}}])
def test_a_step_that_loses_a_state_is_named(run_here, more):
    (row,) = run_here(config(backends=[Prunes], **more)).itertuples()
    assert row.status == "failed" and "1-state poisson hmm, where a 2-state" in row.message


@pytest.mark.parametrize(
    ("family", "features", "options"),
    [("gaussian", 2, {"covariance_type": kind}) for kind in ("full", "tied", "diag")]
    + [(family, 1, {}) for family in ("categorical", "bernoulli", "gamma")],
)
def test_the_gradient_of_direct_maximisation_is_that_of_the_referees_likelihood(
    family, features, options
):
    rng = np.random.default_rng(0)
    truth = draw_truth(rng, "hmm", family, 2, features, 2.0, 0.8, None, options)
    x = truth.sample(40, 0)[0]
    problem, origin = pose(truth, x, stationary=family == "gamma")
    coordinates = Coordinates(origin)
    z = rng.normal(0, 0.3, coordinates.ends[-1])
    model = coordinates.model(z)
    expected = approx_fprime(z, lambda z: referee.log_likelihood(coordinates.model(z), x), 1e-7)
    assert_allclose(
        coordinates.gradient(z, model, gradient_of(problem, model)), expected, atol=1e-4
    )


def test_viterbi_training_ends_at_the_estimate_from_its_own_path(run_here):
    entry = {"library": ViterbiTraining, "options": {"pseudocount": 0.0}}
    (row,) = run_here(config(OVERLAPPING, backends=[entry])).itertuples()
    data = row.trial.source.training(0)
    path = peer(row.details.model).predict(data.x, data.lengths)
    assert row.converged and row.monotone is None
    assert_allclose(row.details.model["rates"], [[data.x[path == k].mean()] for k in (0, 1)])


def test_viterbi_training_settles_though_a_student_ts_update_is_partial():
    truth = em.HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], em.StudentT([0, 3], [1, 1], [4, 4]))
    x, models, backend = truth.sample(200, 0)[0], [truth], ViterbiTraining()
    for _ in range(10):
        models.append(backend.em_step(models[-1], x, np.array([200])))
    assert backend.has_converged(models)


def test_stochastic_ems_average_is_nearer_the_maximum_than_its_iterates(run_here):
    (row,) = run_here(config(OVERLAPPING, backends=[StochasticEM])).itertuples()
    assert (row.n_iter, row.capped) == (100, False)
    assert np.median(row.details.trace[50:]) < row.log_likelihood
    assert row.log_likelihood > row.search_log_likelihood - 1
