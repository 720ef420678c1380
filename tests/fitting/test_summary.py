import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import emlab as em
from emlab import referee
from emlab.diagnostics.bootstrap import matched
from emlab.diagnostics.simulation import simulate
from emlab.fitting.uncertainty import standard_errors
from tests.examples import hasselblad, with_gaps

STICKY = [[0.9, 0.1], [0.2, 0.8]]
COUNTS = em.HMM([0.5, 0.5], STICKY, em.Poisson([2.0, 8.0]))
PLANE = em.HMM(
    [0.5, 0.5],
    STICKY,
    em.Gaussian([[0, 0], [3, 2]], [[[1, 0.6], [0.6, 1]], [[2, -0.5], [-0.5, 1]]]),
)


def exact_fit(model, x, lengths=None, **options):
    return em.run_em(model, x, lengths, tol=1e-11, accelerate=True, **options)


def information_by_differences(function, at, step):
    """From second differences of a log-likelihood."""
    moves = np.eye(len(at)) * step

    def second(a, b):
        corners = [s * t * function(at + s * a + t * b) for s in (1, -1) for t in (1, -1)]
        return sum(corners) / (4 * step**2)

    return -np.array([[second(a, b) for b in moves] for a in moves])


def errors_by_differences(function, at, step=1e-3):
    return np.sqrt(np.linalg.inv(information_by_differences(function, at, step)).diagonal())


def test_the_fetal_lamb(published):
    fit = em.fit_hmm(published("fetal_lamb")["count"], 2, "poisson", stationary=True)
    table = fit.summary().loc[["rates[0,0]", "rates[1,0]", "transition[0,1]", "transition[1,0]"]]
    assert_allclose(table.estimate, [0.25637, 3.11475, 0.01128, 0.31034], rtol=1e-4, atol=1e-5)
    assert_allclose(table.std_error, [0.04016, 1.02131, 0.01064, 0.18469], rtol=1e-4, atol=1e-5)


def test_a_stationary_chain_against_the_referee():
    x, _ = COUNTS.sample(120, seed=1)
    table = exact_fit(COUNTS, x, stationary=True).summary()

    def by_transitions(p):
        a, b, *rates = p
        chain = {"start": np.array([b, a]) / (a + b), "transition": [[1 - a, a], [b, 1 - b]]}
        return referee.log_likelihood(em.HMM(**chain, emission=em.Poisson(rates)), x)

    def by_start(p):
        return by_transitions([p[0], p[0] * p[1] / (1 - p[1]), *p[2:]])

    for function, second in (by_transitions, "transition[1,0]"), (by_start, "start[0]"):
        rows = table.loc[["transition[0,1]", second, "rates[0,0]", "rates[1,0]"]]
        expected = errors_by_differences(function, rows.estimate.to_numpy(), 2e-4)
        assert_allclose(rows.std_error, expected, rtol=1e-4)


def test_a_full_covariance_with_gaps_against_scipy():
    x = with_gaps(PLANE.sample(150, seed=2)[0], 0.15)
    table = exact_fit(em.Mixture([0.6, 0.4], PLANE.emission), x).summary()
    both = ~np.isnan(x).any(axis=1)

    def density(mean, a, b, c):
        out = np.nanprod(stats.norm(mean, np.sqrt([a, c])).pdf(x), axis=1)
        out[both] = stats.multivariate_normal(mean, [[a, b], [b, c]]).pdf(x[both])
        return out

    def log_likelihood(p):
        return np.log(p[0] * density(p[1:3], *p[5:8]) + (1 - p[0]) * density(p[3:5], *p[8:])).sum()

    rows = table.drop(["weights[1]", "covariances[0,1,0]", "covariances[1,1,0]"])
    expected = errors_by_differences(log_likelihood, rows.estimate.to_numpy(), 2e-4)
    assert_allclose(rows.std_error, expected, rtol=1e-4)
    assert table.std_error["covariances[0,1,0]"] == table.std_error["covariances[0,0,1]"]


@pytest.mark.parametrize("rho", [0.3, 0.999999])
def test_one_normal_has_the_textbook_errors_however_correlated(rho):
    model = em.Mixture([1.0], em.Gaussian([[0, 0]], [[[1, rho], [rho, 1]]]))
    x, _ = model.sample(500, seed=0)
    table, s = exact_fit(model, x).summary(), np.cov(x.T, ddof=0)
    wishart = np.outer(s.diagonal(), s.diagonal()) + s**2
    assert_allclose(table.std_error[1:], np.sqrt(np.append(s.diagonal(), wishart) / 500), rtol=1e-3)
    assert table.flag["weights[0]"] == "fixed"


def test_known_states_give_binomial_errors_and_transformed_intervals():
    x, states = COUNTS.sample(400, seed=3)
    table = exact_fit(COUNTS, x, states=states).summary(level=0.9)
    z, leaving = stats.norm.ppf([0.05, 0.95]), states[1:][states[:-1] == 0]
    p, n = leaving.mean(), len(leaving)
    bounds = expit(logit(p) + z / np.sqrt(n * p * (1 - p)))
    expected = [p, np.sqrt(p * (1 - p) / n), *bounds]
    assert_allclose(table.loc["transition[0,1]"].iloc[:4].astype(float), expected, rtol=1e-7)
    own = x[states == 1]
    expected = [own.mean(), own.sum() ** 0.5 / len(own), *own.mean() * np.exp(z / own.sum() ** 0.5)]
    assert_allclose(table.loc["rates[1,0]"].iloc[:4].astype(float), expected, rtol=1e-7)


def test_a_prior_counts_as_observations():
    model, x = em.Mixture([1.0], em.Poisson([1.0])), np.array([3, 1, 4, 1, 5])
    table = exact_fit(model, x, prior={"rates": (6.0, 3.0)}).summary()
    assert_allclose(table.std_error["rates[0,0]"], np.sqrt(14 + 6) / (5 + 3), rtol=1e-7)


def test_weights_count_as_copies():
    start, x, days = hasselblad()
    weighted, repeated = exact_fit(start, x, weights=days), exact_fit(start, np.repeat(x, days))
    assert_allclose(weighted.summary().std_error, repeated.summary().std_error, rtol=1e-3)
    assert_allclose([weighted.bic, weighted.icl], [repeated.bic, repeated.icl], rtol=1e-5)


@pytest.mark.parametrize(("scale", "shift"), [([1e-6, 1e5], [0, 0]), ([1, 1], [1e9, -1e7])])
def test_units_change_nothing_else(scale, shift):
    x, _ = PLANE.sample(300, seed=4)
    fit, scale = exact_fit(PLANE, x), np.array(scale)
    means, covariances = fit.model.emission.parameters().values()
    blocks = {"means": means * scale + shift, "covariances": covariances * np.outer(scale, scale)}
    table, other = fit.summary(), em.summarize(fit.model.with_parameters(blocks), x * scale + shift)
    factors = np.concatenate([np.ones(6), scale, scale, *[np.outer(scale, scale).ravel()] * 2])
    assert_allclose(other.std_error / factors, table.std_error, rtol=1e-5)
    assert other.flag.equals(table.flag)


def flagged(table, flag):
    rows = table[table.flag == flag]
    assert rows[["std_error", "lower", "upper"]].isna().all(axis=None)
    assert table[table.flag == ""].notna().all(axis=None)
    return list(rows.index)


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_a_boundary_is_flagged_whether_or_not_em_has_arrived(tol):
    cycle = [[0.7, 0.3, 0], [0, 0.7, 0.3], [0.3, 0, 0.7]]
    truth = em.HMM([1, 0, 0], cycle, em.Poisson([0.0, 20.0, 90.0]))
    start = em.HMM([0.4, 0.3, 0.3], np.full((3, 3), 1 / 3), em.Poisson([1.0, 20.0, 90.0]))
    fit = em.run_em(start, truth.sample(150, seed=5)[0], tol=tol)
    zeros = ["transition[0,2]", "transition[1,0]", "transition[2,1]", "rates[0,0]"]
    assert flagged(fit.summary(), "boundary") == ["start[0]", "start[1]", "start[2]", *zeros]
    assert fit.n_parameters == 2 + 6 + 3


def test_a_slow_approach_to_the_boundary_is_flagged():
    x = np.random.default_rng(0).normal(-0.02, 1, 400)
    x += -0.02 - x.mean()
    start = em.Mixture([0.5, 0.5], em.Gaussian([0.0, 0.5], [1.0, 1.0]))
    fit = em.run_em(start, x, frozen="emission", tol=1e-4)
    assert fit.model.weights[1] > 1e-4
    assert flagged(fit.summary(), "boundary") == ["weights[0]", "weights[1]"]


def test_a_rare_event_is_not_a_boundary():
    model = em.Mixture([1.0], em.Categorical([[0.5, 0.5]]))
    table = exact_fit(model, np.array([0, 1]), weights=[1e6, 2]).summary()
    assert_allclose(table.std_error["probabilities[0,1]"], np.sqrt(2) / 1e6, rtol=1e-4)


def test_structural_zeros_and_frozen_blocks_are_fixed():
    truth = em.HMM([1, 0], [[0.9, 0.1], [0, 1]], em.Gaussian([0.0, 4.0], [1.0, 1.0], "diag"))
    fit = exact_fit(truth, truth.sample([20] * 20, seed=0)[0], [20] * 20, frozen="covariances")
    free = ["transition[0,0]", "transition[0,1]", "means[0,0]", "means[1,0]"]
    table = fit.summary()
    assert flagged(table, "fixed") == list(table.index.drop(free))
    assert fit.n_parameters == 3


def test_nothing_free_gives_a_table_of_fixed_entries():
    frozen = ["transition", "emission"]
    fit = exact_fit(COUNTS, COUNTS.sample(50, seed=0)[0], frozen=frozen, stationary=True)
    assert len(flagged(fit.summary(), "fixed")) == 8
    assert fit.n_parameters == 0


def test_a_floored_state_has_no_interval():
    x = np.append(np.random.default_rng(0).normal(size=100), np.full(30, 7.0))
    fit = exact_fit(em.Mixture([0.5, 0.5], em.Gaussian([0.0, 7.0], [1.0, 1.0])), x)
    table = pickle.loads(pickle.dumps(fit)).summary()
    assert flagged(table, "floored") == ["means[1,0]", "covariances[1,0,0]"]
    assert_allclose(table.std_error["means[0,0]"], x[:100].std() / 10, rtol=1e-6)


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
def test_a_constant_column_leaves_the_other_its_intervals(kind):
    x = np.c_[np.random.default_rng(0).normal(size=100), np.full(100, 3.0)]
    table = em.fit_mixture(x, 1, covariance_type=kind).summary()
    assert table.flag["means[0,1]"] == "floored"
    assert_allclose(table.std_error["means[0,0]"], x[:, 0].std() / 10, rtol=1e-6)


def test_duplicate_columns_are_floored():
    x = np.random.default_rng(0).normal(size=(100, 1)) * [1, 2]
    assert len(flagged(em.fit_mixture(x, 1).summary(), "floored")) == 6


def test_three_coins_are_not_identified():
    start = em.Mixture([0.4, 0.6], em.Categorical([[0.4, 0.6], [0.3, 0.7]]))
    fit = em.run_em(start, np.repeat([1, 0], [600, 400]))
    with pytest.warns(RuntimeWarning, match="singular or indefinite in 2 direction"):
        assert len(flagged(fit.summary(), "unidentified")) == 6


def test_twin_states_leave_the_third_its_interval():
    x = np.append(np.random.default_rng(0).binomial(4, 0.5, 200), [50, 60, 55, 45])
    fit = exact_fit(em.Mixture([0.4, 0.5, 0.1], em.Poisson([1.9, 2.1, 50.0])), x)
    with pytest.warns(RuntimeWarning, match="singular"):
        table = fit.summary()
    assert {"weights[0]", "weights[1]"} <= set(flagged(table, "unidentified"))
    assert_allclose(table.std_error["rates[2,0]"], np.sqrt(210) / 4, rtol=1e-6)


def test_an_empty_state_is_not_identified():
    start = em.Mixture([0.5, 0.5], em.Gaussian([0.0, 1e3], [1.0, 1.0]))
    table = exact_fit(start, np.random.default_rng(0).normal(size=50)).summary()
    assert flagged(table, "unidentified") == ["means[1,0]", "covariances[1,0,0]"]


def test_an_unfinished_fit_is_reported():
    fit = em.run_em(COUNTS, COUNTS.sample(500, seed=0)[0], max_iter=0)
    with pytest.warns(RuntimeWarning, match="short of a maximum"):
        fit.summary()


def test_the_information_at_the_truth_gives_the_cramer_rao_bound():
    truth = em.Mixture([0.3, 0.7], em.Gaussian([0.0, 50.0], [1.0, 4.0], "spherical"))
    found, n = standard_errors(truth, truth.sample(50_000, seed=0)[0]), 50_000 * truth.weights
    assert_allclose(found["means"][:, 0], np.sqrt([1, 4] / n), rtol=0.02)
    assert_allclose(found["covariances"], np.sqrt(2 / n) * [1, 4], rtol=0.03)
    assert_allclose(found["weights"], np.sqrt(0.21 / 50_000), rtol=0.02)


def test_intervals_cover_as_often_as_they_claim():
    truth, covered = em.HMM([2 / 3, 1 / 3], STICKY, em.Poisson([2.0, 6.0])), []
    names, values = (
        ["transition[0,1]", "transition[1,0]", "rates[0,0]", "rates[1,0]"],
        [0.1, 0.2, 2, 6],
    )
    for seed in range(150):
        fit = em.run_em(truth, truth.sample(600, seed)[0], frozen="start", accelerate=True)
        rows = fit.summary(level=0.8).loc[names]
        covered.append((rows.lower < values) & (values < rows.upper))
    assert_allclose(np.mean(covered, axis=0), 0.8, atol=3 * np.sqrt(0.8 * 0.2 / 150))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_bootstrap_agrees_with_the_information(weighted):
    x = with_gaps(COUNTS.sample([25] * 40, seed=7)[0], 0.4)
    fit = exact_fit(COUNTS, x, [25] * 40, weights=np.tile([1, 3.5], 20) if weighted else None)
    table, wald = fit.summary(method="bootstrap", n_boot=120), fit.summary()
    assert_allclose(table.std_error, wald.std_error, rtol=0.25)
    assert_allclose(table.upper - table.lower, wald.upper - wald.lower, rtol=0.3)


def test_the_bootstrap_is_seeded_and_keeps_the_flags():
    fit = exact_fit(COUNTS, COUNTS.sample(100, seed=0)[0])
    first, same, other = (fit.summary(method="bootstrap", n_boot=4, seed=s) for s in (1, 1, 2))
    assert first.equals(same)
    assert not first.equals(other)
    assert flagged(first, "boundary") == ["start[0]", "start[1]"]


def test_simulated_data_keep_the_design():
    model = em.HMM([0.5, 0.5], STICKY, em.Categorical([[0.9, 0.1], [0.2, 0.8]], ["a", "b"]))
    x, known = ["a", None, "b", "b", None, "a"], [0, -1, -1, -1, 1, -1]
    design = model.prepare(x, [2, 1, 0, 3], [2, 0, 1, 1], known)
    drawn, states = simulate(model, design, np.random.default_rng(0))
    data = model.prepare(drawn)
    assert np.diff(data.offsets).tolist() == [2, 2, 3]
    assert np.flatnonzero(np.isnan(data.values)).tolist() == [1, 3, 5]
    assert (data.states[:, 0] == np.where([1, 0, 1, 0, 0, 1, 0], states, -1)).all()


def test_matching_undoes_a_permutation():
    truth = em.Mixture([0.2, 0.3, 0.5], em.Poisson([1.0, 10.0, 30.0]))
    x, states = truth.sample(200, seed=0)
    assert matched(truth.permute([1, 2, 0]), truth.prepare(x), states) == truth


@pytest.mark.parametrize("bad", [{"level": 95}, {"method": "jackknife"}, {"n_boot": 1}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} is"):
        em.run_em(COUNTS, COUNTS.sample(20, seed=0)[0]).summary(**bad)


def test_too_many_parameters_are_refused():
    model = em.Mixture([1.0], em.Categorical(np.full((1, 6000), 1 / 6000)))
    with pytest.raises(ValueError, match="5,999 free parameters"):
        em.summarize(model, np.arange(6000))


def test_what_rounding_hides_is_flagged_and_not_guessed():
    def shape_row(shape):
        x = np.random.default_rng(0).gamma(shape, size=300)
        return em.summarize(em.fit_mixture(x, 1, "gamma").model, x).loc["shapes[0,0]"]

    resolved = shape_row(1e4)
    assert_allclose(resolved.std_error, resolved.estimate * np.sqrt(2 / 300), rtol=1e-3)
    assert shape_row(1e9).flag == "unidentified"


def test_each_parameter_costs_one_e_step_on_any_number_of_threads(monkeypatch):
    fit = exact_fit(PLANE, PLANE.sample(16_000, seed=0)[0], frozen="start")
    calls, expect, tables = [], em.HMM.expect, []
    monkeypatch.setattr(em.HMM, "expect", lambda *given: calls.append(1) or expect(*given))
    for count in 1, 2:
        monkeypatch.setattr("emlab.compute.threads._chosen", count)
        tables.append(replace(fit).summary())
    assert len(calls) == 2 * (fit.n_parameters + 1)
    assert tables[0].equals(tables[1])
