"""What the cases of features.py are made of."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from problems import Problem, plain

import emlab as em

SIZES = (317, 41_893, 418_930)
UPDATES = 5
FIT = 30  # The E-steps that a whole fit is taken to need: one run of EM from a good start.

Call = Callable[[], object]


class Case(NamedTuple):
    """A call, and the peer's for the same job or else the E-steps on `problem` that it needs."""

    name: str
    problem: Problem
    ours: Call
    peer: Call | None = None
    needs: int = 1


def hmmlearn_at_truth(problem: Problem) -> Any:
    """It is set to make `UPDATES` updates."""
    settings = {"n_iter": UPDATES, "tol": -np.inf, "implementation": "scaling"}
    return em.to_hmmlearn(problem.truth, **settings)


def pieces(n_rows: int) -> list[int]:
    """Lengths from 1 to 45 that add up to n_rows."""
    ends = np.cumsum(np.random.default_rng(5000).integers(1, 46, n_rows))
    return np.diff(ends[ends < n_rows], prepend=0, append=n_rows).tolist()


def after_updates(problem: Problem, **options: Any) -> em.Fit:
    """`UPDATES` updates from the truth."""
    return em.run_em(problem.truth, problem.x, max_iter=UPDATES, tol=None, **options)


@cache
def with_covariates(n_rows: int) -> dict[str, Problem]:
    """Models that read the covariates u and v, or lags, each with its `Data`."""
    rng, base = np.random.default_rng(5000), plain("gaussian", 1).truth
    frame = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["u", "v"])
    logits = rng.normal(0, 0.5, (3, 3, 3)) - [2.5, 0, 0]
    logits[range(3), range(3)] = 0.0
    shares = rng.normal(0, 0.7, (3, 3)) * [[0], [1], [1]]
    slopes = np.c_[[-1.0, 1.0, 3.0], rng.normal(0, 0.3, (3, 2))]
    levels, spread = em.Gaussian([0.0, 3.0, 6.0], [1.0, 0.7, 1.3]), [0.3, 0.2, 0.4]
    emissions = {
        "regression": em.GaussianRegression("~ u + v", slopes, spread),
        "Poisson regression": em.PoissonRegression("~ u + v", slopes),
        "lags": em.GaussianRegression("~ 1", slopes, spread, lags=2),
    }
    truths = {name: em.HMM(base.start, base.transition, own) for name, own in emissions.items()}
    models = truths | {
        "transition": em.HMM(base.start, em.Logit("~ u + v", logits), levels),
        "membership": em.Mixture(em.Logit("~ u + v", shares), levels),
    }
    problems = {}
    for name, truth in models.items():
        y = truth.sample(n_rows, 5000, covariates=frame)[0].ravel()
        data: Any = em.Data(frame.assign(y=y), columns="y")
        problems[name] = Problem(truth, data, [n_rows])
    return problems
