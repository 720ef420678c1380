"""exp and log of a vector. Numba's own are scalar."""

import math

from emlab.compute.jit import inline
from emlab.compute.lanes import Vector, scale_by_exponent, split_exponent, where

_ROUND = 1.5 * 2.0**52  # Adding this rounds to a whole number.
_LOG2_E = 1 / math.log(2)
_LN2_HEAD = 0.6931471803691238  # So few bits that its product with an exponent is exact.
_LN2_TAIL = 1.9082149292705877e-10

# The polynomial of degree 9 that meets (2**r - 1) / r at the Chebyshev points of |r| <= 1/2.
_E = (
    0.6931471805599462,
    0.24022650695910075,
    0.05550410866465167,
    0.009618129107618665,
    0.0013333558200794592,
    0.00015403530424776529,
    1.5252672924850737e-05,
    1.3215451633221434e-06,
    1.0205905413765595e-07,
    7.070977866508138e-09,
)


@inline
def exp(x: Vector) -> Vector:
    """e**x for -708 <= x <= 709, as 2**n * 2**r. Its relative error is about that of x itself."""
    rounded = x * _LOG2_E + _ROUND
    r = x * _LOG2_E - (rounded - _ROUND)
    r2 = r * r
    # The even and the odd powers apart: two short chains of dependent operations, not one long one.
    even = 1.0 + r2 * (_E[1] + r2 * (_E[3] + r2 * (_E[5] + r2 * (_E[7] + r2 * _E[9]))))
    odd = _E[0] + r2 * (_E[2] + r2 * (_E[4] + r2 * (_E[6] + r2 * _E[8])))
    return scale_by_exponent(even + r * odd, rounded)


@inline
def log(x: Vector) -> Vector:
    """log(x) for positive normal x = m * 2**n, from log(m) = 2 atanh((m - 1) / (m + 1))."""
    m, exponent = split_exponent(x)
    high = m > math.sqrt(2.0)
    m = where(high, m * 0.5, m)
    n = exponent - where(high, 2.0**52 + 1022, 2.0**52 + 1023)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    s4 = s2 * s2
    even = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    odd = 2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17)))
    return n * _LN2_HEAD + (s * (2.0 + s2 * (even + s2 * odd)) + n * _LN2_TAIL)
