import numpy as np
import pytest

from emlab.study.errors import StudyError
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


def recording(tmp_path, text, emission="poisson", **data):
    (tmp_path / "mine.csv").write_text(text, encoding="utf-8")
    scenario = {"name": "mine", "data": {"path": tmp_path / "mine.csv", "columns": "n"} | data}
    study = config(fit={"states": 2, "emission": emission}) | {"scenario": scenario}
    return next(make_plan(study).trials())


def test_a_file_is_split_at_the_end_of_each_sequence(tmp_path):
    rows = "".join(f"{'ab'[n // 4]},{n}\n" for n in range(8))
    found = recording(tmp_path, "site,n\n" + rows, sequence="site", heldout=0.25).source
    assert (found.train.x.ravel().tolist(), list(found.train.lengths)) == (
        [0, 1, 2, 4, 5, 6],
        [3, 3],
    )
    assert list(found.heldout(0).lengths) == [4, 4]


def test_a_file_is_known_by_its_values(tmp_path):
    clean = recording(tmp_path, "t,n\n1,3\n2,5\n3,4\n").key
    assert recording(tmp_path, "\ufefft;N\r\n1;3\r\n2;5\r\n3;4\r\n").key == clean
    assert recording(tmp_path, "t,n\n1,3\n2,5\n3,6\n").key != clean


def test_a_symbol_that_is_only_held_out_is_still_in_the_alphabet(tmp_path):
    trial = recording(tmp_path, "n\na\nb\na\nb\nc\n", "categorical")
    assert trial.fit_options == {"n_symbols": 3}


def test_a_remedy_for_a_file_names_the_key_of_the_config(tmp_path):
    with pytest.raises(StudyError, match=r"line 3.*data\.missing"):
        recording(tmp_path, "n\n1\nbroken\n2\n")


def test_a_value_that_the_family_cannot_take_is_named_by_its_line(tmp_path):
    with pytest.raises(StudyError, match=r"mine.csv, line 4, column 'n'.*whole numbers"):
        recording(tmp_path, "site,n\na,1\nb,2\na,2.5\nb,3\n", sequence="site")
