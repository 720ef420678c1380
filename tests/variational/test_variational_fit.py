"""`method="variational"` as a user meets it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import emlab as em
from emlab import referee

CHAIN = np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05
TRUTH = em.HMM(*CHAIN, em.Gaussian([0.0, 5.0, 10.0], [1.0, 1.0, 1.0]))
X, STATES = TRUTH.sample(600, 0)


def fit_hmm(x, n_states, *more, n_starts=2, **options):
    return em.fit_hmm(x, n_states, *more, method="variational", n_starts=n_starts, **options)


@pytest.fixture(scope="module")
def fit():
    return fit_hmm(pd.DataFrame(X, columns=["depth"]), 8, n_starts=None, keep_models=True)


def test_spare_states_empty_themselves_and_come_last(fit):
    assert fit.converged
    assert np.diff(fit.objective).min() > -1e-9
    assert fit.empty_states == (3, 4, 5, 6, 7)
    np.testing.assert_allclose(fit.pruned.emission.means, TRUTH.emission.means, atol=0.2)
    assert (fit.model.decode(X) == STATES).mean() > 0.99
    assert fit.models[-1] == fit.model
    assert fit.spikes == fit.floored_states == ()
    assert fit.n_parameters == 2 + 6 + 6
    assert "3 of 8 states in use" in repr(fit)
    assert pickle.loads(pickle.dumps(fit)).elbo == fit.elbo


@pytest.mark.parametrize("seed", range(3))
def test_rounded_data_with_gaps_gain_no_states_and_units_change_nothing(seed):
    x = TRUTH.sample(900, seed)[0].round()
    x[np.random.default_rng(seed).random(len(x)) < 0.1] = np.nan
    first, second = fit_hmm(x, 7), fit_hmm(x * 1e-6 + 3e-4, 7)
    assert first.pruned.n_states == second.pruned.n_states == 3
    assert second.elbo == pytest.approx(first.elbo - (x == x).sum() * np.log(1e-6), abs=1e-4)
    rescaled = first.model.emission.covariances * 1e-12
    np.testing.assert_allclose(second.model.emission.covariances, rescaled, 1e-4)


def test_long_data_keep_a_rare_state_and_lose_the_spare_ones():
    moves = [[0.949, 0.05, 0.001], [0.05, 0.949, 0.001], [0.1, 0.1, 0.8]]
    truth = em.HMM([0.5, 0.5, 0.0], moves, em.Poisson([2.0, 7.0, 16.0]))
    x = truth.sample(20_000, 0)[0]
    fit = fit_hmm(x, 5, "poisson", n_starts=None)
    assert fit.converged
    assert fit.empty_states == (3, 4)
    assert referee.log_likelihood(fit.pruned, x) > referee.log_likelihood(truth, x)


def test_the_prior_does_not_widen_states_that_lie_far_apart():
    noise = np.random.default_rng(0).normal(size=(400, 2))
    x = noise + np.repeat([[0, 0], [1e6, 0]], [340, 60], axis=0)
    fit = em.fit_mixture(x, 4, method="variational", n_starts=2)
    seen = [noise[:340].var(axis=0), noise[340:].var(axis=0)]
    errors = np.sqrt([[2 / 340], [2 / 60]])  # Of a variance that is estimated from so many rows.
    assert (abs(fit.pruned.emission.variance() - seen) < errors).all()


def test_the_coding_of_symbols_changes_nothing():
    x = em.HMM(*CHAIN, em.Categorical(0.85 * np.eye(3) + 0.05)).sample(600, 0)[0]
    plain, shifted = fit_hmm(x, 5, "categorical"), fit_hmm(x + 1, 5, "categorical")
    assert plain.pruned.n_states == 3
    assert shifted.elbo == pytest.approx(plain.elbo, abs=1e-4)
    assert shifted.summary().loc["probabilities[0,0]", "flag"] == "fixed"
    assert fit_hmm(x, 2, "categorical", n_symbols=4).model.log_likelihood([3]) > -10


def test_a_weight_counts_as_so_many_copies():
    x, weights = X[:200], np.random.default_rng(0).integers(0, 4, 200)
    weighted = em.fit_mixture(x, 4, method="variational", weights=weights, n_starts=2)
    copied = em.fit_mixture(x.repeat(weights, axis=0), 4, method="variational", n_starts=2)
    assert weighted.elbo == pytest.approx(copied.elbo, abs=1e-4)


def test_known_states_and_a_prior_for_each_state_keep_their_numbers():
    known = np.where(np.arange(600) % 20 == 0, np.array([3, 0, 2])[STATES], -1)
    labelled = fit_hmm(X, 5, states=known)
    placed = fit_hmm(X, 3, prior={"means": ([[10], [0], [5]], 1.0)})
    assert labelled.empty_states == (1, 4)
    np.testing.assert_allclose(labelled.model.emission.means[[3, 0, 2], 0], [0, 5, 10], atol=0.2)
    np.testing.assert_allclose(placed.model.emission.means[:, 0], [10, 0, 5], atol=0.2)


def test_a_posterior_is_the_prior_for_further_data():
    prior = {"means": (0.0, 0.1), "covariances": (1.0, 1.0)}
    first = fit_hmm(X[:100], 1, prior=prior)
    second = fit_hmm(X[100:], 1, prior=first.posterior.hyperparameters())
    assert first.elbo + second.elbo == pytest.approx(fit_hmm(X, 1, prior=prior).elbo, abs=1e-8)


def test_under_a_faint_prior_the_intervals_are_the_textbooks():
    x = X[:12, 0]
    table = fit_hmm(x, 1, prior={"means": (0.0, 1e-12), "covariances": (1e-12, 1e-12)}).summary(0.9)
    ends = table[["lower", "upper"]]
    of_mean = stats.t(12, x.mean(), x.std() / np.sqrt(12)).interval(0.9)
    np.testing.assert_allclose(ends.loc["means[0,0]"], of_mean)
    of_variance = 12 * x.var() / stats.chi2(12).ppf([0.95, 0.05])
    np.testing.assert_allclose(ends.loc["covariances[0,0,0]"], of_variance)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "tied"])
def test_draws_agree_with_the_summary(kind):
    parts = [em.Gaussian.draw(np.random.default_rng(0), 2, 2, 6.0, kind), em.Poisson([2.0, 6.0])]
    x = em.Mixture([0.5, 0.5], em.Independent(parts)).sample(60, 0)[0]
    plan = [{"emission": "gaussian", "n_features": 2, "covariance_type": kind}, "poisson"]
    fit = em.fit_mixture(x, 2, "independent", parts=plan, method="variational", n_starts=1)
    drawn = fit.interval(
        lambda model: np.concatenate([b.ravel() for b in model.parameters().values()]),
        0.8,
        n_draws=3000,
    )
    table = fit.summary(0.8)
    for column in "std_error", "lower", "upper":
        misses = abs(drawn[column].to_numpy() - table[column]) / table["std_error"]
        assert misses.max() < 0.2


def test_the_summary_covers_the_truth_and_flags_empty_states(fit):
    table = fit.summary(0.999)
    for k in range(3):
        for name, true in (f"means[{k},0]", 5 * k), (f"transition[{k},{k}]", 0.9):
            assert table.loc[name, "lower"] < true < table.loc[name, "upper"]
    assert table.loc["means[7,0]", "flag"] == "empty"
    variance = fit.cov(n_draws=1000).loc["means[0,0]", "means[0,0]"]
    assert variance == pytest.approx(1 / (STATES == 0).sum(), rel=0.3)


def test_a_saved_posterior_comes_back_whole(fit, tmp_path):
    fit.posterior.save(path := tmp_path / "posterior.json")
    loaded = em.load_posterior(path)
    assert em.load_model(path) == loaded.model == fit.model
    assert loaded.model.columns == ("depth",)
    assert loaded.divergence(fit.posterior) == pytest.approx(0, abs=1e-9)
    fit.model.save(path)
    with pytest.raises(ValueError, match="no posterior"):
        em.load_posterior(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emission": "student_t"}, "not for student_t"),
        ({"stationary": True}, "cannot be stationary"),
        ({"transition": "~ z"}, "no covariates"),
        ({"structure": "left_to_right"}, "no structure or ends"),
        ({"ends": True}, "no structure or ends"),
        ({"prior": 0}, "prior of start is not a distribution"),
        ({"prior": {"means": (0, 0)}}, "a weight above zero"),
        ({"prior": {"covariances": (0, 2)}}, "positive definite"),
    ],
)
def test_what_is_not_offered_is_refused_with_the_reason(options, message):
    data = em.Data(pd.DataFrame({"y": X[:, 0], "z": np.arange(600)}), columns=["y"])
    with pytest.raises(ValueError, match=message):
        fit_hmm(data, 2, **options)


def test_a_symbol_that_is_named_but_not_seen_stays_possible_in_any_part():
    codes = np.arange(90) % 3
    frame = pd.DataFrame({"x": pd.Categorical.from_codes(codes, list("abcd"))})
    parts = ["categorical", {"emission": "categorical", "n_symbols": 4}]
    labelled = em.fit_mixture(frame, 1, "categorical", method="variational").model
    both = np.c_[codes + 1, codes]
    nested = em.fit_mixture(both, 1, "independent", parts=parts, method="variational").model
    # Each of four symbols has the concentration 1 / √4, and one state holds all 90 rows.
    assert labelled.emission.probabilities[0, 3] == pytest.approx(0.5 / 92)
    assert nested.emission.parts[1].probabilities[0, 3] == pytest.approx(0.5 / 92)
    assert nested.emission.parts[0].probabilities[0, 0] == 0  # Its codes merely start at 1.


def test_a_saved_wishart_with_too_few_degrees_of_freedom_is_refused(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(30, 2)), tmp_path / "posterior.json"
    em.fit_mixture(x, 1, method="variational").posterior.save(path)
    content = json.loads(path.read_text())
    content["posterior"]["covariances"] = [[[0.5]]]
    path.write_text(json.dumps(content))
    with pytest.raises(ValueError, match=r"no valid posterior.*a weight above 1"):
        em.load_posterior(path)
