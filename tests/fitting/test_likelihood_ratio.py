import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import emlab as em
from tests.fitting.test_summary import COUNTS


def test_a_regular_case_follows_the_chi_squared_distribution():
    x = np.random.default_rng(0).normal(0.1, size=(200, 2))
    start = em.Mixture([1.0], em.Gaussian([[0, 0]], [[1, 1]], "diag"))
    null, free = (em.run_em(start, x, frozen=f) for f in ("emission", "covariances"))
    test = em.likelihood_ratio_test(null, free, 300)
    assert_allclose(test.statistic, 200 * np.square(x.mean(axis=0)).sum())
    assert stats.kstest(test.replicates, stats.chi2(2).cdf).pvalue > 0.01
    expected = stats.chi2(2).sf(test.statistic)
    assert abs(test.p_value - expected) < 3 * np.sqrt(expected / 300)
    assert test.extra_parameters == 2


def test_a_second_state_is_found():
    x, _ = COUNTS.sample(150, seed=0)
    one, two = (em.fit_hmm(x, n, "poisson", n_starts=3) for n in (1, 2))
    found = em.likelihood_ratio_test(one, two, 9, n_starts=3)
    assert found.p_value == 0.1
    assert "a larger n_boot" in repr(found)
    assert found.replicates.min() > -0.01
    assert_array_equal(
        em.likelihood_ratio_test(one, two, 3, n_starts=3).replicates, found.replicates[:3]
    )


def test_a_second_component_that_gains_nothing_is_no_evidence():
    """Counts that vary less than Poisson ones gain nothing, as about half of the replicates do."""
    x = np.random.default_rng(0).binomial(8, 0.5, 100)
    one, two = (em.fit_mixture(x, n, "poisson", n_starts=2) for n in (1, 2))
    test = em.likelihood_ratio_test(one, two, 19, n_starts=2)
    assert test.p_value == 1
    assert 0.2 < np.mean(test.replicates < 0.01) < 0.8


def test_replicates_have_the_covariates_that_only_the_alternative_reads():
    frame = pd.DataFrame({"z": np.random.default_rng(0).normal(size=300)})
    logit = em.Logit("~ z", [[[0, 0], [-1.5, 1.5]], [[-1, 0], [0, 0]]])
    x, _ = em.HMM([0.5, 0.5], logit, em.Poisson([1.0, 9.0])).sample(300, 0, frame)
    null = em.fit_hmm(x, 2, "poisson", n_starts=2)
    driven = em.fit_hmm(em.Data(x, covariates=frame), 2, "poisson", transition="~ z", n_starts=2)
    test = em.likelihood_ratio_test(null, driven, 30, n_starts=2)
    assert test.p_value == 1 / 31
    assert stats.kstest(test.replicates, stats.chi2(2).cdf).pvalue > 0.01


def test_a_mixture_against_a_chain_tests_for_memory():
    x = pd.Series(COUNTS.sample(100, seed=0)[0][:, 0], pd.date_range("2020", periods=100))
    x = x.drop(x.index[[10, 11, 50]])
    fits = [fit(x, 2, "poisson", n_starts=2) for fit in (em.fit_mixture, em.fit_hmm)]
    assert em.likelihood_ratio_test(*fits, 9, n_starts=2).p_value == 0.1


def test_fits_that_cannot_be_compared_are_refused():
    x, _ = COUNTS.sample(50, seed=0)
    one, two = (em.fit_hmm(x, n, "poisson", n_starts=1) for n in (1, 2))
    for fits, message in [
        ((two, one), "simpler fit first"),
        ((one.model, two), "null must be a fit"),
        ((one, em.run_em(COUNTS, x[1:])), "different observations"),
        ((one, em.run_em(COUNTS, x, weights=[2])), "different observations"),
    ]:
        with pytest.raises(ValueError, match=message):
            em.likelihood_ratio_test(*fits)


def test_only_the_fit_that_reads_covariates_needs_them():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["x", "y"])
    line = em.fit_mixture(em.Data(frame, columns="y"), 1, regression="~ x")
    test = em.likelihood_ratio_test(em.fit_mixture(frame["y"], 1), line, 3)
    assert_allclose(test.statistic, -80 * np.log(1 - frame["x"].corr(frame["y"]) ** 2))
