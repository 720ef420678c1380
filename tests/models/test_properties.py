"""Every family under every kind of chain, on random problems, against the referee.

A new family or regression is tested here unasked. A new kind of chain needs a row in CHAINS, and
the first test fails until it has one.
"""

import inspect
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab import dynamics, referee
from emlab.family import draw_of, family
from emlab.family.base import FAMILIES
from emlab.models.building import made_stationary
from tests.chain.routes import fast
from tests.emissions.cases import CASES
from tests.examples import COVARIANCE_TYPES, assert_parameters, random_transition
from tests.regression import cases as regressions

BUILT_IN = [cls for cls in FAMILIES.values() if cls.__module__.startswith("emlab.")]

# For each: the family, the number of columns if that is set, and the options.
EMISSIONS = (
    {case: (name, None, options) for case, (name, options) in CASES.items()}
    | {kind: ("gaussian", None, {"covariance_type": kind}) for kind in COVARIANCE_TYPES[1:]}
    | {
        f"{cls.regression_of} regression": (cls.regression_of, None, {"regression": "~ x + z"})
        for cls in BUILT_IN
        if cls.regression_of
    }
    | {
        f"{case} regression": (name, n_features, regressions.options_of(case))
        for case, (name, n_features, _) in regressions.CASES.items()
    }
)


def shares(rng, *shape):
    return rng.dirichlet(np.full(shape[-1], 4.0), shape[:-1])


def logit(rng, *shape):
    return em.Logit("~ x + size", rng.normal(0, 0.5, (*shape, 3)))


def ending(rng, k, emission):
    rows = shares(rng, k, k + 1)
    return em.HMM(shares(rng, k), rows[:, :-1], emission, ends=rows[:, -1])


CHAINS = {
    "plain": lambda rng, k, e: em.HMM(shares(rng, k), shares(rng, k, k), e),
    "sparse": lambda rng, k, e: em.HMM(np.eye(k)[0], random_transition(rng, "sparse", k), e),
    "stationary": lambda rng, k, e: made_stationary(CHAINS["plain"](rng, k, e)),
    "ends": ending,
    "covariates on the start": lambda rng, k, e: em.HMM(logit(rng, k), shares(rng, k, k), e),
    "covariates on the moves": lambda rng, k, e: em.HMM(shares(rng, k), logit(rng, k, k), e),
    "mixture": lambda rng, k, e: em.Mixture(shares(rng, k), e),
    "covariates on the membership": lambda rng, k, e: em.Mixture(logit(rng, k), e),
}


def test_every_kind_of_chain_has_a_row():
    rng, emission = np.random.default_rng(0), em.Poisson([1.0, 2.0])
    classes = [cls for _, cls in inspect.getmembers(dynamics, inspect.isclass)]
    kinds = {cls for cls in classes if issubclass(cls, dynamics.Dynamics)} - {dynamics.Dynamics}
    assert {type(build(rng, 2, emission).dynamics) for build in CHAINS.values()} == kinds


def random_problem(case, chain, rng, n_rows):
    """A model, and the arguments of `em.Data`. Half each have gaps, weights and known states."""
    name, n_features, options = EMISSIONS[case]
    k = int(rng.integers(2, 5))
    n_features = n_features or family(name).fixed_features or (3 if options else rng.integers(2, 4))
    model = CHAINS[chain](rng, k, draw_of(name, rng, k, int(n_features), 1.5, options=options))
    lengths = rng.permutation([0, 1, 2, *rng.integers(n_rows // 4, n_rows // 2, 3)])
    covariates = regressions.covariates_of(lengths.sum(), rng)
    source = model.relaxed() if chain == "ends" else model
    x, path = source.sample(lengths, rng, covariates)
    x = x.reshape(len(path), -1).astype(float)
    given = {"x": x, "lengths": lengths, "covariates": covariates}
    has_gaps, has_weights, has_states = rng.random(3) < 0.5
    if has_gaps:
        x[rng.random(x.shape) < 0.1] = np.nan
    if has_weights:
        given["weights"] = rng.choice([0.3, 1.0, 4.0], len(lengths) if model.is_chain else len(x))
        given["weights"][rng.integers(len(given["weights"]))] = 0.0
    if has_states:
        given["states"] = np.where(rng.random(len(x)) < 0.1, path, -1)
    return model, given


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-10, equal_nan=False)


def assert_inference(model, data, plain):
    close(model.log_likelihood(data), plain.log_likelihood)
    close(model.log_likelihood(data, per_sequence=True).sum(), plain.log_likelihood)
    close(fast(model.posterior, data), plain.gamma)
    close(model.filter(data), plain.filtered)
    close(plain.path_score(fast(model.decode, data)), plain.path_score(plain.best_path()))
    counts = fast(model.expect, model.prepare(data)).dynamics
    close(counts.starts, plain.expected_starts)
    if model.is_chain:
        close(counts.transitions, plain.expected_transitions)


def assert_update(model, data, given, plain):
    """It raises the referee's Q, and where there is only one right update it is the referee's."""
    is_stationary = bool(model.dynamics.derived)
    fit = em.run_em(model.untied(), data, max_iter=1, tol=None, stationary=is_stationary)
    after = referee.lattice_of(fit.model, **given)
    close(fit.history, [plain.log_likelihood, after.log_likelihood])
    assert plain.q(after) > plain.q(plain)
    if is_stationary:
        close(fit.model.start @ fit.model.transition, fit.model.start)
    elif referee.has_unique_update(model, given["x"]) and not fit.floored_states:
        assert_parameters(fit.model, plain.updated().blocks(), 1e-8)


@pytest.mark.filterwarnings("ignore:Perfect separation")
@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("case", EMISSIONS)
def test_inference_and_an_update_are_the_referees(case, chain):
    rng = np.random.default_rng(zlib.crc32(f"{case}, {chain}".encode()))
    model, given = random_problem(case, chain, rng, 200)
    data, plain = em.Data(**given), referee.lattice_of(model, **given)
    assert_inference(model, data, plain)
    assert_update(model, data, given, plain)
