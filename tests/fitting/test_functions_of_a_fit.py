"""The covariance of the estimates, intervals for functions of them, and the rows' names."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import emlab as em
from emlab import referee
from tests.fitting.test_summary import COUNTS, PLANE, exact_fit, information_by_differences

Z = stats.norm.ppf([0.025, 0.975])
THREE = em.HMM(
    [0.4, 0.3, 0.3],
    [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]],
    em.Poisson([1.0, 10.0, 30.0]),
)


@pytest.fixture(scope="module")
def fit():
    return exact_fit(COUNTS, COUNTS.sample(150, seed=1)[0], stationary=True)


@pytest.fixture(scope="module")
def reference(fit):
    """The two ways out and the two rates, with their covariance by the referee."""

    def log_likelihood(p):
        a, b, *rates = p
        model = em.HMM(np.array([b, a]) / (a + b), [[1 - a, a], [b, 1 - b]], em.Poisson(rates))
        return referee.log_likelihood(model, fit.data.values)

    at = np.array([*fit.model.transition[[0, 1], [1, 0]], *fit.model.emission.rates[:, 0]])
    return at, np.linalg.inv(information_by_differences(log_likelihood, at, 2e-4))


def test_the_covariance_against_the_referee(fit, reference):
    cov, table = fit.cov(), fit.summary()
    names = ["transition[0,1]", "transition[1,0]", "rates[0,0]", "rates[1,0]"]
    assert_allclose(cov.loc[names, names], reference[1], rtol=1e-3)
    assert cov.index.equals(table.index)
    assert cov.columns.equals(table.index)
    assert_allclose(np.sqrt(np.diag(cov)), table.std_error)
    assert_allclose(cov["transition[0,0]"], -cov["transition[0,1]"])


def test_a_flagged_entry_has_no_covariance():
    cov = exact_fit(COUNTS, COUNTS.sample(150, seed=1)[0]).cov()
    assert cov.iloc[:2].isna().all(axis=None)
    assert cov.iloc[:, :2].isna().all(axis=None)
    assert cov.iloc[2:, 2:].notna().all(axis=None)


def test_dwell_times_and_shares_by_the_delta_method(fit, reference):
    (a, b, *_), cov = reference
    dwell = fit.interval(lambda model: model.mean_dwell_times)
    assert_allclose(dwell.std_error, np.sqrt(cov.diagonal()[:2]) / [a**2, b**2], rtol=1e-4)
    leaving = expit(logit(a) - Z * np.sqrt(cov[0, 0]) / (a * (1 - a)))
    assert_allclose(dwell.loc[0, ["lower", "upper"]].astype(float), 1 / leaving, rtol=1e-4)

    gradient = np.array([-b, a, 0, 0]) / (a + b) ** 2
    share = fit.interval(lambda model: model.stationary_distribution[0], limits=(0, 1)).iloc[0]
    error, p = np.sqrt(gradient @ cov @ gradient), b / (a + b)
    expected = [p, error, *expit(logit(p) + Z * error / (p * (1 - p)))]
    assert_allclose(share.iloc[:4].astype(float), expected, rtol=1e-4)


def test_entries_get_the_rows_of_the_summary():
    fit = exact_fit(THREE, THREE.sample(80, seed=0)[0], stationary=True)
    table = fit.interval(lambda model: model.transition, level=0.9)
    expected = fit.summary(level=0.9).filter(like="transition", axis=0)
    assert table.index[5] == (1, 2)
    assert_allclose(table.iloc[:, :4], expected.iloc[:, :4], rtol=1e-6)


def test_intervals_stay_in_range_on_few_rows():
    fit = exact_fit(PLANE, PLANE.sample(25, seed=2)[0], stationary=True)

    def quantities(model):
        s = model.emission.covariances[0]
        share, dwell = model.stationary_distribution[0], model.mean_dwell_times[0]
        return {"correlation": s[0, 1] / np.sqrt(s[0, 0] * s[1, 1]), "share": share, "dwell": dwell}

    table = fit.interval(quantities, level=0.9999)
    symmetric = table.estimate + 3.89 * table.std_error
    assert symmetric["share"] > 1
    assert (table.lower > [-1, 0, 1]).all()
    assert (table.upper < [1, 1, np.inf]).all()
    assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()


def test_a_function_that_turns_back_reaches_its_least_value():
    x = np.random.default_rng(0).normal(size=100)
    x += 0.05 - x.mean()
    row = em.fit_mixture(x, 1).interval(lambda model: model.emission.means[0, 0] ** 2).iloc[0]
    assert 0 <= row.lower < 1e-4
    assert_allclose(row.upper, (0.05 + Z[1] * x.std() / 10) ** 2, rtol=1e-5)


def test_what_depends_on_a_boundary_says_so():
    cycle = THREE.with_parameters({"transition": [[0.7, 0.3, 0], [0, 0.7, 0.3], [0.3, 0, 0.7]]})
    fit = exact_fit(THREE, cycle.sample(200, seed=5)[0])

    def quantities(model):
        rates = model.emission.rates[:, 0]
        on_chain = model.start[0], model.transition[0, 2], model.mean_dwell_times[0]
        return [*on_chain, rates[2] / rates[1], model.transition.sum()]

    with pytest.warns(RuntimeWarning, match="may be too narrow"):
        table = fit.interval(quantities)
    assert table.flag.tolist() == ["boundary", "boundary", "conditional", "", "fixed"]
    assert table.lower.notna().tolist() == [False, False, True, True, False]


def test_a_function_can_be_identified_where_the_entries_are_not():
    start = em.Mixture([0.4, 0.6], em.Categorical([[0.4, 0.6], [0.3, 0.7]]))
    fit = em.run_em(start, np.repeat([1, 0], [600, 400]))
    with pytest.warns(RuntimeWarning, match="singular"):
        table = fit.interval(lambda m: [m.weights @ m.emission.probabilities[:, 1], m.weights[0]])
    assert table.flag.tolist() == ["", "unidentified"]
    assert_allclose(table.std_error[0], np.sqrt(0.6 * 0.4 / 1000), rtol=1e-4)


def test_an_empty_state_leaves_a_function_of_it_unidentified():
    start = em.Mixture([0.5, 0.5], em.Gaussian([0.0, 1e3], [1.0, 1.0]))
    fit = exact_fit(start, np.random.default_rng(0).normal(size=50))
    table = fit.interval(lambda m: [np.ptp(m.emission.means), 2 * m.emission.means[0, 0]])
    assert table.flag.tolist() == ["unidentified", ""]


def test_a_state_never_left_has_no_interval_for_its_stay():
    truth = em.HMM([1, 0], [[0.9, 0.1], [0, 1]], em.Poisson([1.0, 9.0]))
    fit = exact_fit(truth, truth.sample([20] * 20, seed=0)[0], [20] * 20)
    table = fit.interval(lambda model: model.mean_dwell_times)
    assert table.flag.tolist() == ["", "boundary"]
    assert table.estimate[1] == np.inf


def test_the_bootstrap_agrees_and_needs_no_smoothness():
    fit = exact_fit(COUNTS, COUNTS.sample(1500, seed=0)[0], frozen="start")

    def quantities(model):
        rate = model.emission.rates[0, 0]
        return [*model.mean_dwell_times, np.round(rate, 1)]

    drawn, delta = fit.interval(quantities, method="bootstrap"), fit.interval(quantities)
    assert_allclose(drawn.std_error[:2], delta.std_error[:2], rtol=0.2)
    assert_allclose(drawn[["lower", "upper"]][:2], delta[["lower", "upper"]][:2], rtol=0.07)
    assert drawn.lower[2] < drawn.upper[2]
    table, cov = fit.summary(method="bootstrap", n_boot=9), fit.cov("bootstrap", n_boot=9)
    assert_allclose(np.diag(cov), table.std_error**2)


class Mean:
    """A user's own model: the mean of unit normals."""

    def __init__(self, mean):
        self.mean = mean

    def e_step(self, x):
        return x.mean(), -np.square(x - self.mean).sum() / 2

    def m_step(self, average):
        return Mean(average)


def test_a_users_own_model():
    x = np.random.default_rng(0).normal(1, size=25)
    fit = em.run_em(Mean(0.0), x)
    row, value = fit.interval(lambda model: np.exp(model.mean)).iloc[0], np.exp(x.mean())
    assert_allclose(fit.cov(), [[1 / 25]], rtol=1e-5)
    assert_allclose([row.lower, row.upper], value + Z * value / 5, rtol=1e-5)


def test_a_frames_labels_are_kept(fit):
    names = ["calm", "busy"]
    table = fit.interval(lambda model: pd.DataFrame(model.transition, names, names))
    assert table.estimate["calm", "busy"] == fit.model.transition[0, 1]
    assert pickle.loads(pickle.dumps(fit)).cov().equals(fit.cov())


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("mean_dwell_times", {}, "function must take a model"),
        (lambda model: None, {}, "returned None"),
        (lambda model: "long", {}, "what function returns"),
        (lambda model: 2.0, {"limits": (0, 1)}, "outside the limits"),
        (lambda model: 0.5, {"limits": (1, 0)}, "limits is"),
        (lambda model: 0.5, {"level": 95}, "level is"),
        (lambda model: np.zeros(20_000), {}, "give their limits"),
    ],
)
def test_a_bad_request_is_named(fit, function, options, message):
    with pytest.raises(ValueError, match=message):
        fit.interval(function, **options)


def test_rows_are_named_by_state_column_and_label():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(size=60), "pay": rng.normal(size=60)})
    frame["vote"] = rng.choice(["no", "yes"], 60)
    parts = [em.Gaussian([[0, 0]], [np.eye(2)]), em.Categorical([[0.5, 0.5]], ["no", "yes"])]
    table = exact_fit(em.HMM([1], [[1]], em.Independent(parts)), frame).summary()
    names = table[["state", "column", "label"]]
    assert names.loc["transition[0,0]"].tolist() == ["0 to 0", "", ""]
    assert names.loc["parts[0].means[0,1]"].tolist() == ["0", "pay", ""]
    assert names.loc["parts[0].covariances[0,0,1]"].tolist() == ["0", "age, pay", ""]
    assert names.loc["parts[1].probabilities[0,1]"].tolist() == ["0", "vote", "yes"]
    assert_allclose(table.query("label == 'yes'").estimate, (frame.vote == "yes").mean())
    assert "..." not in repr(table)


def test_a_table_of_unnamed_data_has_no_further_columns(fit):
    assert list(fit.summary()) == ["estimate", "std_error", "lower", "upper", "flag"]
