"""What every family must do. A new one needs only its textbook form in the referee."""

import json
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import emlab as em
from emlab import referee
from emlab.data.scale import Scale
from emlab.diagnostics.curvature import gradient_of
from emlab.diagnostics.differences import numerical_gradient
from emlab.diagnostics.entries import Entries
from emlab.driver.options import problem_of
from emlab.models.perturbing import perturbed
from emlab.parameters.context import Context
from emlab.parameters.spaces import COVARIANCE, REAL, SIMPLEX, UNIT
from emlab.search.estimate import settled
from emlab.search.starts import data_start
from tests.emissions.cases import CASES, emission_of, log_density, rows_of, scipy_density, sticky
from tests.examples import assert_never_falls, assert_parameters, assert_sound, one_step

pytestmark = [pytest.mark.parametrize("case", CASES), pytest.mark.filterwarnings("error")]


def nudged(emission, seed=0):
    return perturbed(sticky(emission), np.random.default_rng(seed))


def moved(emission, steps):
    """The emission moved in unconstrained coordinates, with an array of steps for each block."""
    blocks = emission.parameters()
    for (name, kind), step in zip(emission.spaces().items(), steps, strict=True):
        block = blocks[name]
        if kind is SIMPLEX:
            odds = block * np.exp(step)
            blocks[name] = odds / odds.sum(axis=-1, keepdims=True)
        elif kind is UNIT:
            blocks[name] = special.expit(special.logit(block) + step)
        elif kind is COVARIANCE:
            factor = np.linalg.cholesky(block) @ (np.eye(block.shape[-1]) + np.tril(step))
            blocks[name] = factor @ factor.swapaxes(-1, -2)
        else:
            blocks[name] = block + step if kind is REAL else block * np.exp(step)
    return emission.with_parameters(blocks)


@pytest.mark.parametrize("gaps", [0.0, 0.3])
def test_density_is_scipys(case, gaps):
    emission = emission_of(case, k=9)
    x = rows_of(emission, 150, gaps)
    assert_allclose(log_density(emission, x), scipy_density(emission, x), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_m_steps_climb_to_a_maximum_of_q(case, gaps):
    truth, rng = emission_of(case, separation=3.0), np.random.default_rng(2)
    x = rows_of(truth, 300, gaps)
    gamma = sticky(truth).posterior(x) * rng.uniform(0.5, 2, (len(x), 1))
    data, setting = sticky(truth).prepare(x, keep=True), Context(Scale(x))

    def q(emission):
        return (gamma * scipy_density(emission, x)).sum()

    path = [nudged(truth).emission]
    for passes in (1, 1, 1, 3000):
        path.append(settled(path[-1], data, gamma, setting, passes))
    assert_never_falls(np.array([q(emission) for emission in path]))
    best, shapes = path[-1], [block.shape for block in truth.parameters().values()]
    for _ in range(3):
        direction = [rng.normal(size=shape) for shape in shapes]
        found = optimize.minimize_scalar(
            lambda t, direction=direction: -q(moved(best, [t * part for part in direction])),
            bounds=(-0.01, 0.02),
            options={"xatol": 1e-6},
        )
        assert -found.fun < q(best) + 1e-6


def test_missing_rows_change_nothing(case):
    model = nudged(emission_of(case))
    mixture, x = em.Mixture([0.4, 0.6], model.emission), rows_of(emission_of(case), 80)
    padded = np.vstack([x, np.full((9, x.shape[1]), np.nan)])
    assert_allclose(mixture.log_likelihood(padded), mixture.log_likelihood(x), rtol=1e-13)
    assert_allclose(mixture.posterior(padded)[-1], [0.4, 0.6])


def test_many_segments_give_the_plain_step(case, monkeypatch):
    model = nudged(emission_of(case, k=5))
    x, lengths = rows_of(model.emission, 4400, 0.01), [3300, 1, 0, 1099]
    monkeypatch.setattr("emlab.chain.segments.WORTH_A_THREAD", 0)
    assert len(model.prepare(x, lengths).segments) > 1
    fit = em.run_em(model, x, lengths, max_iter=1, tol=None)
    assert_allclose(fit.history[0], referee.log_likelihood(model, x, lengths), rtol=1e-12)
    lattice = referee.lattice_of(model, x, lengths)
    expected = lattice.updated().blocks()
    if not lattice.model.emission.has_unique_update:  # Then the step is that from a single segment.
        monkeypatch.setattr("emlab.chain.segments.WORTH_A_THREAD", np.inf)
        assert len(model.prepare(x, lengths).segments) == 1
        expected |= one_step(model, x, lengths).emission.parameters()
    assert_parameters(fit.model, expected, 1e-8)


def test_default_fits_are_as_good_as_em_from_the_truth(case):
    emission = emission_of(case, separation=4.0)
    searches = [(em.fit_hmm, sticky(emission))]
    if emission.name != "mixture":  # A mixture of mixtures is only a larger mixture.
        searches.append((em.fit_mixture, em.Mixture([0.4, 0.6], emission)))
    for search, truth in searches:
        x = truth.sample(600, seed=3)[0]
        fit = search(x, 2, emission.name, **emission.options)
        assert_sound(fit, x)
        assert fit.log_likelihood > em.run_em(truth, x, tol=1e-3).log_likelihood - 1


def test_supervised_estimate_recovers_the_truth(case):
    truth = emission_of(case, separation=3.0)
    x, states = sticky(truth).sample(4000, seed=4)
    model = em.fit_supervised(x, states, truth.name, **json.loads(json.dumps(truth.options)))
    rows, own = x.reshape(len(x), -1).astype(float), (np.arange(len(x)), states)
    gain = (scipy_density(model.emission, rows) - scipy_density(truth, rows))[own].sum()
    # Twice the gain is chi-squared, with fewer degrees of freedom than there are entries.
    assert 0 < gain < 5 + sum(block.size for block in truth.parameters().values())


@pytest.mark.parametrize("damage", ["one row", "two values", "stuck", "one value seen"])
def test_degenerate_data_give_a_sound_fit(case, damage):
    emission = emission_of(case, k=3)
    x = rows_of(emission, 60)
    if damage == "one row":
        x = x[:1]
    elif damage == "two values":
        x = x[[0, 1] * 10]
    elif damage == "stuck":
        x[20:50] = x[20]
    else:
        x[1:], x[0, 1:] = np.nan, np.nan
    assert_sound(em.run_em(sticky(emission), x, max_iter=60), x)
    start = data_start(x, None, 3, emission.name, np.random.default_rng(0), **emission.options)
    with warnings.catch_warnings():  # A single observation cannot tell states apart.
        warnings.filterwarnings("ignore", "states .* started identical")
        assert_sound(em.run_em(start, x, max_iter=40, accelerate=True), x)


def test_a_state_never_visited_keeps_its_parameters(case):
    emission = emission_of(case)
    model = em.HMM([1, 0], [[1, 0], [0.5, 0.5]], emission)
    fitted = em.run_em(model, rows_of(emission, 50), max_iter=3).model.emission.take(np.array([1]))
    for name, block in emission.take(np.array([1])).parameters().items():
        if name not in emission.shared():
            assert_array_equal(fitted.parameters()[name], block)


def test_frozen_blocks_stay_and_the_rest_climb(case):
    model, x = nudged(emission_of(case)), rows_of(emission_of(case), 200, 0.05)
    for name, block in model.emission.parameters().items():
        fit = em.run_em(model, x, max_iter=8, tol=None, frozen=[name])
        assert_array_equal(fit.model.parameters()[name], block)
        assert_never_falls(fit.history)


def test_every_prior_has_an_effect_and_keeps_the_climb(case):
    model, x = nudged(emission_of(case)), rows_of(emission_of(case), 40)
    plain = em.run_em(model, x, max_iter=1, tol=None).model.parameters()
    for name, kind in model.emission.spaces().items():
        prior = {name: 2.0 if kind is SIMPLEX else (2.0, 3.0)}
        if name not in model.emission.priors:
            with pytest.raises(ValueError, match="prior holds"):
                em.run_em(model, x, prior=prior)
            continue
        fit = em.run_em(model, x, max_iter=25, tol=None, prior=prior, keep_models=True)
        assert_never_falls(fit.objective)
        assert not np.allclose(fit.models[1].parameters()[name], plain[name])


def test_samples_moments_and_marginals_agree(case):
    emission, n = emission_of(case), 20_000
    for k in range(2):
        x = emission.sample(np.full(n, k), np.random.default_rng(k)).reshape(n, -1)
        means = np.where(emission.angles(), stats.circmean(x, np.pi, -np.pi, 0), x.mean(0))
        variances = np.where(emission.angles(), stats.circstd(x, axis=0) ** 2, x.var(0))
        assert (abs(means - emission.mean()[k]) < 5 * np.sqrt(emission.variance()[k] / n)).all()
        assert_allclose(variances, emission.variance()[k], rtol=0.15)
        for d, column in enumerate(x.T):
            marginal, levels = emission.marginal(d), np.array([[0.1], [0.5], [0.9]])
            points = marginal.ppf(levels)[:, k : k + 1]
            assert (marginal.cdf(points)[:, k] >= levels[:, 0] - 1e-9).all()
            assert_allclose(marginal.cdf(points)[:, k], (column <= points).mean(1), atol=0.015)
            assert_allclose(marginal.cdf(points) + marginal.sf(points), 1.0)
            assert_allclose(marginal.mean(), emission.mean()[:, d])
            assert_allclose(marginal.var(), emission.variance()[:, d])
            alone = np.where(np.arange(x.shape[1]) == d, points, np.nan)
            density = marginal.pmf if hasattr(marginal, "pmf") else marginal.pdf
            assert_allclose(density(points), np.exp(log_density(emission, alone)), atol=1e-13)


def test_permuting_states_permutes_densities(case):
    emission, order = emission_of(case, k=3), [2, 0, 1]
    x = rows_of(emission, 20)
    permuted = sticky(emission).permute(order).emission
    assert_allclose(log_density(permuted, x), log_density(emission, x)[:, order], rtol=1e-13)


def test_round_trips_are_exact(case, tmp_path):
    emission = emission_of(case)
    x = rows_of(emission, 100)
    model = em.run_em(sticky(emission), x, max_iter=2).model
    model.save(tmp_path / "model.json")
    for copy in (em.load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.log_likelihood(x) == model.log_likelihood(x)


def test_bad_values_are_placed_and_data_are_left_alone(case):
    model = sticky(emission_of(case))
    x = rows_of(model.emission, 30, 0.2)
    before = x.copy()
    em.run_em(model, x, max_iter=2)
    assert_array_equal(x, before)
    x[7, -1] = np.inf
    with pytest.raises(ValueError, match=rf"x\[7, {x.shape[1] - 1}\] is inf"):
        model.log_likelihood(x)
    assert model.log_likelihood(x[:0]) == 0


def test_statistics_add_and_scale_whatever_model_took_them(case):
    """Two batches under fixed posteriors, one of them weighted, against one update on both."""
    first, second = emission_of(case), nudged(emission_of(case)).emission
    x, context = rows_of(first, 300), Context(Scale(rows_of(first, 300)))
    gamma = sticky(first).posterior(x)
    hides_origin = "mixture" in str(first.options) + case or case == "inflated counts"
    if not referee.read_family(first).has_unique_update or hides_origin:
        second = first  # These families' statistics depend on the model by their nature.

    def taken(emission, rows):
        return sticky(emission).prepare(x[rows]).statistics(emission, gamma[rows])

    blended = 2.0 * taken(first, slice(100)) * 1.5 + taken(second, slice(100, None))
    repeated = taken(first, np.r_[0:100, 0:100, 0:300])
    assert_parameters(second.maximize(blended, context), first.maximize(repeated, context), 1e-9)


def test_differences_of_q_give_the_familys_own_gradient(case):
    model = nudged(emission_of(case))
    problem = problem_of(model, model.prepare(rows_of(model.emission, 200, 0.05)))
    entries = Entries(model)
    held = entries.join({"start": True, "transition": True})
    directions = entries.directions(held, entries.free(held))
    own = entries.join(gradient_of(problem, model))[~held]
    found = entries.join(numerical_gradient(model, problem.data, problem.context))[~held]
    assert_allclose(directions @ found, directions @ own, rtol=1e-6, atol=1e-6)
