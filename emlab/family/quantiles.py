"""Quantiles of distributions that have only a distribution function, many at a time.

The quantile is the smallest x at which cdf(x) reaches q. It is known to lie from `low` to `high`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats

Function = Callable[[Floats], Floats]

_MAX_STEPS = 256


def whole_quantile(cdf: Function, low: Floats, high: Floats, q: Any) -> Floats:
    """Among whole numbers, by bisection."""
    short = low - 1  # Here the distribution function is still below q.
    for _ in range(_MAX_STEPS):
        middle = np.ceil((short + high) / 2)
        if ((middle == short) | (middle == high)).all():
            break
        reached = cdf(middle) >= q
        short, high = np.where(reached, short, middle), np.where(reached, middle, high)
    return high


def continuous_quantile(cdf: Function, pdf: Function, low: Floats, high: Floats, q: Any) -> Floats:
    """By Newton's method. A step that leaves the bracket, or is slow, gives way to bisection."""
    x = (low + high) / 2
    last_step = earlier_step = high - low
    rounding = 1e-14 * np.minimum(q, 1 - q) + 4e-16 * q
    with np.errstate(all="ignore"):  # Between states that are far apart, the density is zero.
        for _ in range(_MAX_STEPS):
            excess = cdf(x) - q
            low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
            step = excess / pdf(x)
            newton = (x - step).clip(low, high)
            is_useful = (abs(step) < earlier_step / 2) & (newton != x)
            new = np.where(is_useful, newton, (low + high) / 2)
            is_settled = (abs(excess) <= rounding) | (new == x) | ((x - step == x) & (step != 0))
            if is_settled.all():
                break
            earlier_step, last_step = last_step, abs(new - x)
            x = np.where(is_settled, x, new)
    return x


def mixture_quantile(
    cdf: Function, pdf: Function | None, bounds: Floats, q: Any, atoms: tuple[float, ...] = ()
) -> Floats:
    """A mixture's lies between the least and the greatest of its components', `bounds` (..., M).

    A discrete mixture has no `pdf`. A continuous one may have point masses, at its `atoms`.
    """
    low, high = bounds.min(axis=-1), bounds.max(axis=-1)
    if pdf is None:
        return whole_quantile(cdf, low, high, q)
    for atom in atoms:
        at = np.full(low.shape, atom)
        is_in_step = (cdf(np.nextafter(at, -np.inf)) < q) & (q <= cdf(at))
        low, high = np.where(is_in_step, atom, low), np.where(is_in_step, atom, high)
    return continuous_quantile(cdf, pdf, low, high, q)


def blended_quantile(weights: Floats, marginal: Any, q: float) -> Floats:
    """(n,): for mixtures with `weights` (n, M), whose marginal has M components or M for each."""
    bounds = marginal.ppf(q)
    is_by_row = bounds.size > weights.shape[1]

    def mixed(of_components: Function) -> Function:
        def function(x: Floats) -> Floats:
            values = of_components(x.repeat(weights.shape[1]) if is_by_row else x[:, None])
            # NumPy's `sum` is pairwise. A running sum of many terms is too noisy to settle on.
            return (weights * values.reshape(weights.shape)).sum(axis=1)

        return function

    bounds = np.broadcast_to(bounds.reshape(-1, weights.shape[1]), weights.shape)
    pdf = None if hasattr(marginal, "pmf") else mixed(marginal.pdf)
    return mixture_quantile(mixed(marginal.cdf), pdf, bounds, q, getattr(marginal, "atoms", ()))
