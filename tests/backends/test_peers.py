"""What is particular to one library: its options, and faults that its adapter must not add."""

import os
import subprocess
import sys

import numpy as np
import pytest

import emlab as em
from emlab import referee
from emlab.backends import get_backend
from emlab.backends.cores import allow_cores, confined
from tests.backends.test_adapters import CASES, assert_same, installed

START, TRANSITION = [0.6, 0.4], [[0.8, 0.2], [0.3, 0.7]]
RATES = [[0.5, 2.0], [3.0, 0.7]]
several_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


def drawn(model, lengths=(60, 60)):
    return model.sample(list(lengths), 1)[0], np.array(lengths)


def with_gaps(model):
    x, lengths = drawn(model)
    return np.where(np.random.default_rng(2).random(x.shape) < 0.25, np.nan, x), lengths


def one_update(model, x, lengths):
    return em.run_em(model, x, lengths, max_iter=1, tol=None).model


@pytest.mark.parametrize(
    ("kind", "shape"), [("full", (2, 1, 1)), ("diag", (2, 1)), ("spherical", (2,))]
)
def test_deeptime_takes_one_gaussian_column_of_any_untied_type(kind, shape):
    emission = em.Gaussian([[0.0], [2.0]], np.reshape([1.0, 2.5], shape), kind)
    backend, model = installed("deeptime"), em.HMM(START, TRANSITION, emission)
    data = drawn(model, (50, 7, 30))
    assert backend.declines("em", model, *data) is None
    for operation in ("log_likelihood", "posterior", "viterbi"):
        right = getattr(referee, operation)(model, *data)
        np.testing.assert_allclose(backend.prepare(operation, model, *data).answer(), right)
    assert_same(backend.prepare("em", model, *data).answer(), one_update(model, *data), 1e-10)


def test_deeptimes_gaussian_start_is_seeded_and_leaves_numpy_as_it_was():
    model = em.HMM(START, TRANSITION, em.Gaussian([[0.0], [1.0]], [[1.0], [1.0]], "diag"))
    backend = installed("deeptime", arguments={"maxit": 2})
    call = backend.prepare("fit", model, *drawn(model), seed=5)
    before = np.random.get_state()
    first = call.answer()
    np.testing.assert_equal(np.random.get_state(), before)
    np.random.random()
    assert call.answer().models == first.models
    assert (first.n_iter, first.converged) == (2, False)


@pytest.mark.parametrize("n_states", [2, 4])
def test_deeptimes_default_fit_keeps_symbols_that_never_occur(n_states):
    rows = np.tile([[0.7, 0.2, 0.1, 0.0], [0.1, 0.2, 0.7, 0.0]], (n_states // 2, 1))
    even = np.full(n_states, 1 / n_states)
    model = em.HMM(even, 0.8 * np.eye(n_states) + 0.2 * even, em.Categorical(rows))
    call = installed("deeptime", arguments={"maxit": 3}).prepare("fit", model, *drawn(model))
    assert call.answer().model.emission.probabilities[:, 3].tolist() == [0] * n_states


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pomegranates_sparse_hmm_keeps_zeros_and_owns_up_to_float32(dtype):
    backend, case = installed("pomegranate", sparse=True, dtype=dtype), CASES["hmm/poisson/zeros"]
    data = case.x, case.lengths
    theirs = backend.prepare("em", case.model, *data, n_iter=2).answer()
    assert_same(theirs, one_update(one_update(case.model, *data), *data), 1e-3)
    assert np.array_equal(theirs.transition == 0, case.model.transition == 0)
    assert backend.precision() == "float32"
    assert "no default fit" in backend.declines("fit", case.model)


@pytest.mark.parametrize("name", ["hmm/gaussian/diag/ragged", "mixture/poisson"])
def test_pomegranates_default_fit_runs_in_float64(name):
    case = CASES[name]
    backend = installed("pomegranate", dtype="float64", arguments={"max_iter": 2})
    fitted = backend.prepare("fit", case.model, case.x, case.lengths).answer()
    if case.model.is_chain:  # its chain also learns ends, so there is no plain update to compare
        means = fitted.model.emission.means
        assert not np.array_equal(means, means.astype(np.float32))
    else:
        assert_same(fitted.model, one_update(fitted.models[-2], case.x, case.lengths), 1e-10)


@pytest.mark.parametrize(
    ("emission", "tolerance"),
    [
        (em.Exponential(RATES), 1e-10),
        (em.Gamma([[2.0, 1.0], [4.0, 3.0]], RATES), 1e-10),
        # Independent columns round their weights to float32.
        (em.Independent([em.Poisson([[1.0], [5.0]]), em.Exponential([[2.0], [0.5]])]), 1e-6),
    ],
)
def test_pomegranate_masks_missing_values_exactly(emission, tolerance):
    backend, model = installed("pomegranate"), em.HMM(START, TRANSITION, emission)
    data = with_gaps(model)
    assert backend.declines("em", model, *data) is None
    score = backend.prepare("log_likelihood", model, *data).answer()
    assert score == pytest.approx(referee.log_likelihood(model, *data), rel=1e-12)
    assert_same(backend.prepare("em", model, *data).answer(), one_update(model, *data), tolerance)


def test_pomegranate_with_missing_values_ends_at_a_mixtures_maximum():
    model = em.Mixture(START, em.Poisson([[1.0, 12.0], [9.0, 2.0]]))
    data = with_gaps(model)
    assert installed("pomegranate").declines("em", model, *data) is None
    last = installed("pomegranate").prepare("em", model, *data, n_iter=25).answer()
    assert_same(last, one_update(last, *data), 1e-8)


def test_pomegranate_declines_the_masked_update_that_it_gets_wrong():
    model = em.HMM(START, TRANSITION, em.Gaussian(RATES, [1.0, 2.0], "spherical"))
    backend, data = get_backend("pomegranate"), with_gaps(model)
    assert backend.declines("posterior", model, *data) is None
    assert "spherical" in backend.declines("em", model, *data)


@several_cores
def test_a_confined_call_has_its_cores_and_gives_back_the_rest():
    before = os.sched_getaffinity(0)
    with allow_cores(1), confined():
        (cores,) = {frozenset(os.sched_getaffinity(int(t))) for t in os.listdir("/proc/self/task")}
    assert len(cores) == 1
    with confined():
        assert os.sched_getaffinity(0) == before


# In a process of its own, so that a deadlock fails the test instead of hanging the suite.
JAX_THREADS = """
import pathlib, numpy as np, emlab as em
from emlab.backends import get_backend
from emlab.family import family

def pool():
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return {path.parent.name for path in names if "XLAEigen" in path.read_text()}

# So many columns that JAX shares out the Cholesky factors as well as the triangular solves.
emission = family("mixture").draw(np.random.default_rng(0), 4, 64, 2.0, covariance_type="full")
model, lengths = em.HMM(np.full(4, 0.25), 0.6 * np.eye(4) + 0.1, emission), np.full(10, 300)
x = model.sample(lengths, 1)[0]
backend = get_backend("dynamax")
backend.load()
for n in (1, 2):
    backend.device()  # starts JAX, with its default pool
    before = pool()
    with backend.threads(n):
        print(backend.device(), len(pool() - before))
        if n == 2:
            backend.prepare("em", model, x, lengths, n_iter=10).answer()
"""


@several_cores
def test_jax_has_the_threads_asked_for_and_fits_mixture_emissions_on_two():
    if not get_backend("dynamax").installed():
        pytest.skip("dynamax is not installed")
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    environment.pop("PJRT_NPROC", None)
    environment.pop("JAX_DISABLE_MOST_OPTIMIZATIONS", None)  # The deadlock was in optimised code.
    command = [sys.executable, "-c", JAX_THREADS]
    printed = subprocess.check_output(command, env=environment, text=True, timeout=180)
    assert printed.splitlines() == ["cpu 1", "cpu 2"]
