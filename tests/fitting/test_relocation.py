"""Candidates for a new state or component, and the moves that are made with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import emlab as em
from emlab.driver.options import pose
from emlab.driver.run import Run
from emlab.search import candidates, components
from emlab.search.contest import Entrants
from emlab.search.estimate import within_states
from emlab.search.parts import Components
from emlab.search.relocate import Relocator
from emlab.search.starts import Starter

MEANS, DEVIATION = np.array([-2.0, 0.0, 2.0]), 0.5
TRIALS = em.Gaussian(MEANS, np.full(3, DEVIATION**2))
SHARES = np.array([0.05, 0.1, 0.3])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_rows", [5, 300])
def test_a_candidate_takes_the_mixtures_em_step(n_rows, weighted):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    weights = rng.uniform(0.1, 3, n_rows) if weighted else np.ones(n_rows)
    model = em.Mixture([0.4, 0.6], em.Gaussian([-1.0, 1.0], [1.0, 0.5]))
    problem, _ = pose(model, em.Data(x, weights=weights if weighted else None))
    contest = candidates.for_state(model, model.posterior(x), problem.data)
    entrants = Entrants(TRIALS, SHARES[:, None], np.ones((3, 1)))

    old = (0.4 * norm.pdf(x, -1) + 0.6 * norm.pdf(x, 1, 0.5**0.5))[:, None]
    new = SHARES * norm.pdf(x[:, None], MEANS, DEVIATION)
    density = new + (1 - SHARES) * old
    posteriors, gains = contest.outcome(entrants)
    assert_allclose(posteriors, new / density)
    assert_allclose(gains, weights @ np.log(density / old))

    stepped, rows = contest.advance(entrants, 1, problem.context), weights @ (new / density)
    assert_allclose(stepped.entries[:, 0], rows / weights.sum())
    assert_allclose(stepped.emission.mean()[:, 0], (weights * x) @ (new / density) / rows)


def test_a_new_state_learns_where_it_comes_from_and_leads():
    # State 2 is visited for one step, on the way from state 0 to state 1.
    moves = [[0.8, 0.0, 0.2], [0.2, 0.8, 0.0], [0.0, 1.0, 0.0]]
    x, _ = em.HMM([1, 0, 0], moves, em.Gaussian([-5, 5, 0], [1, 1, 0.25])).sample(2000, 0)
    without = em.HMM([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]], em.Gaussian([-5, 5], [1, 1]))
    problem, _ = pose(without, em.Data(x))
    entrants = Entrants(TRIALS.take(np.array([1])), np.full((1, 2), 0.1), np.full((1, 2), 0.5))
    contest = candidates.for_state(without, without.posterior(x), problem.data)
    learnt = contest.advance(entrants, 10, problem.context)
    assert learnt.entries[0, 0] > 0.15
    assert learnt.entries[0, 1] < 0.02
    assert learnt.exits[0, 1] > 0.9


def chain_of_mixtures(mixing, means, variances, stay):
    emission = em.MixtureEmission(mixing, em.Gaussian(means, variances))
    return em.HMM([0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]], emission)


def test_a_new_components_gain_is_what_a_chain_without_memory_gains_with_it():
    x = np.random.default_rng(0).normal(size=200)
    model = chain_of_mixtures([[1, 0], [1, 0]], [-1, 0, 1, 0], np.ones(4), stay=0.5)
    problem, _ = pose(em.HMM(model.start, model.transition, TRIALS.take(np.arange(2))), em.Data(x))
    contest = candidates.for_component(norm.logpdf(x, -1), model.posterior(x)[:, 0], problem.data)
    _, gains = contest.outcome(Entrants(TRIALS, SHARES[:, None], np.ones((3, 1))))
    for mean, share, gain in zip(MEANS, SHARES, gains, strict=True):
        mixing, variances = [[1 - share, share], [1, 0]], [1, DEVIATION**2, 1, 1]
        larger = chain_of_mixtures(mixing, [-1, mean, 1, 0], variances, stay=0.5)
        assert gain == pytest.approx(larger.log_likelihood(x) - model.log_likelihood(x))


@pytest.mark.parametrize("seed", range(4))
def test_a_spare_component_moves_to_its_states_rows_in_the_midst_of_another_state(seed):
    mixing, variances = [[0.9, 0.1], [0.5, 0.5]], [1, 0.1, 1, 1]
    truth = chain_of_mixtures(mixing, [0, 10, 10, 16], variances, stay=0.8)
    x, _ = truth.sample(2000, seed)
    wrong = chain_of_mixtures(np.full((2, 2), 0.5), [-0.5, 0.5, 10, 16], np.ones(4), stay=0.8)
    problem, wrong = pose(wrong, em.Data(x))
    stuck = Run(problem, wrong, accelerate=True).advance(100, 1e-3).point
    mark = em.run_em(truth, x, accelerate=True).log_likelihood - 1
    assert stuck.log_likelihood < mark - 20

    starter = Starter(wrong, problem.data, np.random.default_rng(seed), problem.context.scale)
    relocator = Relocator(Components(starter, components.flattened(starter)), problem)
    start = relocator.next_start([stuck], np.empty((len(x), 0)))
    assert em.run_em(start, x, accelerate=True).log_likelihood > mark


def test_known_states_leave_the_shares_of_the_components_alone():
    x = np.random.default_rng(0).normal(size=40)
    mixing, means = np.array([[0.3, 0.7], [0.6, 0.4]]), np.array([[-1, 0], [1, 2]])
    model = chain_of_mixtures(mixing, means.ravel(), np.ones(4), stay=0.8)
    problem, _ = pose(model, em.Data(x, states=np.arange(40) % 3 - 1))
    joint = mixing * norm.pdf(x[:, None, None], means)
    expected = joint / joint.sum(axis=2, keepdims=True)
    assert_allclose(within_states(model.emission, problem.data), expected)
