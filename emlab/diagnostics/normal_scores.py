"""The standard normal distribution function and its inverse, eight values at a time.

SciPy's take several times as long as the filter that residuals begin with. Both rest on Mills'
ratio R(z) = P(Z > z) / φ(z). It is smooth enough for one polynomial to cover all z ≥ 0, and the
polynomials here are fitted to SciPy's functions on first use.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from emlab.compute.arrays import Floats
from emlab.compute.elementary import exp, log
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Vector, load, maximum, minimum, splat, store, where

RAREST = 1e-300  # A tail that underflows has a score of ±37, not of infinity.

_FARTHEST = 37.5  # A tail beyond this is taken to be zero.
_BEND = 4.0  # R's polynomial is in (z − _BEND) / (z + _BEND), which runs from −1 to 1.
_LOW, _HIGH = math.log(math.log(2)), math.log(-math.log(RAREST))  # The range of log(−log p).
_LOG_PEAK = -0.5 * math.log(2 * math.pi)


def normal_cdf(z: Floats) -> Floats:
    """P(Z ≤ z), to about thirteen digits even where it is tiny. z may not be NaN."""
    return _applied(_cdf, z, _polynomials()[0])


def upper_score(tails: Floats) -> Floats:
    """The z ≥ 0 for which P(Z > z) is each of these probabilities, which are at most a half."""
    return _applied(_inverse, tails, *_polynomials())


def _applied(function: Callable[..., None], values: Floats, *polynomials: Any) -> Floats:
    """A kernel's results. It works in place, on a whole number of vectors."""
    padded = np.empty((1, values.size + -values.size % LANES))
    out = padded[0, : values.size].reshape(values.shape)
    out[...], padded[0, values.size :] = values, 0.0
    function(*polynomials, padded)
    return out


@cache
def _polynomials() -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The coefficients of (1 + z) R(z), and of a first guess at z / √(−log p); lowest first."""

    def ratio(t: Any) -> Any:
        z = _BEND * (1 + t) / (1 - t)
        return (1 + z) * special.erfcx(z / math.sqrt(2)) * math.sqrt(math.pi / 2)

    def guess(t: Any) -> Any:
        minus_log = np.exp(_LOW + (_HIGH - _LOW) * (t + 1) / 2)
        return -special.ndtri_exp(-minus_log) / np.sqrt(minus_log)

    of_ratio = chebyshev.cheb2poly(chebyshev.chebinterpolate(ratio, 21))
    of_guess = chebyshev.cheb2poly(chebyshev.chebinterpolate(guess, 13))
    return tuple(of_ratio.tolist()), tuple(of_guess.tolist())


@inline
def _polynomial(coefficients: tuple[float, ...], t: Vector) -> Vector:
    """Of an even number of coefficients. The even and the odd powers are summed side by side."""
    square, even, odd = t * t, splat(0.0), splat(0.0)
    for i in range(len(coefficients) - 2, -1, -2):
        even, odd = even * square + coefficients[i], odd * square + coefficients[i + 1]
    return even + t * odd


@inline
def _mills(ratio: tuple[float, ...], z: Vector) -> Vector:
    return _polynomial(ratio, (z - _BEND) / (z + _BEND)) / (1.0 + z)


@kernel
def _cdf(ratio: tuple[float, ...], values: Floats) -> None:
    for c in range(0, values.shape[1], LANES):
        z = load(values, 0, c)
        size = minimum(maximum(z, 0.0 - z), _FARTHEST)
        tail = where(
            size < _FARTHEST, _mills(ratio, size) * exp(_LOG_PEAK - 0.5 * size * size), 0.0
        )
        store(values, 0, c, where(z > 0.0, 1.0 - tail, tail))


@kernel
def _inverse(ratio: tuple[float, ...], guess: tuple[float, ...], values: Floats) -> None:
    """One step of Halley's method on the tail's logarithm triples the first guess's digits."""
    for c in range(0, values.shape[1], LANES):
        log_tail = log(minimum(maximum(load(values, 0, c), RAREST), 0.5))
        u = log(0.0 - log_tail)
        z = _polynomial(guess, (2.0 * u - (_HIGH + _LOW)) * (1 / (_HIGH - _LOW))) * exp(0.5 * u)
        mills = _mills(ratio, z)
        excess = log(mills) + _LOG_PEAK - 0.5 * z * z - log_tail
        store(values, 0, c, z + excess * mills / (1.0 + 0.5 * excess * (1.0 - z * mills)))
