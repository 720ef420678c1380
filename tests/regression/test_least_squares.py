"""The Gaussian regression's kernels for rows without gaps, on each side of their limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from emlab.emissions.regression import GaussianRegression, unrolled
from emlab.glm import Regressors


def drawn(n_rows, n_columns, n_terms, covariance_type):
    rng, names = np.random.default_rng(0), [f"u{p}" for p in range(1, n_terms)]
    frame = pd.DataFrame(rng.normal(1.0, 1.0, (n_rows, len(names))), columns=names)
    options = {"regression": " + ".join(["~ 1", *names]), "covariance_type": covariance_type}
    emission = GaussianRegression.draw(rng, 2, n_columns, 2.0, **options)
    model = em.HMM([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], emission)
    return model, model.sample(n_rows, rng, frame)[0].reshape(n_rows, -1), frame


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_terms", "is_unrolled"),
    [
        (2101, 1, 1, True),
        (2101, 1, 4, True),
        (2101, 3, 5, True),
        (2601, 3, 5, True),  # One vector beyond a whole number of chunks.
        (2101, 3, 6, False),
        (265, 5, 3, False),
        (601, 1, 4, False),
        (601, 2, 27, False),
    ],
)
def test_an_update_is_weighted_least_squares(
    n_rows, n_columns, n_terms, is_unrolled, covariance_type
):
    model, x, frame = drawn(n_rows, n_columns, n_terms, covariance_type)
    assert bool(unrolled.shape_code(n_columns, n_terms, n_rows)) == is_unrolled
    data, terms = em.Data(x, covariates=frame), np.c_[np.ones(n_rows), frame]
    log_density, gamma = model.log_density(data), model.posterior(data)
    old, new = model.emission, em.run_em(model, data, max_iter=1).model.emission
    for k, roots in enumerate(np.sqrt(gamma.T)[:, :, None]):
        noise = stats.multivariate_normal(np.zeros(n_columns), old.covariances[k])
        assert_allclose(log_density[:, k], noise.logpdf(x - terms @ old.coefficients[k].T), 1e-11)
        coefficients = np.linalg.lstsq(roots * terms, roots * x)[0]
        residuals = roots * (x - terms @ coefficients)
        matrix = residuals.T @ residuals / gamma[:, k].sum()
        assert_allclose(new.coefficients[k], coefficients.T, atol=1e-11)
        expected = matrix if covariance_type == "full" else matrix.diagonal()
        assert_allclose(new.covariances[k], expected, atol=1e-11)


@pytest.mark.parametrize("lengths", [[2400], [1500, 2, 900]])
def test_long_autoregressions_are_the_referees(lengths):
    emission = GaussianRegression.draw(np.random.default_rng(0), 2, 3, 2.0, lags=1)
    model = em.HMM([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], emission)
    x = model.sample(lengths, seed=0)[0]
    expected = referee.log_likelihood(
        model, x, lengths, covariates=pd.DataFrame(index=range(len(x)))
    )
    assert model.log_likelihood(x, lengths) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("n_rows", [7, 64, 203])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_nearly_collinear_terms_come_out_orthonormal(n_rows, unit):
    years = np.linspace(2000, 2020, n_rows)
    matrix = np.c_[np.ones(n_rows), unit * years, years**2, np.cos(years)]
    rows, basis = Regressors.of(matrix, ("a", "b", "c", "d"))
    sizes = abs(matrix).max(axis=0)
    assert basis.dependent == ()
    assert_allclose(rows.T @ rows / n_rows, np.eye(4), atol=1e-14)
    assert_allclose(rows @ basis.triangle / sizes, matrix / sizes, atol=1e-14)
    assert_allclose(matrix @ basis.inverse, rows, atol=1e-9)
    assert_allclose([basis.low[1:], basis.high[1:]], [rows.min(axis=0)[1:], rows.max(axis=0)[1:]])
