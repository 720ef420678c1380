import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab import referee
from tests.examples import assert_parameters, one_step, random_model

CODED = random_model(0, "categorical", d=1)
WORDS = ["rain", "nan", "sun"]
NAMED = em.HMM(CODED.start, CODED.transition, em.Categorical(CODED.emission.probabilities, WORDS))
TEXT, CODES = ["sun", "rain", None, "nan", "sun"], [2, 0, np.nan, 1, 2]

FORMS = {
    "list": TEXT,
    "list with NaN": [np.nan if word is None else word for word in TEXT],
    "object array": np.array(TEXT),
    "Series": pd.Series(TEXT),
    "string dtype": pd.Series(TEXT, dtype="string"),
    "Categorical": pd.Categorical(TEXT),
    "categories in another order": pd.Series(pd.Categorical(TEXT, ["sun", "fog", "nan", "rain"])),
    "DataFrame": pd.DataFrame({"sky": TEXT}),
    "list of one sequence": [TEXT],
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_mean_their_symbols_however_they_are_held(form):
    assert NAMED.log_likelihood(FORMS[form]) == CODED.log_likelihood(CODES)
    assert one_step(NAMED, FORMS[form]).emission.labels == tuple(WORDS)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical])
def test_several_sequences_of_words(form):
    x = [form(["sun", "sun"]), form(["rain", "nan", "sun"])]
    assert NAMED.log_likelihood(x) == CODED.log_likelihood([[2, 2], [0, 1, 2]])
    assert em.fit_hmm(x, 1, "categorical").model.emission.labels == ("nan", "rain", "sun")


def test_a_fit_keeps_a_categoricals_order_and_its_unused_categories():
    x = pd.Series(pd.Categorical(["low", "high", "low", "low"], ["low", "mid", "high"]))
    emission = em.fit_hmm(x, 1, "categorical").model.emission
    assert emission.labels == ("low", "mid", "high")
    assert_allclose(emission.probabilities, [[0.75, 0, 0.25]])


def test_a_model_with_labels_samples_and_scores_labels():
    (words, _), (codes, _) = NAMED.sample(30, seed=0), CODED.sample(30, seed=0)
    assert words.tolist() == [WORDS[code] for code in codes]
    assert NAMED.log_likelihood(words) == CODED.log_likelihood(codes)


def test_a_model_with_numbers_for_labels_scores_its_own_sample():
    die = em.Mixture([1], em.Categorical([[0.5, 0.25, 0.25]], labels=[6, 1, 3]))
    assert die.log_likelihood([6, 3.0, np.nan]) == pytest.approx(np.log(0.125))
    assert np.isfinite(die.log_likelihood(die.sample(9, seed=0)[0]))


def test_a_large_alphabet():
    model = random_model(0, "categorical", k=9, d=70_000)
    x, _ = model.sample(300, seed=0)
    assert x.max() > 2**16
    assert_parameters(one_step(model, x), referee.em_step(model, x))


def test_n_symbols_leaves_room_for_symbols_not_seen():
    model = em.fit_hmm([0, 1, 1, 0], 1, "categorical", n_symbols=4, prior=1).model
    assert_allclose(model.emission.probabilities, [[3 / 8, 3 / 8, 1 / 8, 1 / 8]])


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (CODED, [0, 3], r"^x\[1, 0\] is 3.*from 0 to 2"),
        (CODED, [0, -1], r"^x\[1, 0\] is -1.*NaN"),
        (CODED, [0.5], r"^x\[0, 0\] is 0.5"),
        (CODED, ["sun"], r"^x\[0, 0\] is 'sun'.*labels"),
        (NAMED, ["sun", "Rain"], r"^x\[1, 0\] is 'Rain'.*'rain'"),
        (NAMED, [0, 1], r"^x\[0, 0\] is 0.*'rain'"),
    ],
    ids=range(6),
)
def test_a_symbol_outside_the_alphabet_is_refused_with_its_place(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.log_likelihood(x)


@pytest.mark.parametrize("labels", [["a"], ["a", "a"], [None, "a"], [np.nan, 1.0]], ids=str)
def test_bad_labels_are_refused(labels):
    with pytest.raises(ValueError, match=r"^labels"):
        em.Categorical([[0.5, 0.5]], labels)


@pytest.mark.parametrize("form", [pd.Categorical, lambda x: pd.Series(x, dtype="category")])
def test_several_categoricals_of_numbers_keep_their_labels(form):
    fit = em.fit_hmm([form([10, 20]), form([30, 20, 20])], 1, "categorical")
    assert fit.model.emission.labels == (10, 20, 30)


def test_the_intervals_of_a_cut_become_labels():
    x = pd.cut(pd.Series([0.5, 1.5, 1.7, np.nan]), [0, 1, 2])
    model = em.fit_mixture(x, 1, "categorical").model
    assert model.emission.labels == ("(0, 1]", "(1, 2]")
    assert model.log_likelihood(x) == pytest.approx(np.log(4 / 27))


@pytest.mark.parametrize("n_symbols", [0, 2.5, 10**9])
def test_a_draw_refuses_an_alphabet_that_a_fit_would(n_symbols):
    with pytest.raises(ValueError, match=r"n_symbols is .*from 1 to 1,000,000"):
        em.Categorical.draw(np.random.default_rng(0), 2, 1, 3.0, n_symbols=n_symbols)
