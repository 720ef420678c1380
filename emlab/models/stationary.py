"""A chain that starts from its own stationary distribution."""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.emissions.parameters import normalised

_RARE = 1e-300


def stationary_distribution(transition: Floats) -> Floats:
    """The π (K,) with π A = π, or an error if there are several."""
    if transition.min() == 0:
        from scipy.sparse.csgraph import connected_components

        count, classes = connected_components(transition > 0, connection="strong")
        leaves = ((transition > 0) & (classes[:, None] != classes)).any(axis=1)
        if count - len(set(classes[leaves])) > 1:
            raise ValueError(
                "transition has groups of states that never reach each other, so there is no "
                "single stationary distribution; allow a transition between them"
            )
        closed = ~np.isin(classes, classes[leaves])
        distribution = np.zeros(len(transition))
        distribution[closed] = _eliminate(transition[np.ix_(closed, closed)])
        return distribution
    return _eliminate(transition)


def _eliminate(transition: Floats) -> Floats:
    """Grassmann, Taksar and Heyman's elimination, which never subtracts and so suits tiny entries."""
    reduced, distribution = transition.copy(), np.ones(len(transition))
    for k in range(len(reduced) - 1, 0, -1):
        leaving = max(reduced[k, :k].sum(), _RARE)
        reduced[:k, :k] += reduced[:k, k, None] * (reduced[k, :k] / leaving)
        reduced[:k, k] /= leaving
    for k in range(1, len(reduced)):
        distribution[k] = distribution[:k] @ reduced[:k, k]
        distribution[: k + 1] /= distribution[: k + 1].sum()
    return distribution


def start_gradient(starts: Floats, transition: Floats, distribution: Floats) -> Floats:
    """The gradient (K, K) of Σ starts_i log π_i(A) in A, up to a constant in each row."""
    system = np.eye(len(transition)) - transition + distribution
    pull = np.divide(starts, distribution, out=np.zeros_like(starts), where=distribution > _RARE)
    return np.outer(distribution, np.linalg.lstsq(system, pull)[0])


def maximize_stationary(starts: Floats, counts: Floats, previous: Floats) -> Floats:
    """The A that maximises Σ counts_ij log a_ij + Σ starts_i log π_i(A). Zeros stay zero.

    There is no closed form, so it is climbed in logits, scaled by the information in the counts.
    """
    from scipy.optimize import minimize

    free, totals = previous > 0, counts.sum(axis=1, keepdims=True)
    solve = _eliminate if free.all() else stationary_distribution
    scale = 1 / np.sqrt(counts + starts.sum() * previous + 1e-3)

    def value(transition: Floats, distribution: Floats) -> float:
        logs = np.log(np.maximum(transition, _RARE)), np.log(np.maximum(distribution, _RARE))
        return float((counts * logs[0]).sum() + starts @ logs[1])

    ordinary = np.maximum(normalised(counts, previous), 1e-3 * previous)
    candidates = (previous, normalised(ordinary, previous))
    origin = max(candidates, key=lambda matrix: value(matrix, solve(matrix)))

    def matrix(step: Floats) -> Floats:
        odds = np.maximum(
            origin * np.exp(np.clip(scale * step.reshape(scale.shape), -50, 50)), _RARE
        )
        return normalised(odds * free, previous)

    def loss(step: Floats) -> tuple[float, Floats]:
        transition = matrix(step)
        distribution = solve(transition)
        pull = transition * start_gradient(starts, transition, distribution)
        gradient = counts + pull - transition * (totals + pull.sum(axis=1, keepdims=True))
        return -value(transition, distribution), -(scale * gradient).ravel()

    options = {"ftol": 1e-16, "gtol": 1e-8, "maxiter": 500}
    return matrix(
        minimize(loss, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options).x
    )
