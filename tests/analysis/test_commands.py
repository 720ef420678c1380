"""fit, apply and simulate, from the command line to the files."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emlab as em
from emlab import referee
from emlab.analysis import fitting, folder
from emlab.analysis.request import Request
from emlab.analysis.source import Source

TRUTH = em.HMM(
    [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], em.Gaussian([[-2.0], [3.0]], [[1.0], [1.0]], "diag")
)
X, STATES = TRUTH.sample([120, 120], seed=1)
FRAME = pd.DataFrame({"who": np.repeat(["a", "b"], 120), "rate": X[:, 0].round(4)})


def test_fit_gives_the_librarys_model_and_every_row_in_the_files_order(emlab):
    shuffled = FRAME.assign(note="007").iloc[np.arange(240).reshape(2, 120).T.ravel()]
    text = shuffled.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    Path("data.csv").write_bytes(("\ufeffMarch\r\n\r\n" + text.replace("rate", " Rate")).encode())
    output = emlab("fit data.csv --columns rate --states 1-3 --starts 3 --sequence who --out out")
    assert "BIC chooses 2 states" in output

    model, x = em.load_model("out/model.json"), FRAME[["rate"]].to_numpy()
    best = em.run_em(TRUTH, x, [120, 120])
    maximum = model.with_parameters({"start": best.model.start})
    score = referee.log_likelihood(maximum, x, [120, 120])
    assert score == pytest.approx(best.log_likelihood, abs=1e-3)
    assert model.start.min() > 0.1
    rows = pd.read_csv("out/states.csv", dtype={"note": str})
    assert list(rows) == ["who", "Rate", "note", "state", "probability_0", "probability_1"]
    assert rows.iloc[:, :3].to_numpy().tolist() == shuffled.to_numpy().tolist()
    assert (rows.state == referee.viterbi(model, x, [120, 120])[shuffled.index]).all()
    gamma = referee.posterior(model, x, [120, 120])[shuffled.index]
    np.testing.assert_allclose(rows.iloc[:, -2:], gamma, atol=1e-9, rtol=0)
    page = Path("out/report.html").read_text(encoding="utf-8")
    for words in ("The header is on line 3", "not all adjacent", "means[1,0]", "95% interval"):
        assert words in page


def test_text_stays_text_and_named_states_survive_the_round_trip(emlab):
    name, names = "<b>$x^$[/]", np.array(["=calm()", "<script>"])
    frame = pd.DataFrame({name: np.where(X[:, 0] > 0, "@hi", 'a,"b"'), "state": names[STATES]})
    frame.loc[frame.index % 3 > 0, "state"] = None
    frame.assign(n=-1.5, note="-2+3").to_csv("<i>.csv", index=False)
    emlab(
        f"fit '<i>.csv' --columns '{name}' --emission categorical --known-states state --out o",
        draws=True,
    )

    rows = pd.read_csv("o/states.csv")
    assert set(rows[name]) == {"'@hi", 'a,"b"'}
    assert (set(rows.n), set(rows.note)) == ({-1.5}, {"'-2+3"})
    assert (rows.decoded_state == rows.state)[::3].all()
    assert (rows.decoded_state.str.lstrip("'") == names[STATES]).mean() > 0.9
    page = Path("o/report.html").read_text(encoding="utf-8")
    assert not re.search("<b>|<script|<i>", page)
    assert html.escape(name) in page

    emlab("apply o '<i>.csv' --known-states state --out again")
    assert Path("again/states.csv").read_bytes() == Path("o/states.csv").read_bytes()
    Path("new.csv").write_text(f"{name}\n@hi\nother\n")
    assert "line 3" in emlab("apply o new.csv", 2)


def test_simulated_data_are_the_models_own_and_can_be_decoded(emlab):
    TRUTH.save("model.json")
    emlab("simulate model.json --length 120 --sequences 2 --seed 1 --out drawn.csv")
    drawn = pd.read_csv("drawn.csv", converters={"x": float})
    assert (drawn.x == X[:, 0]).all()
    assert (drawn.state == STATES).all()
    assert emlab("simulate model.json --length 120 --sequences 2 --seed 1") == (
        Path("drawn.csv").read_text()
    )
    assert "--columns" in emlab("apply model.json drawn.csv", 2)

    output = emlab(
        "apply model.json drawn.csv --columns x --sequence sequence --time step", draws=True
    )
    assert f"{-referee.log_likelihood(TRUTH, X, [120, 120]):,.2f}" in output
    assert "no clear misfit" in output
    decoded = pd.read_csv("results/drawn-applied/states.csv").decoded_state
    assert (decoded == referee.viterbi(TRUTH, X, [120, 120])).all()


def test_a_model_that_does_not_fit_is_reported(emlab):
    TRUTH.with_parameters({"start": [1, 0]}).save("model.json")
    pd.DataFrame({"x": np.linspace(0, 9, 200)}).to_csv("trend.csv", index=False)
    output = " ".join(emlab("apply model.json trend.csv --columns x").split())
    for words in ("misses some dependence", "more extreme values", "distribution of x"):
        assert words in output


def test_columns_of_different_families(tmp_path):
    frame = FRAME.assign(n=np.where(STATES, 7, 1), sky=np.where(STATES, "sun", "rain"))
    frame.to_csv(tmp_path / "data.csv", index=False)
    source = Source(tmp_path / "data.csv", ("rate", "n", "sky"))
    result = fitting.fit_file(source, Request(("gaussian", "poisson", "categorical"), (2,)))
    assert (result.path == STATES).all()
    np.testing.assert_allclose(result.named.model.emission.parts[1].rates, [[1], [7]], atol=1e-4)


@pytest.mark.parametrize("first", [0, 1])
def test_known_states_that_are_numbers(tmp_path, first):
    FRAME.assign(z=1 - STATES + first).to_csv(tmp_path / "data.csv", index=False)
    source = Source(tmp_path / "data.csv", ("rate",), known="z")
    named = fitting.fit_file(source, Request(("gaussian",))).named
    assert named.states == (str(first), str(first + 1))
    means = FRAME.rate.groupby(1 - STATES).mean()
    np.testing.assert_allclose(named.model.emission.means[:, 0], means)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--states 2 --emission poisson", r"line 2, column 'rate'.*whole numbers"),
        ("--states 2 --emission categorical", "would become symbols"),
        ("--states 2 --emission normal", "choose among.*gaussian"),
        ("--states 2 --emission gamma,gamma", "one for each"),
        ("--states 5-2", "range such as 1-5"),
        ("--states 999999999", "from 1 to 100"),
        ("", "--states is missing"),
        ("--states 1 --known-states who", "names 2 different states"),
        ("--states 2 --sequence rate", "named twice"),
        ("--states 2 --out data.csv", "is a file"),
    ],
)
def test_a_mistake_is_one_message_and_writes_nothing(emlab, options, message):
    FRAME.to_csv("data.csv", index=False)
    assert re.search(message, emlab(f"fit data.csv --columns rate {options}", 2))
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_an_input_is_never_replaced(emlab):
    FRAME.to_csv("states.csv", index=False)
    TRUTH.save("model.json")
    before = Path("states.csv").read_bytes()
    assert "is an input" in emlab("fit states.csv --columns rate --states 2 --out .", 2)
    assert "is an input" in emlab("apply . states.csv --columns rate --out .", 2)
    assert "already exists" in emlab("simulate . --out states.csv", 2)
    assert "the limit is" in emlab("simulate . --length 1000000000000", 2)
    assert Path("states.csv").read_bytes() == before


def test_earlier_results_are_kept_and_a_failure_changes_nothing(tmp_path):
    for text in "123":
        kept = folder.publish(tmp_path, {"a": lambda path, text=text: path.write_text(text)})
    assert kept == tmp_path / "earlier-2"
    with pytest.raises(OSError, match="full"):
        folder.publish(tmp_path, {"a": Path.touch, "b": _full_disk})
    files = {p.relative_to(tmp_path).as_posix(): p.read_text() for p in tmp_path.rglob("[ab]")}
    assert files == {"earlier-1/a": "1", "earlier-2/a": "2", "a": "3"}


def _full_disk(path):
    raise OSError("the disk is full")


@pytest.mark.parametrize("states", ["2", "1-2"])
def test_starts_fixes_the_number_of_starts(emlab, states):
    FRAME.to_csv("data.csv", index=False)
    emlab(f"fit data.csv --columns rate --states {states} --starts 13 --out out")
    assert "of 13 starts" in Path("out/report.html").read_text(encoding="utf-8")
    emlab(f"fit data.csv --columns rate --states {states} --starts 0 --out out", status=2)


def test_rows_absent_from_the_time_grid_are_missing_steps(emlab):
    kept = np.arange(240) % 40 // 10 != 2
    frame = FRAME.assign(when=pd.date_range("2024-03-04", periods=240, freq="5min"))
    frame[kept].to_csv("data.csv", index=False)
    marked = frame[["rate"]].where(pd.Series(kept), axis=0).to_numpy()
    emlab("fit data.csv --columns rate --states 2 --starts 2 --time when --out out")
    assert "taken as missing: 60." in Path("out/report.html").read_text(encoding="utf-8")
    emlab("apply out data.csv --step row --out rows")
    assert "as in the fit, with --time when." in emlab("apply out data.csv --out again")
    model = em.load_model("out/model.json")
    for out, gamma in (
        ("out", referee.posterior(model, marked, [240])[kept]),
        ("again", referee.posterior(model, marked, [240])[kept]),
        ("rows", referee.posterior(model, marked[kept], [180])),
    ):
        np.testing.assert_allclose(pd.read_csv(f"{out}/states.csv").iloc[:, -2:], gamma, atol=1e-8)
    for step, x in (None, marked), ("5min", marked), ("row", marked[kept]):
        with pytest.warns(UserWarning, match="Unevenly spaced"):
            data = em.read_data("data.csv", "rate", time="when", step=step)
        assert model.log_likelihood(data) == pytest.approx(model.log_likelihood(x))
