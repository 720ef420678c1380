"""A likelihood that is flat for want of data is not one that rises without end."""

import numpy as np
import pandas as pd
import pytest

import emlab as em


def test_a_category_that_never_follows_a_state_is_unidentified_there():
    states = np.tile(np.repeat([0, 1], 10), 10)
    site = np.where((states == 0) & (np.arange(200) % 20 > 0) & (np.arange(200) < 60), "b", "a")
    site[[10, 50]] = "b"  # State 0 is left at both sites.
    y = 20.0 * states + np.sin(np.arange(200))
    fit = em.fit_hmm(em.Data(y, covariates={"site": site}), 2, transition="~ site", n_starts=1)
    assert not fit.separated
    with pytest.warns(RuntimeWarning, match="unidentified"):
        assert fit.summary().loc["transition.coefficients[1,0,1]", "flag"] == "unidentified"


@pytest.mark.parametrize("weights", [np.full(100, 1e-7), (np.arange(100) < 80) * 1.0])
def test_small_or_zero_weights_are_no_separation(weights):
    frame = pd.DataFrame({"y": np.arange(100) % 3 == 0, "late": np.arange(100) >= 80})
    data = em.Data(frame, columns="y", weights=weights)
    assert not em.fit_mixture(data, 1, "bernoulli", regression="~ late").separated


@pytest.mark.parametrize("unit", [1e-12, 1e-9, 1e-7, 1.0, 1e9])
def test_zero_counts_are_separated_in_any_unit_of_exposure(unit):
    late = np.arange(100) >= 80
    data = em.Data(
        (1 + np.arange(100) % 3) * ~late, covariates={"late": late, "area": [unit] * 100}
    )
    with pytest.warns(RuntimeWarning, match="Perfect separation"):
        fit = em.fit_mixture(data, 1, "poisson", regression="~ late", exposure="area")
    assert fit.separated == ("coefficients[0,0,1]",)
