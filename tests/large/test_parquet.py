"""Parquet files and folders against the same frames in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import emlab as em
from emlab.data.chunks import parquet
from tests.examples import assert_same_fit, random_model


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 3000)


@pytest.fixture(scope="module")
def frame():
    x, states = random_model(0, k=2, structure="sticky").sample(lengths := [20_000, 1, 9999], 0)
    x[::17, 0] = np.nan
    high = np.random.default_rng(0).random(len(x)) < 0.2 + 0.6 * states
    word = np.where(np.arange(len(x)) == 25_003, "a rare one", np.where(high, "up", "down"))
    ids = np.repeat(["c", "a", "b"], lengths)
    return pd.DataFrame({"id": ids, "y": x[:, 0], "z": x[:, 1], "word": word})


def test_a_folder_is_read_in_the_order_of_its_numbers(frame, tmp_path, small_chunks):
    for part in range(12):
        frame[2500 * part : 2500 * (part + 1)].to_parquet(tmp_path / f"part.{part}.parquet")
    (tmp_path / "_SUCCESS").touch()
    file, held = (em.Data(x, columns=["y", "z"], sequence="id") for x in (tmp_path, frame))
    assert file.lengths.tolist() == [20_000, 1, 9999]
    assert_same_fit(fit := em.fit_hmm(file, 2, n_starts=2), em.fit_hmm(held, 2, n_starts=2))
    swapped = em.Data(tmp_path, columns=["z", "y"], sequence="id")
    assert_array_equal(fit.model.decode(swapped), fit.model.decode(held))


def test_text_is_symbols(frame, tmp_path, small_chunks):
    frame[["word"]].to_parquet(path := tmp_path / "x.parquet")
    fit = em.fit_hmm(str(path), 2, "categorical", n_starts=2)
    assert fit.model.emission.labels == ("a rare one", "down", "up")
    assert_same_fit(fit, em.fit_hmm(frame[["word"]], 2, "categorical", n_starts=2))


def test_a_partitioned_folder_has_its_column(frame, tmp_path, small_chunks):
    frame.to_parquet(tmp_path / "x", partition_cols=["id"], index=False)
    assert em.Data(tmp_path / "x", columns="y", sequence="id").lengths.tolist() == [1, 9999, 20_000]


def test_a_small_file_has_every_feature(frame, tmp_path):
    frame[:300].to_parquet(path := tmp_path / "x.parquet")
    file, held = (em.Data(x, columns="y") for x in (path, frame[:300]))
    assert_same_fit(*(em.fit_hmm(x, 1, regression="~ z") for x in (file, held)))


@pytest.mark.parametrize(
    "options",
    [
        {"transition": "~ z"},
        {"lags": 1},
        {"weights": [1, 0, 3]},
        {"method": "variational"},
        {"structure": "left_to_right"},
        {"emission": "independent"},
    ],
)
def test_what_needs_all_rows_is_refused(frame, tmp_path, small_chunks, options):
    frame.to_parquet(path := tmp_path / "x.parquet")
    with pytest.raises(ValueError, match=r"needs all rows in memory.*pandas\.read_parquet"):
        em.fit_hmm(em.Data(path, columns="y", sequence="id"), 2, **options)


def test_rows_out_of_order_or_with_times_are_refused(frame, tmp_path, small_chunks):
    path, model = tmp_path / "x.parquet", random_model(0, d=1)
    pd.concat([frame, frame[:1]], ignore_index=True).to_parquet(path)
    with pytest.raises(ValueError, match="comes back to 'c'"):
        em.Data(path, columns="y", sequence="id")
    frame[["y"]].set_axis(pd.date_range("2020", periods=len(frame), freq="h")).to_parquet(path)
    with pytest.raises(ValueError, match="index of times"):
        model.log_likelihood(path)
    expected = model.log_likelihood(frame["y"])
    assert model.log_likelihood(em.Data(path, step="row")) == pytest.approx(expected, rel=1e-12)
    path.write_text("y\n1\n")
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        model.log_likelihood(path)


def test_a_folder_that_dask_wrote_has_no_times(frame, tmp_path, small_chunks):
    dd = pytest.importorskip("dask.dataframe")
    dd.from_pandas(frame[["y", "z"]], npartitions=12).to_parquet(tmp_path, write_metadata_file=True)
    model = random_model(0)
    expected = model.log_likelihood(frame[["y", "z"]].to_numpy())
    assert model.log_likelihood(tmp_path) == pytest.approx(expected, rel=1e-12)


def test_a_column_that_is_empty_in_the_first_file_holds_numbers(tmp_path, small_chunks):
    y = np.random.default_rng(0).normal(size=70_000)  # Too many to pass for symbols.
    pd.DataFrame({"y": [None] * 5}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"y": y}).to_parquet(tmp_path / "1.parquet")
    model = random_model(0, d=1)
    expected = model.log_likelihood(np.append([np.nan] * 5, y))
    assert model.log_likelihood(tmp_path) == pytest.approx(expected, rel=1e-12)
