import numpy as np
import pytest
from hmmlearn import hmm

import emlab as em
from emlab.backends import get_backend
from emlab.check.suite import suite

CASES = [
    c
    for c in suite(seed=2, tiers=["core"])
    if c.method == "em" and (c.name.endswith("/equal") or len(c.lengths) == 1)
]


def offered_by(name):
    backend = get_backend(name)
    cases = [
        c for c in CASES if len(c.x) < 1000 and not backend.declines("log_likelihood", c.model)
    ]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def assert_same(model, other):
    assert type(model) is type(other)
    assert model.emission.options == other.emission.options
    for block, values in other.parameters().items():
        np.testing.assert_allclose(model.parameters()[block], values, rtol=1e-14)


@offered_by("hmmlearn")
def test_to_hmmlearn_and_back(case):
    theirs = em.to_hmmlearn(case.model)
    score = theirs.score(case.x.reshape(len(case.x), -1), case.lengths)
    assert score == pytest.approx(case.model.log_likelihood(case.x, case.lengths), rel=1e-12)
    assert_same(em.from_hmmlearn(theirs), case.model)


@offered_by("pomegranate")
def test_to_pomegranate_and_back(case):
    pytest.importorskip("pomegranate")
    theirs = em.to_pomegranate(case.model)
    x = case.x.reshape(len(case.lengths), case.lengths[0], -1)
    score = theirs.log_probability(x if case.model.is_chain else x[0]).sum().item()
    assert score == pytest.approx(case.model.log_likelihood(case.x, case.lengths), rel=1e-6)
    assert_same(em.from_pomegranate(theirs), case.model)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
@pytest.mark.parametrize("options", [{}, {"n_mix": 2}])
def test_a_model_that_hmmlearn_fitted_scores_the_same(covariance_type, options):
    x = np.random.default_rng(0).normal(size=(80, 2))
    cls = hmm.GMMHMM if options else hmm.GaussianHMM
    fitted = cls(3, covariance_type=covariance_type, n_iter=1, random_state=0, **options).fit(x)
    assert em.from_hmmlearn(fitted).log_likelihood(x) == pytest.approx(fitted.score(x), rel=1e-12)


def test_what_cannot_be_converted_is_named():
    with pytest.raises(ValueError, match="hmmlearn has no mixture models"):
        em.to_hmmlearn(em.Mixture([1.0], em.Poisson([[1.0]])))
    with pytest.raises(ValueError, match="has been fitted"):
        em.from_hmmlearn(hmm.GaussianHMM(2))
    with pytest.raises(ValueError, match="no gaussian/tied emission"):
        em.to_pomegranate(em.Mixture([1.0], em.Gaussian([[0.0]], [[1.0]], "tied")))
    with pytest.raises(ValueError, match="DenseHMM, SparseHMM or GeneralMixtureModel"):
        em.from_pomegranate(hmm.GaussianHMM(2))


def test_a_multinomial_whose_totals_vary_keeps_that():
    model = em.HMM([1.0], [[1.0]], em.Multinomial([[0.25, 0.75]], 2, totals_vary=True))
    x = np.array([[1, 1], [0, 3]])
    score = get_backend("hmmlearn").prepare("log_likelihood", model, x, np.array([2])).answer()
    assert score == pytest.approx(np.log(0.375 * 0.75**3))
    fitted = em.from_hmmlearn(em.to_hmmlearn(model).fit(x)).emission
    assert fitted.totals_vary
    np.testing.assert_allclose(fitted.probabilities, [[1 / 5, 4 / 5]])


def test_hmmlearn_keeps_the_models_parameters_unless_told_to_initialise_some():
    model = em.HMM([1.0], [[1.0]], em.Poisson([[2.0]]))
    assert em.to_hmmlearn(model).init_params == ""
    assert em.to_hmmlearn(model, init_params="l").init_params == "l"
