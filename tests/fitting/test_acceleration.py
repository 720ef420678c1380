"""Fewer E-steps, the same optimum, and never a fall or an invalid model on the way."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emlab as em
from emlab.models import model_from_dict
from tests.examples import (
    FAMILIES,
    LINKAGE_COUNTS,
    STRUCTURES,
    Linkage,
    assert_never_falls,
    assert_sound,
    hasselblad,
    random_model,
)


def test_death_notices_take_a_fifth_of_the_e_steps():
    start, counts, days = hasselblad()
    options = {"weights": days, "tol": 1e-9, "max_iter": 10_000}
    plain, fast = (em.run_em(start, counts, accelerate=a, **options) for a in (False, True))
    assert plain.converged
    assert fast.converged
    assert fast.log_likelihood >= plain.log_likelihood - 1e-9
    assert fast.model.weights[1] == pytest.approx(0.6401, abs=1e-4)
    assert 5 * fast.n_e_steps <= plain.n_e_steps


def test_overlapping_states_take_a_fifth_of_the_e_steps():
    truth = em.HMM([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], em.Gaussian([0, 1], [1, 1]))
    plain_steps = fast_steps = 0
    for seed in range(5):
        x, _ = truth.sample(3000, seed)
        plain, fast = (em.run_em(truth, x, max_iter=20_000, accelerate=a) for a in (False, True))
        assert fast.log_likelihood >= plain.log_likelihood - 1e-4
        plain_steps, fast_steps = plain_steps + plain.n_e_steps, fast_steps + fast.n_e_steps
    assert 5 * fast_steps <= plain_steps


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32),
    family=st.sampled_from(FAMILIES),
    structure=st.sampled_from([*STRUCTURES, "mixture"]),
    k=st.integers(1, 4),
    d=st.integers(1, 3),
    length=st.integers(1, 150),
)
def test_every_model_on_the_way_is_valid_and_no_worse(seed, family, structure, k, d, length):
    x, _ = random_model(seed, family, k, d).sample(length, seed)
    start = random_model(seed + 1, family, k, d, structure)
    fit = em.run_em(start, x, max_iter=14, accelerate=True, keep_models=True)
    assert_sound(fit, x)
    for model, score in zip(fit.models, fit.history, strict=True):
        checked = model_from_dict(model.to_dict())
        assert checked.log_likelihood(x) == pytest.approx(score, rel=1e-9, abs=1e-7)
        if start.is_chain:
            assert not model.transition[start.transition == 0].any()


class AcceleratedLinkage(Linkage):
    def parameters(self):
        return {"theta": self.theta}

    def with_parameters(self, blocks):
        if not 0 < blocks["theta"] < 1:
            raise ValueError("theta must lie between 0 and 1")
        return type(self)(blocks["theta"])


def test_a_users_model_is_accelerated():
    counts, start = (1000, 260, 250, 3), AcceleratedLinkage(0.9)  # Nearly all of θ is hidden.
    plain, fast = (em.run_em(start, counts, tol=1e-11, accelerate=a) for a in (False, True))
    n, linear = sum(counts), counts[0] - 2 * (counts[1] + counts[2]) - counts[3]
    assert fast.model.theta == pytest.approx(max(np.roots([-n, linear, 2 * counts[3]])), abs=1e-6)
    assert fast.n_e_steps < plain.n_e_steps
    assert_never_falls(fast.history)


class NeverExtrapolated(AcceleratedLinkage):
    def with_parameters(self, blocks):
        raise ValueError("outside")


class Misled(AcceleratedLinkage):
    def with_parameters(self, blocks):
        return Misled(0.01)


@pytest.mark.parametrize("kind", [NeverExtrapolated, Misled])
def test_a_useless_extrapolation_costs_only_time(kind):
    fit = em.run_em(kind(0.5), LINKAGE_COUNTS, tol=1e-12, accelerate=True)
    assert fit.model.theta == pytest.approx(0.6268215, abs=1e-7)
    assert_never_falls(fit.history)


def test_a_users_model_without_parameters_is_told_what_it_needs():
    with pytest.raises(ValueError, match="with_parameters"):
        em.run_em(Linkage(0.5), LINKAGE_COUNTS, accelerate=True)
