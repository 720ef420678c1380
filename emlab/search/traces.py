"""Softening a guess at the posteriors, so that no state rules out any row."""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.elementary import exp
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, maximum, minimum, store
from emlab.search.views import Views, about_centres


def with_traces(gamma: Floats, views: Views, ordinary: Floats, doubt: float) -> Floats:
    """γ (N, K), in which each state also has a trace of the rows, about `doubt` of its own weight.

    The trace fades with a row's distance from the state's centre, and for rows that are not
    `ordinary` (N, 1). Where states differ by orders of magnitude, even a little of the largest
    values would swamp the smallest state.
    """
    visits, points = np.einsum("tk->k", gamma), views.points
    centres = points @ gamma / (visits + 1e-300)
    nearness = (about_centres(centres).T / (-2 * len(points))) @ views.expanded
    _exponentiate(nearness.reshape(1, -1))
    soft = np.empty(gamma.shape)
    _add(gamma, nearness, doubt * (visits + 1) / len(gamma), ordinary, soft)
    return soft


@kernel
def _exponentiate(x: Floats) -> None:
    """In place on (1, n), with the exponents held between -100 and 0."""
    whole = x.shape[1] // LANES * LANES
    for c in range(0, whole, LANES):
        store(x, 0, c, exp(minimum(maximum(load(x, 0, c), -100.0), 0.0)))
    for c in range(whole, x.shape[1]):
        x[0, c] = np.exp(min(max(x[0, c], -100.0), 0.0))


@kernel
def _add(gamma: Floats, nearness: Floats, shares: Floats, ordinary: Floats, out: Floats) -> None:
    """out = gamma + nearness.T * shares * ordinary. NumPy is slow along a short last axis."""
    for t in range(len(gamma)):
        for k in range(len(shares)):
            out[t, k] = gamma[t, k] + nearness[k, t] * shares[k] * ordinary[t, 0]
