"""Errors, the bootstrap and selection for chains with ends, or with moves that are ruled out."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from emlab import referee
from tests.fitting.test_summary import errors_by_differences, exact_fit

WORDS = em.HMM([1, 0], [[0.7, 0.3], [0.1, 0.6]], em.Poisson([1.0, 6.0]), ends=[0, 0.3])


def test_ends_against_the_referee():
    x, _, lengths = WORDS.sample_sequences(20, seed=0)
    fit = exact_fit(WORDS, x, lengths)
    names = ["transition[0,1]", "transition[1,0]", "transition[1,2]", "rates[0,0]", "rates[1,0]"]
    rows = fit.summary().loc[names]

    def log_likelihood(p):
        moves = [[1 - p[0], p[0]], [p[1], 1 - p[1] - p[2]]]
        model = em.HMM([1, 0], moves, em.Poisson(p[3:]), ends=[0, p[2]])
        return referee.log_likelihood(model, x, lengths)

    expected = errors_by_differences(log_likelihood, rows.estimate.to_numpy(), 2e-4)
    assert_allclose(rows.std_error, expected, rtol=1e-4)
    assert fit.n_parameters == 5


def test_the_bootstrap_draws_the_lengths_again():
    x, _, lengths = WORDS.sample_sequences(150, seed=0)
    fit = exact_fit(WORDS, x, lengths)
    drawn = fit.summary(method="bootstrap", n_boot=100)
    assert_allclose(drawn.std_error, fit.summary().std_error, rtol=0.25)
    with pytest.raises(ValueError, match="cannot keep the rows' gaps"):
        exact_fit(WORDS, np.where(x == 3, np.nan, x), lengths).summary(method="bootstrap")
    with pytest.raises(ValueError, match="only one of the fits has ends"):
        em.likelihood_ratio_test(em.fit_hmm(x, 1, "poisson", lengths), fit)


def test_symbols_on_a_boundary_do_not_pass_for_a_ridge():
    truth = WORDS.evolve(emission=em.Categorical([[0.8, 0.2, 0], [0, 0.3, 0.7]], list("abc")))
    x, _, lengths = truth.sample_sequences(200, seed=0)
    start = truth.with_parameters({"probabilities": [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]})
    table = exact_fit(start, x, lengths).summary()
    assert set(table.flag) == {"", "fixed", "boundary"}
    assert table.state["transition[1,2]"] == "1 to end"


def test_a_held_out_sequence_is_scored_with_its_end():
    x = np.random.default_rng(0).poisson(3, 20)
    found = em.select_states(x, 1, "poisson", [4] * 5, ends=True)
    rates = (x.sum() - x.reshape(5, 4).sum(axis=1)) / 16
    expected = stats.poisson.logpmf(x, rates.repeat(4)).sum() + 5 * stats.geom.logpmf(4, 1 / 4)
    assert_allclose(found.table.held_out[1], expected)


def test_a_structure_holds_in_the_folds_and_the_replicates():
    x = np.repeat([0.0, 5.0] * 6, 10) + np.random.default_rng(0).normal(size=120)
    found = em.select_states(x, 2, lengths=[20] * 6, structure="left_to_right", folds=2, n_starts=3)
    assert set(found.choices.values()) == {2}
    assert found.table.n_parameters.tolist() == [2, 5]
    table = found.fits[2].summary(method="bootstrap", n_boot=20)
    assert table.flag.tolist() == ["fixed", "fixed", "", "", "fixed", "fixed", "", "", "", ""]
    assert em.likelihood_ratio_test(*found.fits.values(), 4, n_starts=3).p_value == 0.2


def test_the_plot_of_the_transitions_has_a_column_for_the_end():
    ax = em.plot.transitions(WORDS, Figure().subplots())
    assert_allclose(ax.collections[0].get_array(), [[0.7, 0.3, 0], [0.1, 0.6, 0.3]])
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0", "1", "end"]
