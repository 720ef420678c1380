from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from tests.examples import one_step


def log_pmf(count, rate):
    return em.Mixture([1], em.Poisson([rate])).log_likelihood([count])


@pytest.mark.parametrize("rate", [1e-300, 0.01, 3.0, 1023.5, 9999.0, 10_001.0])
def test_small_and_middling_counts(rate):
    counts = [0, 1, 2, 170, 171, 1023, 1024, 1025, 10_000]
    found = [log_pmf(count, rate) for count in counts]
    assert_allclose(found, stats.poisson.logpmf(counts, rate), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("rate", [10**6, 10**9, 10**12])
@pytest.mark.parametrize("deviations", [-30, 0, 2])
def test_huge_counts_do_not_cancel(rate, deviations):
    count = rate + int(deviations * rate**0.5)
    with localcontext(prec=60):
        n, mean = Decimal(count), Decimal(rate)
        stirling = n * n.ln() - n + (2 * Decimal(np.pi) * n).ln() / 2 + 1 / (12 * n)
        exact = float(n * mean.ln() - mean - stirling)
    assert log_pmf(count, rate) == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("other", [4.0, 1e6])
def test_a_rate_of_zero_emits_zeros_and_nothing_else(other):
    model = em.Mixture([0.5, 0.5], em.Poisson([[0, 2], [other, 0]]))
    x = [[0, 3], [np.nan, 1], [other, 0], [other, np.nan]]
    assert model.posterior(x).round(12).tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert model.log_likelihood([[1, 1]]) == -np.inf
    assert_allclose(one_step(model, x).emission.rates, [[0, 2], [other, 0]], rtol=1e-12)


def test_a_negative_rate_is_refused():
    with pytest.raises(ValueError, match=r"^rates\[1, 0\] is -2"):
        em.Poisson([[1], [-2]])
