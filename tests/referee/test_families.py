"""The referee's densities against SciPy and sixty digits, and its updates against a search of Q."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from emlab.family import families
from emlab.referee.families.marginals import Marginals
from tests.emissions.cases import CASES, emission_of, rows_of, scipy_density, sticky
from tests.emissions.exact import exact, lgamma, sixty_digits  # noqa: F401
from tests.emissions.test_contract import moved

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("name", families())
def test_every_family_has_a_textbook_form_with_the_same_blocks(name):
    emission = emission_of(name)
    form = referee.read_family(emission)
    assert not isinstance(form, Marginals)
    assert form.blocks().keys() == emission.parameters().keys()


@pytest.mark.parametrize("case", CASES)
def test_no_step_in_any_direction_raises_q_beyond_the_update(case):
    # Gaussian components that overlap more would take hundreds of updates to settle.
    separation = 5.0 if case in ("mixture", "mixture, tied", "nested") else 3.0
    truth, rng = emission_of(case, separation=separation), np.random.default_rng(2)
    x = rows_of(truth, 300, gaps=0.1)
    gamma = referee.posterior(sticky(truth), x) * rng.uniform(0.5, 2, (len(x), 1))
    form = referee.read_family(truth)
    # Gaps and components are hidden variables, so their update is an EM step.
    for _ in range(1000):
        before, form = form.blocks(), form.maximize(x, gamma)
        if all(np.allclose(form.blocks()[n], before[n], 1e-8, 1e-8) for n in before):
            break
    best = truth.with_parameters(form.blocks())

    def q(emission):
        return (gamma * scipy_density(emission, x)).sum()

    for _ in range(4):
        direction = [1e-5 * rng.normal(size=block.shape) for block in before.values()]
        either_way = [q(moved(best, [sign * part for part in direction])) for sign in (1, -1)]
        assert max(either_way) < q(best)


def test_a_multinomial_with_gaps_sums_over_every_way_to_fill_them():
    emission = em.Multinomial([[0.1, 0.2, 0.3, 0.4], [0.5, 0.0, 0.25, 0.25]], 5)
    rows = np.array([row for row in itertools.product(range(6), repeat=4) if sum(row) == 5])
    each = stats.multinomial.pmf(rows[:, None], 5, emission.probabilities)
    for gaps in itertools.product([False, True], repeat=4):
        x = np.where(gaps, np.nan, rows)
        alike = ((rows[:, None] == rows) | gaps).all(axis=2)
        assert_allclose(np.exp(scipy_density(emission, x)), alike @ each, atol=1e-14)


def test_a_gaussian_with_gaps_is_its_marginal_whatever_the_units():
    matrix, units = np.array([[2, 0.6, 0.3], [0.6, 1, -0.4], [0.3, -0.4, 3]]), [1e-8, 1, 1e9]
    emission = em.Gaussian([[0, 0, 0]], [matrix * np.outer(units, units)])
    row = np.array([0.5, -1.0, 2.0])
    for seen in map(list, [(0, 1, 2), (0, 2), (1,)]):
        x = np.where(np.isin(range(3), seen), row * units, np.nan)[None]
        plain = stats.multivariate_normal.logpdf(row[seen], None, matrix[np.ix_(seen, seen)])
        assert_allclose(scipy_density(emission, x), plain - np.log(units)[seen].sum())


@pytest.mark.parametrize("mean", [0.5, 900.0, 1100.0, 1e7, 1e13])
@pytest.mark.parametrize("dispersion", [0.0, 1e-30, 1e-12, 1e-4, 0.01, 2.0, 1e6])
def test_counts_keep_their_digits(mean, dispersion):
    deviation = np.sqrt(mean + min(dispersion, 1) * mean**2)
    counts = np.round(np.maximum([0, mean - deviation, mean, mean + 3 * deviation], 0))
    expected = []
    for x, m in zip(map(exact, counts), itertools.repeat(exact(mean))):
        if dispersion:
            r = 1 / exact(dispersion)
            choices = lgamma(x + r) - lgamma(r) - lgamma(x + 1)
            expected.append(choices + r * (r / (r + m)).ln() + x * (m / (r + m)).ln())
        else:
            expected.append(x * m.ln() - m - lgamma(x + 1))
    emission = em.NegativeBinomial([mean], [dispersion]) if dispersion else em.Poisson([mean])
    found = scipy_density(emission, counts[:, None])[:, 0]
    assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("shape", [0.1, 900.0, 1100.0, 1e9])
def test_a_sharp_gamma_keeps_its_digits(shape):
    values, a = shape * np.exp(np.array([-1, 0, 2]) / np.sqrt(shape)), exact(shape)
    expected = [float((a - 1) * x.ln() - x - lgamma(a)) for x in map(exact, values)]
    found = scipy_density(em.Gamma([shape], [1.0]), values[:, None])[:, 0]
    assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("emission", "x"),
    [
        (em.Gaussian([0.0], [1.0]), [[0.1]] * 3),
        (em.Gaussian([[0, 0]], [[1, 1]], "diag"), [[1e9, 1], [1e9, 2], [1e9, 4]]),
        (em.Gaussian([[0, 0]], [np.eye(2)]), [[1, 0.1], [2, 0.2], [4, 0.4]]),
        (em.Gamma([2.0], [1.0]), [[0.3]] * 3),
        (em.Exponential([1.0]), [[0.0]] * 3),
        (em.StudentT([0.0], [1.0], 1.0), [[2.0]] * 9 + [[3.0]]),
    ],
)
def test_a_collapsed_state_has_no_update(emission, x):
    with pytest.raises(referee.NoMaximum):
        referee.em_step(em.Mixture([1.0], emission), x)


def test_a_pooled_variance_survives_one_constant_column_or_state():
    spherical = em.Mixture([1.0], em.Gaussian([[0, 0]], [1.0], "spherical"))
    assert_allclose(referee.em_step(spherical, [[5, -1], [5, 1]])["covariances"], [0.5])
    tied = em.Mixture([0.5, 0.5], em.Gaussian([[0.0], [100.0]], [[1.0]], "tied"))
    assert_allclose(referee.em_step(tied, [-1, 1, 100, 100])["covariances"], [[0.5]])


@pytest.mark.parametrize("name", ["poisson", "bernoulli", "exponential"])
def test_a_family_known_only_by_its_marginals_gets_the_same_density_and_update(name):
    emission = emission_of(name)
    x = rows_of(emission, 200, gaps=0.1)
    gamma, textbook = referee.posterior(sticky(emission), x), referee.read_family(emission)
    assert_allclose(Marginals(emission).log_density(x), textbook.log_density(x), rtol=1e-12)
    found = Marginals(emission).maximize(x, gamma).blocks()
    for block, right in textbook.maximize(x, gamma).blocks().items():
        assert_allclose(found[block], right, rtol=1e-4)


def test_marginals_do_not_stand_in_for_columns_that_may_depend_on_each_other():
    with pytest.raises(ValueError, match="write its textbook form"):
        Marginals(emission_of("multinomial"))


@pytest.mark.parametrize("mean", [0.3, 5.0, 80.0, 1e4])
def test_a_slight_overdispersion_is_found(mean):
    """The engine's root comes from another form of the equation, by another method."""
    model = em.Mixture([1.0], em.NegativeBinomial([mean], [0.1]))
    found = []
    for seed in range(20):
        x = np.random.default_rng(seed).poisson(mean, 300)
        found.append(referee.em_step(model, x)["dispersions"].item())
        assert (found[-1] > 0) == (x.var() > x.mean())
        engines = em.run_em(model, x, max_iter=1).model.emission.dispersions.item()
        assert found[-1] == pytest.approx(engines, rel=1e-7)
    assert any(found)
