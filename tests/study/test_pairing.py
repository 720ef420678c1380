"""Runs are paired through rounding error, and through nothing larger."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab.study import truths
from emlab.study.pairing import pair_problems
from emlab.study.plan import make_plan
from emlab.study.problem import Problem
from emlab.study.runner import _describe
from tests.study.toys import COUNTS, config

RANDOM = {"emission": "poisson", "states": 2}


def drawn(**more):
    return config({"truth": None, "random": RANDOM | more})


def as_stored(study):
    """The table and the description that a run would store, without fitting."""
    plan = make_plan(study | {"replicates": 2})
    rows = [
        vars(t.labels) | {"true_log_likelihood": Problem(t).true_scores["log_likelihood"]}
        for t in plan.trials()
    ]
    return pd.DataFrame(rows), _describe(plan, Path(), "local", 1)


def shared(*runs):
    one, other = pair_problems(*zip(*runs, strict=True))
    assert one["problem"].is_unique and other["problem"].is_unique
    return len(set(one["problem"]) & set(other["problem"]))


@pytest.mark.parametrize(
    ("change", "expected"), [(lambda r: np.nextafter(r, 0), 2), (lambda r: 1.01 * r, 0)]
)
def test_a_truth_that_another_environment_draws_differently(monkeypatch, change, expected):
    def elsewhere(*arguments, draw=truths.draw_truth, **options):
        truth = draw(*arguments, **options)
        return truth.evolve(emission=em.Poisson(change(truth.emission.rates)))

    here, (trial,) = as_stored(drawn()), make_plan(drawn()).trials()
    monkeypatch.setattr(truths, "draw_truth", elsewhere)
    assert shared(here, as_stored(drawn())) == expected
    assert next(make_plan(drawn()).trials()).key != trial.key


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (config(), config({"truth": COUNTS | {"rates": [[2 - 2e-16], [9.0]]}}), 2),
        (config(), config({"truth": COUNTS | {"rates": [[2.001], [9.0]]}}), 0),
        (config(), config(seed=2), 0),
        (config(), config({"missing": 0.1}), 0),
        (config(), config(fit={"states": 3}), 0),
        (drawn(), drawn(stay=0.5), 0),
        (drawn(), drawn(stay=[0.5, 0.8]), 2),
    ],
)
@pytest.mark.parametrize("benchmark", [False, True])
def test_two_configs(one, other, expected, benchmark):
    runs = [as_stored(one), as_stored(other)]
    if benchmark:
        runs = [(table.assign(true_log_likelihood=np.nan), info) for table, info in runs]
    assert shared(*runs) == expected
