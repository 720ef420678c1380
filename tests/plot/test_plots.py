import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em

MODEL = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], em.Gaussian([0.0, 4.0], [1.0, 1.0]))
X = MODEL.sample(200, seed=0)[0][:, 0]


@pytest.fixture
def ax():
    return Figure().subplots()


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_data()


def svg(ax):
    ax.figure.savefig(file := io.StringIO(), format="svg")
    return file.getvalue()


def test_each_point_has_its_decoded_state(ax):
    assert em.plot.states(MODEL, X, [150, 50], ax=ax) is ax
    path = MODEL.decode(X, [150, 50])
    for k in 0, 1:
        assert_allclose(line(ax, f"state {k}"), [np.flatnonzero(path == k), X[path == k]])


def test_new_axes_are_made_when_none_are_given():
    from matplotlib import pyplot

    ax = em.plot.transitions(MODEL)
    pyplot.close(ax.figure)
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): ".900", (1, 0): ".100", (0, 1): ".300", (1, 1): ".700"}


def test_the_first_band_is_the_first_states_posterior(ax):
    band = em.plot.posterior(MODEL, X, ax=ax).collections[0].get_paths()[0]
    gamma = MODEL.posterior(X)[:, 0]
    rows = np.flatnonzero((gamma > 0.05) & (gamma < 0.95))
    rows = rows[(rows > 0) & (rows < 199)]
    assert len(rows) > 5
    assert band.contains_points(np.c_[rows, gamma[rows] - 0.01]).all()
    assert not band.contains_points(np.c_[rows, gamma[rows] + 0.01]).any()


def test_densities_are_weighted_by_the_states_shares(ax):
    grid, curve = line(em.plot.densities(MODEL, X, ax=ax), "state 1")
    assert_allclose(curve, MODEL.posterior(X)[:, 1].mean() * stats.norm(4).pdf(grid))


def test_counts_get_probabilities(ax):
    model = em.Mixture([1.0], em.Poisson([3.0]))
    grid, curve = line(em.plot.densities(model, [0, 2, np.nan, 3, 7], ax=ax), "all states")
    assert_allclose([grid, curve], [range(8), stats.poisson(3).pmf(range(8))])


def test_an_outlier_does_not_flatten_the_histogram(ax):
    em.plot.densities(MODEL, np.append(X, 1e4), ax=ax)
    assert ax.get_xlim()[1] < 10
    assert ax.texts[0].get_text() == "1 far value(s) not shown"


@pytest.mark.parametrize("keep", [True, False])
def test_the_trace_shows_the_audits_elbo(ax, keep):
    start = MODEL.with_parameters({"means": [1.0, 2.0]})
    em.plot.trace(fit := em.run_em(start, X, max_iter=5, keep_models=keep), ax=ax)
    audit = em.audit(em.run_em(start, X, max_iter=5, keep_models=True).models, X)
    assert_allclose(line(ax, "log-likelihood")[1], fit.history)
    assert_allclose(line(ax, "ELBO"), [range(1, 6), audit.elbo])


def test_a_default_fit_has_an_elbo_too(ax):
    fit = em.fit_hmm(X, 2, n_starts=2)
    updates, bounds = line(em.plot.trace(fit, ax=ax), "ELBO")
    assert len(updates) == min(fit.n_iter, 50)
    assert (bounds <= fit.history[updates] + 1e-9).all()


def test_the_quantile_plot(ax):
    dots = em.plot.residuals(np.array([3.0, np.nan, -1.0]), ax=ax).lines[-1].get_data()
    assert_allclose(dots, [stats.norm.ppf([0.25, 0.75]), [-1, 3]])


def test_a_column_of_residuals_goes_by_its_name_in_the_data(ax):
    data = em.Data(pd.DataFrame({"a": [0.0, 0], "b": [0.0, 0]}))
    em.plot.residuals(np.array([[1.0, 4], [2, 3]]), column="b", lengths=data, ax=ax)
    assert_allclose(ax.lines[-1].get_ydata(), [3, 4])


def test_autocorrelation_stays_within_sequences(ax):
    em.plot.residuals(np.tile([1.0, 1, -1, -1], 5), "acf", lengths=[2] * 10, ax=ax)
    assert_allclose(ax.lines[-1].get_data(), [[1], [1]])


def test_the_criteria_are_drawn_above_their_best(ax):
    selection = em.select_states(X, 2, folds=0, n_starts=2)
    bic = selection.table.bic
    assert_allclose(line(em.plot.selection(selection, ax=ax), "BIC"), [[1, 2], bic - bic.min()])


@pytest.mark.parametrize("plot", ["states", "densities"])
def test_names_symbols_and_dates_are_kept_as_text(ax, plot):
    model = em.Mixture([1.0], em.Categorical([[0.5, 0.5]], ["$\\bad$", "b"]))
    index = pd.date_range("2021-10-31", periods=4, freq="h", tz="Europe/Paris", name="$\\when$")
    frame = pd.DataFrame({"$\\cost$": ["b", "$\\bad$", None, "b"]}, index)
    text = svg(getattr(em.plot, plot)(model, frame, column="$\\cost$", ax=ax))
    assert "$\\cost$" in text
    assert "$\\bad$" in text


def test_long_data_give_small_pictures_that_keep_the_outlier():
    x = MODEL.sample(50_000, seed=0)[0][:, 0]
    x[12_345] = 25.0
    figure = Figure()
    ax = figure.subplots(7)
    for i, plot in enumerate([em.plot.states, em.plot.posterior, em.plot.densities]):
        plot(MODEL, x, ax=ax[i])
    for i, kind in enumerate(["qq", "acf", "histogram", "series"], 3):
        em.plot.residuals(x, kind, ax=ax[i])
    assert all(ax[i].get_ylim()[1] >= 25 for i in (0, 3, 6))
    assert len(svg(ax[0])) < 1_200_000


@pytest.mark.parametrize("x", [[1.0], [2.0, 2.0, 2.0], [np.nan, 1.0]])
def test_tiny_data_can_be_drawn(x):
    ax = Figure().subplots(7)
    for i, plot in enumerate([em.plot.states, em.plot.posterior, em.plot.densities]):
        plot(MODEL, x, ax=ax[i])
    for i, kind in enumerate(["qq", "acf", "histogram", "series"], 3):
        em.plot.residuals(x, kind, ax=ax[i])
    assert np.isfinite([a.axis() for a in ax]).all()


@pytest.mark.parametrize(
    "bad",
    [{"column": 1}, {"column": "rate"}, {"time": [1, 2]}, {"path": [0]}, {"probabilities": [1]}],
)
def test_bad_arguments_are_named(ax, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        em.plot.states(MODEL, X, ax=ax, **bad)
