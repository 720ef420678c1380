"""The variational estimators against hmmlearn's."""

import inspect
import pickle

import numpy as np
import pytest
from hmmlearn import vhmm
from sklearn.base import clone

import emlab as em
from emlab import estimators
from emlab.referee.variational import Variational

CASES = ("categorical", "full", "diag", "spherical", "tied")
CHAIN = np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05
LENGTHS = [200, 1, 99]


def data(case):
    if case == "categorical":
        return em.HMM(*CHAIN, em.Categorical(0.85 * np.eye(3) + 0.05)).sample(300, 0)[0][:, None]
    return em.HMM(*CHAIN, em.Gaussian.draw(np.random.default_rng(0), 3, 3, 4.0)).sample(300, 0)[0]


def build(module, case, **options):
    if case == "categorical":
        return module.VariationalCategoricalHMM(4, random_state=0, **options)
    return module.VariationalGaussianHMM(4, case, random_state=0, **options)


def hyperparameters(model):
    return {k: v for k, v in vars(model).items() if k.endswith(("_prior_", "_posterior_"))}


@pytest.mark.parametrize("frozen", ["", "tc"])
@pytest.mark.parametrize("case", CASES)
def test_the_bounds_are_hmmlearns_from_the_same_start(case, frozen):
    x, start = data(case), build(vhmm, case, n_iter=1)
    start.fit(x, LENGTHS)
    params = "".join(letter for letter in start.params if letter not in frozen)
    options = {"n_iter": 25, "tol": -np.inf, "init_params": "", "params": params}
    ours, theirs = (build(module, case, **options) for module in (estimators, vhmm))
    theirs.transmat_ = start.transmat_  # It reads this even if it does not fit it.
    for model in ours, theirs:
        for name, value in hyperparameters(start).items():
            setattr(model, name, value)
        model.fit(x, LENGTHS)
    np.testing.assert_allclose(ours.monitor_.history, theirs.monitor_.history, 0, 1e-8)
    for name, expected in hyperparameters(theirs).items():
        np.testing.assert_allclose(getattr(ours, name), expected, 1e-8, 1e-9, strict=False)
        assert np.shape(getattr(ours, name)) == np.shape(expected)
    if not frozen:
        assert ours.score(x, LENGTHS) == pytest.approx(theirs.score(x, LENGTHS), abs=1e-8)

    bound = Variational.of_hmmlearn(theirs).elbo(x, LENGTHS)
    left_out = 0 if case == "categorical" else x.size * np.log(2 * np.pi) / 2
    assert bound + left_out == pytest.approx(theirs.fit(x, LENGTHS).monitor_.history[0], abs=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_the_default_fit_finds_the_states_and_goes_on_from_its_attributes(case):
    x = data(case) if case == "categorical" else data(case) * 1e-4
    model = pickle.loads(pickle.dumps(clone(build(estimators, case)).fit(x, LENGTHS)))
    assert model.monitor_.converged
    if case in ("categorical", "full"):
        assert set(model.predict(x, LENGTHS)) == {0, 1, 2}
    reached = model.monitor_.history[-1]
    model.set_params(init_params="").fit(x, LENGTHS)
    assert list(model.monitor_.history) == pytest.approx([reached] * model.monitor_.iter, abs=1e-4)


@pytest.mark.parametrize("name", ["VariationalCategoricalHMM", "VariationalGaussianHMM"])
def test_the_arguments_are_hmmlearns(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (estimators, vhmm))
    assert list(ours) == list(theirs)
    assert {key for key in ours if ours[key].default != theirs[key].default} == {"n_iter"}
