"""Data as people hold it, and the errors for what is wrong with it."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emlab as em
from emlab import referee
from tests import enumeration
from tests.examples import (
    FAMILIES,
    fit_default,
    random_model,
    with_gaps,
)

ONE, TWO = (random_model(0, "poisson", d=d) for d in (1, 2))
COLUMN = np.array([3, 0, 7, 2, 5, 1])
ROWS = np.c_[COLUMN, COLUMN[::-1]]


def expected(model, *sequences):
    total = sum(referee.log_likelihood(model, x) for x in sequences if len(x))
    return pytest.approx(total, rel=1e-12)


FORMS = {
    "list": np.ndarray.tolist,
    "tuple": lambda x: tuple(x.tolist()),
    "float32": lambda x: x.astype(np.float32),
    "float16": lambda x: x.astype(np.float16),
    "uint8": lambda x: x.astype(np.uint8),
    "big-endian": lambda x: x.astype(">i4"),
    "object": lambda x: x.astype(object),
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "masked": np.ma.array,
    "DataFrame": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).convert_dtypes(),
    "in a list": lambda x: [x],
    "list of rows": list,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_sequence(form):
    assert ONE.log_likelihood(FORMS[form](COLUMN)) == expected(ONE, COLUMN)
    assert TWO.log_likelihood(FORMS[form](ROWS)) == expected(TWO, ROWS)


def test_a_column_as_a_list_of_one_item_rows():
    assert ONE.log_likelihood(COLUMN[:, None].tolist()) == expected(ONE, COLUMN)
    assert ONE.log_likelihood(list(COLUMN[:, None])) == expected(ONE, COLUMN)


@pytest.mark.parametrize("cut", [1, 2, 3])
@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, pd.DataFrame])
def test_every_form_of_several_sequences(form, cut):
    for model, x in ((ONE, COLUMN), (TWO, ROWS)):
        total = expected(model, x[:cut], x[cut:])
        assert model.log_likelihood([form(x[:cut]), form(x[:0]), form(x[cut:])]) == total
        assert model.log_likelihood([form(x[:cut]), form(x[cut:])]) == total
        assert model.log_likelihood(form(x), pd.Series([cut, 6.0 - cut], index=[5, 9])) == total


def test_a_list_that_could_be_rows_or_sequences_is_not_guessed_at():
    x, _ = random_model(0, d=3).sample(50, seed=0)
    for fit, rows in ((em.fit_mixture, list(x)), (em.fit_hmm, x.tolist())):
        with pytest.raises(ValueError, match="could be 50 observations of 3 columns"):
            fit(rows, 2)
    assert em.fit_mixture(x.tolist(), 1).model.emission.n_features == 3
    assert em.fit_hmm(list(x), 1).model.emission.n_features == 1  # Each array is a sequence.


def test_frames_are_joined_by_the_names_of_their_columns():
    frame = pd.DataFrame(ROWS, columns=["a", "b"])
    assert TWO.log_likelihood([frame, frame[["b", "a"]]]) == expected(TWO, ROWS, ROWS)


@pytest.mark.parametrize(
    "x",
    [
        [3, None, 7],
        [3, np.nan, 7],
        [3, pd.NA, 7],
        pd.Series([3, None, 7], dtype="Int64"),
        pd.Series([3, None, 7], dtype="Float64"),
        pd.Series([3, pd.NA, 7], dtype=object),
        pd.array([3, None, 7], dtype="Int64"),
        np.ma.masked_equal([3, -9, 7], -9),
        [np.ma.masked_equal([3, -9, 7], -9)],
    ],
    ids=range(9),
)
def test_every_way_to_write_a_missing_value(x):
    assert ONE.log_likelihood(x) == expected(ONE, [3, np.nan, 7])


@pytest.mark.parametrize("structure", ["dense", "banded", "mixture"])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_data_and_nothing_but_gaps_have_probability_one(family, structure):
    model = random_model(0, family, structure=structure)
    gaps = np.full((4, model.emission.n_features), np.nan)
    start, transition = enumeration.chain(model)
    prior = [start @ np.linalg.matrix_power(transition, t) for t in range(4)]
    assert model.log_likelihood(gaps) == pytest.approx(0, abs=1e-13)
    assert_allclose(model.posterior(gaps), prior, atol=1e-13)
    for nothing in ([], gaps[:0], [gaps[:0], gaps[:0]]):
        assert model.log_likelihood(nothing) == 0
        assert model.posterior(nothing).shape == model.filter(nothing).shape == (0, 3)
        assert model.decode(nothing).shape == (0,)


@pytest.mark.parametrize("model", [TWO, random_model(0, "poisson", structure="mixture")])
def test_pandas_in_gives_pandas_out(model):
    frame = pd.DataFrame(ROWS, pd.date_range("2020-01-01", periods=6, name="day")[::-1])
    for x, lengths in ((frame, None), ([frame[:2], frame[2:]], [2, 4])):
        for method in (model.posterior, model.filter, model.decode):
            result = method(x)
            assert isinstance(result, pd.Series if method == model.decode else pd.DataFrame)
            pd.testing.assert_index_equal(result.index, frame.index)
            assert_array_equal(result, method(ROWS, lengths))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_callers_arrays_are_never_changed(family):
    model = random_model(0, family)
    x, states = model.sample(60, seed=0)
    given = [with_gaps(x, 0.1), np.array([20, 40]), np.array([1.0, 2.0]), states.astype(float)]
    before, (x, lengths, weights, states) = copy.deepcopy(given), given
    for method in (model.log_likelihood, model.posterior, model.decode, model.filter):
        method(x, lengths)
    em.run_em(model, x, lengths, max_iter=2, weights=weights, states=states)
    em.fit_supervised(x, states, model.emission.name, lengths, weights=weights)
    fit_default(x, 2, family, lengths=lengths, weights=weights)
    for array, original in zip(given, before, strict=True):
        assert_array_equal(array, original)
        assert array.flags.writeable


@pytest.mark.parametrize(
    ("x", "lengths", "message"),
    [
        ([[1, 2], [3, np.inf]], None, r"^x\[1, 1\] is inf.*finite"),
        ([[1, 2], [np.nan, 1], [-3, 4]], None, r"^x\[2, 0\] is -3.*zero or more"),
        ([[1, 2.5], [-3, 4]], None, r"^x\[0, 1\] is 2.5.*whole"),
        ([[1, 2], [3, 4], [5, -1]], [2, 1], r"^x\[2, 1\].*step 0 of sequence 1"),
        (pd.DataFrame([[1, 2], [3, -4]], ["a", "b"]), None, r"^x\[1, 1\].*index 'b'"),
        ([[1, 2], [3, "4"]], None, r"^x\[1, 1\] is '4'.*numbers"),
        (np.array([[1, 2j]]), None, r"^x\[0, [01]\].*numbers"),
        (pd.DataFrame({"a": pd.to_datetime(["2020"]), "b": [1]}), None, r"^x\[0, 0\].*numbers"),
        (np.ones((4, 3)), None, r"^x has 3 column.*model has 2"),
        (np.ones(4), None, r"^x has 1 column.*model has 2"),
        (np.ones((2, 4, 2)), None, r"^x has shape \(2, 4, 2\).*list"),
        ([np.ones((4, 2)), np.ones((3, 1))], None, r"^x: sequence 1 has 1 column"),
        ([[1, 2], [3], [4, 5]], None, "^x"),
        ([[1, 2], 3], None, "^x"),
        (None, None, "^x"),
        ("data.csv", None, "^x"),
        ({"a": [1], "b": [2]}, None, "^x"),
        (ROWS, [2, 3], "^lengths adds up to 5.*6 rows"),
        (ROWS, [7, -1], r"^lengths\[1\] is -1"),
        (ROWS, [2.5, 3.5], r"^lengths\[0\] is 2.5"),
        (ROWS, [2**62] * 4 + [6], r"^lengths\[0\]"),
        (ROWS, [[2], [2, 2]], "^lengths"),
        (ROWS, 6, "^lengths must be a list"),
        ([ROWS[:2], ROWS[2:]], [3, 3], "^lengths disagrees"),
        ([ROWS[:2], ROWS[2:]], 6, "^lengths"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_with_its_place(x, lengths, message):
    for method in (TWO.log_likelihood, TWO.decode, lambda *data: em.run_em(TWO, *data)):
        with pytest.raises(ValueError, match=message):
            method(x, lengths)


def test_a_fit_keeps_its_data_when_the_callers_array_is_reused():
    x, _ = random_model(0, "diag").sample(50, seed=0)
    fit = em.run_em(random_model(0, "diag"), x, max_iter=2)
    x[:] = 0
    assert fit.model.score(fit.problem.data) == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("how", ["fit_hmm", "fit_mixture", "fit_supervised", "run_em"])
def test_a_frame_with_its_columns_in_another_order_scores_the_same(how, tmp_path):
    start = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Poisson([[1, 30], [6, 50]]))
    x, states = start.sample(80, seed=0)
    frame = pd.DataFrame(x, columns=["few", "many"])
    model = {
        "fit_hmm": lambda: em.fit_hmm(frame, 2, "poisson").model,
        "fit_mixture": lambda: em.fit_mixture(frame, 2, "poisson").model,
        "fit_supervised": lambda: em.fit_supervised(frame, states, "poisson"),
        "run_em": lambda: em.run_em(start, frame).model,
    }[how]()
    model.save(tmp_path / "model.json")
    for each in (model, em.load_model(tmp_path / "model.json")):
        assert each.columns == ("few", "many")
        assert each.log_likelihood(frame[["many", "few"]]) == model.log_likelihood(x)
