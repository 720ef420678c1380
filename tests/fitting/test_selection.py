import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import emlab as em
from tests.examples import hasselblad, random_model

COUNTS = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Poisson([2.0, 12.0]))


@pytest.mark.parametrize(
    ("family", "own"),
    [("categorical", 9), ("poisson", 6), ("full", 15), ("diag", 12), ("spherical", 9), ("tied", 9)],
)
@pytest.mark.parametrize(("structure", "hidden"), [("dense", 2 + 6), ("mixture", 2)])
def test_the_number_of_parameters(family, own, structure, hidden):
    model = random_model(0, family, structure=structure)
    assert em.run_em(model, model.sample(60, seed=0)[0], max_iter=1).n_parameters == own + hidden


def test_the_criteria_against_every_path():
    x = np.array([1, 5, np.nan, 6, 12, 4, 7])
    fit = em.run_em(COUNTS, x, max_iter=0)
    b = np.nan_to_num(stats.poisson([2.0, 12.0]).pmf(x[:, None]), nan=1.0)
    joint = np.array(
        [
            0.5 * COUNTS.transition[path[:-1], path[1:]].prod() * b[range(7), path].prod()
            for path in itertools.product((0, 1), repeat=7)
        ]
    )
    deviance = -2 * np.log(joint.sum())
    bic = deviance + 5 * np.log(6)
    assert_allclose(
        [fit.aic, fit.bic, fit.icl], [deviance + 10, bic, bic + 2 * stats.entropy(joint)]
    )


def test_a_sequence_with_no_weight_does_not_count():
    x, _ = COUNTS.sample(60, seed=0)
    both = em.run_em(COUNTS, x, [40, 20], max_iter=2, weights=[1, 0])
    one = em.run_em(COUNTS, x[:40], max_iter=2)
    assert_allclose([both.bic, both.icl], [one.bic, one.icl])


def test_the_earthquakes_have_three_states(published):
    x = published("earthquakes")["count"]
    selection = em.select_states(x, 4, "poisson", stationary=True, folds=0)
    assert_allclose(
        selection.table.loc[3, ["aic", "bic"]].astype(float), [676.92, 700.98], atol=5e-3
    )
    assert selection.choices["aic"] == selection.choices["bic"] == 3
    assert selection.best() is selection.fits[3]


@pytest.mark.parametrize("lengths", [[400], [20] * 20, [300, 0, 100]])
def test_held_out_likelihood_finds_the_second_state(lengths):
    selection = em.select_states(
        COUNTS.sample(lengths, seed=0)[0], [2, 1], "poisson", lengths, folds=3
    )
    table = selection.table
    assert set(selection.choices.values()) == {2}
    assert (table.held_out < table.log_likelihood).all()
    assert_allclose(table.held_out, table.log_likelihood, rtol=0.03)
    assert "2 by held_out" in repr(selection)
    assert "<table" in selection._repr_html_()


@pytest.mark.parametrize(("model", "family"), [("hmm", "gaussian"), ("mixture", "poisson")])
def test_a_far_outlier_does_not_decide_the_held_out_likelihood(model, family):
    x = COUNTS.sample(300, seed=0)[0] + (family == "gaussian") * np.sin(np.arange(300.0))[:, None]
    x[100] = 10_000
    selection = em.select_states(x, 3, family, model=model, folds=3)
    assert selection.choices["held_out"] == 3  # Two regimes, and a state for the outlier.


def test_large_data_give_the_same_selection_on_any_number_of_threads():
    x, _ = COUNTS.sample(21_000, seed=0)
    tables = []
    try:
        for count in 1, 3:
            em.set_threads(count)
            selection = em.select_states(x, 2, "poisson", seed=np.random.default_rng(0), folds=2)
            tables.append(selection.table.assign(steps=selection.fits[2].n_e_steps))
    finally:
        em.set_threads(None)
    assert tables[0].equals(tables[1])


@pytest.mark.parametrize("model", ["hmm", "mixture"])
def test_a_fold_for_each_row_is_leave_one_out(model):
    x = np.array([3, 1, 4, 1, 5, 9, 2, 6])
    table = em.select_states(x, [1], "poisson", model=model, folds=8).table
    assert_allclose(table.held_out, stats.poisson((x.sum() - x) / 7).logpmf(x).sum())


def test_weights_are_split_between_folds():
    _, x, days = hasselblad()
    table = em.select_states(x, [1], "poisson", model="mixture", weights=days).table
    assert -5 < table.held_out[1] - table.log_likelihood[1] < 0


@pytest.mark.parametrize("model", ["hmm", "mixture"])
def test_a_symbol_seen_once_does_not_void_the_comparison(model):
    x = pd.Series(list("aaaabbbb" * 10 + "z"))
    table = em.select_states(x, 2, "categorical", model=model, folds=2).table
    assert_allclose(table.held_out[1], 80 * np.log(0.5), rtol=0.1)


@pytest.mark.parametrize(
    "bad",
    [
        {"n_states": []},
        {"n_states": [0, 1]},
        {"n_states": "3"},
        {"folds": 1},
        {"folds": 50},
        {"model": "x"},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        em.select_states(np.arange(10.0), **bad)


def test_a_criterion_that_was_not_computed_is_refused():
    with pytest.raises(ValueError, match=r"choose one of aic, bic, icl$"):
        em.select_states(np.arange(10.0), 1, folds=0).best("held_out")


def test_covariance_types_are_compared_too():
    truth = em.Mixture([0.5, 0.5], em.Gaussian([[0, 0], [5, 0]], [[1, 0.8], [0.8, 1]], "tied"))
    x, _ = truth.sample(300, seed=0)
    kinds = ["diag", "tied", "full"]
    found = em.select_states(x, 2, model="mixture", covariance_type=kinds, folds=3, n_starts=4)
    assert found.table.index.names == ["n_states", "covariance_type"]
    assert found.table.n_parameters.tolist() == [4, 5, 5, 9, 8, 11]
    assert found.choices["bic"] == found.choices["icl"] == (2, "tied")
    assert found.table.held_out[2, "tied"] > found.table.held_out[2, "diag"] + 50
    assert found.best().model.emission.covariance_type == "tied"
    assert "2 (tied) by bic" in repr(found)
    assert [
        line.get_label() for line in em.plot.selection(found, Figure().subplots()).lines
    ] == kinds
    with pytest.raises(ValueError, match="list one or more of full"):
        em.select_states(x, 2, covariance_type=["full", "round"])


def test_variational_fits_are_not_compared_by_these_criteria():
    with pytest.raises(ValueError, match="empties the states"):
        em.select_states([1.0, 2, 3, 4, 5], 2, method="variational")


def test_without_folds_the_data_may_be_in_chunks():
    dask_array = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).normal(size=(300, 1))
    table = em.select_states(dask_array.from_array(x, chunks=(100, 1)), 1, folds=0).table
    assert np.isclose(table["log_likelihood"][1], -150 * np.log(2 * np.pi * np.e * x.var()))
