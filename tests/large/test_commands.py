"""`emlab fit` and `emlab apply` on Parquet in chunks, against the same file read whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.data.chunks import mapped, opening, parquet
from tests.analysis.conftest import emlab  # noqa: F401
from tests.examples import random_model

ROLES = "--columns Y,level --emission gaussian,categorical --sequence id --starts 2"


@pytest.fixture
def run(emlab, tmp_path, monkeypatch):  # noqa: F811
    """The `emlab` fixture, in a folder that has the same rows as rows.parquet and as parts/."""
    monkeypatch.setattr(mapped, "CHUNK_NUMBERS", 2**14)
    monkeypatch.setattr(parquet, "_BATCH_CELLS", 10_000)
    x, states = random_model(0, k=2, d=1, structure="sticky").sample([20_000, 6000], seed=0)
    x[::17] = np.nan
    level = 1 + np.random.default_rng(0).binomial(2, 0.2 + 0.6 * states)
    ids = np.repeat(["b", "a"], [20_000, 6000])
    frame = pd.DataFrame({"id": ids, "y": x[:, 0], "level": level, "note": "=1+1, or so"})
    frame.to_parquet("rows.parquet")
    (tmp_path / "parts").mkdir()
    for part in range(13):
        frame[2000 * part : 2000 * (part + 1)].to_parquet(f"parts/{part}.parquet", index=False)
    return emlab


def assert_states_are_those_in_memory(folder):
    frame, written = pd.read_parquet("rows.parquet"), pd.read_csv(f"{folder}/states.csv")
    model, data = (
        em.load_model("fit/model.json"),
        em.Data(frame, columns=["y", "level"], sequence="id"),
    )
    assert list(written) == [*frame, "state", "probability_0", "probability_1"]
    assert written["id"].tolist() == frame["id"].tolist()
    assert set(written["note"]) == {"'=1+1, or so"}
    assert_allclose(written[["y", "level"]], frame[["y", "level"]], 1e-12)
    assert written["state"].tolist() == model.decode(data).tolist()
    assert_allclose(written.iloc[:, -2:], model.posterior(data), 0, 1e-9)
    return model, data


def assert_fit_is_that_in_memory(folder):
    model, data = assert_states_are_those_in_memory(folder)
    parts = ["gaussian", {"emission": "categorical", "labels": [1, 2, 3]}]
    expected = em.fit_hmm(data, 2, "independent", parts=parts, n_starts=2).model
    for name, block in expected.parameters().items():
        assert_allclose(model.parameters()[name], block, 1e-10, 1e-10)


def test_fit_and_apply(run, monkeypatch):
    assert "read in chunks" in run(f"fit parts {ROLES} --states 1-2 --out fit")
    assert_fit_is_that_in_memory("fit")
    monkeypatch.setattr(opening, "LARGE", 1000)
    assert "read in chunks" in run("apply fit rows.parquet --out applied")
    assert_states_are_those_in_memory("applied")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--columns y --lags 1", "--lags needs all rows in memory"),
        ("--columns y --time level", "--time needs all rows in memory"),
        ("--columns y --structure 10,11", "--structure with no way back needs all rows"),
        ("--columns note", "column 'note' must be stored as numbers"),
        ("--columns levl", "no column 'levl'"),
        ("--columns y --emission gamma", "in column 'y' does not suit this emission"),
        ("--columns y --emission categorical", "is not a whole number"),
    ],
)
def test_what_cannot_be_done_is_named(run, tmp_path, options, message):
    assert message in " ".join(run(f"fit parts --states 2 {options}", status=2).split())
    assert not (tmp_path / "results").exists()
