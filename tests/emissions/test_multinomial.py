import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import emlab as em
from tests.emissions.cases import log_density
from tests.emissions.exact import exact, lgamma, sixty_digits  # noqa: F401
from tests.examples import one_step

P = [0.125, 0.375, 0.5]
MODEL = em.Mixture([1.0], em.Multinomial([P], 6))


def test_many_trials_do_not_cancel():
    x = np.random.default_rng(0).multinomial(10**12, P, 3)
    expected = [
        lgamma(exact(10**12 + 1))
        + sum(exact(v) * exact(p).ln() - lgamma(exact(v + 1)) for v, p in zip(row, P, strict=True))
        for row in x
    ]
    found = log_density(em.Multinomial([P], 10**12), x)[:, 0]
    assert_allclose(found, np.array(expected, float), rtol=1e-13)


def test_unseen_trials_are_shared_among_the_missing_columns():
    model = one_step(MODEL, np.array([[np.nan, np.nan, 2], [np.nan] * 3]))
    assert_allclose(model.emission.probabilities, [[1 / 6, 3 / 6, 2 / 6]])


@pytest.mark.parametrize("last", [[3, 3, 0], [np.nan, np.nan, 1]])
def test_zero_probabilities(last):
    found = log_density(em.Multinomial([[0, 0, 1]], 6), np.array([[0, 0, 6], last]))
    assert_array_equal(found[:, 0], [0, -np.inf])


def test_totals_that_vary_are_taken_as_given():
    x = np.array([[1, 2, 3], [0, 0, 0], [10, 0, 4], [np.nan] * 3])
    model = em.fit_supervised(x, [0] * 4, "multinomial")
    assert model.emission.totals_vary
    assert_allclose(model.emission.probabilities, [[11 / 20, 2 / 20, 7 / 20]])
    expected = stats.multinomial.logpmf(x[[0, 2]], [6, 14], [0.55, 0.1, 0.35]).sum()
    assert_allclose(model.log_likelihood(x), expected)
    with pytest.raises(ValueError, match=r"x\[0, 1\] is nan; .* NaN for the whole row"):
        model.log_likelihood(np.array([[1, np.nan, 3]]))


@pytest.mark.parametrize("row", [[1, 2, 2], [1, 2, 4], [np.nan, 3, 4]])
def test_a_wrong_total_is_refused(row):
    with pytest.raises(ValueError, match=r"x\[1, .*adds up to \d but n_trials is 6"):
        MODEL.log_likelihood(np.array([[2, 2, 2], row]))


@pytest.mark.parametrize("n_trials", [0, 2.5, None, "6", [6, 7], np.nan])
def test_bad_n_trials_is_refused(n_trials):
    with pytest.raises(ValueError, match=r"^n_trials is"):
        em.Multinomial([P], n_trials)


def test_a_column_of_symbols_is_sent_to_categorical():
    with pytest.raises(ValueError, match="needs a categorical emission"):
        em.fit_hmm(np.array([0, 2, 1]), 2, "multinomial")
