"""The commands on a text file past the limit, against the same file read whole."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.data import formats, rows
from emlab.data.chunks import labels, mapped
from tests.analysis.conftest import emlab  # noqa: F401

N = 1500
MODEL = em.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Gaussian([0.0, 3.0], [1.0, 1.0]))


@pytest.fixture
def past_the_limit(monkeypatch):
    """A function after which every file is read in batches of 200 rows."""

    def lower():
        monkeypatch.setattr(formats, "MAX_BYTES", 100)
        monkeypatch.setattr(rows, "_BATCH_CELLS", 1)
        monkeypatch.setattr(labels, "_FIRST_ROWS", 100)
        monkeypatch.setattr(mapped, "CHUNK_NUMBERS", 2000)

    return lower


@pytest.fixture(scope="module")
def frame():
    y, path = MODEL.sample(N, seed=0)
    rng = np.random.default_rng(0)
    level = (1 + rng.binomial(2, 0.2 + 0.6 * path)).astype(str).astype(object)
    level[[5, 700, 1400]] = "NA", "2.0", "10"
    return pd.DataFrame(
        {
            "id": np.repeat(["7", "north", "NA"], [400, 650, 450]),
            "y": np.where(rng.random(N) < 0.05, np.nan, y[:, 0].round(2)),
            "level": level,
            "seen": np.where(rng.random(N) < 0.05, np.array(["calm", "wild"])[path], ""),
            "note": rng.choice(["=1+1", 'two\nlines, "quoted"', "é"], N),
        }
    )


def save(frame, form):
    if form == "german":
        text = "Export\r\n\r\n" + frame.to_csv(index=False, sep=";", decimal=",", na_rep="-99")
        Path("d.csv").write_bytes(text.replace("\n7;", "\n;;;;\n7;").encode("cp1252"))
        return "d.csv --encoding cp1252 --missing -99"
    if form == "packed":
        Path("d.csv.gz").write_bytes(
            gzip.compress(frame.to_csv().encode("utf-8-sig") + b"\n" * 900)
        )
        return "d.csv.gz"
    frame.to_parquet("d.parquet", row_group_size=300)
    return "d.parquet"


def assert_same_states():
    whole, streamed = (
        pd.read_csv(f"{name}/states.csv", dtype=str, keep_default_na=False)
        for name in ("whole", "streamed")
    )
    assert list(streamed) == list(whole)
    for name in whole:
        if name == "y" or name.startswith("probability"):
            assert_allclose(pd.to_numeric(streamed[name]), pd.to_numeric(whole[name]), 0, 2e-9)
        else:
            assert streamed[name].tolist() == whole[name].tolist()


@pytest.mark.parametrize("form", ["german", "packed", "parquet"])
def test_a_fit_is_that_of_the_whole_file(emlab, frame, past_the_limit, form):  # noqa: F811
    roles = "--columns Y,level --emission gaussian,categorical --sequence id --known-states seen"
    line = f"fit {save(frame, form)} {roles} --starts 2"
    assert "read in chunks" not in emlab(f"{line} --out whole")
    past_the_limit()
    assert "read in chunks" in emlab(f"{line} --out streamed")
    assert_same_states()
    expected, model = (em.load_model(f"{name}/model.json") for name in ("whole", "streamed"))
    assert model.columns == expected.columns
    assert list(model.emission.labels_of(1)) == [1, 2, 3, 10]
    for name, block in expected.parameters().items():
        assert_allclose(model.parameters()[name], block, 1e-10, 1e-10)
    emlab(f"apply whole {save(frame, form)} --known-states seen --out streamed")
    assert_same_states()


def test_gaps_in_a_single_column_stay_steps(emlab, frame, past_the_limit):  # noqa: F811
    values = frame["y"].fillna(0).astype(str).tolist()
    values[195:205] = [""] * 10  # Where the first batch would end.
    Path("d.txt").write_text("\n".join(values))
    MODEL.save("model.json")
    line = "apply model.json d.txt --no-header --columns 1 --blank-rows missing"
    past_the_limit()
    emlab(f"{line} --out streamed")
    written, y = pd.read_csv("streamed/states.csv"), np.array([float(v or "nan") for v in values])
    assert_allclose(written["column1"], y)
    assert_allclose(written.iloc[:, -2:], MODEL.posterior(y), 0, 1e-9)


@pytest.mark.parametrize(
    ("row", "text", "options", "message"),
    [
        (900, "a,oops,up", "", "line 902, column 'y': 'oops' is not a number"),
        (900, "a,1.5", "", "line 902: 'a,1.5' has 2 cells"),
        (900, "id,y,word", "", "line 902, column 'y': 'y' repeats the header"),
        (900, ",1.5,up", "", "line 902, column 'id': the empty cell should name"),
        (900, "A,1.5,up", "", "line 902, column 'id': 'A' is nearly the same"),
        (900, "a,1.5,Up", "", "line 902, column 'word': 'Up' is nearly the same"),
        (900, "a,1.5,\xe9", "", "line 902: this is not UTF-8"),
        (900, "a,-1.5,up", "--emission gamma,categorical", "line 902: -1.5 in column 'y'"),
        (900, "b,1.5,up", "", "comes back to 'a'"),
        (1000, "Total,1.5,up", "", "line 1002, column 'id': 'Total' marks a summary"),
        (1000, "a,1500,up", "", "line 1002, column 'y': '1500' is the sum"),
        (1000, "a,1.5,up", "--lags 1", "--lags needs all rows in memory"),
    ],
)
def test_a_late_fault_is_named(emlab, past_the_limit, row, text, options, message):  # noqa: F811
    lines = ["a,1.5,up"] * 1000
    lines.insert(row, text)
    Path("d.csv").write_bytes("\n".join(["id,y,word", *lines]).encode("latin-1"))
    past_the_limit()
    roles = "--columns y,word --emission gaussian,categorical --sequence id --states 2"
    assert message in " ".join(emlab(f"fit d.csv {roles} {options}", status=2).split())


def test_a_decimal_mark_cannot_change_between_batches(emlab, past_the_limit):  # noqa: F811
    Path("d.csv").write_text("id;y\n" + "a;1,5\n" * 400 + "a;1.250\n" * 400)
    past_the_limit()
    assert "line 402" in emlab("fit d.csv --columns y --states 2", status=2)
