"""A design's columns, against formulaic's own evaluation and against plain NumPy."""

import json
import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import pytest

from emlab.data import Data
from emlab.data.design import Design


def frame_of(seed, n=60):
    rng = np.random.default_rng(seed)
    columns = {
        "y": rng.normal(size=n),
        "x": rng.uniform(1, 5, n),
        "z": rng.normal(size=n),
        "hour": rng.integers(0, 24, n),
        "site": pd.Series(rng.choice(["b", "a", "c"], n), dtype=object),
        "size": pd.Categorical(rng.choice(["small", "large"], n), ["small", "large"]),
        "code": rng.integers(1, 4, n),
        "wet": rng.random(n) < 0.5,
        "wind speed": rng.gamma(2, size=n),
    }
    return pd.DataFrame(columns)


def data_of(frame):
    return Data(frame, columns="y")


AS_FORMULAIC = [
    "~ 1",
    "~ x + z + x:z",
    "x * site",
    "~ 0 + site + size",
    "~ site:size",
    "~ site * size * x - 1",
    "~ site / x",
    "~ (x + z + site) ** 2 - x:z",
    "~ wet + C(code)",
    "~ C(wet)",
    "~ C(site, Treatment('b')) + C(code, contr.treatment(base=3))",
    "~ C(site, Sum) + C(code, contr.poly) + C(size, Helmert)",
    "~ C(site, contr.diff)",
    "~ C(site, levels=['c', 'b', 'a'])",
    "~ C(hour // 6)",
    "~ scale(x) * center(z) + standardize(hour)",
    "~ I(scale(x) ** 2) + scale(log(x))",
    "~ poly(x, 3) + poly(z, degree=2, raw=True)",
    "~ bs(x, df=5, extrapolation='clip'):size",
    "~ bs(x, knots=[2, 3], degree=2, lower_bound=0, upper_bound=6, include_intercept=True)",
    "~ 0 + cr(x, df=4)",
    "~ cr(x, df=4, constraints='center')",
    "~ 0 + cc(hour, df=4, lower_bound=0, upper_bound=24)",
    "~ np.sin(2 * np.pi * hour / 24) + np.cos(2 * np.pi * hour / 24)",
    "~ I(x**2) + {x * z} + exp(-z) + np.maximum(z, 0) + I((x > 2) & (z < 0))",
    "~ `wind speed` + log(`wind speed`):x + I(site == 'a')",
    "~ np.where(z > 0, np.sqrt(np.abs(z)), 0)",
]


@pytest.mark.parametrize("formula", AS_FORMULAIC)
def test_columns_are_formulaics_on_old_rows_and_after_saving_on_new_ones(formula):
    old, new = frame_of(0), frame_of(1, 25)
    expected = formulaic.model_matrix(formula, old, context={})
    design = Design.of(formula, data_of(old))
    assert design.terms == tuple(expected.columns)
    np.testing.assert_allclose(design.matrix(data_of(old)), expected.to_numpy(float), atol=1e-13)
    np.testing.assert_allclose(design.sizes, np.sqrt((expected.to_numpy(float) ** 2).mean(axis=0)))

    loaded = Design.from_dict(json.loads(json.dumps(design.to_dict(), allow_nan=False)))
    assert loaded == design == pickle.loads(pickle.dumps(design))
    assert hash(loaded) == hash(design)
    later = expected.model_spec.get_model_matrix(new, context={}).to_numpy(float)
    np.testing.assert_allclose(loaded.matrix(data_of(new)), later, atol=1e-13)
    np.testing.assert_allclose(loaded.matrix(new[:1]), later[:1], atol=1e-13)


def small(**covariates):
    return Data(np.zeros(len(next(iter(covariates.values())))), covariates=covariates)


def test_a_constant_needs_no_covariates_and_no_formulaic():
    code = (
        "import sys; from emlab.data import Data; from emlab.data.design import Design;"
        "assert Design.of('~ 1').matrix(Data([4.0, 5.0])).tolist() == [[1], [1]];"
        "assert 'formulaic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_forms_that_users_of_r_write():
    data = small(**{"dist.water": [1.0, 2, 4], "yield": [3.0, 1, 2], "µg": [1, 1, 2]})
    design = Design.of("~ log(dist.water) + I(yield^2) + factor(µg) + cos(pi * yield)", data)
    expected = [[1, 0, 9, 0, -1], [1, np.log(2), 1, 0, -1], [1, np.log(4), 4, 1, 1]]
    np.testing.assert_allclose(design.matrix(data), expected, atol=1e-15)
    assert design.variables == ("dist.water", "yield", "µg")


def test_a_column_called_pi_is_the_column_and_stays_so():
    data = small(pi=[1.0, 2.0])
    design = Design.from_dict(Design.of("~ 0 + I(2 * pi) + I(np.pi * pi)", data).to_dict())
    np.testing.assert_allclose(design.matrix(data), [[2, np.pi], [4, 2 * np.pi]])
    learned = Design.of("~ 0 + I(pi * x)", small(x=[1.0]))
    assert learned.matrix(small(x=[1.0], pi=[7.0])).item() == np.pi


@pytest.mark.parametrize("spline", ["cr(x, df=5)", "cc(hour, df=5)"])
def test_cubic_splines_span_formulaics_curves_and_leave_room_for_the_intercept(spline):
    frame = frame_of(0)
    ours = Design.of(f"~ {spline}", data_of(frame)).matrix(data_of(frame))
    theirs = formulaic.model_matrix(spline, frame, context={}).to_numpy()
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == 5
    assert np.linalg.matrix_rank(np.hstack([ours, theirs])) == 5


def test_sides_dots_and_roles():
    frame = frame_of(0)[["y", "x", "wind speed", "site"]].assign(t=np.arange(60))
    data = Data(frame, columns="y", sequence="site", time="t")
    assert Design.of("y ~ x", data) == Design.of("x", data) == Design.of("~ x")
    assert Design.of("y ~ . - x", data).terms == ("Intercept", "wind speed")
    by_site = data.in_given_order(Design.of("~ 0 + t + site", data).matrix(data))
    np.testing.assert_array_equal(by_site, np.column_stack([frame.t, pd.get_dummies(frame.site)]))
    with pytest.raises(ValueError, match=r"has x on its left, but the observed columns are y;"):
        Design.of("x ~ t", data)
    with pytest.raises(ValueError, match="may only name the observed columns"):
        Design.of("log(y) ~ x", data)


def test_rows_that_are_not_needed_teach_nothing_and_may_hold_anything():
    data = small(x=[np.nan, 1, 2, 3], g=["rare", "a", "b", "a"])
    needed = np.arange(4) > 0
    design = Design.of("~ scale(x) + g", data, needed)
    assert design.categories == {"g": ("a", "b")}
    assert design.matrix(data, needed).tolist() == [[0, 0, 0], [1, -1, 0], [1, 0, 1], [1, 1, 0]]


def test_absent_steps_repeat_the_next_row_and_are_not_counted_twice():
    data = small(x=[1.0, 2, 6]).with_absent(np.array([0, 0, 2]))
    assert Design.of("~ 0 + center(x)", data).matrix(data).ravel().tolist() == [-2, -1, 3, 3, 3]
    with pytest.raises(ValueError, match="'x' is missing at step 2;"):
        Design.of("x").matrix(small(x=[1, 2, np.nan]).with_absent(np.array([0, 0, 2])))


def test_new_rows_may_hold_the_same_values_in_other_types():
    design = Design.of("~ x + C(code) + g", small(x=[1.5, 2], code=[1, 2], g=["01", "x"]))
    nullable = pd.array([3], "Int64")
    for x, code, g in [(nullable, [2.0], [1]), (np.array([3], object), ["2"], pd.Categorical([1]))]:
        assert design.matrix(small(x=x, code=code, g=g)).tolist() == [[1, 3, 1, 0]]


def test_without_data_only_what_needs_no_learning():
    given = "~ x:z + C(g, levels=['b', 'a']) + scale(x, 1, 2) + poly(z, 2, raw=True)"
    matrix = Design.of(given).matrix(small(x=[5.0], z=[3.0], g=["a"]))
    assert matrix.tolist() == [[1, 1, 2, 3, 9, 15]]
    assert len(Design.of("bs(x, knots=[1], lower_bound=0, upper_bound=2)").terms) == 5
    for formula in ["C(g)", "scale(x)", "I(center(x) ** 2)", "bs(x, df=4)", "poly(x, 2)"]:
        with pytest.raises(ValueError, match="learns its categories, scale or knots from data"):
            Design.of(formula)


DAYS = pd.date_range("2020-01-01", periods=20)


@pytest.mark.parametrize(
    ("formula", "x", "message"),
    [
        ("x", [1, np.nan, np.nan], "'x' is missing at step 1; .* in that row and in 1 more"),
        ("x", ["a", "b", " "], "'x' is missing at step 2"),
        ("C(x)", [1, None, 2], "'x' is missing at step 1"),
        ("x", pd.array([1, None], "Int64"), "'x' is missing at step 1"),
        ("x", pd.array([True, None], "boolean"), "'x' is missing at step 1"),
        ("x", pd.array([1, None], "float64[pyarrow]"), "'x' is missing at step 1"),
        ("x", pd.array(["a", None], "string"), "'x' is missing at step 1"),
        ("x", [1, np.inf], "'x' is inf at step 1; it must be finite"),
        ("log(x)", [1, 2, 0], r"'x' is 0 at step 2; log\(x\) is not a finite number"),
        ("I(sqrt(x) > 1)", [1, -2], "'x' is -2 at step 1"),
        ("I(x ** 9 ** 9 ** 9)", [2, 3], "is not a finite number"),
        ("log(x)", ["1", "n/a"], "'x' is 'n/a' at step 1; that is text"),
        ("x", [*map(str, range(20)), "?"], r"is '\?' at step 20; .* seems to hold numbers"),
        ("x", DAYS, "numbers in place of dates"),
        ("scale(x)", DAYS - DAYS[0], "numbers in place of dates"),
        ("x", DAYS.strftime("%d.%m.%Y"), "numbers in place of dates"),
        ("xx", [1, 2], "no such covariate. Did you mean 'x'"),
        ("x-max", [1, 2], "reads 'max', but the data have no such covariate"),
        ("poly(x, True)", [1, 2], "degree must be a whole number"),
        ("x", ["a", "a"], "only the category 'a'"),
        ("scale(x)", [2, 2], "needs at least 2 different values"),
        ("poly(x, 3)", [1, 2, 3, 1], "needs at least 4 different values"),
        ("C(x, Treatment('c'))", ["a", "b"], "reference 'c' is not among the categories"),
        ("C(x, levels=['a', 'b'])", ["a", "c"], "'x' is 'c' at step 1"),
        ("I(x == 'A')", ["a", "b"], "no row has 'A'"),
        ("bs(x, df=4, upper_bound=3)", [1, 2, 5], "'x' is 5 at step 2; .* only from 1 to 3"),
        ("bs(x, df=2)", [1, 2, 5], r"bs\(x, df=2\) cannot be built"),
        ("bs(x, size=2)", [1, 2], "bs takes a column and then df, knots"),
        ("log(poly(x, 2))", [1, 2, 3], "makes several columns"),
        ("x + x^2", [1, 2], r"for a power write I\(x\*\*2\)"),
        ("x + ", [1, 2], "cannot be read"),
        ("x x", [1, 2], "cannot be read"),
        ("2 * x", [1, 2], "cannot be read"),
        ("~", [1, 2], "cannot be read"),
        ("log(x", [1, 2], "never closes"),
        ("~ 0", [1, 2], "has no terms"),
    ],
)
def test_faults_in_learning_are_named(formula, x, message):
    with pytest.raises(ValueError, match=message):
        Design.of(formula, small(x=x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"site": "d"}, r"'site' is 'd' at step 2 of sequence 1 \(row 7, index 7\); .* not seen"),
        ({"z": "high"}, r"'z' is 'high' at .*row 7.* text"),
        ({"x": 9.0}, r"'x' is 9 at .*row 7.* bs\(x, df=4\) reaches only"),
    ],
)
def test_faults_in_new_rows_are_named(change, message):
    design = Design.of("~ site + z + bs(x, df=4)", data_of(frame_of(0)))
    new = frame_of(0)[:10].astype({"z": object})
    for name, value in change.items():
        new.loc[7, name] = value
    with pytest.raises(ValueError, match=message):
        design.matrix(Data(new, [5, 5], columns="y"))


@pytest.mark.parametrize(
    "factor",
    [
        "open('ran', 'w')",
        "I(open('ran', 'w'))",
        "{__import__('pathlib').Path('ran').touch()}",
        "np.save('ran', x)",
        "np.log(x, x)",
        "x.to_csv('ran')",
        "log(x).mean()",
        "x[0]",
        "I((lambda: x)())",
        "I([v for v in x])",
        "I((v := x))",
        "I(f'{x}')",
        "I('a' * 9)",
        "bs(x, df=open('ran', 'w'))",
        "C(x, levels=sorted(x))",
        "log(*x)",
        "x | x",
    ],
)
def test_a_formula_runs_no_code(factor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot stand in a formula, which runs no code"):
        Design.of(f"~ {factor}", small(x=[1.0, 2.0]))
    with pytest.raises(ValueError, match="cannot stand in a formula"):
        Design.from_dict(Design.of("x").to_dict() | {"formula": factor})
    assert not list(tmp_path.iterdir())


def test_names_and_labels_stay_text():
    name, labels = "open('ran', 'w') ~ {x}", ["{0}", "a') + (`", "exit()"]
    data = small(**{name: labels})
    design = Design.from_dict(Design.of(f"~ C(`{name}`, Treatment('exit()'))", data).to_dict())
    assert design.matrix(data).tolist() == [[1, 0, 1], [1, 1, 0], [1, 0, 0]]
    with pytest.raises(ValueError, match="no such covariate"):
        Design.of("~ I(labels)", data)  # The caller's variables are out of reach.


@pytest.mark.parametrize(
    "formula",
    [
        "poly(x, 1000000000)",
        "bs(x, df=101)",
        "(x + z) ** 999999999",
        "*".join(f"v{i}" for i in range(60)),
        ":".join(f"v{i}" for i in range(7)),
        "+".join(f"v{i}" for i in range(1500)),
        "(" * 3000 + "x" + ")" * 3000 + " + I(" + "-" * 60 + "x)",
        "x + " * 3000 + "x",
        "C(x):C(z)",
    ],
    ids=lambda formula: formula[:20],
)
def test_sizes_have_limits(formula):
    with pytest.raises(ValueError, match=r"at most|from 1 to|the limit is"):
        Design.of(formula, data_of(frame_of(0)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda entries: entries.pop("sizes"),
        lambda entries: entries["terms"].reverse(),
        lambda entries: entries["learned"].pop("site"),
        lambda entries: entries["learned"].pop("scale(z)"),
        lambda entries: entries["learned"]["scale(z)"].pop("center"),
        lambda entries: entries["learned"]["scale(z)"].update(center="mean"),
        lambda entries: entries["learned"]["cr(x, df=4)"].update(knots=list(range(10**5))),
    ],
)
def test_damaged_entries_are_refused_on_loading(damage):
    entries = Design.of("~ site + I(scale(z) ** 2) + cr(x, df=4)", data_of(frame_of(0))).to_dict()
    damage(entries)
    with pytest.raises(ValueError, match="entries are damaged"):
        Design.from_dict(entries)
