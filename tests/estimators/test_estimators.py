"""The estimators against hmmlearn itself, and under scikit-learn."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import emlab as em
from emlab import estimators, referee

RNG = np.random.default_rng(0)
K, M, D = 3, 2, 2
LENGTHS = [150, 1, 99]
CHAIN = {"startprob_": RNG.dirichlet([5] * K), "transmat_": RNG.dirichlet([5] * K, K)}


def covariances(kind, *shape):
    factors = RNG.normal(size=(*shape, D, 6))
    full = factors @ factors.swapaxes(-1, -2) / 6
    forms = {
        "diag": full.diagonal(0, -2, -1),
        "spherical": full[..., 0, 0],
        "tied": full[..., 0, :, :],
    }
    return forms.get(kind, full)


# The class, its shape, its parameters, and priors that hmmlearn applies correctly.
CASES = {
    "categorical": (
        "CategoricalHMM",
        {},
        {"emissionprob_": RNG.dirichlet([2] * 4, K)},
        {"emissionprob_prior": 2.5},
    ),
    "multinomial": (
        "MultinomialHMM",
        {"n_trials": 6},
        {"emissionprob_": RNG.dirichlet([2] * 4, K)},
        {},
    ),
    "poisson": ("PoissonHMM", {}, {"lambdas_": RNG.gamma(3, 2, (K, D))}, {}),
}
for kind in ("full", "diag", "spherical", "tied"):
    CASES[f"gaussian-{kind}"] = (
        "GaussianHMM",
        {"covariance_type": kind, "covars_prior": 0},
        {"means_": RNG.normal(0, 2, (K, D)), "covars_": covariances(kind, K)},
        {
            "means_prior": np.array([1, -1]),
            "means_weight": 2.0,
            "covars_prior": 0.3,
            "covars_weight": 5,
        },
    )
    CASES[f"gmm-{kind}"] = (
        "GMMHMM",
        {"covariance_type": kind, "n_mix": M},
        {
            "weights_": RNG.dirichlet([5] * M, K),
            "means_": RNG.normal(0, 2, (K, M, D)),
            "covars_": covariances(kind, K, M),
        },
        {"weights_prior": 3.0, "means_prior": 0.5, "means_weight": 2.0}
        | {"covars_prior": np.eye(D) if kind in ("full", "tied") else 1.5, "covars_weight": 4.0},
    )


def build(library, case, **arguments):
    name, shape, parameters, _ = CASES[case]
    model = getattr(library, name)(K, init_params="", **shape | arguments)
    for attribute, value in (CHAIN | parameters).items():
        setattr(model, attribute, value.copy())
    return model


def data(case):
    return build(estimators, case).sample(sum(LENGTHS), random_state=1)[0]


def assert_same(ours, theirs, attributes):
    for attribute in attributes:
        expected = getattr(theirs, attribute)
        if attribute == "covars_" and len(expected) == K * D:  # hmmlearn repeats spherical ones.
            expected = expected[::D]
        np.testing.assert_allclose(getattr(ours, attribute), expected, 1e-8, 1e-10)


@pytest.mark.parametrize("name", hmm.__all__)
def test_the_arguments_are_hmmlearns(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (estimators, hmm))
    assert [(p.name, p.kind) for p in ours.values()] == [(p.name, p.kind) for p in theirs.values()]
    changed = {key for key in ours if ours[key].default != theirs[key].default}
    assert changed == {"n_iter"} | ({"covars_prior"} if name == "GaussianHMM" else set())


@pytest.mark.parametrize("case", CASES)
def test_inference_is_hmmlearns(case):
    ours, theirs, x = build(estimators, case), build(hmm, case), data(case)
    for a, b in zip(ours.score_samples(x, LENGTHS), theirs.score_samples(x, LENGTHS), strict=True):
        np.testing.assert_allclose(a, b, 1e-10, 1e-12)
    # Paths are compared by their scores, since two can tie.
    (score, path), best = ours.decode(x, LENGTHS), theirs.decode(x, LENGTHS)[0]
    assert score == pytest.approx(best, 1e-10)
    assert referee.path_score(ours.model_, x, path, LENGTHS) == pytest.approx(best, 1e-10)
    assert (ours.decode(x, LENGTHS, "map")[1] == theirs.decode(x, LENGTHS, "map")[1]).all()
    assert (ours.predict(pd.DataFrame(x), LENGTHS) == path).all()
    np.testing.assert_allclose(ours.predict_proba(x.tolist()), theirs.predict_proba(x), atol=1e-10)
    np.testing.assert_allclose(*(m.get_stationary_distribution() for m in (ours, theirs)))
    # hmmlearn counts the mixing weights of one state only.
    missed = (K - 1) * (M - 1) * case.startswith("gmm")
    assert ours.aic(x) == pytest.approx(theirs.aic(x) + 2 * missed)
    assert ours.bic(x) == pytest.approx(theirs.bic(x) + np.log(len(x)) * missed)


@pytest.mark.parametrize("priors", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_em_from_assigned_parameters_is_hmmlearns(case, priors):
    _, _, parameters, prior = CASES[case]
    options = {"n_iter": 40, "tol": 0.5}
    if priors:
        options = {"n_iter": 4, "tol": -np.inf, "startprob_prior": 2, "transmat_prior": 3} | prior
    x, runs = data(case), [options]
    if case.startswith("gmm"):  # hmmlearn's covariances are right only while the means stay.
        runs = [options | {"params": "stmw"}, options | {"params": "stcw"}]
        if case == "gmm-spherical" and not priors:
            runs[1]["covars_prior"] = -(D + 2) / 2
    for run in runs:
        ours, theirs = (build(m, case, **run).fit(x, LENGTHS) for m in (estimators, hmm))
        assert_same(ours, theirs, CHAIN | parameters)
        np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, 1e-10)


def test_a_poisson_prior_counts_as_extra_observations():
    model = estimators.PoissonHMM(lambdas_prior=10, lambdas_weight=2).fit([[1], [2], [3]])
    assert model.lambdas_[0, 0] == pytest.approx((6 + 10) / (3 + 2))


def with_clear_states(model):
    """A search among states that overlap would take far longer."""
    model.transmat_ = 0.85 * np.eye(K) + 0.05
    if hasattr(model, "means_"):
        model.means_ *= 10
    if hasattr(model, "emissionprob_"):
        model.emissionprob_ = 0.92 * np.eye(K, 4) + 0.02
    return model


@pytest.mark.parametrize(
    "case", ["categorical", "multinomial", "poisson", "gaussian-diag", "gmm-tied"]
)
def test_clone_pickle_and_a_fit_from_nothing(case):
    truth = with_clear_states(build(estimators, case))
    x = truth.sample(250, random_state=1)[0]
    model = clone(truth).set_params(random_state=0)
    with pytest.raises(NotFittedError):
        model.score(x)
    assert model.fit(x).score(x) > truth.score(x)
    assert model.monitor_.converged
    assert (
        pickle.loads(pickle.dumps(model)).score(x)
        == model.score(x)
        == model.model_.log_likelihood(x)
    )
    assert clone(model).fit(x).score(x) == model.score(x)


def test_cross_validation_finds_the_number_of_states():
    truth = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], em.Poisson([[1.0], [12.0]]))
    grid = {"n_components": [1, 2]}
    search = GridSearchCV(
        estimators.PoissonHMM(random_state=0, startprob_prior=2), grid, cv=KFold(3)
    )
    assert search.fit(truth.sample(300, seed=0)[0]).best_params_ == {"n_components": 2}


def test_small_units_need_no_options():
    x = np.repeat([[0.0], [0.01]], 200, axis=0) + np.random.default_rng(1).normal(0, 1e-3, (400, 1))
    model = estimators.GaussianHMM(2, random_state=0).fit(x)
    np.testing.assert_allclose(model.covars_[:, 0, 0], x.reshape(2, 200).var(axis=1), rtol=1e-6)


def test_a_left_to_right_chain_gets_its_states_in_order():
    levels = [5.0, -5.0, 10.0, 0.0]
    x = np.tile(np.repeat(levels, 20), 3)[:, None] + np.random.default_rng(1).normal(size=(240, 1))
    model = estimators.GaussianHMM(4, init_params="mc", random_state=0)
    model.startprob_, model.transmat_ = np.eye(4)[0], (np.eye(4) + np.eye(4, k=1)) / 2
    model.transmat_[-1, -1] = 1
    np.testing.assert_allclose(model.fit(x, [80] * 3).means_[:, 0], levels, atol=0.5)
    assert not np.tril(model.transmat_, -1).any()


def test_edits_in_place_and_set_params_take_effect():
    ours, theirs, x = build(estimators, "poisson"), build(hmm, "poisson"), data("poisson")
    ours.score(x)
    for model in (ours, theirs):
        model.lambdas_[0] *= 2
    assert ours.score(x) == pytest.approx(theirs.score(x))
    ours.set_params(n_iter=3, tol=0).fit(x)
    assert (ours.monitor_.iter, ours.monitor_.converged) == (3, False)
    assert {ours.sample(2, seed, currstate=2)[1][0] for seed in range(9)} == {2}


def test_multinomial_rows_may_differ_in_their_totals():
    x = data("multinomial")
    fitted = estimators.MultinomialHMM(2, random_state=0).fit(x)
    assert (fitted.sample(5)[0].sum(axis=1) == 6).all()
    x[::2] *= 2
    ours = build(estimators, "multinomial", n_trials=None)
    theirs = build(hmm, "multinomial", n_trials=x.sum(axis=1))
    assert ours.score(x) == pytest.approx(theirs.score(x))
    with pytest.raises(ValueError, match="n_trials"):
        ours.fit(x).sample(5)
    with pytest.raises(ValueError, match="n_trials"):
        build(estimators, "multinomial").score(x)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "estimators.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], names := {})
    assert names["states"].tolist() == [0, 1]
    assert names["forecast"].states.shape == (3, 2)
