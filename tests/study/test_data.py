import numpy as np

from emlab.study.plan import make_plan
from tests.study.toys import config

RANDOM = {"emission": "gaussian", "covariance_type": "diag", "states": 5, "features": 2}


def source(**scenario):
    return next(make_plan(config(scenario)).trials()).source


def test_replicates_and_heldout_data_are_separate_draws():
    recipe = source()
    np.testing.assert_array_equal(recipe.training(0).x, source().training(0).x)
    assert not np.array_equal(recipe.training(0).x, recipe.training(1).x)
    assert not np.array_equal(recipe.training(0).x, recipe.heldout(0).x)


def test_ragged_lengths_keep_their_total():
    data = source(sequences=41, length=20, ragged=True).training(0)
    assert data.lengths.sum() == len(data.x) == 41 * 20
    assert len(set(data.lengths)) > 10
    assert 10 <= data.lengths.min() <= data.lengths.max() <= 30


def test_a_band_forbids_distant_moves():
    truth = source(truth=None, random=RANDOM | {"band": 1, "stay": 0.7}).truth
    allowed = np.eye(5) + np.eye(5, k=1) + np.eye(5, k=-1)
    np.testing.assert_array_equal(truth.transition > 0, allowed > 0)
    np.testing.assert_allclose(np.diag(truth.transition), 0.7)


def test_the_truth_does_not_depend_on_the_size_of_the_data():
    small, large = (source(truth=None, random=RANDOM, length=n).truth for n in (10, 20))
    assert small.to_dict() == large.to_dict()


def test_damage_touches_the_stated_share_of_the_training_data_alone():
    design = {"truth": None, "random": RANDOM, "length": 2500}
    clean = source(**design).training(0).x
    gappy, wild = source(**design, missing=0.2), source(**design, outliers=0.05)

    lost = np.isnan(gappy.training(0).x)
    assert abs(lost.mean() - 0.2) < 0.015
    np.testing.assert_array_equal(gappy.training(0).x[~lost], clean[~lost])

    moved = (wild.training(0).x != clean).any(1)
    assert abs(moved.mean() - 0.05) < 0.01
    assert (np.abs(wild.training(0).x[moved] - clean.mean(0)) >= 10 * clean.std(0)).all()
    np.testing.assert_array_equal(gappy.heldout(0).x, wild.heldout(0).x)
