"""Models and data for the engine's tests, and the assertions that they share."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

import emlab as em
from emlab import referee
from emlab.models import model_from_dict

COVARIANCE_TYPES = ["full", "diag", "spherical", "tied"]
FAMILIES = ["categorical", "poisson", *COVARIANCE_TYPES]


def random_emission(rng, family, k, d=2):
    """Overlapping states with nothing symmetric about them."""
    if family == "categorical":
        return em.Categorical(rng.dirichlet(np.full(d + 2, 2.0), k))
    if family == "poisson":
        return em.Poisson(rng.uniform(1, 9, (k, d)))
    factors = rng.normal(size=(k, d, d)) / np.sqrt(d)
    full = factors @ factors.swapaxes(1, 2) + 0.4 * np.eye(d)
    variances = full.diagonal(0, 1, 2)
    forms = {"full": full, "diag": variances, "spherical": variances[:, 0], "tied": full[0]}
    return em.Gaussian(rng.normal(0, 2 / np.sqrt(d), (k, d)), forms[family], family)


def random_transition(rng, structure, k):
    odds, (i, j) = rng.uniform(0.1, 1, (k, k)), np.indices((k, k))
    following = j == (i + 1) % k
    odds *= {
        "dense": 1.0,
        "sticky": np.where(i == j, 1.0, 0.05),
        "slow": np.where(i == j, 1.0, 1e-5),
        "tiny": np.where(i == j, 1.0, 1e-200),
        "sparse": following | (rng.random((k, k)) < 0.3),
        "banded": abs(i - j) <= 1,
        "left_to_right": (i == j) + 1e-3 * (j == i + 1),
        "periodic": following,
        "identity": i == j,
    }[structure]
    return odds / odds.sum(axis=1, keepdims=True)


STRUCTURES = [
    *("dense", "sticky", "slow", "tiny", "sparse"),
    *("banded", "left_to_right", "periodic", "identity"),
]


def random_model(seed, family="diag", k=3, d=2, structure="dense"):
    """An HMM with that structure of transitions, or with structure="mixture" a mixture."""
    rng = np.random.default_rng(seed)
    emission, start = random_emission(rng, family, k, d), rng.dirichlet(np.full(k, 4.0))
    if structure == "mixture":
        return em.Mixture(start, emission)
    start = np.eye(k)[0] if structure == "left_to_right" else start
    return em.HMM(start, random_transition(rng, structure, k), emission)


def fit_default(x, k, family, structure="dense", **options):
    """The default fit of a model like random_model's."""
    if family in COVARIANCE_TYPES:
        family, options = "gaussian", {"covariance_type": family, **options}
    return (em.fit_mixture if structure == "mixture" else em.fit_hmm)(x, k, family, **options)


def split(x, lengths):
    return np.split(x, np.cumsum(lengths)[:-1])


def with_gaps(x, share, seed=0):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def one_step(model, x, lengths=None, **options):
    return em.run_em(model, x, lengths, max_iter=1, tol=None, **options).model


def referee_step(model, x, lengths=None, **options):
    """The model after the referee's update."""
    blocks = referee.lattice_of(model, x, lengths, **options).updated().blocks()
    return model.with_parameters(blocks)


def referee_estimate(emission, x, gamma):
    """The emission's blocks as the referee fits them, with gamma (N, K) as weights."""
    rows = np.array(x, float).reshape(len(x), -1)
    return referee.read_family(emission).maximize(rows, gamma).blocks()


def assert_parameters(model, expected, tolerance=1e-10):
    """`expected` is a model, or a dict with at least the model's blocks."""
    blocks = expected if isinstance(expected, dict) else expected.parameters()
    for name, block in model.parameters().items():
        assert_allclose(block, blocks[name], tolerance, tolerance, equal_nan=False, err_msg=name)


def assert_never_falls(trace):
    assert np.isfinite(trace).all()
    assert np.diff(trace).min(initial=0) >= -1e-9 * (100 + abs(trace).max())


def assert_sound(fit, x, lengths=None):
    """The trace never falls, and the model passes its own checks and scores as reported."""
    assert_never_falls(fit.objective)
    assert fit.stop_reason in ("converged", "max_iter")
    model = model_from_dict(fit.model.to_dict())
    score = model.with_parameters(fit.maximum.dynamics.parameters()).log_likelihood(x, lengths)
    assert_allclose(score, fit.log_likelihood, rtol=1e-9, atol=1e-7)
    assert_allclose(np.sum(model.posterior(x, lengths), axis=1), 1.0)


def hasselblad():
    """Days with 0 to 9 death notices: the start, the counts, and how often each was seen."""
    days = np.array([162, 267, 271, 185, 111, 61, 27, 8, 3, 1])
    return em.Mixture([0.3, 0.7], em.Poisson([[1.0], [2.5]])), np.arange(10), days


LINKAGE_COUNTS = (125, 18, 20, 34)


@dataclass(frozen=True)
class Linkage:
    """A user's model: four cells with probabilities 1/2 + θ/4, (1 − θ)/4, (1 − θ)/4 and θ/4."""

    theta: float

    def e_step(self, counts):
        theta = self.theta
        cells = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
        linked = counts[0] * theta / (2 + theta) + counts[3]
        return (linked, counts[1] + counts[2]), np.log(cells) @ counts

    def m_step(self, statistics):
        return type(self)(statistics[0] / sum(statistics))


def assert_same_fit(fit, expected):
    """The same updates, to the same parameters."""
    assert_allclose(fit.history, expected.history, 1e-12)
    assert fit.model.columns == expected.model.columns
    for name, block in expected.model.parameters().items():
        assert_allclose(fit.model.parameters()[name], block, 1e-10, 1e-10, err_msg=name)
