"""One update of variational Bayes: each block's prior, plus what q(path) expects of the data."""

from typing import Any

import numpy as np

from emlab.referee import recursions
from emlab.referee.families.gaussian import fill_gaps
from emlab.referee.variational import Hyperparameters, Terms, Variational


def updated(q: Variational, x: Any, lengths: Any = None) -> Hyperparameters:
    """The posterior that maximises the bound, while q(path) stays the best one for `q`."""
    x = np.asarray(x, np.float64).reshape(len(x), -1)
    terms = q.terms(x, lengths)
    gamma, moves = _expected_path(terms)
    starts = gamma[terms.bounds[:-1][np.diff(terms.bounds) > 0]].sum(axis=0)
    counts = {"start": starts, "weights": starts, "transition": moves}
    blocks = {name: q.prior[name] + counts[name] for name in counts if name in q.prior}
    for prefix, name, own in q.parts(x):
        prior = q.prior[prefix + name]
        if name == "probabilities":
            blocks[prefix + name] = prior + gamma.T @ (own == np.arange(prior.shape[1]))
        elif name == "rates":
            events, rows = gamma.T @ np.nan_to_num(own), gamma.T @ ~np.isnan(own)
            blocks[prefix + name] = prior[0] + events, prior[1] + rows
        else:
            blocks[prefix + "means"], blocks[prefix + "covariances"] = _gaussian(
                q, prefix, own, gamma
            )
    return blocks


def visits(q: Variational, x: Any, lengths: Any = None) -> np.ndarray:
    """The rows (K,) that each state is expected to hold."""
    return _expected_path(q.terms(x, lengths))[0].sum(axis=0)


def _expected_path(terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """γ (N, K), and Σξ (K, K)."""
    log_start, log_a, log_b, bounds, _ = terms
    past, steps = recursions.forward(log_start, log_a, log_b, bounds)
    log_beta = recursions.backward(log_a, log_b, steps, bounds)
    future, weights = log_b - steps[:, None] + log_beta, np.ones(len(bounds) - 1)
    moves = recursions.count_transitions(log_a, past, future, bounds, weights)
    return np.exp(past + log_beta), moves[0]


def _gaussian(q: Variational, prefix: str, x: np.ndarray, gamma: np.ndarray) -> tuple[Any, Any]:
    """(m, β) and (S, ν)."""
    count, size = gamma.shape[1], x.shape[1]
    means, beta, rows = np.zeros((3, count, size))
    scatters = np.zeros((count, size, size))
    for k, group, posterior, prior in q.normal_wisharts(prefix):
        held = ~np.isnan(x[:, group]).all(axis=1)
        weights = gamma[held, k]
        values, doubt = fill_gaps(x[held][:, group], weights, posterior.mean, posterior.covariance)
        total = prior.beta + weights.sum()
        mean = (prior.beta * prior.mean + weights @ values) / total
        residuals, shift = values - mean, prior.mean - mean
        scatter = (weights * residuals.T) @ residuals + prior.beta * np.outer(shift, shift)
        scatters[k][np.ix_(group, group)] = scatter + doubt
        means[k, group], beta[k, group], rows[k, group] = mean, total, weights.sum()

    variances = scatters.diagonal(0, 1, 2)
    scatter, dof = {
        "full": (scatters, rows[:, :1, None]),
        "tied": (scatters.sum(axis=0), rows[:, :1].sum(keepdims=True)),
        "diag": (variances, rows),
        "spherical": (variances.mean(axis=1), rows.mean(axis=1)),
    }[q.covariance_types[prefix]]
    prior_scatter, prior_dof = q.prior[prefix + "covariances"]
    prior_dof = np.reshape(prior_dof, np.shape(prior_dof) + (1,) * (dof.ndim - np.ndim(prior_dof)))
    return (means, beta), (prior_scatter + scatter, prior_dof + dof)
