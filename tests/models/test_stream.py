"""A stream gives what the referee finds for all the rows at once, however they arrive."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from tests.chain.routes import counting_routes
from tests.emissions.cases import CASES, emission_of, rows_of, sticky

NORMAL = em.Gaussian([[0.0], [3.0], [6.0]], [[1.0], [1.0], [1.0]], "diag")
MODEL = em.HMM([0.5, 0.3, 0.2], [[0.8, 0.2, 0.0], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]], NORMAL)
STAGES = em.HMM([1, 0, 0], [[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], NORMAL)
SIZES = [1, 1, 3, 0, 1, 300, 1, 1, 40]


def pieces(n_rows, sizes=SIZES):
    """Slices of these sizes in turn, and then single rows."""
    bounds = [*np.cumsum([0, *sizes]), *range(sum(sizes) + 1, n_rows + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]


def fed(stream, x, sizes=SIZES):
    return np.vstack([stream.update(x[piece]) for piece in pieces(len(x), sizes)])


def assert_like_referee(model, x, sizes=SIZES):
    stream, exact = model.stream(lag=2), referee.lattice_of(model, x)
    np.testing.assert_allclose(fed(stream, x, sizes), exact.filtered, atol=1e-10)
    np.testing.assert_allclose(stream.recent, exact.gamma[-3:], atol=1e-10)
    assert stream.log_likelihood == pytest.approx(exact.log_likelihood, rel=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_every_family_with_gaps(case):
    emission = emission_of(case, 3)
    x = rows_of(emission, 480, gaps=0.1)
    assert_like_referee(sticky(emission), x)
    assert_like_referee(em.Mixture([0.2, 0.3, 0.5], emission), x)


@pytest.mark.parametrize("sizes", [[], [1000], [499, 501], [990, 9]])
@pytest.mark.parametrize("model", [MODEL, STAGES])
def test_an_outlier_brings_back_a_state_that_had_underflowed(model, sizes):
    x = np.repeat([0.0, 3.0, 6.0], [50, 50, 905])[:, None]
    x[[499, 1002], 0] = 400.0, -30_000.0
    assert_like_referee(model, x, sizes)


def test_an_extreme_outlier_does_not_swamp_the_prediction():
    twins = em.HMM([0.9, 0.1], np.eye(2), em.Gaussian([[0.0], [0.0]], [[1.0], [1.0]], "diag"))
    np.testing.assert_allclose(
        fed(twins.stream(), np.array([1.0, 1e100, 2.0]), []), [[0.9, 0.1]] * 3
    )


def test_a_large_batch_takes_the_fast_route():
    stream, x = MODEL.stream(), MODEL.sample(5001, 0)[0]
    stream.update(x[0])
    with counting_routes() as calls:
        stream.update(x[1:])
    assert calls["fast"] == 1
    assert calls["log space"] == 1  # For the steps that are remembered.


@pytest.mark.parametrize("lag", [0, 1, 4])
def test_fixed_lag_smoothing(lag):
    x, stream = MODEL.sample(30, 0)[0], MODEL.stream(lag)
    found = np.vstack([stream.smooth(x[piece]) for piece in pieces(30, [1, 2, 11, 1, 6])])
    assert np.isnan(found[:lag]).all()
    exact = [referee.posterior(MODEL, x[: t + 1])[t - lag] for t in range(lag, 30)]
    np.testing.assert_allclose(found[lag:], exact, atol=1e-12)


def test_forecasts():
    x, stream = MODEL.sample(20, 0)[0], MODEL.stream()
    np.testing.assert_allclose(stream.forecast(2).states[0], MODEL.start)
    fed(stream, x, [])
    ahead = referee.lattice_of(MODEL, np.vstack([x, np.full((3, 1), np.nan)])).filtered[-3:]
    np.testing.assert_allclose(stream.forecast(3).states, ahead)
    np.testing.assert_allclose(stream.forecast(3).mean, ahead @ NORMAL.means)


@pytest.mark.parametrize("duplicate", [copy.copy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_goes_on_by_itself_and_does_not_grow(duplicate):
    x, stream = MODEL.sample(2000, 0)[0], MODEL.stream(3)
    fed(stream, x[:400])
    size, other = len(pickle.dumps(stream)), duplicate(stream)
    np.testing.assert_array_equal(fed(stream, x[400:]), fed(other, x[400:]))
    assert len(pickle.dumps(stream)) == size


def test_the_forms_of_a_single_row():
    for row in (2, 2.0, np.float32(2), [2], (2.0,), [[2]], np.array([2]), np.array([[2.0]])):
        np.testing.assert_allclose(MODEL.stream().update(row), MODEL.filter([2.0]))
    for gap in (None, np.nan, [None]):
        np.testing.assert_allclose(MODEL.stream().update(gap), [MODEL.start])
    letters = em.Categorical([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]], ["a", "b"])
    model = sticky(em.Independent([NORMAL, letters]))
    rows, stream = [(0.5, "a"), (None, "b"), (2.5, None), (0.5, "a")], model.stream()
    found = np.vstack([stream.update(row) for row in rows])
    np.testing.assert_allclose(found, model.filter(pd.DataFrame(rows)))


@pytest.mark.parametrize("n_good", [0, 5, 400])
@pytest.mark.parametrize(
    ("emission", "good", "bad", "message"),
    [
        (NORMAL, [0.5, 1.5], np.inf, "finite"),
        (NORMAL, [0.5, 1.5], "1.0", "needs numbers"),
        (em.Poisson([[1.0], [5.0]]), [1, 4], 2.5, "whole numbers"),
        (em.Gamma([[1.0], [5.0]], [[1.0], [1.0]]), [0.5, 1.5], -0.5, "gamma"),
        (em.Categorical([[0.5, 0, 0.5], [0.2, 0, 0.8]]), [0, 2], 1, "impossible at step {}:"),
    ],
)
def test_a_bad_batch_changes_nothing(emission, good, bad, message, n_good):
    stream = sticky(emission).stream(1)
    fed(stream, np.array(good * 2), [])
    before, recent = (stream.n_steps, stream.log_likelihood), stream.recent
    with pytest.raises(ValueError, match=message.format(n_good)):
        stream.update(good[:1] * n_good + [bad])
    assert (stream.n_steps, stream.log_likelihood) == before
    np.testing.assert_array_equal(stream.recent, recent)


@pytest.mark.parametrize("bad", [[2, 1, 1], [-1, 3, 3], [1.5, 1.5, 2], [np.inf, 0, 0], [1, "a", 1]])
def test_a_single_multinomial_row_is_checked(bad):
    stream = sticky(em.Multinomial([[0.2, 0.3, 0.5], [0.6, 0.2, 0.2]], 5)).stream()
    stream.update([1, 2, 2])
    with pytest.raises(ValueError, match=r"x\[0, "):
        stream.update(bad)
    assert stream.n_steps == 1


def test_several_sequences_are_refused():
    with pytest.raises(ValueError, match="one sequence"):
        MODEL.stream().update([np.zeros(3), np.zeros(4)])


def test_gaps_in_time_count_between_batches_too():
    days = pd.date_range("2020-01-01", periods=60)
    full = pd.Series(MODEL.sample(60, 0)[0][:, 0], days)
    absent = np.isin(np.arange(60), [10, 11, 20, 33, 50])
    series, stream = full[~absent], MODEL.stream()
    found = pd.concat([stream.update(series.iloc[piece]) for piece in pieces(55, [10, 15, 10])])
    exact = referee.lattice_of(MODEL, full.mask(absent).to_numpy()[:, None]).filtered
    np.testing.assert_allclose(found, exact[~absent], atol=1e-12)
    assert found.index.equals(series.index)


def test_row_numbers_are_never_taken_for_years():
    series = pd.Series(MODEL.sample(1800, 0)[0][:, 0]).drop(range(1600, 1800, 7))
    stream = MODEL.stream()
    for begin in range(0, len(series), 100):
        stream.update(series.iloc[begin : begin + 100])
    assert stream.n_steps == len(series)
