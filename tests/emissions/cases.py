"""An example of every family, and its density by SciPy alone."""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import emlab as em
from emlab.emissions import families, family

# Every family with its default options, so that a new one is tested unasked; then variants.
CASES = {name: (name, {}) for name in families()} | {
    "few trials": ("multinomial", {"n_trials": 4}),
    "mixture of counts": ("mixture", {"n_components": 3, "components": "poisson"}),
    "mixture, tied": ("mixture", {"covariance_type": "tied"}),
    "nested": (
        "independent",
        {"parts": ["gamma", {"emission": "mixture", "n_features": 2, "components": "independent"}]},
    ),
}


def emission_of(case, k=2, separation=2.0, seed=0):
    name, options = CASES[case]
    cls = family(name)
    rng = np.random.default_rng(seed)
    return cls.draw(rng, k, cls.fixed_features or 3, separation, **options)


def sticky(emission):
    k = emission.n_states
    return em.HMM(np.full(k, 1 / k), 0.8 * np.eye(k) + 0.2 / k, emission)


def rows_of(emission, n, gaps=0.0, seed=1):
    """(n, D) floats from the emission, with this share missing."""
    x = sticky(emission).sample(n, seed)[0].reshape(n, -1).astype(float)
    return np.where(np.random.default_rng(seed).random(x.shape) < gaps, np.nan, x)


def log_density(emission, x):
    """emlab's own, (N, K)."""
    return sticky(emission).observe(x).log_density(emission)


def scipy_density(e, x):
    """(N, K), marginalising NaN."""
    if e.name in _JOINT:
        return _JOINT[e.name](e, x)
    return np.where(np.isnan(x)[:, None], 0.0, _COLUMNS[e.name](e, x[:, None])).sum(axis=2)


def _negative_binomial(e, x):
    size = 1 / np.where(e.dispersions > 0, e.dispersions, 1.0)
    wide = stats.nbinom.logpmf(x, size, size / (size + e.means))
    return np.where(e.dispersions > 0, wide, stats.poisson.logpmf(x, e.means))


def _gaussian(e, x):
    out, seen = np.zeros((len(x), e.n_states)), ~np.isnan(x)
    for own in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == own).all(axis=1)
        for k, matrix in enumerate(e.matrices()):
            normal = stats.multivariate_normal(e.means[k, own], matrix[np.ix_(own, own)])
            out[rows, k] = normal.logpdf(x[rows][:, own])
    return out


def _multinomial(e, x):
    """Sums over every way of filling a row's gaps."""
    filled, owners = [], []
    for t, row in enumerate(x):
        holes, left = np.isnan(row), int(e.n_trials - np.nansum(row))
        for counts in itertools.product(range(left + 1), repeat=max(holes.sum() - 1, 0)):
            if sum(counts) <= left:
                filled.append(row.copy())
                filled[-1][holes] = [*counts, left - sum(counts)][: holes.sum()]
                owners.append(t)
    each = stats.multinomial.logpmf(np.array(filled)[:, None], e.n_trials, e.probabilities)
    return np.logaddexp.reduceat(each, np.searchsorted(owners, np.arange(len(x))))


def _mixture(e, x):
    inner = scipy_density(e.components, x).reshape(len(x), *e.mixing.shape)
    return logsumexp(inner, axis=2, b=e.mixing)


def _independent(e, x):
    columns = np.split(x, np.cumsum([part.n_features for part in e.parts])[:-1], axis=1)
    return sum(map(scipy_density, e.parts, columns))


def _categorical(e, x):
    return np.where(np.isnan(x), 0.0, np.log(e.probabilities.T)[np.nan_to_num(x[:, 0]).astype(int)])


_COLUMNS = {
    "bernoulli": lambda e, x: stats.bernoulli.logpmf(x, e.probabilities),
    "exponential": lambda e, x: stats.expon.logpdf(x, scale=1 / e.rates),
    "gamma": lambda e, x: stats.gamma.logpdf(x, e.shapes, scale=1 / e.rates),
    "negative_binomial": _negative_binomial,
    "poisson": lambda e, x: stats.poisson.logpmf(x, e.rates),
    "student_t": lambda e, x: stats.t.logpdf(x, e.dof[:, None], e.means, e.scales),
}
_JOINT = {
    "categorical": _categorical,
    "gaussian": _gaussian,
    "independent": _independent,
    "mixture": _mixture,
    "multinomial": _multinomial,
}
