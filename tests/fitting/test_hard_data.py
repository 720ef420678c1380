"""Units and degenerate data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.data.scale import Scale
from tests.examples import (
    COVARIANCE_TYPES,
    FAMILIES,
    assert_sound,
    fit_default,
    one_step,
    random_model,
    with_gaps,
)


def in_units(model, scale, shift):
    emission, outer = model.emission, np.outer(scale, scale)
    factor = {"full": outer, "tied": outer, "diag": scale**2, "spherical": scale[0] ** 2}
    covariances = emission.covariances * factor[emission.covariance_type]
    return model.with_parameters(
        {"means": emission.means * scale + shift, "covariances": covariances}
    )


UNITS = [([1e-9, 1e12], [0, 0]), ([1e100, 1e-100], [0, 0]), ([1, 1e-3], [1e7, -1e4])]


@pytest.mark.parametrize(("scale", "shift"), UNITS, ids=str)
@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize("method", ["plain", "default"])
def test_units_change_nothing_but_the_units(method, family, scale, shift):
    truth = random_model(3, family, 2, 2, "sticky")
    x = with_gaps(truth.sample(300, seed=0)[0], 0.05)
    scale = np.array(scale[:1] * 2 if family == "spherical" else scale, float)
    y = x * scale + shift
    if method == "plain":
        own, other = em.run_em(truth, x), em.run_em(in_units(truth, scale, shift), y)
    else:
        own, other = fit_default(x, 2, family), fit_default(y, 2, family)
    jacobian = np.log(scale) @ np.isfinite(x).sum(axis=0)
    assert other.log_likelihood + jacobian == pytest.approx(own.log_likelihood, abs=1e-5)
    assert_allclose(other.model.posterior(y), own.model.posterior(x), atol=1e-3)
    assert_allclose((other.model.emission.means - shift) / scale, own.model.emission.means, 0, 1e-3)


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", ["stuck", "constant", "duplicate"])
def test_floors_follow_the_units_too(family, name):
    x = DEGENERATE[name](np.random.default_rng(0))
    start, scale = random_model(0, family, 2, 2), np.full(2, 2.0**-40)
    own = em.run_em(start, x, max_iter=30, tol=None).model
    other = em.run_em(in_units(start, scale, 0), x * scale, max_iter=30, tol=None).model
    varying = (
        np.ptp(x, axis=0) > 0
    )  # No floor of a constant column can follow both shift and scale.
    rescaled = other.emission.variance() / scale**2
    assert_allclose(rescaled[:, varying], own.emission.variance()[:, varying], rtol=1e-4)


def two_levels(rng, n=80, d=2):
    return rng.normal(size=(n, d)) + 5 * (np.arange(n) // 10 % 2)[:, None]


DEGENERATE = {
    "one point": lambda rng: two_levels(rng, 1),
    "two points": lambda rng: two_levels(rng, 2),
    "all the same": lambda rng: np.full((30, 2), 0.1),
    "all zero": lambda rng: np.zeros((30, 2)),
    "constant": lambda rng: np.c_[two_levels(rng, d=1), np.full(80, 7.3)],
    "large constant": lambda rng: np.c_[two_levels(rng, d=1), np.full(80, 1.7e18)],
    "constant but for rounding": lambda rng: np.c_[two_levels(rng), rng.choice([0.3, 0.1 * 3], 80)],
    "duplicate": lambda rng: two_levels(rng, d=1) * [1, 1],
    "nearly duplicate": lambda rng: two_levels(rng, d=1) + 1e-6 * rng.normal(size=(80, 2)),
    "a column of totals": lambda rng: two_levels(rng) @ [[1, 0, 1], [0, 1, 1]],
    "one-hot": lambda rng: np.eye(3)[rng.integers(3, size=60)],
    "more columns than points": lambda rng: two_levels(rng, 6, 11),
    "two values": lambda rng: rng.choice([1.0, 4.0], (50, 1)),
    "stuck": lambda rng: two_levels(rng) * (np.arange(80) // 10 % 2)[:, None],
    "stuck at an offset": lambda rng: DEGENERATE["stuck"](rng) + 1.7e12 + 0.1,
    "outlier": lambda rng: np.r_[two_levels(rng), [[1e9, -1e9]], two_levels(rng)],
    "fill value": lambda rng: np.r_[two_levels(rng), [[9.97e36, 1.0]], two_levels(rng)],
    "heavy tails": lambda rng: rng.standard_cauchy((100, 2)) ** 3,
    "a column never observed": lambda rng: np.c_[two_levels(rng), np.full(80, np.nan)],
    "columns never observed together": lambda rng: np.where(
        np.eye(2)[np.arange(80) % 2], two_levels(rng), np.nan
    ),
    "mostly missing": lambda rng: with_gaps(two_levels(rng, 40, 3), 0.85),
    "duplicate with gaps": lambda rng: with_gaps(two_levels(rng, d=1) * [1, 1, -2], 0.2),
}


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_data_give_a_valid_model_and_a_trace_that_never_falls(name, family):
    x = DEGENERATE[name](np.random.default_rng(0))
    start = random_model(0, family, 3, x.shape[1])
    assert_sound(em.run_em(start, x, max_iter=40, tol=None), x)
    assert_sound(fit_default(x, 3, family, max_iter=40, n_starts=18), x)


def replaced(x, rows, value):
    x[rows] = value
    return x


NEARLY_SINGULAR = {
    "far apart": lambda rng: two_levels(rng) + 1e7 * (np.arange(80) // 10 % 2)[:, None],
    "fill values": lambda rng: replaced(two_levels(rng), slice(20, 35), 9.96921e36),
    "duplicate with an outlier": lambda rng: replaced(two_levels(rng, d=1) * [1, 1], 30, 1e7),
    "wide with gaps": lambda rng: with_gaps(two_levels(rng, 6, 9), 0.2),
    "wide in mixed units": lambda rng: two_levels(rng, 7, 9) * 10.0 ** rng.integers(-8, 8, 9),
}


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("name", NEARLY_SINGULAR)
def test_the_trace_never_falls_where_a_state_is_long_and_thin(name, k):
    x = NEARLY_SINGULAR[name](np.random.default_rng(k - 1))
    assert_sound(fit_default(x, k, "full", "mixture", max_iter=40, n_starts=18), x)


@pytest.mark.parametrize("structure", ["dense", "mixture"])
@pytest.mark.parametrize("family", ["categorical", "poisson"])
@pytest.mark.parametrize("x", [[0], [0] * 20, [3] * 20, [0, 1] * 10, [np.nan, 2, np.nan]], ids=str)
def test_more_states_than_discrete_values(x, family, structure):
    assert_sound(fit_default(x, 4, family, structure), x)


@pytest.mark.parametrize("family", FAMILIES)
def test_sequences_of_one_step_leave_the_transitions_alone(family):
    model, lengths = random_model(0, family), [1, 0] * 30
    x, _ = model.sample(lengths, seed=0)
    fit = em.run_em(model, x, lengths, max_iter=10)
    assert_sound(fit, x, lengths)
    assert_allclose(fit.model.transition, model.transition)
    assert_sound(fit_default(x, 2, family, lengths=lengths, max_iter=20), x, lengths)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_state_that_cannot_be_reached_is_left_alone_and_named(family):
    moves = [[0.7, 0.3, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5]]
    model = em.HMM([0.5, 0.5, 0], moves, random_model(0, family).emission)
    x, _ = model.sample(200, seed=0)
    fit = em.run_em(model, x, max_iter=10)
    assert_sound(fit, x)
    assert fit.empty_states == (2,)
    assert_allclose(fit.model.emission.mean()[2], model.emission.mean()[2])
    assert_allclose(fit.model.transition[2], moves[2])
    assert not fit.model.transition[:2, 2].any()


@pytest.mark.parametrize("family", COVARIANCE_TYPES[:3])
def test_a_stuck_sensor_is_named_as_floored(family):
    fit = fit_default(DEGENERATE["stuck"](np.random.default_rng(0)), 2, family)
    assert fit.floored_states == (fit.model.emission.means[:, 0].argmin(),)


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
def test_a_start_far_from_the_data_loses_no_digits(family):
    x = two_levels(np.random.default_rng(0)) + 1e9
    emission = one_step(random_model(0, family, k=1), x).emission
    assert_allclose(emission.means[0], x.mean(axis=0), rtol=1e-15)
    assert_allclose(emission.variance().mean(), x.var(axis=0).mean(), rtol=1e-9)


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
def test_tight_states_far_apart_keep_their_own_variances(family):
    """The floor must not mistake the distance between states for their spread."""
    states = np.arange(400) // 20 % 2
    x = np.random.default_rng(0).normal(size=(400, 2)) + 1e7 * states[:, None]
    emission = em.fit_supervised(x, states, "gaussian", covariance_type=family).emission
    assert_allclose(emission.variance(), 1.0, rtol=0.3)


@pytest.mark.parametrize("seed", range(6))
def test_a_constant_column_keeps_its_floor_beside_collinear_ones(seed):
    """With three rows a state, the other columns are collinear, and each update floors them."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.full(9, 715.0), 65.0 * np.arange(9), rng.normal(0, [4, 20], (9, 2))])
    start = em.fit_hmm(x, 3, seed=seed, n_starts=3).maximum
    fit = em.run_em(start, x, max_iter=300, tol=None)
    assert fit.maximum.emission.variance()[:, 0].min() >= 0.5 * Scale(x).variance_floor[0]
    assert np.diff(fit.history).min() > -1e-4


@pytest.mark.parametrize("seed", [1, 3, 8])
def test_rounding_a_mean_at_an_offset_never_lowers_the_likelihood(seed):
    x = DEGENERATE["stuck at an offset"](np.random.default_rng(0))
    assert em.fit_hmm(x, 3, seed=seed, max_iter=40, n_starts=18).stop_reason == "converged"
