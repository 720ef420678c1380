import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import emlab as em
from tests.fitting.test_errors_with_covariates import FRAME, MOVES, data_of
from tests.plot.test_plots import line, svg

Z = stats.norm.ppf(0.975)
LINES = em.GaussianRegression("~ 1", [[0, 0.5], [4, 0.2]], [1.0, 2.0], "diag", lags=1)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def fit():
    x = data_of(em.HMM([0.5, 0.5], MOVES, em.Poisson([1.0, 7.0])), 400).values
    frame = FRAME.assign(site=np.tile(["$a$", "b", "b", "b"], 100))
    data = em.Data(x, covariates=frame)
    return em.fit_hmm(data, 2, "poisson", transition="~ z + site", n_starts=2)


def band(ax, number, grid):
    corners = pd.DataFrame(ax.collections[number].get_paths()[0].vertices).groupby(0)[1]
    assert_allclose(corners.min().index, grid)
    return corners.min(), corners.max()


def test_transitions_have_bands_from_the_logit_scale(fit, ax):
    assert em.plot.transition_curves(fit, "z", ax=ax) is ax
    grid, drawn = line(ax, "1 to 0")
    assert_allclose(grid[[0, -1]], [FRAME.z[1:].min(), FRAME.z[1:].max()])
    rows = fit.summary().query("state == '1 to 0'")
    by_term = {"Intercept": np.ones(len(grid)), "site[T.b]": np.ones(len(grid)), "z": grid}
    columns, cov = (
        np.column_stack([by_term[t] for t in rows.term]),
        fit.cov().loc[rows.index, rows.index],
    )
    log_odds = columns @ rows.estimate.to_numpy()
    error = np.sqrt(np.einsum("np,pq,nq->n", columns, cov, columns))
    assert_allclose(drawn, expit(log_odds))
    assert_allclose(
        band(ax, 1, grid), expit([log_odds - Z * error, log_odds + Z * error]), rtol=1e-5
    )
    assert "at site = b; 95% pointwise intervals" in [text.get_text() for text in ax.texts]


def test_long_run_shares_by_category_at_a_chosen_value(fit, ax):
    em.plot.long_run_curves(fit, "site", at={"z": 1.0}, ax=ax)
    moves = fit.model.transition_at({"z": [1.0, 1.0], "site": ["$a$", "b"]})
    assert_allclose(line(ax, "state 0")[1], moves[:, 1, 0] / (moves[:, 0, 1] + moves[:, 1, 0]))
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["$a$", "b"]
    assert "$a$" in svg(ax)


def test_membership(ax):
    truth = em.Mixture(em.Logit("~ z", [[0, 0], [0.5, 1]]), em.Poisson([1.0, 9.0]))
    fit = em.run_em(truth, data_of(truth, 200))
    grid, drawn = line(em.plot.membership_curves(fit, level=None, ax=ax), "state 1")
    intercept, slope = fit.model.weights.coefficients[1]
    assert_allclose(drawn, expit(intercept + slope * grid))


def test_the_matrix_at_given_covariates(fit, ax):
    at = {"z": 2.0, "site": "b"}
    em.plot.transitions(fit.model, ax, at)
    assert_allclose(ax.collections[0].get_array(), fit.model.transition_at(pd.DataFrame([at]))[0])
    with pytest.raises(ValueError, match="depend on covariates"):
        em.plot.transitions(fit.model, ax)


def test_a_regression_line_has_the_textbook_band(ax):
    z, year = FRAME.z.to_numpy(), 2000 + FRAME.z.to_numpy()
    y = np.random.default_rng(1).normal(2 * z)
    fit = em.fit_mixture(em.Data(y, covariates={"year": year}), 1, regression="~ year")
    grid, drawn = line(em.plot.regression_curves(fit, ax=ax), "state 0")
    least_squares = np.polynomial.Polynomial.fit(year, y, 1)
    reach = (
        Z
        * np.std(y - least_squares(year))
        * np.sqrt((1 + (grid - year.mean()) ** 2 / z.var()) / 400)
    )
    assert_allclose(drawn, least_squares(grid))
    assert_allclose(band(ax, 0, grid), [drawn - reach, drawn + reach], atol=1e-5)


def test_a_curve_of_counts_is_at_the_median_exposure_and_of_symbols_is_a_probability(ax):
    rng = np.random.default_rng(1)
    frame = FRAME.assign(hours=np.tile([1.0, 2, 2, 9], 100), vote=rng.choice(["no", "yes"], 400))
    frame["count"] = rng.poisson(frame.hours)
    parts = [{"emission": "poisson", "exposure": "hours"}, "categorical"]
    data = em.Data(frame, columns=["count", "vote"])
    fit = em.fit_mixture(data, 1, "independent", parts=parts, regression="~ z")
    counts, votes = (part.coefficients[0, -1] for part in fit.model.emission.parts)
    grid, drawn = line(em.plot.regression_curves(fit, ax=ax), "state 0")
    assert_allclose(drawn, 2 * np.exp(counts[0] + counts[1] * grid))
    ax = em.plot.regression_curves(fit, column="vote", symbol="no", ax=Figure().subplots())
    assert_allclose(line(ax, "state 0")[1], expit(-votes[0] - votes[1] * grid))
    assert ax.get_ylabel() == "probability that vote is no"


def test_every_row_of_an_autoregression_is_drawn(ax):
    model = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], LINES)
    x = pd.Series(model.sample(60, 0)[0][:, 0], pd.date_range("2020", periods=60)).drop(
        "2020-01-09"
    )
    path = model.decode(x).to_numpy()
    for given in {}, {"path": path, "probabilities": model.posterior(x)}:
        ax = em.plot.states(model, x, ax=Figure().subplots(), **given)
        for k in 0, 1:
            assert_allclose(line(ax, f"state {k}")[1], x[path == k])


@pytest.mark.parametrize(("n", "atol"), [(100, 1e-12), (5000, 0.01)])
def test_a_states_density_is_the_mean_of_its_rows(ax, n, atol):
    model = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], LINES)
    x = model.sample(n, 0)[0][:, 0]
    grid, drawn = line(em.plot.densities(model, x, ax=ax), "state 1")
    by_row = stats.norm.pdf(grid[:, None], 4 + 0.2 * x[:-1], np.sqrt(2))
    assert_allclose(drawn, by_row @ model.posterior(x)[1:, 1] / (n - 1), atol=atol)


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("transition_curves", {"covariate": "depth"}, "choose one of"),
        ("transition_curves", {"at": {"z": 1}}, "other covariates"),
        ("transition_curves", {"at": {"site": "c"}}, "not seen that category"),
        ("transition_curves", {"moves": [(0, 2)]}, "pairs of states"),
        ("membership_curves", {}, 'start="~ x"'),
        ("regression_curves", {}, "no regression"),
    ],
)
def test_a_bad_request_is_named(fit, ax, plot, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(em.plot, plot)(fit, ax=ax, **options)
