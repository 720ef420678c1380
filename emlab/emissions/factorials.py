"""log x! for counts."""

import math

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.jit import inline, kernel

_TABLE = np.array([math.lgamma(count + 1.0) for count in range(1024)])


@inline
def _stirling_rest(x: float) -> float:
    """log x! − (x log x − x), to rounding error for x beyond the table."""
    return 0.5 * math.log(2 * math.pi * x) + (1 / 12 - 1 / (360 * x * x)) / x


@inline
def log_factorial_rest(x: float) -> float:
    """log x! − (x log x − x), without the cancellation."""
    if x >= len(_TABLE):
        return _stirling_rest(x)
    return _TABLE[int(x)] - x * math.log(max(x, 1.0)) + x


@kernel
def minus_log_factorials(x: Floats, out: Floats) -> None:
    """out (n,) = −Σ_d log x_d! over the observed entries of x (D, n)."""
    for c in range(len(out)):
        out[c] = 0.0
    for d in range(len(x)):
        for c in range(len(out)):
            count = x[d, c]
            if count < len(_TABLE):
                out[c] -= _TABLE[np.uint64(np.int64(count))]
            elif count == count:
                out[c] -= count * (math.log(count) - 1.0) + _stirling_rest(count)
