"""`partial_fit`, against `fit` on all the data."""

import pickle

import numpy as np
import pytest

from emlab import estimators as hmm
from tests.emissions.cases import emission_of, rows_of

KINDS = {
    "gaussian": lambda: hmm.GaussianHMM(2, "full", random_state=0),
    "categorical": lambda: hmm.CategoricalHMM(2, random_state=0),
    "poisson": lambda: hmm.PoissonHMM(2, random_state=0),
    "multinomial": lambda: hmm.MultinomialHMM(2, random_state=0),
    "mixture, tied": lambda: hmm.GMMHMM(2, 2, covariance_type="tied", random_state=0),
}


@pytest.mark.parametrize("case", KINDS)
def test_one_pass_ends_at_the_batch_fit(case):
    x, online = rows_of(emission_of(case, 2, 3.0), 30_000), KINDS[case]()
    for batch in np.split(x, 15):
        online = pickle.loads(pickle.dumps(online.partial_fit(batch, [500] * 4)))
    lengths = [500] * 60
    best = KINDS[case]().fit(x, lengths).score(x, lengths)
    assert (best - online.score(x, lengths)) / len(x) < 0.001
    assert len(online.sample(3)[0]) == 3


def test_it_goes_on_from_a_fit_without_forgetting_it():
    x = np.random.default_rng(0).normal(size=(5000, 1))
    model = hmm.GaussianHMM(1).fit(x).partial_fit(x[:500] + 11)
    assert model.means_[0, 0] == pytest.approx(np.append(x, x[:500] + 11).mean(), abs=1e-3)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_a_symbol_that_the_first_batch_lacks(first):
    x, model = np.random.default_rng(0).integers(3, size=(900, 1)), hmm.CategoricalHMM(n_features=3)
    getattr(model, first)(x[:60] % 2)
    assert model.partial_fit(x).emissionprob_[0, 2] == pytest.approx(1 / 3, abs=0.05)


def test_assigned_attributes_are_the_start_and_params_freezes():
    x, model = rows_of(emission_of("poisson"), 1000), hmm.PoissonHMM(2, params="sl")
    model.partial_fit(x)
    model.transmat_ = transition = np.array([[0.6, 0.4], [0.3, 0.7]])
    np.testing.assert_array_equal(model.partial_fit(x).transmat_, transition)


def test_a_bad_batch_changes_nothing():
    x, model = rows_of(emission_of("poisson"), 500), hmm.PoissonHMM(2, random_state=0)
    with pytest.raises(ValueError, match="whole numbers"):
        model.partial_fit(-x)
    assert not hasattr(model, "lambdas_")
    untouched = pickle.loads(pickle.dumps(model.partial_fit(x)))
    with pytest.raises(ValueError, match="whole numbers"):
        model.partial_fit(x + 0.5)
    assert model.partial_fit(x).model_ == untouched.partial_fit(x).model_
