"""The score and the information of every family, against differences of the likelihood itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.diagnostics.curvature import gradient_of
from emlab.diagnostics.entries import Entries
from emlab.driver.options import problem_of
from emlab.family import families
from emlab.models.building import made_stationary
from emlab.parameters.spaces import SIMPLEX
from tests.examples import COVARIANCE_TYPES, with_gaps

CASES = [(name, {}) for name in families() if name != "gaussian"] + [
    ("gaussian", {"covariance_type": kind}) for kind in COVARIANCE_TYPES
]
every_family = pytest.mark.parametrize(
    ("family", "options"), CASES, ids=["-".join([n, *o.values()]) for n, o in CASES]
)


def drawn(family, options, chain=True, n_features=2):
    cls = families()[family]
    size = cls.fixed_features or n_features
    emission = cls.draw(np.random.default_rng(1), 2, size, 2.5, **options)
    if not chain:
        return em.Mixture([0.4, 0.6], emission)
    return em.HMM([0.4, 0.6], [[0.85, 0.15], [0.25, 0.75]], emission)


def gaps(x, family):
    if family == "multinomial":  # Its counts are known together or not at all.
        return x + with_gaps(np.zeros((len(x), 1)), 0.15)
    return with_gaps(x, 0.15)


def assert_score(problem, model):
    entries = Entries(model)
    held = np.zeros(len(entries.values), bool)
    directions = entries.directions(held, entries.free(held))

    def objective(step):
        moved = entries.moved(step)
        log_prior = moved.log_prior(problem.context) if problem.context.prior else 0.0
        return moved.lattice(problem.data).log_likelihood + log_prior

    expected = [(objective(1e-5 * d) - objective(-1e-5 * d)) / 2e-5 for d in directions]
    found = directions @ entries.join(gradient_of(problem, model))
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert abs(found).max() > 1


@every_family
@pytest.mark.parametrize("chain", [True, False])
@pytest.mark.parametrize("missing", [False, True])
def test_the_score_is_the_gradient(family, options, chain, missing):
    model = drawn(family, options, chain)
    x, _ = model.sample([50, 30, 20], seed=2)
    data = model.prepare(gaps(x, family) if missing else x, [50, 30, 20])
    assert_score(problem_of(model, data), model)


@every_family
def test_the_score_with_weights_labels_priors_and_a_stationary_start(family, options):
    model = drawn(family, options)
    x, states = model.sample([50, 30, 20], seed=3)
    known = np.where(np.arange(100) % 7 == 3, states, -1)
    data = model.prepare(x, [50, 30, 20], [0.5, 2.0, 1.0], known)
    kinds = model.spaces()
    prior = {
        name: 1.5 if kinds[name] is SIMPLEX else (1.5, 2.0)
        for name in ("start", "transition", *model.emission.priors)
    }
    assert_score(problem_of(model, data, prior=prior), made_stationary(model))


@pytest.mark.parametrize("kind", COVARIANCE_TYPES)
def test_the_score_of_one_gaussian_column(kind):
    model = drawn("gaussian", {"covariance_type": kind}, n_features=1)
    data = model.prepare(model.sample(80, seed=0)[0])
    assert_score(problem_of(model, data, prior={"means": (1, 2), "covariances": (2, 3)}), model)


@every_family
def test_every_family_gets_intervals_around_the_truth(family, options):
    truth = drawn(family, options)
    x, _ = truth.sample([100] * 40, seed=4)
    fit = em.run_em(truth, x, [100] * 40, accelerate=True)
    table = fit.summary()
    assert list(table.index) == Entries(truth).names()
    kept = table.flag == ""
    assert kept.mean() > 0.8
    z = ((table.estimate - Entries(truth).values) / table.std_error)[kept]
    assert 0.3 < np.sqrt((z**2).mean()) < 2
    assert ((table.lower < table.estimate) & (table.estimate < table.upper))[kept].all()


@every_family
@pytest.mark.parametrize("kind", ["forecast", "ordinary"])
def test_every_familys_residuals_are_standard_normal(family, options, kind):
    from scipy import stats

    model = drawn(family, options)
    x = gaps(model.sample(3000, seed=5)[0], family)
    residuals = em.pseudo_residuals(model, x, kind=kind, seed=11)
    assert (np.isnan(residuals) == np.isnan(x).reshape(3000, -1)).all()
    for column in residuals.T:
        assert stats.kstest(column[~np.isnan(column)], "norm").pvalue > 1e-3


@every_family
def test_every_family_can_be_bootstrapped_shown_and_plotted(family, options):
    from matplotlib.figure import Figure

    truth = drawn(family, options)
    x = gaps(truth.sample(400, seed=6)[0], family)
    fit = em.run_em(truth, x, accelerate=True, tol=1e-3)
    table = em.summarize(fit.model, x, method="bootstrap", n_boot=3)
    assert (table.std_error > 0).equals(table.flag == "")
    assert all(name in repr(fit) and name in fit._repr_html_() for name in truth.parameters())
    for plot in em.plot.states, em.plot.densities:
        ax = plot(fit.model, x, ax=Figure().subplots())
        assert {"state 0", "state 1"} <= set(ax.get_legend_handles_labels()[1])


@pytest.mark.parametrize("nested", [False, True])
def test_a_multinomial_is_judged_given_each_rows_total(nested):
    from matplotlib.figure import Figure

    from emlab.diagnostics.bootstrap import simulate

    rng = np.random.default_rng(0)
    totals = rng.choice([0, 5, 50, 400], 2000)
    x, emission = rng.multinomial(totals, [0.3, 0.7]), em.Multinomial([[0.3, 0.7]], 50, True)
    if nested:
        x = np.c_[rng.poisson(2.0, 2000), x]
        emission = em.Independent([em.Poisson([2.0]), emission])
    model = em.Mixture([1.0], emission)
    assert_allclose(em.pseudo_residuals(model, x, seed=1).std(axis=0), 1, atol=0.06)
    simulated, _ = simulate(model, model.prepare(x), rng)
    assert (simulated.values[:, -2:].sum(axis=1) == totals).all()
    ax = em.plot.densities(model, x, column=x.shape[1] - 1, ax=Figure().subplots())
    assert_allclose(ax.lines[-1].get_ydata(), ax.patches[0].get_data().values, atol=0.004)


@every_family
def test_every_family_can_choose_its_states(family, options):
    truth = drawn(family, options)
    x = gaps(truth.sample(300, seed=7)[0], family)
    options = truth.emission.options | {"tol": 1e-2, "n_starts": 3}
    table = em.select_states(x, 2, family, folds=2, **options).table
    assert np.isfinite(table.astype(float)).all(axis=None)
    assert (table.held_out < table.log_likelihood).all()
    assert (table.icl >= table.bic).all()
