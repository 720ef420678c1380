"""Several columns of answers, coded from 1, in forecasts and in tables."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import emlab as em

ANSWERS = pd.DataFrame({"vote": [1, 2, 2, 2] * 5, "trust": [1, 2, 3, 3] * 5})


def test_a_forecast_has_the_probabilities_of_each_column_in_turn():
    model = em.fit_hmm(ANSWERS, 1, "categorical").model
    expected = [0, 0.25, 0.75, 0, 0.25, 0.25, 0.5]
    assert_allclose(model.forecast(ANSWERS, 2).probabilities, [expected] * 2, atol=1e-12)


def test_a_table_names_each_answer_by_its_code():
    table = em.fit_mixture(ANSWERS, 1, "categorical").summary()
    row = table[(table["column"] == "trust") & (table["label"] == "3")]
    assert_allclose(row[["estimate", "std_error"]], [[0.5, np.sqrt(0.25 / 20)]], rtol=1e-5)
