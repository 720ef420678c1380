"""The referee on an autoregression, which has no covariates."""

import numpy as np
import pytest
from scipy.stats import norm

import emlab as em
from emlab import referee


def test_lags_alone_need_no_covariates():
    x = np.random.default_rng(0).normal(size=60).cumsum()
    residuals = x[1:] - np.polyval(np.polyfit(x[:-1], x[1:], 1), x[:-1])
    expected = norm.logpdf(residuals, scale=residuals.std()).sum()
    assert referee.log_likelihood(em.fit_hmm(x, 1, lags=1).model, x) == pytest.approx(expected)
