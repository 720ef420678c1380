"""log Γ and ψ to sixty digits, for values at which SciPy's densities cancel."""

from decimal import Decimal, localcontext
from functools import cache

import pytest

_SERIES = [(1, 12), (-1, 360), (1, 1260), (-1, 1680), (1, 1188), (-691, 360360)]
_TWO_PI = Decimal("6.283185307179586476925286766559005768394338798750211641949889")


@pytest.fixture(autouse=True)
def sixty_digits():
    with localcontext(prec=60):
        yield


def exact(value):
    return Decimal(float(value))


@cache
def lgamma(a):
    rising = Decimal(1)
    for _ in range(100):
        rising, a = rising * a, a + 1
    series = sum(Decimal(p) / q / a ** (2 * i + 1) for i, (p, q) in enumerate(_SERIES))
    return (a - Decimal("0.5")) * a.ln() - a + series + (_TWO_PI.sqrt() / rising).ln()


def digamma(a):
    step = a * Decimal("1e-20")
    return (lgamma(a + step) - lgamma(a - step)) / (2 * step)
