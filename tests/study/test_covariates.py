"""Studies of models with covariates and lags."""

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.backends import Backend
from emlab.backends.native import Native
from emlab.emissions.regression import GammaRegression, GaussianRegression
from emlab.models import model_from_dict
from emlab.study import recovery
from emlab.study.collapse import collapsed
from emlab.study.covariates import Covariate, reference_covariates
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan

NORMAL = {"u": "normal"}
DRIVEN = {"emission": "gaussian", "states": 3, "separation": 6, "transition": "~ u"}
AUTOREGRESSION = {
    "start": [0.5, 0.5],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
    "emission": "gaussian_regression",
    "design": "~ u",
    "lags": 1,
    "shared_terms": ["lags"],
    "coefficients": [[0, 1, 0.6], [5, -1, 0.6]],
    "covariances": [1, 1],
}


def study(fit=None, backends=("native",), **scenario):
    scenario = {"name": "s", "length": 300, "covariates": NORMAL} | scenario
    fit = {"search": False, "audit": False} | (fit or {})
    return {"backends": list(backends), "fit": fit, "scenario": [scenario]}


def test_each_kind_of_covariate_has_its_distribution():
    lengths, rng = np.full(40, 500), np.random.default_rng(0)
    slow = Covariate(draw="normal", mean=3, sd=2, correlation=0.8).values(lengths, rng)
    assert (slow.mean(), slow.std()) == pytest.approx((3, 2), abs=0.15)
    assert np.corrcoef(slow[1:], slow[:-1])[0, 1] == pytest.approx(0.8, abs=0.02)
    even = Covariate(draw="uniform", low=2, high=4).values(lengths, rng)
    assert np.quantile(even, [0, 0.25, 1]) == pytest.approx([2, 2.5, 4], abs=0.02)
    sites = Covariate(draw="categories", shares=(1, 3), per_sequence=True).values(lengths, rng)
    assert (sites[::500] == sites.reshape(40, 500).T).all()
    assert (sites == "b").mean() == 0.75
    trend = Covariate(draw="trend", low=0, high=1).values(np.array([3, 2]), rng)
    assert trend.tolist() == [0, 0.5, 1, 0, 1]


def test_a_random_logit_has_the_asked_stay_and_effect_at_every_size():
    table = {"u": {"draw": "uniform", "low": 100, "high": 110}}
    random = DRIVEN | {"transition": "~ scale(u)", "stay": 0.7, "effect": 0.5, "band": 1}
    trials = list(make_plan(study(covariates=table, random=random, length=[50, 90])).trials())
    truth = trials[0].source.truth
    assert truth == trials[1].source.truth
    frame = reference_covariates(trials[0].source.covariates)
    assert truth.transition_at({"u": [frame.u.mean()]})[0].diagonal() == pytest.approx(0.7)
    moves = truth.transition_at(frame)
    assert np.log(moves[:, 1, 2] / moves[:, 1, 1]).std() == pytest.approx(0.5)
    assert not moves[:, 0, 2].any()


@pytest.mark.parametrize("draw", ["normal", "uniform", "trend"])
def test_a_spline_reaches_every_value_that_is_drawn(draw):
    random = DRIVEN | {"transition": "~ bs(u, df=4)"}
    (trial,) = make_plan(study(covariates={"u": draw}, random=random, length=100_000)).trials()
    assert len(trial.source.training(0).x) == 100_000


def test_matching_states_moves_a_logits_reference():
    weights = em.Logit("~ u", [[0, 0], [1, -2], [0.5, 3]])
    truth = em.Mixture(weights, em.Poisson([1.0, 5.0, 20.0]))
    other = em.Mixture(em.Logit("~ u", [[0, 0], [-0.5, -3], [0.5, -5]]), em.Poisson([20.0, 1, 5]))
    assert recovery.match_states(other, truth) == truth


@pytest.mark.parametrize("start", ["truth", "perturbed", "random", "data"])
def test_every_start_has_the_formulas_and_no_step_falls(run_here, start):
    random = DRIVEN | {"states": 2, "start_formula": "~ u", "regression": "~ u", "lags": 1}
    fit = {"start": start, "audit": True, "max_iter": 8}
    rows = run_here(study(fit, ["native", "hmmlearn"], random=random, sequences=40, length=12))
    ours, theirs = rows.itertuples()
    assert (ours.status, ours.monotone, ours.closed_form) == ("ok", True, False)
    assert ours.min_q_gain > -1e-9
    assert ours.score_error < 1e-8
    assert ours.n_parameters == 2 + 4 + 6 + 2
    assert theirs.message == "hmmlearn does not take covariates on the transitions"


def test_recovery_counts_free_entries_and_nears_the_bound(run_here, monkeypatch):
    monkeypatch.setattr("emlab.study.intervals.BOUND_OBSERVATIONS", 20_000)
    config = study({"intervals": True}, random=DRIVEN, length=4000)
    (row,) = run_here(config).itertuples()
    table = pd.DataFrame(row.details.estimates)
    moves = table[table.block == "transition.coefficients"]
    assert len(moves) == 3 * 2 * 2
    errors = moves.estimate - moves.truth
    assert row.block_errors["transition.coefficients"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert (abs(errors) < 4 * moves.std_error).all()
    np.testing.assert_allclose(moves.std_error, moves.cramer_rao, rtol=0.3)
    assert row.parameter_error == pytest.approx(row.supervised_error, rel=0.2)
    assert row.coverage > 0.7


def test_fits_with_different_lags_explain_the_same_rows(run_here):
    config = study({"lags": [0, 1, 2], "mode": "default"}, truth=AUTOREGRESSION, sequences=2)
    rows = run_here(config)
    assert rows.n_parameters.tolist() == [9, 10, 11]  # The lags stay shared.
    assert rows.parameter_error.notna().tolist() == [False, True, False]
    assert set(rows.heldout_observations) == {2 * 298}
    assert rows.bic.argmin() == 1
    trial = rows.trial[0]
    data, kept = trial.source.training(0), np.arange(600) % 300 >= 2
    plain = model_from_dict(rows.details[0].model)
    score = plain.log_likelihood(em.Data(data.x[kept], [298] * 2, covariates=data.frame[kept]))
    assert rows.log_likelihood[0] == pytest.approx(score)
    assert rows.true_log_likelihood.nunique() == 1
    assert rows.details[1].estimates["parameter"].count("coefficients[1,0,2]") == 0


@pytest.mark.parametrize("emission", ["gaussian", "independent"])
def test_fits_with_different_lags_explain_the_same_rows_after_a_gap(run_here, emission):
    random = {"emission": emission, "states": 2, "features": 2, "regression": "~ u"}
    if emission == "independent":
        random["options"] = {"parts": ["gaussian", "gaussian"]}
    rows = run_here(study({"lags": [0, 1, 2], "max_iter": 3}, random=random, missing=0.1))
    assert set(rows.status) == {"ok"}
    seen = pd.DataFrame(rows.trial[0].source.training(0).x).notna()
    whole = seen.all(axis=1) if emission == "gaussian" else seen
    has_lags = whole.shift(1, fill_value=False) & whole.shift(2, fill_value=False)
    count = seen.mul(has_lags, axis=0).any(axis=1).sum()
    assert np.exp((rows.bic + 2 * rows.log_likelihood) / rows.n_parameters).tolist() == (
        pytest.approx([count] * 3)
    )
    assert rows.true_log_likelihood.nunique() == 1
    assert rows.bic.argmin() == 0


def test_states_are_matched_wherever_a_covariate_has_its_zero(run_here):
    """Far from the data, an intercept is too uncertain to tell two levels apart."""
    truth = AUTOREGRESSION | {"lags": 0, "shared_terms": [], "coefficients": [[0, 0], [5, 0]]}
    years = {"u": {"draw": "uniform", "low": 2000, "high": 2010}}
    config = study({"start": "truth", "max_iter": 3}, truth=truth, covariates=years)
    for details in run_here(config | {"replicates": 8}).details:
        levels = model_from_dict(details.model).emission.coefficients[:, 0] @ [1, 2005]
        assert levels == pytest.approx([0, 5], abs=0.5)


def test_a_fit_keeps_the_truths_formulas_unless_it_names_others(run_here):
    fit = {"emission": ["poisson", "negative_binomial"], "regression": ["~ 1", "~u"], "max_iter": 2}
    random = {"model": "mixture", "emission": "poisson", "states": 2}
    rows = run_here(study(fit, random=random | {"membership": "~ u", "regression": "~ u"}))
    assert set(rows.status) == {"ok"}
    assert set(rows.fit_membership) == {"~ u"}
    assert rows.n_parameters.tolist() == [4, 6, 6, 8]
    assert rows.parameter_error.notna().tolist() == [False, True, False, False]


def test_timed_operations_are_confirmed(run_here):
    timing = {
        "operations": ["em", "log_likelihood", "posterior", "viterbi", "sample"],
        "seconds": 0,
    }
    random = DRIVEN | {"regression": "~ u", "lags": 1}
    assert set(run_here(study(random=random, timing=timing, sequences=3)).status) == {"ok"}


class Blind(Backend):
    """It claims to take the covariates, and fits the plain chain."""

    extensions = Native.extensions

    def fit(self, template, x, lengths, seed, covariates=None):
        return em.fit_hmm(x, template.n_states, lengths=lengths, n_starts=1).model


def test_a_fit_that_drops_the_covariates_has_failed(run_here):
    rows = run_here(study({"mode": "default"}, [Blind], random=DRIVEN))
    assert rows.status[0] == "failed"
    assert "other formulas" in rows.message[0]


def doses(lengths, rng, covariates):
    dose = rng.choice(["low", "high"], lengths.sum())
    x = rng.poisson(np.exp(0.3 * covariates.u + (dose == "high")))
    return {"x": x, "covariates": {"dose": dose}}


def n_covariates(trial):
    return trial.covariates.shape[1]


def likelihood_again(trial):
    return trial.model.log_likelihood(trial.data)


def test_a_metric_can_hand_its_data_to_any_fitted_model(run_here):
    fit = {"transition": ["~ 1", "~ u"], "lags": [0, 1], "max_iter": 1}
    config = study(fit, random=DRIVEN, sequences=2) | {"metrics": [likelihood_again]}
    rows = run_here(config)
    np.testing.assert_allclose(rows.likelihood_again, rows.log_likelihood)


def test_a_generator_takes_covariates_and_returns_more(run_here):
    fit = {"states": 1, "emission": "poisson", "regression": "~ u + dose", "model": "mixture"}
    rows = run_here(study(fit, generator=doses, length=3000) | {"metrics": [n_covariates]})
    assert rows.n_covariates[0] == 2
    np.testing.assert_allclose(rows.details[0].model["coefficients"], [[[1, 0.3, -1]]], atol=0.08)


def test_a_files_covariates_are_the_columns_that_the_formulas_name(run_here, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.tile([1, 2], 100), "u": rng.normal(size=200), "note": "?"})
    frame["y"] = 1 + 2 * frame.u + frame.id + rng.normal(size=200)
    frame.loc[7, ["y", "u"]] = np.nan
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    fit = {"states": 1, "emission": "gaussian", "regression": "~ u + C(id)"}
    table = {"path": path, "columns": "y", "sequence": "id"}
    config = study(fit, data=table, covariates={}, length=None)
    (row,) = run_here(config).itertuples()
    seen = frame[:160].dropna()
    line = np.linalg.lstsq(np.c_[np.ones(159), seen.u, seen.id == 2], seen.y)[0]
    np.testing.assert_allclose(np.ravel(row.details.model["coefficients"]), line)
    frame.assign(u=-frame.u).to_csv(path, index=False)
    assert next(make_plan(config).trials()).labels.problem != row.problem


@pytest.mark.parametrize(
    ("family", "link", "spread"),
    [(GaussianRegression, np.array, 1e-12), (GammaRegression, np.exp, 1e9)],
)
def test_a_state_on_a_line_through_two_rows_has_collapsed(family, link, spread):
    rng = np.random.default_rng(0)
    u = rng.normal(size=50)
    x = link(np.append(5 + 2 * u[:2], rng.normal(size=48)))

    def verdict(width):
        model = em.Mixture([0.5, 0.5], family("~ u", [[0, 0], [5, 2]], [1, width]))
        return collapsed(model, referee.lattice_of(model, x, covariates=pd.DataFrame({"u": u})))

    assert verdict(spread)
    x[2:5] = link(5 + 2 * u[2:5] + [0.5, -0.5, 0.3])
    assert not verdict(1.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"covariates": {}},
            "random.transition: '~ u' reads u, and the scenario has no covariates",
        ),
        ({"covariates": {"uu": "normal"}}, "random.transition: .*'u'"),
        ({"covariates": {"u": "gaussian"}}, "covariates.u.draw should be 'normal'"),
        ({"covariates": {"u": {"draw": "normal", "std": 2}}}, "not a known key. Did you mean .sd"),
        ({"covariates": {"u": {"draw": "trend", "sd": 2}}}, "takes low, high. Remove sd"),
        ({"fit": {"start": "~ u"}}, "start_formula"),
        ({"fit": {"start_formula": "~ u"}}, "each sequence has one start"),
        (
            {"covariates": {"u": {"draw": "categories", "per_sequence": True}}},
            r"u\[T.b\].* raise `sequences`",
        ),
        (
            {"covariates": {"u": "trend"}, "sequences": 5, "fit": {"start_formula": "~ u"}},
            "collinear.* raise `sequences`",
        ),
        ({"fit": {"membership": "~ u"}}, "fit.membership: an HMM takes"),
        ({"fit": {"stationary": True}}, "fit.stationary ties the start"),
        ({"fit": {"regression": "~ u + I(2 * u)"}}, "fit.regression: .* collinear"),
        ({"fit": {"lags": 300}}, "300"),
        ({"fit": {"lags": 1, "emission": "von_mises"}}, "has no regression"),
        ({"fit": {"transition": "~ 1", "start": "truth"}}, "needs a truth of the fitted shape"),
        ({"fit": {"lags": 1}, "timing": {}}, "true model"),
    ],
)
def test_a_mistake_is_named_before_any_trial(changes, message):
    with pytest.raises(StudyError, match=message):
        make_plan(study(**{"random": DRIVEN} | changes))


def test_a_category_that_is_only_held_out_is_named_before_any_trial(tmp_path):
    path = tmp_path / "data.csv"
    pd.DataFrame({"y": np.sin(range(50)), "era": ["a"] * 45 + ["b"] * 5}).to_csv(path, index=False)
    fit = {"states": 2, "emission": "gaussian", "regression": "~ era"}
    scenario = {"name": "s", "data": {"path": str(path), "columns": ["y"]}}
    with pytest.raises(StudyError, match=r"era\[T.b\].* lower data.heldout"):
        make_plan({"backends": ["native"], "fit": fit, "scenario": [scenario]})
