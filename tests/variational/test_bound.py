"""The bound: against the referee's, closed forms, and the probability of the data itself."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats
from sklearn.mixture import BayesianGaussianMixture

import emlab as em
from emlab.driver.run import Run
from emlab.referee.variational import Variational
from emlab.variational.posterior import Posterior
from emlab.variational.priors import default_prior
from emlab.variational.problem import VariationalProblem

TYPES = ("full", "diag", "spherical", "tied")
LENGTHS = [70, 1, 49, 60]


def emission_of(case, rng):
    if case in TYPES:
        return em.Gaussian.draw(rng, 3, 2, 2.0, case)
    if case == "independent":
        return em.Independent.draw(rng, 3, 3, 3.0)
    if case == "poisson":
        return em.Poisson.draw(rng, 3, 2, 2.0)
    return em.Categorical.draw(rng, 3, 1, 2.0)


@pytest.mark.parametrize("is_chain", [True, False])
@pytest.mark.parametrize("case", [*TYPES, "poisson", "categorical", "independent"])
def test_the_bound_is_the_referees_and_rises_to_a_maximum(case, is_chain):
    rng = np.random.default_rng(3)
    emission, even = emission_of(case, rng), np.full(3, 1 / 3)
    truth = (
        em.HMM(even, 0.7 * np.eye(3) + 0.1, emission) if is_chain else em.Mixture(even, emission)
    )
    x, states = truth.sample(sum(LENGTHS), 1)
    x = np.where(rng.random(x.shape) < 0.15, np.nan, x.astype(float))
    x[20:24] = np.nan
    lengths = LENGTHS if is_chain else None
    weights = rng.uniform(0.5, 2, len(LENGTHS) if is_chain else len(x))
    known = np.where(rng.random(len(x)) < 0.2, states, -1)
    data = truth.prepare(x, lengths, weights, known)
    prior = Posterior.of(truth, default_prior(truth, data))
    problem = VariationalProblem.of(data, prior)

    def referee(posterior):
        return Variational.of_emlab(posterior, prior).elbo(x, lengths, weights, known)

    plain = Run(problem, problem.first_posterior(truth)).advance(10, None)
    assert np.diff(plain.objective).min() > 0
    assert plain.point.objective == pytest.approx(referee(plain.point.model), abs=1e-8)

    run = Run(problem, plain.point.model, accelerate=True).advance(500, 1e-9)
    assert run.stop_reason == "converged"
    assert np.diff(run.objective).min() > -1e-9
    # The referee sees no slope in any weight, so each update is the one that the bound asks for.
    best, top = run.point.model, referee(run.point.model)
    for index, part in enumerate(best.parts):
        for name, factor in product(part.weights, (0.99, 1.01)):
            moved = [own.weights for own in best.parts]
            moved[index] = part.weights | {name: part.weights[name] * factor}
            assert referee(best.centred_on(best.model, moved)) < top


def test_with_one_state_the_bound_is_the_probability_of_the_data():
    """The chain rule over the rows, each of which has a Student or a negative binomial density."""
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=(25, 2)) @ [[1, 0.5], [0, 2]], rng.poisson(4, 25)
    mean, beta, scatter, dof, expected = np.ones(2), 0.5, 2 * np.eye(2), 3.0, 0.0
    prior = {"means": (mean, beta), "covariances": (scatter, dof)}
    for row in x:
        shape = scatter * (beta + 1) / beta / (dof - 1)
        expected += stats.multivariate_t(mean, shape, dof - 1).logpdf(row)
        scatter = scatter + beta / (beta + 1) * np.outer(row - mean, row - mean)
        mean, beta, dof = (beta * mean + row) / (beta + 1), beta + 1, dof + 1
    fit = em.fit_hmm(x, 1, method="variational", prior=prior)
    assert fit.elbo == pytest.approx(expected, abs=1e-9)

    shapes, rates = 2 + counts.cumsum() - counts, 0.5 + np.arange(25)
    expected = stats.nbinom(shapes, rates / (rates + 1)).logpmf(counts).sum()
    fit = em.fit_mixture(counts, 1, "poisson", method="variational", prior={"rates": (2, 0.5)})
    assert fit.elbo == pytest.approx(expected, abs=1e-9)


def test_the_bound_lies_under_the_sum_over_all_paths():
    x = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1])

    def log_polya(counts):
        return (special.betaln(*(counts + 0.5).T) - special.betaln(0.5, 0.5)).sum()

    terms = []
    for path in map(np.array, product((0, 1), repeat=len(x))):
        pairs = [np.bincount(2 * a + b, minlength=4) for a, b in ((path[:-1], path[1:]), (path, x))]
        terms.append(np.log(0.5) + log_polya(np.reshape(pairs, (4, 2))))
    fit = em.fit_hmm(x, 2, "categorical", method="variational", prior=0.5)
    assert max(terms) - 1e-9 < fit.elbo < special.logsumexp(terms)


def test_huge_counts_do_not_round_the_bound():
    x = np.random.default_rng(0).poisson(np.repeat([1e9, 2e9], 300))
    fit = em.fit_hmm(x, 2, "poisson", method="variational", n_starts=1, tol=None, max_iter=20)
    assert np.ptp(fit.objective[2:]) < 1e-7


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_the_referee_gives_scikit_learns_bound_with_its_constants(kind):
    rng, (n, d, k) = np.random.default_rng(0), (200, 2, 3)
    x = rng.normal(size=(n, d)) + 3 * rng.integers(2, size=(n, 1))
    scatter = {"full": 2 * np.eye(d), "diag": np.full(d, 2.0), "spherical": 2.0}[kind]
    fitted = BayesianGaussianMixture(
        n_components=k,
        covariance_type=kind,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=0.4,
        mean_precision_prior=0.3,
        degrees_of_freedom_prior=3.0,
        covariance_prior=scatter,
        reg_covar=0,
        tol=1e-10,
        max_iter=5000,
        random_state=0,
    ).fit(x)
    # The normalisers of the prior, of which S / 2 has the determinant 1, and of the density.
    wishart = special.gammaln((3.0 - np.arange(d)) / 2).sum()
    constant = special.gammaln(0.4 * k) - k * special.gammaln(0.4) - k * wishart
    constant += k * d / 2 * np.log(0.3) - n * d / 2 * np.log(2 * np.pi)
    bound = Variational.of_scikit_learn(fitted).elbo(x)
    assert bound == pytest.approx(fitted.lower_bound_ + constant, abs=1e-7)


def test_scikit_learns_tied_update_stops_short_of_the_best_bound():
    """It gives the shared covariance only one state's share of the rows as its weight."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2)) + 6 * rng.integers(2, size=(200, 1))
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "random_state": 0}
    fitted = BayesianGaussianMixture(n_components=2, covariance_type="tied", **options).fit(x)
    theirs = Variational.of_scikit_learn(fitted)
    fit = em.fit_mixture(x, 2, covariance_type="tied", method="variational", prior=theirs.prior)
    assert Variational(fit.posterior.hyperparameters(), theirs.prior, {"": "tied"}).elbo(
        x
    ) == pytest.approx(fit.elbo, abs=1e-8)
    assert fit.elbo - 2 < theirs.elbo(x) < fit.elbo - 0.05
