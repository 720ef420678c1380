"""Bad input, and data on which a regression has no proper maximum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.emissions.regression import CategoricalRegression, GaussianRegression
from tests.regression.cases import FORMULA, drawn, random_model


def table(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x, site = rng.normal(size=n), rng.choice(["a", "b", "c"], n)
    sign = np.repeat(rng.choice([-1, 1], n // 10), 10)
    columns = {"y": 2 * sign * x + rng.normal(size=n) / 2, "count": rng.poisson(np.exp(1 + x / 2))}
    return pd.DataFrame(columns | {"x": x, "twice": 2 * x, "site": site, "sign": sign})


def data_of(frame, column="y"):
    return em.Data(frame, columns=[column])


@pytest.mark.parametrize(
    ("column", "family", "options", "message"),
    [
        ("y", "gaussian", {"regression": "~ x + twice"}, "twice follows from x"),
        ("y", "independent", {"regression": "~ x + twice"}, "twice follows from x"),
        ("y", "gaussian", {"regression": "~ x", "shared": ["lags"]}, "'lags', which is no term"),
        ("y", "gaussian", {"regression": "~ site", "shared": ["sites"]}, "'sites'"),
        ("y", "gaussian", {"shared": ["x"]}, "give regression or lags as well"),
        ("y", "gaussian", {"lags": 200}, "no observed row has 200 whole rows"),
        ("y", "gaussian", {"lags": -1}, "lags"),
        ("y", "gaussian", {"lags": 1, "zero_mass": True}, "lags do not go with a point mass"),
        ("y", "gaussian", {"exposure": "x"}, "exposure multiplies a mean count"),
        ("y", "gaussian", {"regression": "~ 0"}, "term"),
        ("y", "von_mises", {"regression": "~ x"}, "von_mises family has no regression"),
        ("y", "mixture", {"regression": "~ x"}, "mixture family has no regression"),
        ("count", "poisson", {"lags": 1}, "add the earlier value as a covariate"),
        ("count", "poisson", {"exposure": "x"}, r"exposure 'x' is -0.13\d* at step 1"),
        ("count", "poisson", {"exposure": "site"}, "site"),
    ],
)
def test_what_has_no_meaning_is_refused(column, family, options, message):
    with pytest.raises(ValueError, match=message):
        em.fit_hmm(data_of(table(), column), 2, family, **options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GaussianRegression("~ x", [[1, 2, 3]], [1]), "terms Intercept, x"),
        (lambda: GaussianRegression("~ x", [[1, 2]], [-1]), "covariances"),
        (lambda: GaussianRegression("~ x", [[1, 2], [1, 3]], [1, 1], shared_terms="x"), "differ"),
        (lambda: GaussianRegression("~ lag1", [[1, 2, 3]], [1], lags=1), "name of a lag"),
        (lambda: CategoricalRegression("~ 1", [[[1], [2]]]), "first symbol is the reference"),
    ],
)
def test_a_constructor_checks_its_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_covariate_is_needed_only_where_there_is_a_density():
    frame = table()
    frame.loc[[0, 7, 8], "x"] = np.nan
    with pytest.raises(ValueError, match=r"'x'.*step 7|step 7.*'x'"):
        em.fit_hmm(data_of(frame), 2, regression="~ x", lags=1)
    frame.loc[7, "y"] = np.nan
    fit = em.fit_hmm(data_of(frame), 2, regression="~ x", lags=1, n_starts=1)
    assert np.flatnonzero(fit.residuals().isna()).tolist() == [0, 7, 8]
    with pytest.raises(ValueError, match="x is missing at step 7"):
        fit.model.forecast(data_of(frame[:8]), 1, covariates={"x": [0.0]})


@pytest.mark.parametrize(
    ("formula", "shared", "expected"),
    [
        ("~ x * site", ["site"], ("site[T.b]", "site[T.c]")),
        ("~ x * site", ["x:site", "Intercept"], ("Intercept", "x:site[T.b]", "x:site[T.c]")),
        ("~ sign + scale(x) + I(x**2)", "x", ("scale(x)", "I(x ** 2)")),
    ],
)
def test_shared_terms_go_by_their_names_or_their_covariates(formula, shared, expected):
    fit = em.fit_hmm(data_of(table()), 2, regression=formula, shared=shared, n_starts=1)
    emission = fit.model.emission
    assert emission.shared_terms == expected
    assert fit.n_parameters == 1 + 2 + 2 + emission.coefficients.size - len(expected)


@pytest.mark.parametrize("fit", [em.fit_hmm, em.fit_mixture])
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_lines_that_cross_are_found(fit, family):
    model = fit(data_of(table()), 2, family, regression="~ x").model
    assert_allclose(np.sort(model.emission.coefficients[:, 0, 1]), [-2, 2], atol=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_through_a_few_rows_does_not_win(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(60, 4)).round(1), columns=["y", "a", "b", "c"])
    model = em.fit_mixture(data_of(frame), 2, regression="~ a + b + c", seed=seed).model
    assert model.emission.deviations().min() > 0.02


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson", "negative_binomial"])
def test_perfect_separation_ends_in_a_finite_fit_that_says_so(family):
    frame = table()
    if family in ("bernoulli", "categorical"):
        frame, formula = frame.assign(count=1 * (frame.x > 0.3)), "~ x"
    else:
        frame, formula = frame.assign(count=frame["count"] * (frame.site != "b")), "~ x + site"
    with pytest.warns(RuntimeWarning, match="Perfect separation"):
        fit = em.fit_mixture(data_of(frame, "count"), 1, family, regression=formula)
    assert fit.converged
    assert fit.separated == ("coefficients[0,0,2]",) or formula == "~ x"
    prior = {"coefficients": (0.0, 0.1)}
    held = em.fit_mixture(data_of(frame, "count"), 1, family, regression=formula, prior=prior)
    assert not held.separated


def test_symbols_coded_from_one_have_no_empty_reference():
    data = drawn(random_model("categorical"))
    fits = [
        em.fit_mixture(
            data.evolve(values=data.values + first), 1, "categorical", regression=FORMULA
        )
        for first in (0, 1)
    ]
    assert fits[1].model.emission.labels == (1, 2, 3)
    assert_allclose(fits[1].model.emission.coefficients, fits[0].model.emission.coefficients)


def test_counts_that_are_no_wider_than_poisson_have_no_dispersion():
    frame = table()
    frame["count"] = np.random.default_rng(0).binomial(8, 1 / (1 + np.exp(-frame.x / 3)))
    wide, plain = (
        em.fit_mixture(data_of(frame, "count"), 1, family, regression="~ x")
        for family in ("negative_binomial", "poisson")
    )
    start = wide.model.with_parameters({"dispersions": [[2.0]]})
    assert em.run_em(start, data_of(frame, "count")).model.emission.dispersions == 0
    assert wide.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-8)


def test_a_far_origin_costs_no_digits():
    frame = table()
    far = frame.assign(y=frame.y + 1e8, x=frame.x * 86_400 + 1.7e9)
    near, moved = (em.fit_hmm(data_of(f), 2, regression="~ x", tol=1e-9) for f in (frame, far))
    assert moved.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-5)
    slopes = ["coefficients[0,0,1]", "coefficients[1,0,1]"]
    errors = moved.summary().std_error[slopes] * 86_400
    assert_allclose(errors, near.summary().std_error[slopes], 1e-2)


def test_known_states_give_each_its_own_least_squares():
    frame = table()
    fit = em.fit_hmm(data_of(frame), 2, regression="~ x", states=1 * (frame.sign > 0))
    for k, (_, own) in enumerate(frame.groupby("sign")):
        assert_allclose(fit.model.emission.coefficients[k, 0, ::-1], np.polyfit(own.x, own.y, 1))


@pytest.mark.parametrize("case", ["full", "student_t", "negative_binomial", "gamma"])
def test_a_frozen_block_stays_and_the_others_climb(case):
    data, start = drawn(random_model(case)), random_model(case, seed=1)
    for name, block in start.emission.parameters().items():
        fit = em.run_em(start, data, max_iter=4, frozen=[name])
        assert (fit.model.parameters()[name] == block).all()
        assert np.diff(fit.history).min() > 0


def test_a_prior_is_a_ridge_on_the_slopes():
    frame = table()
    start = em.Mixture([1.0], GaussianRegression("~ x", [[0, 0]], [1.0]))
    options = {"prior": {"coefficients": (1.0, 50.0)}, "frozen": ["covariances"]}
    own = em.run_em(start, data_of(frame), **options).model.emission.coefficients.ravel()
    terms = np.column_stack([np.ones(len(frame)), frame.x])
    expected = np.linalg.solve(terms.T @ terms + np.diag([0, 50]), terms.T @ frame.y + [0, 50])
    assert_allclose(own, expected, 1e-10)


@pytest.mark.parametrize("case", ["full", "shared diag", "poisson", "categorical"])
def test_a_frozen_coefficient_stays_and_the_others_reach_their_optimum(case):
    start = random_model(case)
    data, entry = drawn(start, (400,)), "coefficients[1,1,1]"
    fit = em.run_em(start, data, frozen=[entry], accelerate=True, tol=1e-10)
    assert fit.model.emission.coefficients[1, 1, 1] == start.emission.coefficients[1, 1, 1]
    for step in (-1e-3, 1e-3):
        moved = fit.model.emission.coefficients.copy()
        moved[1, -1, 0] += step
        nearby = fit.model.with_parameters({"coefficients": moved})
        assert nearby.log_likelihood(data) < fit.log_likelihood


@pytest.mark.parametrize(
    ("asked", "own"),
    [
        ({"lags": 1}, {"lags": 0}),
        ({"regression": "~ x", "shared": ["x"]}, {"regression": None}),
        ({"regression": "~ x", "lags": 1, "shared": ["lags"]}, {"regression": None, "lags": 0}),
    ],
)
def test_a_part_can_stay_out_of_the_regression(asked, own):
    frame = table().eval("angle = arctan(twice)")
    parts, data = (
        ["gaussian", {"emission": "von_mises"} | own],
        em.Data(frame, columns=["y", "angle"]),
    )
    fit = em.fit_hmm(data, 1, "independent", parts=parts, **asked)
    line = em.fit_hmm(data_of(frame), 1, **asked)
    turns = em.fit_hmm(frame["angle"][asked.get("lags", 0) :], 1, "von_mises")
    assert_allclose(fit.log_likelihood, line.log_likelihood + turns.log_likelihood)


def test_more_terms_than_rows_are_called_that():
    with pytest.raises(ValueError, match="there are 2, and only 1 row to estimate"):
        em.fit_hmm(data_of(table()), 2, start="~ x")


def test_rows_to_come_are_asked_for_their_own_covariates():
    model = em.Mixture([1.0], GaussianRegression("~ x", [[0.0, 1.0]], [1.0]))
    for call in lambda: model.sample(3), lambda: model.forecast(data_of(table()), 3).mean:
        with pytest.raises(ValueError, match="rows to come have no covariates; give covariates="):
            call()


@pytest.mark.parametrize("weights", [None, np.arange(196) % 3 + 1.0])
def test_a_mixtures_lags_do_not_reach_across_absent_steps(weights):
    frame = table().reset_index().drop([20, 21, 22, 90])
    data = em.Data(frame, columns=["y"], time="index", weights=weights)
    fit = em.fit_mixture(data, 1, lags=1)
    follows = (frame["index"].diff() == 1).to_numpy()
    root = None if weights is None else np.sqrt(weights[follows])
    line = np.polyfit(frame["y"].shift()[follows], frame["y"][follows], 1, w=root)
    assert_allclose(fit.model.emission.coefficients.ravel(), line[::-1])
    assert len(fit.model.posterior(data)) == len(fit.residuals()) == 196


def test_a_fit_pickles_after_its_summary():
    fit = em.fit_mixture(data_of(table()), 1, regression="~ x")
    before = fit.summary()
    assert pickle.loads(pickle.dumps(fit)).summary().equals(before)


def test_each_state_can_have_its_own_precision():
    frame = table()
    known, prior = (frame["sign"] > 0) * 1, {"coefficients": (0.0, [1e12, 0.0])}
    fit = em.fit_mixture(data_of(frame), 2, regression="~ x", states=known, prior=prior)
    slope = np.polyfit(frame["x"][known == 1], frame["y"][known == 1], 1)[0]
    assert_allclose(fit.model.emission.coefficients[:, 0, 1], [0, slope], atol=1e-6)


def test_covariates_with_the_same_labels_in_another_order_are_refused():
    frame = table()
    with pytest.raises(ValueError, match="same index as x, but in another order"):
        em.Data(frame["y"], covariates=frame[["x"]].sort_values("x"))


def test_a_single_value_of_a_covariate_holds_in_every_row_to_come():
    model = em.Mixture([1.0], GaussianRegression("~ x", [[1.0, 2.0]], [1.0]))
    assert_allclose(model.forecast(data_of(table()), 3, covariates={"x": 2}).mean, [[5]] * 3)
    assert_allclose(model.start_at({"x": 2}), [[1]])


def test_the_warning_of_separation_names_the_term():
    frame = table().eval("count = count * (site == 'a' or site == 'b')")
    with pytest.warns(RuntimeWarning, match=r"coefficients\[0,0,2\] \(of site\[T.c\]\) runs"):
        em.fit_mixture(data_of(frame, "count"), 1, "poisson", regression="~ site")
