"""Slow, obvious answers in NumPy and SciPy. Nothing here imports emlab.

A model is a flat dict like a config's truth: start and transition, or weights; "emission"; and
that family's parameters. Data is a list of sequences.
"""

import itertools

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, float))


def expectation(probabilities, logs):
    """Σ p log q, with 0 log 0 = 0."""
    return float(probabilities[probabilities > 0] @ logs[probabilities > 0])


def chain(model):
    """(π, A). A mixture is the chain whose rows all equal its weights."""
    if "weights" in model:
        return np.array(model["weights"]), np.array([model["weights"]] * len(model["weights"]))
    return np.array(model["start"]), np.array(model["transition"])


def covariance_matrices(model):
    (k, d), given = np.shape(model["means"]), np.array(model["covariances"])
    kind = model.get("covariance_type", "full")
    if kind in ("diag", "spherical"):
        return np.array([np.eye(d) * variances for variances in given])
    return np.broadcast_to(given, (k, d, d))


def log_densities(model, x):
    """log b_k(o_t), (T, K). Missing coordinates are left out."""
    x = np.array(x, float)
    x = x[:, None] if x.ndim == 1 else x
    out, seen = np.zeros((len(x), len(chain(model)[0]))), ~np.isnan(x)
    for pattern in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == pattern).all(axis=1)
        values = x[rows][:, pattern]
        for k in range(out.shape[1]):
            if model["emission"] == "categorical":
                out[rows, k] = log(model["probabilities"][k])[values[:, 0].astype(int)]
            elif model["emission"] == "poisson":
                rates = np.array(model["rates"][k])[pattern]
                out[rows, k] = stats.poisson.logpmf(values, rates).sum(axis=1)
            else:
                mean = np.array(model["means"][k])[pattern]
                matrix = covariance_matrices(model)[k][np.ix_(pattern, pattern)]
                out[rows, k] = stats.multivariate_normal.logpdf(values, mean, matrix)
    return out


def restricted(log_b, known):
    """The log-densities with every state but the known one ruled out. −1 is unknown."""
    if known is None:
        return log_b
    known = np.array(known)[:, None]
    return np.where((known < 0) | (known == np.arange(log_b.shape[1])), log_b, -np.inf)


class Enumeration:
    """Every quantity of one short sequence, from the list of all K**T hidden paths."""

    def __init__(self, model, x, known=None):
        self.log_start, self.log_transition = map(log, chain(model))
        self.log_b = restricted(log_densities(model, x), known)
        self.length, self.n_states = self.log_b.shape
        self.paths, self.log_joint = self._scores(self.log_start, self.log_b)
        self.log_likelihood = float(logsumexp(self.log_joint))

    def _scores(self, log_first, log_b):
        paths = np.array(list(itertools.product(range(self.n_states), repeat=len(log_b))))
        moves = self.log_transition[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        emitted = log_b[np.arange(len(log_b)), paths].sum(axis=1)
        return paths, log_first[paths[:, 0]] + moves + emitted

    @property
    def log_posterior(self):
        return self.log_joint - self.log_likelihood

    @property
    def posterior(self):
        """The probability of each path."""
        return np.exp(self.log_posterior)

    @property
    def _indicators(self):
        return np.eye(self.n_states)[self.paths]

    @property
    def gamma(self):
        return np.einsum("p,ptk->tk", self.posterior, self._indicators)

    @property
    def xi(self):
        at = self._indicators
        return np.einsum("p,pti,ptj->tij", self.posterior, at[:, :-1], at[:, 1:])

    @property
    def log_alpha(self):
        rows = []
        for t in range(self.length):
            paths, scores = self._scores(self.log_start, self.log_b[: t + 1])
            rows.append([logsumexp(scores[paths[:, -1] == k]) for k in range(self.n_states)])
        return np.array(rows)

    @property
    def log_beta(self):
        rows = [
            [logsumexp(self._scores(row, self.log_b[t:])[1]) for row in self.log_transition]
            for t in range(1, self.length)
        ]
        return np.array([*rows, np.zeros(self.n_states)])

    @property
    def filtered(self):
        log_alpha = self.log_alpha
        return np.exp(log_alpha - logsumexp(log_alpha, axis=1, keepdims=True))

    def index(self, path):
        """A path's place in `paths`."""
        return np.ravel_multi_index(np.transpose(path), (self.n_states,) * self.length)

    def q(self, other):
        """Q(other, self)."""
        return expectation(self.posterior, other.log_joint)

    def h(self, other):
        """H(other, self)."""
        return expectation(self.posterior, other.log_posterior)

    def kl(self, other):
        return self.h(self) - self.h(other)


def forward_backward(model, x, known=None):
    """(log-likelihood, γ, Σ_t ξ) of one sequence, by the textbook recursions."""
    log_start, log_a = map(log, chain(model))
    log_b = restricted(log_densities(model, x), known).astype(np.longdouble)
    alpha, beta, add = np.empty_like(log_b), np.zeros_like(log_b), np.logaddexp.reduce
    alpha[0] = log_start + log_b[0]
    for t in range(1, len(log_b)):
        alpha[t] = add(alpha[t - 1][:, None] + log_a, axis=0) + log_b[t]
    for t in range(len(log_b) - 2, -1, -1):
        beta[t] = add(log_a + log_b[t + 1] + beta[t + 1], axis=1)
    total = add(alpha[-1])
    xi = np.exp(alpha[:-1, :, None] + log_a + (log_b + beta)[1:, None, :] - total)
    return float(total), np.exp(alpha + beta - total).astype(float), xi.sum(axis=0).astype(float)


def log_likelihood(model, sequences):
    return sum(forward_backward(model, x)[0] for x in sequences if len(x))


def baum_welch_step(model, sequences, known=None):
    """The model after one EM update."""
    known = known or [None] * len(sequences)
    parts = [forward_backward(model, x, k) for x, k in zip(sequences, known, strict=True) if len(x)]
    gamma = np.concatenate([part[1] for part in parts])
    new = model | fit_emission(model, np.concatenate(sequences), gamma)
    if "weights" in model:
        return new | {"weights": gamma.mean(axis=0)}
    counts = sum(part[2] for part in parts)
    return new | {
        "start": np.mean([part[1][0] for part in parts], axis=0),
        "transition": counts / counts.sum(axis=1, keepdims=True),
    }


def fit_emission(model, x, gamma):
    """The family's parameters that maximise Q, with γ (N, K) as weights."""
    x = np.array(x, float).reshape(len(x), -1)
    seen, filled = ~np.isnan(x), np.nan_to_num(x)
    if model["emission"] == "categorical":
        counts = gamma.T @ (x == np.arange(len(model["probabilities"][0])))
        return {"probabilities": counts / counts.sum(axis=1, keepdims=True)}
    weight = gamma.T @ seen
    means = gamma.T @ filled / weight
    if model["emission"] == "poisson":
        return {"rates": means}
    kind = model.get("covariance_type", "full")
    if kind in ("diag", "spherical") or x.shape[1] == 1:
        squares = np.einsum("nk,nkd->kd", gamma, seen[:, None] * (filled[:, None] - means) ** 2)
        forms = {
            "diag": squares / weight,
            "spherical": squares.sum(axis=1) / weight.sum(axis=1),
            "full": (squares / weight)[:, :, None],
            "tied": squares.sum(axis=0, keepdims=True) / weight.sum(),
        }
        return {"means": means, "covariances": forms[kind]}
    states = zip(np.array(model["means"]), covariance_matrices(model), gamma.T, strict=True)
    means, matrices = map(np.array, zip(*(_full_moments(x, *s) for s in states), strict=True))
    pooled = np.average(matrices, axis=0, weights=gamma.sum(axis=0))
    return {"means": means, "covariances": matrices if kind == "full" else pooled}


def _full_moments(x, mean, matrix, weights):
    """The weighted mean and covariance, with each gap replaced by its conditional distribution."""
    x, unexplained = x.copy(), np.zeros(matrix.shape)
    for row, weight in zip(x, weights, strict=True):
        if (gap := np.isnan(row)).any():
            slope = matrix[np.ix_(gap, ~gap)] @ np.linalg.inv(matrix[np.ix_(~gap, ~gap)])
            row[gap] = mean[gap] + slope @ (row - mean)[~gap]
            left = matrix[np.ix_(gap, gap)] - slope @ matrix[np.ix_(~gap, gap)]
            unexplained[np.ix_(gap, gap)] += weight * left
    covariance = np.cov(x.T, aweights=weights, bias=True) + unexplained / weights.sum()
    return np.average(x, axis=0, weights=weights), covariance
