"""What a report concludes, and the words in which it and the errors speak to a command's user."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from scipy import stats

import emlab as em
from emlab import referee
from emlab.cli import app

BELL = stats.norm.ppf((np.arange(60) + 0.5) / 60).round(3)
SORTED = np.append(BELL, BELL + 8)
FIT = "fit data.csv --columns y --states 2 --starts 1 --out fit"


def words(output):
    return " ".join(output.split())


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ("--model mixture", ["no clear misfit", "• Neighbouring rows are alike"], "!"),
        ("--model mixture --time t", ["misses some dependence", "out --model mixture"], "--lags"),
        ("", ["! The rows are sorted by y", "Try --lags or --regression."], "no clear misfit"),
    ],
)
def test_a_sorted_file(emlab, options, said, unsaid):
    pd.DataFrame({"y": SORTED, "t": range(120)}).to_csv("data.csv", index=False)
    output = words(emlab(f"{FIT} {options}"))
    assert all(text in output for text in said)
    assert unsaid not in output


def test_a_remedy_that_is_in_use_is_not_offered_as_new(emlab):
    pd.DataFrame({"y": np.sin(np.arange(120) / 3)}).to_csv("data.csv", index=False)
    assert "Try more --lags" in words(emlab(f"{FIT} --states 1 --lags 1"))
    applied = emlab("apply fit data.csv")
    assert "misses some dependence" in applied
    assert "--" not in applied


@pytest.mark.parametrize(("shift", "is_unlike"), [(0, False), (0.7, True)])
def test_new_data_that_have_drifted_are_no_good_fit(emlab, shift, is_unlike):
    em.Mixture([1.0], em.Gaussian([0.0], [1.0]), ["y"]).save("model.json")
    y = np.random.default_rng(0).permutation(BELL) + shift
    assert (stats.kstest(y, "norm").pvalue < 0.001) == is_unlike
    pd.DataFrame({"y": y}).to_csv("data.csv", index=False)
    output = emlab("apply . data.csv")
    assert ("does not follow the distribution of y" in output) == is_unlike
    assert ("no clear misfit" in output) != is_unlike


def test_states_that_are_coded_from_1_keep_their_codes_throughout(emlab):
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(120) < 0.3) % 2
    y, x = rng.normal(size=(2, 120))
    pd.DataFrame({"y": y + 5 * states, "x": x, "z": states + 1}).to_csv("data.csv", index=False)
    output = words(emlab(f"{FIT} --known-states z --transition x", draws=True))
    assert re.findall(r"(\d to \d) Intercept", output) == ["1 to 2", "2 to 1"]
    page = Path("fit/report.html").read_text("utf-8")
    assert set(re.findall(r">(state \d|\d to \d)<", page)) == {
        *("state 1", "state 2", "1 to 2", "2 to 1")
    }


def test_every_column_is_described(emlab):
    frame = pd.DataFrame({f"c{d}": 10 * d + BELL * (-1) ** d for d in range(1, 7)})
    frame.to_csv("data.csv", index=False)
    line = f"fit data.csv --columns {','.join(frame)} --covariance diag --states 1 --out fit"
    assert "4 of 6 columns are shown" in words(emlab(line))
    text = words(re.sub("<.*?>", " ", Path("fit/report.html").read_text("utf-8")))
    assert "Mean c6 60.0" in text


def test_apply_reads_a_file_as_the_fit_did(emlab):
    y = np.random.default_rng(0).permutation(SORTED / 4)
    y[5] = np.nan
    frame = pd.DataFrame({"Who": np.repeat(range(30), 4), "y": y})
    frame.to_csv("data.csv", index=False, na_rep="-999")
    emlab(f"{FIT} --sequence who --missing -999")
    frame[["y"]].to_csv("one.csv", index=False, na_rep="NA")
    model = em.load_model("fit/model.json")
    for arguments, lengths in (
        ("data.csv", [4] * 30),
        ("data.csv --sequence ''", [120]),
        ("one.csv", [120]),
    ):
        output = words(emlab(f"apply fit {arguments} --out new"))
        assert ("with --sequence who and --missing -999." in output) == (len(lengths) > 1)
        expected = referee.posterior(model, y[:, None], lengths)
        np.testing.assert_allclose(pd.read_csv("new/states.csv").iloc[:, -2:], expected, atol=1e-8)


def test_too_few_rows_to_hold_any_out(emlab):
    Path("data.csv").write_text("y\n1\n2\n4\n")
    assert "BIC chooses" in emlab(f"{FIT} --states 1-2")
    assert "needs at least 5 rows" in emlab(f"{FIT} --states 1-2 --criterion held_out", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit --columns n --emission gamma", "(--zero-mass)"),
        ("fit --columns n --emission beta", "(--zero-mass and --one-mass)"),
        ("fit --columns n --emission bernoulli", "categorical"),
        ("fit --columns n --emission multinomial", "the data have 1 column"),
        ("fit --columns n --emission poisson --one-mass n", "a mass at one"),
        ("fit --columns k --emission poisson --exposure n", "is 0 at line 2 of data.csv"),
        ("fit --columns site --emission categorical --zero-mass site", "no point mass"),
        ("fit --columns site", "nor is any cell"),
        ("fit --columns y --regression 'n ~ x'", "the observed columns are y;"),
        ("fit --columns y --transition x --time t", "line 22 of data.csv have no rows"),
        ("fit --columns y --structure left_to_right --known-states k", "zero to line 2 of"),
        ("fit --columns y --sequence who", "spell them alike\n"),
        ("fit --columns y --known-states who", "spell them alike\n"),
        ("apply gamma.json", "(an option of emlab fit)"),
        ("apply gamma.json --stationary", "holds a mixture"),
        ("apply logit.json --time t", "with --step row"),
        ("apply logit.json --columns x", "which is an observed column"),
        ("apply logit.json --sequence who", "spell them alike\n"),
        ("apply absent.json", "does not exist"),
    ],
)
def test_an_error_names_only_the_commands_own_options(emlab, line, message):
    columns = {
        "y": BELL[:40],
        "x": np.sin(range(40)),
        "n": np.arange(40) % 3,
        "t": np.r_[:20, 25:45],
    }
    labels = {"site": ["u", "v"] * 20, "who": ["a", "A"] * 20, "k": [2] * 20 + [1] * 20}
    pd.DataFrame(columns | labels).to_csv("data.csv", index=False)
    em.Mixture([1.0], em.Gamma([1], [1]), ["n"]).save("gamma.json")
    logit = em.Logit("~ x", [[[0, 0], [1, 1]], [[1, 1], [0, 0]]])
    em.HMM([0.5, 0.5], logit, em.Gaussian([0, 1], [1, 1]), ["y"]).save("logit.json")
    name = line.split()[0]
    output = emlab(f"{line} data.csv" + " --states 2" * (name == "fit"), 2)
    assert message in output
    own = {
        flag for option in typer.main.get_command(app).commands[name].params for flag in option.opts
    }
    assert set(re.findall(r"--[\w-]+", output)) <= own
    assert not re.search(r"\w=|\bem\.|Data\(|\bx (is|has)\b|\w_mass", output)
