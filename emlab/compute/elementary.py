"""exp and log of a vector, to about two units in the last place. Numba's own are scalar."""

import math

from emlab.compute.jit import inline
from emlab.compute.lanes import Vector, scale_by_exponent, split_exponent, where

_ROUND = 1.5 * 2.0**52  # Adding this rounds to a whole number.
_LN2_HEAD = 0.6931471803691238  # So few bits that its product with an exponent is exact.
_LN2_TAIL = 1.9082149292705877e-10
_E = tuple(1 / math.factorial(n) for n in range(14))


@inline
def exp(x: Vector) -> Vector:
    """e**x for -708 <= x <= 709: 2**n times the series at the remainder, |r| <= log(2) / 2."""
    rounded = x * (1 / math.log(2)) + _ROUND
    n = rounded - _ROUND
    r = x - n * _LN2_HEAD - n * _LN2_TAIL
    r2 = r * r
    # Odd and even terms apart: two short chains of dependent operations instead of a long one.
    even = _E[2] + r2 * (_E[4] + r2 * (_E[6] + r2 * (_E[8] + r2 * (_E[10] + r2 * _E[12]))))
    odd = _E[3] + r2 * (_E[5] + r2 * (_E[7] + r2 * (_E[9] + r2 * _E[11])))
    return scale_by_exponent(1.0 + (r + r2 * (even + r * odd)), rounded)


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
