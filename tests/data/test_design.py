"""A design's columns, against formulaic's own evaluation and against plain NumPy."""

import json
import pickle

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
    np.testing.assert_allclose(loaded.matrix(data_of(new[:1])), later[:1], atol=1e-13)
