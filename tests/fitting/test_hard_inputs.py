"""The files in tests/hard_inputs, as they are and varied."""

import json
from itertools import cycle, product, repeat
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab import referee
from emlab.models import model_from_dict
from tests.examples import COVARIANCE_TYPES, assert_sound

FOLDER = Path(__file__).parents[1] / "hard_inputs"
EXACT, FITS = ([f.stem for f in sorted((FOLDER / p).glob("*.json"))] for p in ("exact", "fits"))


def load(kind, name):
    case = json.loads((FOLDER / kind / f"{name}.json").read_text(encoding="utf-8"))
    if "parameters" in case:
        case["model"] = model_from_dict(case["parameters"] | {"emission": case["emission"]})
    return case


def test_the_files_are_there():
    assert (len(EXACT), len(FITS)) == (14, 12)


@pytest.mark.parametrize("copies", [1, 37])
@pytest.mark.parametrize("name", [name for name in EXACT if name != "zero_probability_symbol"])
def test_given_parameters(name, copies):
    case = load("exact", name)
    model, x, expect = case["model"], case["sequences"] * copies, case["expect"]
    gamma = [row for sequence in expect["posterior"] for row in sequence] * copies
    joined = np.array([row for sequence in x for row in sequence], float)
    lattice = referee.lattice_of(model, joined, list(map(len, x)))
    for score in (model.log_likelihood(x), lattice.log_likelihood):
        assert score == pytest.approx(copies * expect["log_likelihood"], rel=1e-11)
    for posterior in (model.posterior(x), lattice.gamma):
        assert_allclose(posterior, gamma, rtol=0, atol=1e-9)
    for path in (model.decode(x), lattice.best_path()):
        if "viterbi" in expect:
            assert path.tolist() == [s for sequence in expect["viterbi"] for s in sequence] * copies
        else:
            assert lattice.path_score(path) > -np.inf
    assert_sound(em.run_em(model, x, max_iter=5), x)


def test_an_impossible_sequence():
    case = load("exact", "zero_probability_symbol")
    model, (x,) = case["model"], case["sequences"]
    assert model.log_likelihood(x) == referee.log_likelihood(model, x) == -np.inf
    methods = (model.decode, model.posterior, model.filter, model.forward_backward)
    for method in (*methods, model.sample_posterior, lambda x: em.run_em(model, x)):
        with pytest.raises(ValueError, match="impossible at step 2"):
            method(x)
    with pytest.raises(ValueError, match="step 2 of sequence 1"):
        model.decode([[0, 0], x])


def assert_fits(case, **options):
    x, expect = case["sequences"], case["expect"]
    fit = em.fit_hmm(x, case["n_states"], case["emission"], **options)
    assert_sound(fit, x)
    if "labels" not in expect:
        assert fit.log_likelihood >= expect["min_log_likelihood"]
        return
    labels = np.array(expect["labels"])
    table = np.zeros((case["n_states"], 2))
    np.add.at(table, (fit.model.decode(x)[labels >= 0], labels[labels >= 0]), 1)
    assert table.max(axis=1).sum() >= 0.95 * table.sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FITS)
def test_the_default_fit(name, seed):
    assert_fits(load("fits", name), seed=seed)


AWKWARD = ["constant_column", "outlier_1e4_sigma", "stuck_sensor"]
UNITS = [(1e-9, 0), (-1e7, 3e7), (0.1, 1e6)]
# This file has one column, where the types of covariance differ little. Each gets one of the units.
FEW_VALUES = zip(repeat("more_states_than_values"), cycle(UNITS), COVARIANCE_TYPES, strict=False)


@pytest.mark.parametrize(
    ("name", "units", "covariance_type"), [*product(AWKWARD, UNITS, COVARIANCE_TYPES), *FEW_VALUES]
)
def test_the_default_fit_in_other_units(name, units, covariance_type):
    case, (scale, shift) = load("fits", name), units
    case["sequences"] = [np.array(x) * scale + shift for x in case["sequences"]]
    assert_fits(case, covariance_type=covariance_type)


@pytest.mark.parametrize("outlier", [-300.0, 1e8, 9.99e37])
def test_a_spare_state_takes_an_outlier_of_any_size(outlier):
    case = load("fits", "outlier_1e4_sigma")
    case["sequences"] = [np.where(np.array(x) > 9000, outlier, x) for x in case["sequences"]]
    assert_fits(case)
