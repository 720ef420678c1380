"""Bayes' rule on log-densities, with one observation a column."""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.elementary import exp, log
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, maximum, splat, store, where

LOWEST = -np.finfo(np.float64).max
_NEGLIGIBLE = -690.0  # Below this a share is zero, which keeps subnormal numbers out.


@kernel
def responsibilities(log_weights: Floats, b: Floats, weight: Floats, log_total: Floats) -> None:
    """Bayes' rule for G mixtures of M components, with log_weights (G, M).

    `b` (G M, n) comes as log-densities and leaves as posteriors times weight (G, n).
    `log_total` (G, n) gets each mixture's log-density.
    """
    groups, size = log_weights.shape
    for g in range(groups):
        for c in range(0, b.shape[1], LANES):
            peak, mass = splat(LOWEST), splat(1e-300)
            for m in range(size):
                peak = maximum(load(b, g * size + m, c), peak)
            best = splat(LOWEST)
            for m in range(size):  # The shift comes first, or an outlier rounds the weights away.
                joint = (load(b, g * size + m, c) - peak) + log_weights[g, m]
                store(b, g * size + m, c, joint)
                best = maximum(joint, best)
            for m in range(size):
                relative = load(b, g * size + m, c) - best
                share = where(relative > _NEGLIGIBLE, exp(maximum(relative, _NEGLIGIBLE)), 0.0)
                store(b, g * size + m, c, share)
                mass += share
            factor = where(mass > 0.5, load(weight, g, c) / mass, 0.0)
            for m in range(size):
                store(b, g * size + m, c, load(b, g * size + m, c) * factor)
            store(log_total, g, c, where(mass > 0.5, log(mass) + best + peak, -np.inf))
