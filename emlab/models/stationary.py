"""A chain that starts from its own stationary distribution."""

from contextlib import suppress
from operator import itemgetter

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.jit import kernel
from emlab.emissions.parameters import normalised

_RARE = 1e-300
_SHRINK = 1e-3  # One step leaves a probability at least this share of itself.
_MAX_STEPS = 200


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
    distribution = np.ones(len(transition))
    _reduce(transition.copy(), distribution)
    return distribution


@kernel
def _reduce(chain: Floats, distribution: Floats) -> None:
    """Grassmann, Taksar and Heyman's elimination. It never subtracts, which suits tiny entries."""
    for k in range(len(chain) - 1, 0, -1):
        leaving = 0.0
        for j in range(k):
            leaving += chain[k, j]
        for i in range(k):
            chain[i, k] /= max(leaving, _RARE)
            for j in range(k):
                chain[i, j] += chain[i, k] * chain[k, j]
    for k in range(1, len(chain)):
        entering = 0.0
        for i in range(k):
            entering += distribution[i] * chain[i, k]
        distribution[k] = entering
        for i in range(k + 1):
            distribution[i] /= 1.0 + entering


def fundamental_matrix(transition: Floats, distribution: Floats) -> Floats:
    """Z (K, K), with which a change dA that keeps the rows' sums moves π by π dA Z."""
    return _inverse(np.eye(len(transition)) - transition + distribution)


def _inverse(matrix: Floats) -> Floats:
    """The pseudo-inverse, by the much cheaper plain one where the matrix is well conditioned."""
    with suppress(np.linalg.LinAlgError):
        inverse = np.asarray(np.linalg.inv(matrix), float)
        if abs(inverse).max() < 1e8 / abs(matrix).max():
            return inverse
    return np.asarray(np.linalg.pinv(matrix), float)


def start_gradient(starts: Floats, distribution: Floats, fundamental: Floats) -> Floats:
    """The gradient (K, K) of Σ starts_i log π_i(A) in A, up to a constant in each row."""
    pull = np.divide(starts, distribution, out=np.zeros_like(starts), where=distribution > _RARE)
    return np.outer(distribution, fundamental @ pull)


def maximize_stationary(starts: Floats, counts: Floats, previous: Floats) -> Floats:
    """The A that maximises Σ counts_ij log a_ij + Σ starts_i log π_i(A). Zeros stay zero.

    There is no closed form, so it is climbed by Fisher scoring, with steps halved until they gain.
    """
    free = previous > 0
    solve = _eliminate if free.all() else stationary_distribution

    def point(odds: Floats) -> tuple[float, Floats, Floats]:
        transition = normalised(np.maximum(odds, _RARE) * free, previous)
        distribution = solve(transition)
        logs = np.log(np.maximum(transition, _RARE)), np.log(np.maximum(distribution, _RARE))
        return float(np.vdot(counts, logs[0]) + starts @ logs[1]), transition, distribution

    ordinary = np.maximum(normalised(counts, previous), _SHRINK * previous)
    value, transition, distribution = max(point(previous), point(ordinary), key=itemgetter(0))
    for _ in range(_MAX_STEPS):
        step, slope = _scoring_step(starts, counts, transition, distribution)
        while slope > 1e-14 * (1 + abs(value)):
            trial = point(np.maximum(transition + step, _SHRINK * transition))
            if trial[0] > value + 0.25 * slope:
                value, transition, distribution = trial
                break
            step, slope = step / 2, slope / 2
        else:
            break
    return transition


def _scoring_step(
    starts: Floats, counts: Floats, transition: Floats, distribution: Floats
) -> tuple[Floats, float]:
    """The inverse information times the gradient, (K, K), and the gain that the gradient promises.

    The information is that of a multinomial for each row, plus that of one for the starts. The
    second has rank K, so Woodbury's identity leaves only a K × K system.
    """
    fundamental, n_starts = fundamental_matrix(transition, distribution), starts.sum()
    totals = counts.sum(axis=1) + 1e-3 * n_starts * distribution + _RARE

    def by_rows(scaled: Floats) -> Floats:
        """The rows' inverse information times a gradient, given as a_ij times its entries."""
        return (scaled - transition * scaled.sum(axis=1, keepdims=True)) / totals[:, None]

    plain = by_rows(counts + transition * start_gradient(starts, distribution, fundamental))
    weights = distribution**2 / totals
    spread = np.diag(weights @ transition) - (transition.T * weights) @ transition
    root = fundamental * np.sqrt(n_starts / np.maximum(distribution, 1e-100)) * (distribution > 0)
    system = np.eye(len(starts)) + root.T @ spread @ root
    excess = root @ (_inverse(system) @ (distribution @ plain @ root))
    step = plain - by_rows(transition * np.outer(distribution, excess))
    return step, float(np.vdot(plain * totals[:, None], step / np.maximum(transition, _RARE)))
