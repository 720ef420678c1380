"""The posterior of a hidden state with no memory, as in a mixture. Layout as in segments.py."""

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.bayes import LOWEST
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, maximum, splat, store, total, where


@kernel
def weighted_total(values: Floats, weight: Floats) -> float:
    """The sum of weight * values over (1, n), in which a weight of zero cancels even -inf."""
    sums = splat(0.0)
    for c in range(0, values.shape[1], LANES):
        w = load(weight, 0, c)
        sums += where(w > 0.0, w * load(values, 0, c), 0.0)
    return total(sums)


@kernel
def row_totals(values: Floats, out: Floats) -> None:
    """Fill out (K,) with the sums of the rows of (K, n)."""
    for k in range(0, len(out), 2):  # Two at a time, so that neither waits for its own last sum.
        other, first, second = min(k + 1, len(out) - 1), splat(0.0), splat(0.0)
        for c in range(0, values.shape[1], LANES):
            first += load(values, k, c)
            second += load(values, other, c)
        out[k], out[other] = total(first), total(second)


@kernel
def most_probable(log_weights: Floats, b: Floats, states: Floats, scores: Floats) -> None:
    """Fill (1, n) each with the first k that maximises log_weights[k] + b[k], and that maximum."""
    for c in range(0, b.shape[1], LANES):
        peak, best, state = splat(LOWEST), splat(-np.inf), splat(0.0)
        for k in range(len(b)):
            peak = maximum(load(b, k, c), peak)
        for k in range(len(b)):
            joint = (load(b, k, c) - peak) + log_weights[k]
            state = where(joint > best, k, state)
            best = maximum(joint, best)
        store(states, 0, c, state)
        store(scores, 0, c, best + peak)
