import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from emlab.driver.options import pose
from tests import enumeration
from tests.examples import (
    COVARIANCE_TYPES,
    assert_parameters,
    one_step,
    random_model,
    with_gaps,
)


@pytest.mark.parametrize("gaps", [0.0, 0.4])
@pytest.mark.parametrize("d", [1, 2, 5, 9, 19])
@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_densities_and_updates_in_any_dimension(kind, d, gaps):
    model = random_model(d, kind, 2, d, "mixture")
    x = with_gaps(model.sample(25 + 4 * d, seed=0)[0], gaps)
    log_density = model.prepare(x).log_density(model.emission)
    assert_allclose(log_density, referee.lattice_of(model, x).log_b, 1e-11, 1e-12)
    assert_parameters(one_step(model, x), referee.em_step(model, x), 1e-9)


@pytest.mark.parametrize("slack", [1e-4, 1e-8, 1e-12])
def test_a_missing_coordinate_of_a_strongly_correlated_pair_is_marginalised_exactly(slack):
    model = em.Mixture([1], em.Gaussian([[0, 0]], [[[1, 1 - slack], [1 - slack, 1]]]))
    assert model.log_likelihood([[3, np.nan]]) == pytest.approx(stats.norm.logpdf(3), rel=1e-8)


@pytest.mark.parametrize("variance", [1e-250, 1e250])
@pytest.mark.parametrize("kind", ["diag", "full"])
def test_densities_beyond_the_range_of_a_double(kind, variance):
    covariances = variance * (np.ones((2, 8)) if kind == "diag" else np.array([np.eye(8)] * 2))
    sd, z = np.sqrt(variance), np.random.default_rng(0).normal(size=(5, 8))
    means = np.array([[0.0] * 8, [0.5] * 8])
    chain = ([0.4, 0.6], [[0.9, 0.1], [0.3, 0.7]])
    model = em.HMM(*chain, em.Gaussian(means * sd, covariances, kind))
    unit = enumeration.Enumeration(em.HMM(*chain, em.Gaussian(means, [1, 1], "spherical")), z)
    assert model.log_likelihood(z * sd) == pytest.approx(unit.log_likelihood - z.size * np.log(sd))
    assert_allclose(model.posterior(z * sd), unit.gamma)


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_ordinary_data_get_the_plain_estimate_with_no_hidden_prior(kind):
    x = np.random.default_rng(0).normal(size=(7, 3)) * 1e-5
    full = np.cov(x.T, bias=True)
    forms = {"full": [full], "diag": [full.diagonal()], "spherical": [full.trace() / 3]}
    fit = em.fit_mixture(x, 1, covariance_type=kind)
    assert_allclose(fit.model.emission.covariances, forms.get(kind, full), rtol=1e-11)
    assert fit.floored_states == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 0]], [[1, 1]]), r"^covariances has shape \(1, 2\).*\(1, 2, 2\).*'full'"),
        (([[0, 0]], [[1, 0]], "diag"), r"^covariances\[0, 1\] is 0"),
        (([[0, 0]], [[[1, 2], [2, 1]]]), r"^covariances\[0\] is not positive definite"),
        (([[0, 0]], [[1, 0.5], [0, 1]], "tied"), "^covariances is not symmetric"),
        (([[0, np.inf]], [1], "spherical"), r"^means\[0, 1\] is inf"),
        (([[0]], [1], "sphere"), "^covariance_type.*spherical"),
    ],
)
def test_bad_parameters_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        em.Gaussian(*arguments)


def test_two_good_sensors_are_not_mistaken_for_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 1)) + 1e-4 * rng.normal(size=(100, 2))
    best = -50 * (np.linalg.slogdet(2 * np.pi * np.cov(x.T, bias=True))[1] + 2)
    assert em.fit_mixture(x, 1).log_likelihood == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_rows_missing_whole_are_treated_as_among_partly_missing_ones(covariance_type):
    """A weightless sequence with one missing coordinate forces the general route."""
    emission = em.Gaussian.draw(np.random.default_rng(0), 2, 3, 2.0, covariance_type)
    model = em.HMM([0.4, 0.6], [[0.8, 0.2], [0.3, 0.7]], emission)
    x, _ = model.sample(60, seed=0)
    x[::5] = np.nan
    partly = np.array([[0.0, np.nan, 1.0]])

    whole = em.run_em(model, x, max_iter=3, tol=None)
    general = em.run_em(model, [x, partly], weights=[1, 0], max_iter=3, tol=None)

    np.testing.assert_allclose(whole.history, general.history, rtol=1e-12)
    np.testing.assert_allclose(
        whole.model.emission.covariances, general.model.emission.covariances, rtol=1e-11
    )


@pytest.mark.parametrize(
    ("covariance_type", "n_features"),
    [("diag", 3), ("full", 3), ("full", 1), ("spherical", 1), ("tied", 1)],
)
@pytest.mark.parametrize("case", ["ordinary", "gaps", "unused state", "collapse", "far"])
def test_the_compiled_update_is_the_general_one(monkeypatch, covariance_type, n_features, case):
    rng = np.random.default_rng(0)
    emission = em.Gaussian.draw(rng, 3, n_features, 2.0, covariance_type)
    x = rng.normal(size=(200, n_features)) + 1e4 * (case == "far")
    gamma = rng.dirichlet(np.ones(3), len(x))
    if case == "gaps":
        x[rng.random(x.shape) < 0.2] = np.nan
    if case in ("unused state", "collapse"):
        gamma[case == "collapse" :, 1] = 0.0
    problem, _ = pose(em.Mixture(np.full(3, 1 / 3), emission), x)

    def retake(about):
        return problem.data.statistics(about, gamma)

    arguments = retake(emission), problem.context, retake
    updated = emission.update(*arguments)
    monkeypatch.setattr(em.Gaussian, "_in_one_kernel", lambda *_: None)
    general = emission.update(*arguments)
    assert updated == general
    assert not (updated.means.flags.writeable or updated.covariances.flags.writeable)
    densities = map(problem.data.log_density, (updated, general))
    np.testing.assert_array_equal(*densities)
