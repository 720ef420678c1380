"""Optima that k-means does not lead to. The mark is EM from the states that drew the data."""

import numpy as np
import pytest

import emlab as em
from emlab.driver.options import pose
from emlab.driver.problem import ModelProblem
from emlab.search import components, noise
from emlab.search.multistart import MAX_STARTS
from emlab.search.starts import Starter, random_start


def assert_as_good_as_the_truth(fit, x, states, family="gaussian", model="mixture"):
    truth = em.fit_supervised(x, states, family, model=model)
    assert fit.log_likelihood > em.run_em(truth, x, accelerate=True).log_likelihood - 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("width", [1, 2, 4])
def test_a_tight_cluster_in_a_wide_field(width, seed):
    rng = np.random.default_rng(seed)
    x, states = rng.normal(size=(2000, width)), (np.arange(2000) % 25 == 0).astype(int)
    x[states == 1] = rng.normal(0, 0.6, width) + 0.02 * width * x[states == 1]
    assert_as_good_as_the_truth(em.fit_mixture(x, 2, seed=seed), x, states)


@pytest.mark.parametrize("width", [8, 20, 40])
@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.8, 0.2], [0.3, 0.4, 0.3]], ids=str)
def test_groups_apart_along_a_thin_direction(shares, width):
    rng = np.random.default_rng(width)
    states = rng.choice(len(shares), 1200, p=shares)
    x = rng.normal(size=(1200, width)) * np.r_[0.08, rng.uniform(3, 8, width - 1)]
    x[:, 0] += states
    x = x @ np.linalg.qr(rng.normal(size=(width, width)))[0]
    assert_as_good_as_the_truth(em.fit_mixture(x, len(shares)), x, states)


@pytest.mark.parametrize("seed", range(4))
def test_two_classes_of_letters_that_alternate(seed):
    rng = np.random.default_rng(seed)
    tables = np.zeros((2, 30))
    tables[0, :6], tables[1, 6:] = 1 / np.arange(1, 7), 1 / np.arange(1, 25)
    letters = em.Categorical(tables / tables.sum(axis=1, keepdims=True))
    truth = em.HMM([0.5, 0.5], [[0.2, 0.8], [0.7, 0.3]], letters)
    x, states = truth.sample(6000, int(rng.integers(100)))
    fit = em.fit_hmm(x, 2, "categorical", seed=seed)
    assert_as_good_as_the_truth(fit, x, states, "categorical", "hmm")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "levels"), [("gaussian", [0, 9, 4]), ("poisson", [3, 40, 16])])
def test_a_rare_regime_between_two_common_ones(family, levels, seed):
    rng = np.random.default_rng(seed)
    states = np.cumsum(rng.random(200_000) < 0.02) % 2
    for first in rng.integers(0, len(states) - 80, 2):
        states[first : first + 80] = 2
    x = (rng.normal if family == "gaussian" else rng.poisson)(np.array(levels)[states])
    assert_as_good_as_the_truth(em.fit_hmm(x, 3, family, seed=seed), x, states, family, "hmm")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "ratio"), [(6, 100.0), (9, 20.0)])
def test_states_that_differ_by_orders_of_magnitude(count, ratio, seed):
    rng = np.random.default_rng(seed)
    states = rng.integers(count, size=200).repeat(8)
    x = rng.exponential(ratio**states)
    fit = em.fit_hmm(x, count, "exponential", seed=seed)
    assert_as_good_as_the_truth(fit, x, states, "exponential", "hmm")


@pytest.mark.parametrize(
    ("lengths", "step", "seed"), [([2000, 1500, 2500], 0.25, 3), ([30_000, 8000, 20_000], 0.15, 0)]
)
def test_faint_change_points(lengths, step, seed):
    states = np.repeat(np.arange(3), lengths)
    x = np.random.default_rng(seed).normal(step * states)
    assert_as_good_as_the_truth(em.fit_hmm(x, 3, seed=seed), x, states, model="hmm")


@pytest.mark.parametrize("seed", range(10))
def test_three_latent_classes_in_the_survey_on_any_seed(published, seed):
    """The figure is from poLCA's manual."""
    fit = em.fit_mixture(published("gss82"), 3, "independent", seed=seed)
    assert fit.log_likelihood == pytest.approx(-2754.545, abs=0.01)


def test_overlapping_states_get_more_starts_than_clear_ones():
    def n_starts(gap):
        x = np.random.default_rng(0).normal(np.arange(300) % 3 * gap)
        return em.fit_mixture(x, 3).n_starts

    assert n_starts(20.0) <= 8
    assert n_starts(1.0) >= 20


@pytest.mark.parametrize("n_starts", [1, 3, 30])
@pytest.mark.parametrize("n_states", [1, 2])
def test_the_number_of_starts_can_be_fixed(n_states, n_starts):
    x = np.random.default_rng(0).normal(size=(60, 2))
    assert em.fit_hmm(x, n_states, n_starts=n_starts).n_starts == n_starts
    assert em.fit_mixture(x, n_states, n_starts=n_starts).n_starts == n_starts


@pytest.mark.parametrize("family", ["categorical", "bernoulli"])
def test_annealing_finds_a_cycle_through_many_faint_states(family):
    rng = np.random.default_rng(0)
    if family == "categorical":
        emission = em.Categorical(rng.dirichlet(np.full(12, 0.7), 7))
    else:
        emission = em.Bernoulli(rng.uniform(0.15, 0.85, (7, 4)))
    cyclic = 0.8 * np.roll(np.eye(7), 1, axis=1) + 0.2 * rng.dirichlet(np.ones(7), 7)
    truth = em.HMM(np.full(7, 1 / 7), cyclic, emission)
    x, _ = truth.sample(1000, 0)
    problem, _ = pose(truth, em.Data(x))
    starts = [random_start(x, None, 7, family, rng) for _ in range(3)]
    annealed = [noise.anneal(problem, start, rng, noise.HOT) for start in starts]

    def best(models):
        return max(em.run_em(m, x, tol=0.01, accelerate=True).log_likelihood for m in models)

    assert best(annealed) > best([truth]) - 1
    if family == "categorical":  # The same starts fall short without it.
        assert best(starts) < best([truth]) - 1


def test_a_low_cap_on_updates_does_not_prolong_the_search():
    x = np.random.default_rng(0).integers(4, size=60)
    assert em.fit_hmm(x, 2, "categorical", max_iter=2).n_starts < MAX_STARTS / 2


def crowded(seed):
    """Normal rows, among which three groups of 25 lie within 0.002, and the states of all."""
    rng = np.random.default_rng(seed)
    states = np.zeros(1500, int)
    states[rng.choice(1500, 75, replace=False)] = np.arange(75) % 3 + 1
    x = rng.normal(size=1500)
    return np.where(states, 0.9 * (states - 2) + 0.0004 * x, x), states


@pytest.mark.parametrize("seed", range(3))
def test_several_crowds_of_a_few_rows_are_all_found(seed):
    x, states = crowded(seed)
    assert_as_good_as_the_truth(em.fit_mixture(x, 4, seed=seed, n_starts=16), x, states)


def test_a_crowd_within_a_state_gets_its_component():
    states = np.arange(1500) // 100 % 3
    x = np.random.default_rng(1).normal(10 * states)
    x[::20] = 10 * states[::20] + 0.9 * (states[::20] - 1) + np.linspace(0, 0.001, 75)
    narrow_and_wide = em.Gaussian([0, -0.9, 10, 10, 20, 20.9], [1, 1e-6] * 3)
    emission = em.MixtureEmission([[0.95, 0.05]] * 3, narrow_and_wide)
    truth = em.HMM(np.full(3, 1 / 3), 0.97 * np.eye(3) + 0.01, emission)
    fit = em.fit_hmm(x, 3, "mixture", n_starts=14)
    assert fit.log_likelihood > em.run_em(truth, x, accelerate=True).log_likelihood - 1


def with_components_as_states(wrong, x):
    problem, wrong = pose(wrong, em.Data(x))
    starter = Starter(wrong, problem.data, np.random.default_rng(0), problem.context.scale)
    flat = components.flattened(starter)
    unbound = components.unbound(starter, flat, wrong)
    return starter, flat, ModelProblem(flat.data, problem.context).e_step(unbound)


def test_components_in_the_wrong_states_are_grouped_anew():
    def model(means):
        emission = em.MixtureEmission(np.full((3, 2), 0.5), em.Gaussian(means, np.ones(6)))
        return em.HMM(np.full(3, 1 / 3), 0.85 * np.eye(3) + 0.05, emission)

    x, _ = model([0, 30, 10, 40, 20, 50]).sample(900, 0)
    starter, flat, point = with_components_as_states(model([0, 10, 20, 30, 40, 50]), x)
    means = components.gather(starter, flat, point).emission.components.means.reshape(3, 2)
    assert sorted(np.sort(means).round().tolist()) == [[0, 30], [10, 40], [20, 50]]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("n_states", "n_components"), [(6, 2), (4, 3), (3, 4)])
def test_components_are_dealt_to_the_states_whose_moves_they_share(n_states, n_components, seed):
    """The states are not sticky, so only where each leads, and comes from, tells them apart."""
    rng, size = np.random.default_rng(seed), n_states * n_components
    moves = 0.5 * np.roll(np.eye(n_states), 1, axis=1) + 0.5 / n_states

    def model(means):
        mixing = np.full((n_states, n_components), 1 / n_components)
        emission = em.MixtureEmission(mixing, em.Gaussian(means, np.ones(size)))
        return em.HMM(np.full(n_states, 1 / n_states), moves, emission)

    means = 10.0 * rng.permutation(size)
    x, _ = model(means).sample(3000, seed)
    dealt = components.deal(*with_components_as_states(model(np.sort(means)), x))

    def groups(means):
        return sorted(np.sort(means.reshape(n_states, -1)).round(-1).tolist())

    assert groups(dealt.emission.components.means) == groups(means)
    reached = em.run_em(dealt, x).log_likelihood
    assert reached == pytest.approx(em.run_em(model(means), x).log_likelihood, abs=1)


def test_latent_classes_with_party_as_a_covariate(published):
    """The figure is from poLCA's manual."""
    table = published("election")
    traits = ("MORAL", "CARES", "KNOW", "LEAD", "DISHON", "INTEL")
    ratings = [trait + who for who in "GB" for trait in traits]
    data = em.Data(table.dropna(subset=[*ratings, "PARTY"]), columns=ratings)
    fit = em.fit_mixture(data, 3, "independent", parts=["categorical"] * 12, membership="~ PARTY")
    assert fit.log_likelihood == pytest.approx(-16222.32, abs=0.01)
