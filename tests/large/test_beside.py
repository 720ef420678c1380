"""Weights and known states beside rows that are read in chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from tests.examples import assert_same_fit, random_model

LENGTHS = [7000, 0, 1, 2, 4997, 40, 6000]

pytestmark = pytest.mark.filterwarnings("error:.*needs all rows in memory")


def beside(model, path, lengths):
    """Weights for the model's units, and one in twenty of the path's states."""
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.2, 3, len(lengths) if model.is_chain else len(path))
    return {"weights": weights, "states": np.where(rng.random(len(path)) < 0.05, path, -1)}


def assert_same_inference(model, chunked, held):
    assert model.log_likelihood(chunked) == pytest.approx(model.log_likelihood(held), rel=1e-12)
    assert_allclose(model.posterior(chunked), model.posterior(held), 0, 1e-10)
    assert_array_equal(model.decode(chunked), model.decode(held))
    fit, expected = (em.run_em(model, data, None, 2, None) for data in (chunked, held))
    assert_same_fit(fit, expected)
    for name in "n_observations", "bic", "icl":
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), rel=1e-10)


@pytest.mark.parametrize("structure", ["sticky", "left_to_right", "mixture"])
def test_they_cross_chunks_exactly(mapped, structure):
    model = random_model(1, structure=structure)
    x, path = model.sample(LENGTHS, seed=2)
    x[::13] = np.nan
    given = beside(model, path, LENGTHS)
    assert_same_inference(model, *(em.Data(rows, LENGTHS, **given) for rows in (mapped(x), x)))


def test_rows_that_underflow_keep_them(mapped):
    moves = np.array([[0.9, 0.1], [0.0, 1.0]]) * [[0.999], [0.998]]
    emission = em.Gaussian([[0.0], [30.0]], [[1.0], [1.0]], "diag")
    model = em.HMM([1, 0], moves, emission, ends=[0.001, 0.002])
    x, path = np.random.default_rng(0).normal(size=(sum(LENGTHS), 1)), np.zeros(sum(LENGTHS))
    x[100:3000] += 30  # The chain must stay in its first state through these, to explain the rest.
    x[15_000:] += 30
    path[15_000:] = 1
    given = beside(model, path, LENGTHS)
    assert_same_inference(model, *(em.Data(rows, LENGTHS, **given) for rows in (mapped(x), x)))


def test_a_weight_of_two_is_a_second_copy(mapped):
    model = random_model(0)
    x = model.sample(9000, seed=0)[0]
    expected = em.referee.log_likelihood(model, np.vstack([x, x[7000:]]), [7000, 2000, 2000])
    found = model.log_likelihood(mapped(x), [7000, 2000], weights=[1, 2])
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("structure", ["sticky", "mixture"])
@pytest.mark.parametrize("name", ["weights", "states"])
def test_the_default_search_is_the_same(mapped, structure, name):
    model, lengths = random_model(0, k=2, d=1, structure=structure), [100] * 200 + [10_000]
    x, path = model.sample(lengths, seed=0)
    x = np.where(path[:, None] == 0, 2.0, x.round(1))  # A stuck sensor, which the caps judge.
    x[::13] = np.nan
    search = em.fit_hmm if model.is_chain else em.fit_mixture
    given = {"lengths": lengths, "n_starts": 3, name: beside(model, path, lengths)[name]}
    fit, expected = (search(rows, 2, **given) for rows in (mapped(x), x))
    assert fit.problem.data.chunks is not None
    assert_same_fit(fit, expected)
    assert fit.spikes == expected.spikes
    assert [fit.discount, fit.icl] == pytest.approx([expected.discount, expected.icl], rel=1e-10)


def test_they_are_checked(mapped):
    model, x = random_model(0, d=1), mapped(np.zeros(9000))
    with pytest.raises(ValueError, match=r"give it shape \(1,\), for each sequence"):
        model.log_likelihood(x, weights=[1, 2])
    with pytest.raises(ValueError, match=r"states\[8999\] is 7"):
        model.decode(x, states=[-1] * 8999 + [7])
