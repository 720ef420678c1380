"""Studies whose fits are by variational Bayes, on the real libraries."""

from dataclasses import replace

import numpy as np
import pytest

import emlab as em
from emlab.backends import Backend
from emlab.backends.variational.belief import VariationalBackend
from emlab.backends.variational.native import NativeVariational
from emlab.referee.variational_update import updated
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan

CHAIN = {"emission": "gaussian", "covariance_type": "diag", "states": 2, "features": 2}
CLUSTERS = CHAIN | {"model": "mixture"}
SYMBOLS = {"emission": "categorical", "states": 2}
# It adds to every variance, so its update is not the conjugate one.
WIDENED = {"name": "wide", "library": "scikit-learn", "options": {"arguments": {"reg_covar": 1.0}}}


def study(backends, random, fit=None, **scenario):
    fit = {"method": "variational", "max_iter": 6, "search": False} | (fit or {})
    scenario = {"name": "s", "length": 150, "random": random} | scenario
    return {"backends": backends, "fit": fit, "scenario": [scenario]}


@pytest.mark.parametrize(
    ("peer", "random"), [("hmmlearn", CHAIN), ("hmmlearn", SYMBOLS), ("scikit-learn", CLUSTERS)]
)
def test_from_one_start_a_peer_climbs_the_same_bound_as_the_engine(run_here, peer, random):
    rows = run_here(study(["native", peer], random))
    ours, theirs = rows.details
    assert list(rows.status) == ["ok", "ok"]
    assert rows.monotone.all()
    assert ours.trace[-1] == rows.elbo[0] > ours.trace[0]
    np.testing.assert_allclose(theirs.trace, ours.trace, rtol=1e-11)
    assert rows.score_error.max() < 1e-8
    assert rows.parameter_error[1] == pytest.approx(rows.parameter_error[0])
    assert rows.bic.isna().all()


@pytest.mark.parametrize(("peer", "random"), [("hmmlearn", CHAIN), ("scikit-learn", CLUSTERS)])
def test_default_fits_share_the_prior_and_so_the_best_bound(run_here, peer, random):
    fit = {"mode": "default", "search": True}
    rows = run_here(study(["native", peer], random | {"separation": 6}, fit))
    np.testing.assert_allclose(rows.elbo, rows.search_elbo, atol=0.01)
    assert [details.trace[-1] for details in rows.details] == list(rows.elbo)
    assert rows.score_error.max() < 1e-6
    assert rows.search_log_likelihood.isna().all()


def test_the_default_fit_is_fit_hmms_and_its_spare_states_are_counted_out(run_here):
    counts = {"emission": "poisson", "states": 2, "separation": 6}
    rows = run_here(study(["native"], counts, {"mode": "default", "states": 4}, missing=0.1))
    fit = em.fit_hmm(rows.trial[0].source.training(0).x, 4, "poisson", method="variational")
    assert rows.used_states[0] == 2
    assert rows.elbo[0] == pytest.approx(fit.elbo, abs=1e-3)


def test_a_backend_cannot_raise_its_bound_by_returning_another_prior(run_here, monkeypatch):
    honest, steps = run_here(study(["native"], CHAIN)), NativeVariational.steps

    def flattering(*arguments):
        for step in steps(*arguments):
            yield replace(step, model=replace(step.model, prior=step.model.posterior))

    monkeypatch.setattr(NativeVariational, "steps", flattering)
    assert run_here(study(["native"], CHAIN)).details[0].trace == honest.details[0].trace


class Textbook(Backend):
    class Updates(VariationalBackend):
        def em_step(self, belief, x, lengths):
            return belief.with_posterior(updated(belief, x, lengths))

    def variational(self):
        return self.Updates()


def test_a_users_backend_opts_in_with_one_update(run_here):
    ours, theirs = run_here(study(["native", Textbook], CHAIN)).details
    np.testing.assert_allclose(theirs.trace, ours.trace, rtol=1e-11)


def test_an_update_that_loses_a_state_is_named(run_here, monkeypatch):
    def prunes(self, belief, x, lengths):
        return belief.with_posterior(belief.posterior | {"transition": np.ones((1, 1))})

    monkeypatch.setattr(Textbook.Updates, "em_step", prunes)
    assert "shape (1, 1), where (2, 2)" in run_here(study([Textbook], CHAIN)).message[0]


def test_timed_updates_count_only_if_the_referee_confirms_them(run_here):
    rows = run_here(study(["native", "scikit-learn", WIDENED], CLUSTERS, timing={"seconds": 0}))
    assert list(rows.status) == ["ok", "ok", "wrong"]


def test_others_decline_with_a_reason(run_here):
    rows = run_here(study(["hmmlearn", "deeptime"], {"emission": "poisson", "states": 2}))
    assert list(rows.status) == ["unsupported"] * 2
    assert list(rows.message) == [
        "hmmlearn has no poisson emission under variational Bayes",
        "deeptime does not offer variational Bayes",
    ]


def test_adding_the_method_keeps_the_em_trials_and_their_data():
    (alone,) = make_plan(study(["native"], CHAIN, {"method": "em"})).trials()
    same, other = make_plan(study(["native"], CHAIN, {"method": ["em", "variational"]})).trials()
    assert "fit_method" not in alone.labels.axes
    assert alone.key == same.key != other.key
    assert same.labels.problem != other.labels.problem
    np.testing.assert_array_equal(same.source.training(0).x, other.source.training(0).x)


@pytest.mark.parametrize(
    ("fit", "more", "message"),
    [
        ({"stationary": True}, {}, "cannot go with fit.stationary"),
        ({"structure": "left_to_right"}, {}, "cannot go with fit.structure"),
        ({"intervals": True}, {}, "cannot go with fit.intervals"),
        ({"lags": [0, 1]}, {}, "cannot go with fit.lags"),
        ({"emission": "student_t"}, {}, "but not for student_t"),
        ({}, {"timing": {"operations": "viterbi"}}, "cannot go with timing.operations"),
    ],
)
def test_what_has_no_variational_form_is_refused_before_any_work(fit, more, message):
    with pytest.raises(StudyError, match=message):
        make_plan(study(["native"], CHAIN, fit, **more))


def test_the_report_holds_each_fit_against_its_own_objective(tmp_path, no_workers):
    from emlab.report.study.analysis import Analysis
    from emlab.report.study.data import load_study
    from emlab.report.study.findings import fit_findings

    fit = {"method": ["em", "variational"], "max_iter": 50, "tol": 1e-3, "audit": False}
    random = CLUSTERS | {"covariance_type": "tied", "states": 3, "separation": 8}
    em.run_study(study(["native", WIDENED], random, fit), tmp_path)
    loaded = load_study(tmp_path)
    plain, bayes = (rows for _, rows in loaded.trials.groupby("variational"))
    assert set(plain.best) == {plain.log_likelihood.max()}
    assert set(bayes.best) == {bayes.elbo.max()}
    assert list(bayes.reached) == [True, False]
    claims = [finding.claim for finding in fit_findings(Analysis(loaded))]
    assert "1 of 2 fits stop short of the best known ELBO." in claims
    assert "1 of 2 fits stop short of the best known likelihood." in claims
