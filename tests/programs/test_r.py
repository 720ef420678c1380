"""R's packages where tests/backends does not reach: their own limits, and a machine without R."""

import shutil

import numpy as np
import pytest

import emlab as em
from emlab import referee
from emlab.backends import get_backend
from tests.examples import referee_step

RNG = np.random.default_rng(0)
X, LENGTHS = np.concatenate([RNG.normal(0, 1, (40, 1)), RNG.normal(9, 1, (40, 1))]), np.array([80])
LEVELS = em.Gaussian([1.0, 7.0], [1.0, 2.0], "diag")


@pytest.fixture(scope="module", params=["depmixS4", "mclust"])
def package(request):
    backend = get_backend(request.param)
    if not backend.installed():
        pytest.skip(f"{request.param} is not installed")
    with backend.threads(1):
        yield backend


def test_it_runs_on_past_convergence_and_keeps_a_tiny_weight(package):
    model = em.Mixture(
        [0.5, 0.5 - 1e-9, 1e-9], em.Gaussian([1.0, 7.0, 4.0], [1.0, 2.0, 30.0], "diag")
    )
    right = model
    for _ in range(3):
        right = referee_step(right, X, LENGTHS)
    theirs = package.prepare("em", model, X, LENGTHS, n_iter=3).answer()
    assert 0 < right.weights[2] < 1e-6
    np.testing.assert_allclose(theirs.weights, right.weights, rtol=1e-8)
    settled = package.prepare("em", em.Mixture([0.5, 0.5], LEVELS), X, LENGTHS, n_iter=60).answer()
    np.testing.assert_allclose(settled.emission.means[:, 0], X.reshape(2, 40).mean(1), atol=1e-6)


def test_one_state_keeps_its_axes(package):
    model = em.Mixture([1.0], em.Gaussian([1.0], [2.0], "full"))
    assert package.prepare("posterior", model, X, LENGTHS).answer().shape == (80, 1)
    for operation in ("em", "fit"):
        answer = package.prepare(operation, model, X, LENGTHS).answer()
        fitted = answer.model if operation == "fit" else answer
        assert fitted.emission.covariances.item() == pytest.approx(X.var())


def test_a_spherical_gaussian_of_one_column_is_a_diagonal_one(package):
    model = em.Mixture([0.5, 0.5], em.Gaussian([1.0, 7.0], [1.0, 2.0], "spherical"))
    assert package.declines("em", model, X, LENGTHS) is None
    theirs = package.prepare("em", model, X, LENGTHS).answer().emission
    assert theirs.covariance_type == "spherical"
    right = referee_step(model, X, LENGTHS).emission
    np.testing.assert_allclose(theirs.covariances, right.covariances, rtol=1e-10)


def test_a_failure_in_r_leaves_it_in_service(package):
    model = em.Mixture([0.5, 0.5], LEVELS)
    with pytest.raises(ValueError):
        package.prepare("em", model, np.zeros((80, 1)), LENGTHS, n_iter=5).answer()
    score = package.prepare("log_likelihood", model, X, LENGTHS).answer()
    assert score == pytest.approx(referee.log_likelihood(model, X, LENGTHS), rel=1e-12)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_a_benchmark_times_and_confirms_mclust(tmp_path):
    random = {"model": "mixture", "emission": "gaussian", "states": 2, "features": 2}
    timing = {"operations": ["em", "posterior"], "seconds": 0.01}
    scenario = {"name": "a", "length": 200, "random": random, "timing": timing}
    rows = em.run_study({"backends": ["mclust"], "scenario": scenario}, tmp_path)
    if "unavailable" in set(rows.status):
        pytest.skip("mclust is not installed")
    assert list(rows.status) == ["ok"] * 2
    assert (rows.answer_error < 1e-10).all()


def test_without_r_they_are_unavailable(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    backend = get_backend("depmixS4")
    assert backend.version() is None
    assert 'install.packages(c("depmixS4", "jsonlite"))' in backend.remedy()
