"""Drawing state paths, from the chain and from its posterior."""

import math

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import inline, kernel


@inline
def _pick(cumulative: Floats, uniform: float) -> int:
    """The first index whose cumulative weight exceeds that share of the total."""
    threshold, index = uniform * cumulative[-1], 0
    for k in range(len(cumulative) - 1):
        index += cumulative[k] <= threshold
    return index


@kernel
def _walk(start: Floats, transition: Floats, offsets: Ints, uniform: Floats, path: Ints) -> None:
    for s in range(len(offsets) - 1):
        for t in range(offsets[s], offsets[s + 1]):
            path[t] = _pick(start if t == offsets[s] else transition[path[t - 1]], uniform[t])


@kernel
def _walk_back(
    log_alpha: Floats, log_into: Floats, offsets: Ints, uniform: Floats, work: Floats, path: Ints
) -> None:
    for s in range(len(offsets) - 1):
        for t in range(offsets[s + 1] - 1, offsets[s] - 1, -1):
            peak, mass = -math.inf, 0.0
            for i in range(len(work)):
                onward = log_into[path[t + 1], i] if t + 1 < offsets[s + 1] else 0.0
                work[i] = log_alpha[t, i] + onward
                peak = max(peak, work[i])
            for i in range(len(work)):
                mass += math.exp(work[i] - peak)
                work[i] = mass
            path[t] = _pick(work, uniform[t])


def sample_chain(
    start: Floats, transition: Floats, offsets: Ints, rng: np.random.Generator
) -> Ints:
    """Paths of the Markov chain, end to end, (N,)."""
    path = np.empty(offsets[-1], np.int64)
    _walk(start.cumsum(), transition.cumsum(axis=1), offsets, rng.random(len(path)), path)
    return path


def sample_posterior(lattice: Lattice, count: int, rng: np.random.Generator) -> Ints:
    """Paths drawn from P(path | O) by forward filtering and backward sampling, (count, N)."""
    log_alpha, log_into = lattice.log_filtered, lattice.log_transition.T.copy()
    paths, work = np.empty((count, len(log_alpha)), np.int64), np.empty(len(log_into))
    for path in paths:
        _walk_back(log_alpha, log_into, lattice.offsets, rng.random(len(path)), work, path)
    return paths
