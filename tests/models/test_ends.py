"""Chains whose sequences end by themselves."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import geom, norm

import emlab as em
from emlab import referee
from tests.chain.routes import fast

TRANSITION = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.25], [0.0, 0.3, 0.5]])
ENDS = np.array([0.0, 0.05, 0.2])
MODEL = em.HMM([0.6, 0.3, 0.1], TRANSITION, em.Gaussian([0.0, 2.0, 4.0], [1.0] * 3), ends=ENDS)


def test_all_paths_enumerated():
    x = np.array([0.3, 2.5, 3.0, -1.0])
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    moves = TRANSITION[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint = MODEL.start[paths[:, 0]] * moves * norm.pdf(x, 2.0 * paths).prod(axis=1)
    with np.errstate(divide="ignore"):
        scores = np.log(joint * ENDS[paths[:, -1]])
    gamma, found = (
        np.einsum("p,ptk->tk", softmax(scores), np.eye(3)[paths]),
        MODEL.forward_backward(x),
    )
    for log_likelihood in MODEL.log_likelihood(x), referee.log_likelihood(MODEL, x):
        assert_allclose(log_likelihood, logsumexp(scores), 1e-13)
    assert_allclose(logsumexp(found.log_alpha + found.log_beta, axis=1), logsumexp(scores), 1e-13)
    assert_allclose(found.xi.sum(axis=1), gamma[1:], atol=1e-13)
    assert_allclose(MODEL.posterior(x), gamma, atol=1e-13)
    assert_array_equal(MODEL.decode(x), paths[scores.argmax()])
    assert_allclose(MODEL.filter(x)[-1], np.bincount(paths[:, -1], joint) / joint.sum(), 1e-12)
    draws = MODEL.sample_posterior(x, n_paths=4000, seed=0)
    assert_allclose(np.eye(3)[draws].mean(axis=0), gamma, atol=0.03)


@pytest.mark.parametrize("lengths", [[1], [5, 1, 0, 23] * 30, [90_000, 2, 1500]])
def test_the_fast_route_agrees_with_the_referee(lengths):
    x = np.random.default_rng(0).normal(2, 2, sum(lengths))
    plain = referee.lattice_of(MODEL, x, lengths)
    assert_allclose(fast(MODEL.log_likelihood, x, lengths), plain.log_likelihood, 1e-12)
    by_sequence = MODEL.log_likelihood(x, lengths, per_sequence=True)
    assert_allclose(by_sequence.sum(), plain.log_likelihood, 1e-12)
    assert_allclose(fast(MODEL.posterior, x, lengths), plain.gamma, atol=1e-10)
    assert_allclose(fast(MODEL.filter, x, lengths), plain.filtered, atol=1e-10)
    assert_array_equal(fast(MODEL.decode, x, lengths), plain.best_path())
    if len(x) > 1:
        updated = fast(em.run_em, MODEL, x, lengths, max_iter=1).model
        for name, block in plain.updated().blocks().items():
            assert_allclose(updated.parameters()[name], block, atol=1e-10)
        assert updated.ends[0] == updated.transition[2, 0] == 0


def test_a_sequence_that_cannot_end_there_is_impossible():
    model = em.HMM([1, 0], [[0.5, 0.5], [0, 0.9]], em.Categorical(np.eye(2)), ends=[0, 0.1])
    assert model.log_likelihood([0, 0]) == -np.inf
    with pytest.raises(em.ImpossibleDataError, match="cannot end at step 1"):
        model.decode([0, 0])


def test_sequences_end_by_themselves():
    model = em.HMM([1.0], [[0.75]], em.Poisson([3.0]), ends=[0.25])
    x, states, lengths = model.sample_sequences(20_000, seed=0)
    assert len(x) == len(states) == lengths.sum()
    assert_allclose(np.bincount(lengths)[:6] / 20_000, geom.pmf(range(6), 0.25), atol=0.01)
    assert {len(model.sample(3, seed)[0]) for seed in range(40)} == {1, 2, 3}
    _, states, lengths = MODEL.sample_sequences(20_000, seed=1)
    assert_allclose(np.bincount(states) / len(states), MODEL.stationary_distribution, atol=0.01)
    assert 0 not in states[lengths.cumsum() - 1]
    assert_allclose(MODEL.mean_dwell_times, 1 / (1 - TRANSITION.diagonal()))


def test_sequences_that_may_never_end_need_a_limit():
    model = em.HMM([1, 0], [[0.4, 0.3], [0, 1]], em.Poisson([1.0, 2.0]), ends=[0.3, 0])
    with pytest.raises(ValueError, match="give a max_length"):
        model.sample_sequences(5)
    assert model.sample_sequences(50, 0, max_length=40)[2].max() == 40


@pytest.mark.parametrize("seed", range(3))
def test_a_default_fit_learns_the_ends(seed):
    x, _, lengths = MODEL.sample_sequences(600, seed)
    fit = em.fit_hmm(x, 3, lengths=lengths, ends=True, seed=seed)
    assert fit.n_parameters == 2 + 9 + 6
    assert 0 < fit.log_likelihood - MODEL.log_likelihood(x, lengths) < 20
    assert_allclose(fit.model.ends, ENDS, atol=0.03)
    assert fit.model.ends.all()  # A new sequence may end where none of these did.


@pytest.mark.parametrize("last", range(3))
@pytest.mark.parametrize("is_ring", [False, True])
def test_the_state_that_may_end_is_the_one_that_does(last, is_ring):
    allowed = np.eye(3) + np.roll(np.eye(3), 1, axis=1) if is_ring else np.ones((3, 3))
    ends, moves = 0.35 * np.eye(3)[last], allowed + 2 * np.eye(3)
    moves *= ((1 - ends) / moves.sum(axis=1))[:, None]
    truth = em.HMM([1 / 3] * 3, moves, em.Gaussian([0.0, 3.0, 6.0], [1.0] * 3), ends=ends)
    x, _, lengths = truth.sample_sequences(100, 0)
    structure = allowed > 0 if is_ring else None
    fit = em.fit_hmm(x, 3, lengths=lengths, ends=ends > 0, structure=structure, n_starts=4)
    assert fit.log_likelihood > referee.log_likelihood(truth, x, lengths)


def test_a_default_fit_takes_a_prior_on_moves_and_ends():
    x, _, lengths = MODEL.sample_sequences(20, 0)
    fit = em.fit_hmm(x, 1, lengths=lengths, ends=True, prior={"transition": [[3.0, 5.0]]})
    assert_allclose(fit.model.ends, (20 + 5) / (len(x) + 8))
    assert em.fit_hmm(x, 3, lengths=lengths, ends=True, prior=1, n_starts=2).maximum.ends.all()


def test_it_is_saved_and_renumbered_whole(tmp_path):
    MODEL.save(tmp_path / "model.json")
    assert em.load_model(tmp_path / "model.json") == MODEL == pickle.loads(pickle.dumps(MODEL))
    assert_array_equal(MODEL.permute([2, 0, 1]).ends, ENDS[[2, 0, 1]])
    assert_allclose(MODEL.forecast([1.0, 2.0], 3).states.sum(axis=1), 1.0)


def test_moves_and_ends_must_sum_to_one():
    with pytest.raises(ValueError, match=r"transition\[0\] and ends\[0\] sum to 1.1"):
        em.HMM([1.0], [[1.0]], em.Poisson([1.0]), ends=[0.1])


def test_a_regression_is_drawn_with_its_covariates_until_it_ends():
    lines = em.GaussianRegression("~ x", [[1.0, 2.0]], [1e-12])
    model, x = em.HMM([1.0], [[0.9]], lines, ends=[0.1]), np.arange(500.0)
    y, _ = model.sample(500, seed=0, covariates={"x": x})
    assert 1 < len(y) < 500
    assert_allclose(y[:, 0], 1 + 2 * x[: len(y)], atol=1e-4)
    with pytest.raises(ValueError, match=r"draw each with sample\(n, covariates"):
        model.sample_sequences(3)


def test_a_drawn_chain_starts_after_the_first_lags():
    lagged = em.GaussianRegression("~ 1", [[0.0, 0.3, 0.1]], [1.0], lags=2)
    model = em.HMM([1.0], [[0.6]], lagged, ends=[0.4])
    x, states, lengths = model.sample_sequences(2000, seed=0)
    assert len(x) == len(states) == lengths.sum() and lengths.min() == 3
    assert abs(em.run_em(model, x, lengths).maximum.ends[0] - 0.4) < 0.02
    assert model.sample_sequences(50, seed=0, max_length=4)[2].max() == 4
