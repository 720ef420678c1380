"""Negative binomial log-probabilities and M-step, on histograms.

With dispersion α, r = 1 / α, t = (1 + α x) / (1 + α μ) and Stirling's remainder S, the density is
log b(x) = S(x + r) − S(r) − ½ log(1 + α x) − r (t − 1 − log t) + log Poisson(x; μ t),
in which nothing cancels, for large counts or as α goes to zero.
"""

import math

from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Vector, load, maximum, splat, store, total, where
from emlab.compute.roots import advance, begin
from emlab.compute.special import deviance, factorial_rest, log1p, stirling, stirling_slope
from emlab.emissions.negative_binomial.histograms import Histogram
from emlab.family import NO_WEIGHT, Floats, Ints

MAX_DISPERSION = 1e10
POISSON = 1e-140  # Stands in for a dispersion of zero.


@inline
def _stretch(x: Vector, mean: Vector, alpha: float) -> tuple[Vector, Vector, Vector]:
    """t, x − μ t, and t − 1 − log t."""
    shrink = 1 / (1 + alpha * mean)
    t, excess = (1.0 + alpha * x) * shrink, (x - mean) * shrink
    return t, excess, deviance(splat(1.0), t, excess * -alpha)


@inline
def log_probability(x: Vector, mean: Vector, alpha: float, at_zero: Vector) -> Vector:
    """log b(x), given at_zero = S(r). The mean may be one number, or differ between the lanes."""
    r = 1 / alpha
    t, excess, gap = _stretch(x, mean, alpha)
    spread = (stirling(x + r) - at_zero) - 0.5 * log1p(alpha * x) - r * gap
    return spread - (deviance(x, mean * t, excess) + factorial_rest(x))


@inline
def pulls(x: Vector, mean: Vector, alpha: float, at_zero: Vector) -> tuple[Vector, Vector]:
    """Two terms, of which the first less the second is α² ∂ log b(x) / ∂α; at_zero is S'(r)."""
    r = 1 / alpha
    down = 0.5 * alpha * x / (x + r) + (stirling_slope(x + r) - at_zero)
    return _stretch(x, mean, alpha)[2], down


@kernel
def log_probabilities(
    values: Floats, owners: Ints, means: Floats, dispersions: Floats, out: Floats
) -> None:
    """Fill out (K, V) with the log-probability of each value, and zero for NaN."""
    for k in range(len(out)):
        at_zero = splat(0.0)
        for v in range(len(owners)):
            value, d = load(values, 0, LANES * v), owners[v]
            x, mean, alpha = maximum(value, 0.0), means[k, d], max(dispersions[k, d], POISSON)
            if not v or d != owners[v - 1]:
                at_zero = stirling(splat(1 / alpha))
            term = log_probability(x, mean, alpha, at_zero)
            store(out, k, LANES * v, where(value == value, term, 0.0))


@inline
def _entry(values: Floats, weights: Floats, k: int, v: int) -> tuple[Vector, Vector]:
    """Eight values and their weights, with zeros for NaN."""
    x = load(values, 0, LANES * v)
    return maximum(x, 0.0), where(x == x, load(weights, k, LANES * v), 0.0)


@inline
def _end(owners: Ints, order: Ints, first: int, d: int) -> int:
    """Where in `order` the vectors of column d end, given where they begin."""
    while first < len(order) and owners[order[first]] == d:
        first += 1
    return first


@kernel
def _moments(values: Floats, weights: Floats, k: int, own: Ints, mean: float) -> tuple[float, ...]:
    """The weighted sums of 1, x and (x − mean)²."""
    mass = amount = scatter = splat(0.0)
    for i in range(len(own)):
        x, weight = _entry(values, weights, k, own[i])
        mass += weight
        amount += weight * x
        scatter += weight * (x - mean) * (x - mean)
    return total(mass), total(amount), total(scatter)


@kernel
def _pulls(
    values: Floats, weights: Floats, k: int, own: Ints, mean: float, alpha: float
) -> tuple[float, float]:
    """Two positive sums, of which the first less the second is α² ∂Q/∂α."""
    up = down = splat(0.0)
    at_zero = stirling_slope(splat(1 / alpha))
    for i in range(len(own)):
        x, weight = _entry(values, weights, k, own[i])
        own_up, own_down = pulls(x, mean, alpha, at_zero)
        up += weight * own_up
        down += weight * own_down
    return max(total(up), 1e-300), max(total(down), 1e-300)


@kernel
def gradient(
    counts: Histogram,
    order: Ints,
    means: Floats,
    dispersions: Floats,
    out: Floats,
) -> None:
    """Fill out (2, K, D) with ∂Q/∂mean and ∂Q/∂dispersion."""
    values, owners, weights = counts
    first = 0
    for d in range(means.shape[1]):
        own = order[first : _end(owners, order, first, d)]
        first += len(own)
        for k in range(len(means)):
            mean, alpha = means[k, d], max(dispersions[k, d], POISSON)
            mass, amount, _ = _moments(values, weights, k, own, mean)
            up, down = _pulls(values, weights, k, own, mean, alpha)
            out[0, k, d] = (amount / max(mean, 1e-250) - mass) / (1 + alpha * mean)
            out[1, k, d] = (up - down) / alpha**2


@kernel
def update(
    counts: Histogram,
    order: Ints,
    free_mean: bool,
    free_dispersion: bool,
    means: Floats,
    dispersions: Floats,
) -> None:
    """The M-step in place, from a histogram whose vectors `order` sorts by column."""
    values, owners, weights = counts
    first = 0
    for d in range(means.shape[1]):
        own = order[first : _end(owners, order, first, d)]
        first += len(own)
        for k in range(len(means)):
            mass, amount, _ = _moments(values, weights, k, own, 0.0)
            if mass <= NO_WEIGHT:
                continue
            if free_mean:
                means[k, d] = amount / mass
            mean, before = means[k, d], dispersions[k, d]
            if not free_dispersion or mean < NO_WEIGHT:
                continue
            by_moments = (_moments(values, weights, k, own, mean)[2] - amount) / mass / mean**2
            if by_moments <= 0:  # No wider than Poisson counts.
                dispersions[k, d] = 0.0
                continue
            least, most = max(1e-16 / (1 + mean), POISSON), max(before, MAX_DISPERSION)
            search = begin(before if before > 0 else by_moments, least, most)
            while not search.done:
                up, down = _pulls(values, weights, k, own, mean, search.x)
                search = advance(search, math.log(up / down))
            dispersions[k, d] = search.x
