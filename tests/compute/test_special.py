import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from emlab.compute import special
from emlab.compute.lanes import load, store
from emlab.compute.roots import advance, begin
from tests.emissions.exact import digamma, exact, lgamma, sixty_digits  # noqa: F401


@numba.njit
def evaluate(x, out):
    for c in range(0, x.shape[1], 8):
        a, b = load(x, 0, c), load(x, 1, c)
        store(out, 0, c, special.stirling(a))
        store(out, 1, c, special.stirling_slope(a))
        store(out, 2, c, special.log1p(a))
        store(out, 3, c, special.deviance(a, b, a - b))


@numba.njit
def root_of_tanh(root, guess, least, most):
    search = begin(guess, least, most)
    while not search.done:
        search = advance(search, -math.tanh(5 * math.log(search.x / root)))
    return search.x


def test_functions_match_sixty_digit_arithmetic():
    rng = np.random.default_rng(0)
    a = np.r_[np.geomspace(1e-12, 1e8, 60), 9.999, 10.0, 0.4999, 0.5]
    b = a * np.exp(rng.choice([-1, 1], 64) * 10 ** rng.uniform(-9, 1.5, 64))
    found, half = np.empty((4, 64)), exact(0.5)
    evaluate(np.array([a, b]), found)
    expected = [
        [
            lgamma(x) - (x - half) * x.ln() + x - lgamma(half) - exact(2).ln() / 2,
            digamma(x) - x.ln() + half / x,
            (1 + x).ln(),
            x * (x / y).ln() - x + y,
        ]
        for x, y in zip(map(exact, a), map(exact, b), strict=True)
    ]
    expected = np.array(expected, float).T
    assert_allclose(found[:2], expected[:2], rtol=1e-14, atol=5e-15)
    assert_allclose(found[2:], expected[2:], rtol=2e-14)


@pytest.mark.parametrize("guess", [1e-20, 2.0, 3.0, 1e20])
def test_a_root_is_found_across_flat_stretches_or_gives_its_bound(guess):
    assert root_of_tanh(3.0, guess, 1e-30, 1e30) == pytest.approx(3.0, rel=1e-12)
    assert root_of_tanh(3.0, guess, 1e-30, 2.5) == 2.5
    assert root_of_tanh(3.0, guess, 7.0, 1e30) == 7.0
