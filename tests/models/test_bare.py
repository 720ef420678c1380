"""A bare array takes a short way to its pass, and gets exactly what a `Data` would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import emlab as em
from tests.examples import FAMILIES, random_model, with_gaps


def assert_same(model, x, lengths=None):
    data = em.Data(x, lengths)
    assert model.log_likelihood(x, lengths) == model.log_likelihood(data)
    assert_array_equal(model.posterior(x, lengths), model.posterior(data))
    assert_array_equal(model.decode(x, lengths), model.decode(data))


@pytest.mark.parametrize("structure", ["sticky", "mixture"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family(family, structure):
    model, lengths = random_model(0, family, 3, 2, structure), [40, 0, 1, 59]
    x, _ = model.sample(lengths, seed=0)
    for rows in (x, with_gaps(x, 0.2)):
        assert model.bare_score(rows, lengths) is not None
        assert_same(model, rows, lengths)


def test_several_segments():
    model = random_model(0, "diag", 3, 1, "sticky")
    x, _ = model.sample(40_000, seed=0)
    assert len(model.prepare(x).segments) > 1
    assert_same(model, x)


def test_arrays_of_other_kinds():
    model = random_model(0, "poisson", 3, 2, "sticky")
    x, _ = model.sample(60, seed=0)
    hidden = np.ma.masked_array(x, x == x[0, 0])
    for rows in (x[::2], np.asfortranarray(x), x.astype(">i8"), x.astype(np.float32), hidden):
        assert_same(model, rows)


def test_a_bad_value_is_named_within_its_sequence():
    model = random_model(0, "poisson", 3, 1, "sticky")
    for method in (model.log_likelihood, model.posterior, model.decode):
        with pytest.raises(ValueError, match="step 1 of sequence 1"):
            method(np.array([1, 2, 3, -4]), [2, 2])
