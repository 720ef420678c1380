"""Configs with random mistakes. Each gives a study that can be stored, or one message."""

import copy
import datetime
import random

import pytest

from emlab.study.config import DataTable, FitTable, Random, Scenario, Study, Timing
from emlab.study.covariates import Covariate
from emlab.study.encoding import to_json
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from tests.study.test_covariates import AUTOREGRESSION, DRIVEN
from tests.study.test_own_models import LIFETIMES
from tests.study.toys import COUNTS, config

STAYS = {"function": "emlab.examples.generators:semi_markov", "shape": [1, 3]}
PARTS = {"emission": "independent", "states": 2, "features": 2}
SEEDS = [
    config(fit={"mode": ["matched", "default"], "states": 2, "structure": [[1, 1], [0, 1]]}),
    config({"truth": COUNTS | {"emission": "categorical", "probabilities": [[1, 0], [0.5, 0.5]]}}),
    config({"truth": None, "random": DRIVEN, "covariates": {"u": {"draw": "normal"}}}, timing={}),
    config({"truth": None, "random": PARTS | {"options": {"parts": ["gamma", "poisson"]}}}),
    config({"truth": AUTOREGRESSION, "covariates": {"u": "trend"}}, fit={"lags": [0, 1]}),
    config({"truth": LIFETIMES | {"axes": {"follow_up": [1.0, 2.0]}}}),
    config({"generator": STAYS}, backends=[{"name": "native", "axes": {"accelerate": [True]}}]),
    config({"fit": {"emission": "gaussian", "options": {}, "method": "variational"}}),
]
del SEEDS[1]["scenario"][0]["truth"]["rates"]
TABLES = (Study, Scenario, FitTable, Random, Timing, DataTable, Covariate)
KEYS = sorted({key for table in TABLES for key in table.model_fields})
KEYS += ["parts", "components", "n_symbols", "n_components", "exposure", "formula", "axes", "", "x"]
NUMBERS = [0, 1, -1, 2, 3, 0.5, 1e-320, 1e308, 1000, 10**9, 10**30, 10**400]
VALUES = [
    *(float("nan"), float("inf"), True, False),
    *("", " ", "x", "~", "~ u", "~ 1", "~ u:u + bs(u)", "a:b", ":", "\0", "all", "é" * 300),
    *("gaussian", "categorical", "mixture", "independent", "multinomial", "inflated", "normal"),
    *("default", "truth", "left_to_right", "variational", datetime.date(2020, 1, 2)),
    *([], [[]], [1, "x"], [[1, 2], [3]], [0.5, 0.5], [{}], [[[1.0]]], {}, {"x": 1}, {"x": {}}),
]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def mutated(seed):
    """A valid config in which a few values have been replaced, added, removed or listed."""
    rng = random.Random(seed)
    study = copy.deepcopy(rng.choice(SEEDS))
    for _ in range(rng.choice([1, 1, 1, 2])):
        place = rng.choice(list(containers(study)))
        value = copy.deepcopy(rng.choice(rng.choice([VALUES, NUMBERS])))
        keys = list(place if isinstance(place, dict) else range(len(place)))
        how = rng.choice(["replace", "replace", "add", "add", "remove", "list"]) if keys else "add"
        if how == "add" and isinstance(place, dict):
            alike = max(TABLES, key=lambda table: len(place.keys() & table.model_fields.keys()))
            place[rng.choice(rng.choice([KEYS, list(alike.model_fields)]))] = value
        elif how == "add":
            place.append(value)
        elif how == "remove":
            del place[rng.choice(keys)]
        else:
            key = rng.choice(keys)
            place[key] = value if how == "replace" else [place[key], value]
    return study


def verdict(study):
    """The message, or None for a study that starts."""
    try:
        plan = make_plan(study)
    except StudyError as error:
        return str(error)
    to_json([plan.study.model_dump(), vars(next(plan.trials()).labels)])
    return None


def reading(path):
    scenario = {"name": "file", "data": {"path": path, "columns": "n"}}
    return config(fit={"states": 2, "emission": "poisson"}) | {"scenario": scenario}


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (config({"length": 2.5}), "length should be a valid integer, not 2.5."),
        (config({"length": 1e308}), "length is 1e+308, which is too large."),
        (reading(["a.csv", "b.csv"]), "data.path should be a valid string"),
        (reading("a" * 300), "File name too long"),
    ],
)
def test_findings(study, message):
    assert message in verdict(study)


@pytest.mark.filterwarnings("error")
def test_each_gives_a_study_or_one_short_message():
    assert not any(map(verdict, SEEDS))
    messages = [verdict(mutated(seed)) for seed in range(150)]
    assert None in messages
    assert [text for text in filter(None, messages) if "\n" in text or len(text) > 1000] == []
