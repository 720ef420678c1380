from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

import emlab as em

MODEL = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.25, 0.75]], em.Poisson([2.0, 12.5]))


def test_a_model_in_a_terminal():
    assert repr(MODEL).splitlines() == [
        "HMM of Poisson (2 states, 1 column)",
        *["", "start", "      0    1", "    0.5  0.5"],
        *["", "transition", "        0     1", "  0   0.9   0.1", "  1  0.25  0.75"],
        *["", "rates", "        0", "  0     2", "  1  12.5"],
    ]


def test_a_model_names_its_columns_symbols_and_terms():
    parts = [em.Poisson([[2.0, 3.0]] * 2), em.Categorical([[0.5, 0.5]] * 2, ["no", "yes"])]
    membership = em.Logit("~ age", [[0, 0], [1, 2]])
    model = em.Mixture(membership, em.Independent(parts), ["cats", "dogs", "<b>"])
    lines = [line.split() for line in repr(model).splitlines()]
    for expected in "Intercept age", "cats dogs", "parts[1].probabilities (<b>)", "'no' 'yes'":
        assert expected.split() in lines
    assert "<b>" not in model._repr_html_()


def test_labels_stay_text_in_a_notebook():
    emission = em.Categorical([[0.5, 0.5]], ["<script>alert(1)</script>", "a&b"])
    fit = em.run_em(em.Mixture([1.0], emission), ["a&b"] * 3)
    for shown in emission, fit.model, fit:
        page = ElementTree.fromstring(shown._repr_html_().replace("<br>", "<br/>"))
        assert page.find(".//script") is None
        assert "'<script>alert(1)</script>'" in [cell.text for cell in page.iter("th")]


def test_a_large_model_is_cut_short():
    text = repr(em.HMM(np.full(200, 0.005), np.eye(200), em.Poisson(np.ones((200, 30)))))
    assert len(text.splitlines()) < 40
    assert max(map(len, text.splitlines())) < 100


def test_states_that_share_an_offset_do_not_look_alike():
    assert "1000000002.5" in repr(em.Gaussian([1e9, 1e9 + 2.5], [1.0, 1.0]))


def test_a_fit_says_what_needs_attention():
    start = em.Mixture([0.4, 0.3, 0.3], em.Gaussian([0.0, 9.0, 1e4], [1.0, 1.0, 1.0]))
    text = repr(em.run_em(start, [-1.0, 0, 1, 9, 9], max_iter=3, tol=None))
    assert "not converged: stopped at the cap after 3 updates" in text
    assert "Empty states: 2." in text
    assert "Floored states: 1." in text


def test_a_users_own_model_prints_but_has_no_summary_without_parameters():
    class Still:
        def e_step(self, x):
            return None, -1.0

        def m_step(self, statistics):
            return self

    fit = em.run_em(Still(), None)
    assert "converged after 1 update" in repr(fit)
    assert "&lt;" in fit._repr_html_()
    with pytest.raises(ValueError, match="Still needs parameters"):
        fit.summary()


def test_the_long_run():
    assert_allclose(MODEL.stationary_distribution, [5 / 7, 2 / 7])
    assert_allclose(MODEL.mean_dwell_times, [10, 4])
    absorbing = MODEL.with_parameters({"transition": [[1, 1e-20], [0, 1]]})
    assert_allclose(absorbing.stationary_distribution, [0, 1])
    assert_allclose(absorbing.mean_dwell_times, [1e20, np.inf])
    mixture = em.Mixture([0.75, 0.25], MODEL.emission)
    assert_allclose(mixture.stationary_distribution, [0.75, 0.25])
    assert_allclose(mixture.mean_dwell_times, [4, 4 / 3])
    with pytest.raises(ValueError, match="no single stationary distribution"):
        _ = MODEL.with_parameters({"transition": np.eye(2)}).stationary_distribution
