"""Random regressions of every family, with data drawn from them."""

import numpy as np
import pandas as pd

import emlab as em
from emlab.family import draw_of

FORMULA = "~ x + z"

# For each case: the family, the number of columns, and the options of a fit.
CASES = {
    "gaussian": ("gaussian", 1, {}),
    **{
        kind: ("gaussian", 2, {"covariance_type": kind, "lags": 1})
        for kind in ("full", "diag", "spherical", "tied")
    },
    "shared": ("gaussian", 2, {"lags": 2, "shared": ["lags", "z"]}),
    "shared diag": ("gaussian", 2, {"covariance_type": "diag", "shared": ["x"]}),
    "shared tied": ("gaussian", 2, {"covariance_type": "tied", "lags": 1, "shared": ["lags"]}),
    "student_t": ("student_t", 2, {"lags": 1, "shared": ["z"]}),
    "poisson": ("poisson", 2, {"exposure": "size"}),
    "negative_binomial": ("negative_binomial", 2, {"shared": ["z"]}),
    "gamma": ("gamma", 2, {}),
    "bernoulli": ("bernoulli", 3, {"shared": ["z"]}),
    "categorical": ("categorical", 1, {"n_symbols": 3, "shared": ["z"]}),
    "zero poisson": ("poisson", 1, {"zero_mass": True}),
    "zero gamma": ("gamma", 1, {"zero_mass": True}),
    "independent": (
        "independent",
        3,
        {
            "parts": [
                {"emission": "gaussian", "lags": 1},
                {"emission": "von_mises", "regression": None},
                {"emission": "categorical", "regression": "~ z"},
            ]
        },
    ),
}


def options_of(case):
    return {"regression": FORMULA} | CASES[case][2]


def covariates_of(n, rng):
    size = rng.uniform(0.5, 3.0, n)
    return pd.DataFrame({"x": rng.normal(size=n), "z": rng.integers(2, size=n) * 1.0, "size": size})


def random_model(case, seed=0, n_states=2, kind="hmm", separation=3.0):
    rng, (name, n_features, _) = np.random.default_rng(seed), CASES[case]
    emission = draw_of(name, rng, n_states, n_features, separation, options=options_of(case))
    start = rng.dirichlet(np.full(n_states, 8.0))
    if kind == "mixture":
        return em.Mixture(start, emission)
    transition = 0.8 * np.eye(n_states) + 0.2 * rng.dirichlet(np.full(n_states, 4.0), n_states)
    return em.HMM(start, transition, emission)


def drawn(model, lengths=(120, 80), seed=0, gaps=0.0):
    """Data from the model, with that share of the values missing."""
    rng = np.random.default_rng(seed + 1000)
    covariates = covariates_of(sum(lengths), rng)
    x = model.sample(list(lengths), rng, covariates=covariates)[0].reshape(len(covariates), -1)
    return em.Data(np.where(rng.random(x.shape) < gaps, np.nan, x), lengths, covariates=covariates)


def for_referee(data):
    return {"x": data.values, "lengths": data.lengths, "covariates": data.covariates}
