"""The contract of every backend, on the real libraries."""

import functools

import numpy as np
import pytest

import emlab as em
from emlab import referee
from emlab.backends import backend_names, get_backend
from emlab.backends.answers import checked
from emlab.check.suite import suite
from tests.examples import referee_step

CASES = {case.name: case for case in suite(seed=1, tiers=["core"]) if case.method == "em"}
# dynamax compiles for seconds on each family; `emlab check` takes it through all of them.
DYNAMAX = ["hmm/gaussian/diag/equal"]


@functools.cache
def shared(name):
    """One of each, so that R starts once and not for every test."""
    return get_backend(name)


def installed(name, **options):
    backend = get_backend(name, options) if options else shared(name)
    if not backend.installed():
        pytest.skip(f"{name} is not installed")
    if name == "pomegranate":
        backend.load()
        pytest.importorskip("torch").set_num_threads(1)  # more only contend on inputs this small
    return backend


def shared_cases():
    ordinary = [n for n in CASES if n.startswith("mixture/") or n.endswith("/ragged")]
    ordinary = [n for n in ordinary if not CASES[n].model.designs]  # Those have their own tests.
    for name in backend_names()[1:]:
        for case in DYNAMAX if name == "dynamax" else ordinary:
            if not get_backend(name).declines("em", CASES[case].model, None, CASES[case].lengths):
                yield name, case


def offering(operation):
    return [name for name in backend_names() if operation in get_backend(name).operations]


def first_case(backend, operation):
    """A diagonal Gaussian, or else any case that the backend takes."""
    diagonal = ["hmm/gaussian/diag/equal", "hmm/gaussian/diag/one-column", "mixture/gaussian/diag"]
    cases = [*(CASES[name] for name in diagonal), *CASES.values()]
    return next(c for c in cases if not backend.declines(operation, c.model, c.x, c.lengths))


def assert_same(model, other, tolerance):
    assert model.parameters().keys() == other.parameters().keys()
    for block, values in other.parameters().items():
        np.testing.assert_allclose(model.parameters()[block], values, tolerance, tolerance)


@pytest.mark.parametrize(("name", "case_name"), list(shared_cases()))
def test_matched_mode_agrees_with_the_native_engine(name, case_name):
    backend, case = installed(name), CASES[case_name]
    data = case.x, case.lengths
    native = em.run_em(case.model, *data, max_iter=10, tol=None, keep_models=True)
    steps = backend.trace(case.model, *data, 11)
    # In a nested emission pomegranate rounds the weights to float32, whatever the default type.
    rounded = name == "pomegranate" and case.model.emission.name in ("mixture", "independent")
    for k in (1, 10):
        assert_same(steps[k - 1].model, native.models[k], 1e-6 if rounded else 1e-8)
        if not backend.declines("log_likelihood", case.model):
            score = pytest.approx(native.history[k], abs=1e-5 if rounded else 1e-8)
            assert steps[k].reported == score


@pytest.mark.parametrize("name", offering("em"))
def test_a_prepared_fit_starts_afresh_each_time(name):
    backend = installed(name)
    case = first_case(backend, "em")
    call = backend.prepare("em", case.model, case.x, case.lengths, n_iter=2, **case.keywords)
    right = case.model
    for _ in range(2):
        right = right.with_parameters(case.lattice(right).updated().blocks())
    for _ in range(2):
        assert_same(call.answer(), right, 1e-9)


@pytest.mark.parametrize(
    ("name", "case_name"),
    [
        *((name, None) for name in offering("fit") if name != "statsmodels"),  # It ends in BFGS.
        ("hmmlearn", "hmm/categorical/ragged"),
        ("hmmlearn", "hmm/poisson/equal"),
    ],
)
def test_a_default_fit_is_seeded_and_traced(name, case_name):
    backend = installed(name)
    case = CASES[case_name] if case_name else first_case(backend, "fit")
    call = backend.prepare("fit", case.model, case.x, case.lengths, seed=3)
    fitted = checked("fit", call.answer(), case.model, case.x)
    assert len(fitted.models) == fitted.n_iter + 1
    assert fitted.models[-1] == fitted.model
    scores = [referee.log_likelihood(model, case.x, case.lengths) for model in fitted.models]
    assert scores[-1] > scores[0]
    np.testing.assert_allclose(fitted.reported, scores[: len(fitted.reported)], rtol=1e-10)
    # The traced run is the timed one: its last update leads to the timed run's result.
    assert_same(referee_step(fitted.models[-2], case.x, case.lengths), fitted.model, 0.05)
    if name != "dynamax":
        assert call.answer().model == fitted.model


@pytest.mark.parametrize("name", offering("sample"))
def test_samples_have_the_models_mean(name):
    backend = installed(name)
    case = first_case(backend, "sample")
    # So many that chance cannot fail deeptime, whose sampler takes no seed.
    model, lengths = case.model, np.full(2000, 2)
    x = backend.prepare("sample", model, case.x, lengths, seed=1).answer()
    share = (model.start + model.start @ model.transition) / 2 if model.is_chain else model.weights
    assert x.shape == (4000, model.emission.n_features)
    np.testing.assert_allclose(x.mean(axis=0), share @ model.emission.mean(), atol=0.25)


def test_hmmlearn_goes_over_to_logs_when_scaling_underflows():
    model = em.HMM([1.0], [[1.0]], em.Gaussian([[0.0]], [[1.0]], "diag"))
    data = np.array([[0.0], [40.0]]), np.array([2])
    score = installed("hmmlearn").prepare("log_likelihood", model, *data).answer()
    assert score == pytest.approx(-800 - np.log(2 * np.pi))
    assert installed("hmmlearn").trace(model, *data, 1)[0].model.emission.means[0, 0] == 20
    with pytest.raises(ValueError, match="underflow"):
        installed("hmmlearn", implementation="scaling").prepare("posterior", model, *data).answer()


def test_hmmlearn_takes_tuned_arguments_and_does_not_call_the_cap_convergence():
    case = CASES["hmm/poisson/equal"]

    def fit(**options):
        call = installed("hmmlearn", **options).prepare("fit", case.model, case.x, case.lengths)
        return call.answer()

    capped = fit(arguments={"n_iter": 2, "covars_prior": 0.0})
    assert (capped.n_iter, capped.converged) == (2, False)
    assert fit(arguments={"n_iter": 500}).converged
    best = fit(arguments={"n_iter": 2}, restarts=5)
    scores = [f.model.log_likelihood(case.x, case.lengths) for f in (capped, best)]
    assert scores[1] > scores[0]


def test_pomegranate_in_float32_is_close_and_leaves_torch_as_it_was():
    backend, case = installed("pomegranate", dtype="float32"), CASES["hmm/gaussian/full/ragged"]
    import torch

    theirs = backend.prepare("em", case.model, case.x, case.lengths).answer()
    right = referee_step(case.model, case.x, case.lengths)
    assert 1e-8 < abs(theirs.emission.means - right.emission.means).max() < 1e-3
    installed("pomegranate").prepare("em", case.model, case.x, case.lengths).answer()
    assert torch.get_default_dtype() == torch.float32
    before = torch.get_num_threads()
    with backend.threads(before + 1):
        assert torch.get_num_threads() == before + 1
    assert torch.get_num_threads() == before


def test_accelerated_steps_are_those_of_one_long_run():
    case = CASES["mixture/poisson"]
    steps = installed("native", accelerate=True).trace(case.model, case.x, case.lengths, 20)
    fit = em.run_em(case.model, case.x, max_iter=20, tol=None, accelerate=True)
    assert steps[-1].model == fit.model
