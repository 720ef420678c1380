"""The commands with moves ruled out, and with sequences that end by themselves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emlab as em


@pytest.fixture
def stages(emlab):
    """Eight runs through three stages that last 10, 5 and 4 steps. The first is the highest."""
    rng = np.random.default_rng(0)
    states = np.tile(np.repeat([0, 1, 2], [10, 5, 4]), 8)
    y = np.array([20, 0, 10])[states] + rng.normal(size=len(states))
    frame = pd.DataFrame({"run": np.repeat(range(8), 19), "y": y, "x": rng.normal(size=len(y))})
    frame.to_csv("data.csv", index=False)
    return states


FIT = "fit data.csv --columns y --sequence run --out fit"


def test_a_mask_gives_the_number_of_states_and_ends_are_counted(emlab, stages):
    output = emlab(f"{FIT} --structure 110,011,001 --ends", draws=True)
    np.testing.assert_array_equal(pd.read_csv("fit/states.csv").state, stages)
    table = [line.split() for line in output.splitlines() if line[:1].isdigit()]
    stays = 1 / (1 - em.load_model("fit/model.json").transition.diagonal())
    assert [float(row[2]) for row in table] == pytest.approx(stays, abs=0.005)
    assert table[2][3] == "25.0%"

    emlab("apply fit data.csv --sequence run --out again")
    np.testing.assert_array_equal(pd.read_csv("again/states.csv").state, stages)
    emlab("simulate fit --sequences 5 --seed 1 --out drawn.csv")
    x, _, lengths = em.load_model("fit/model.json").sample_sequences(5, 1, max_length=1000)
    drawn = pd.read_csv("drawn.csv")
    assert drawn.step.tolist() == [step for length in lengths for step in range(length)]
    np.testing.assert_allclose(drawn.y, np.ravel(x))


def test_a_chain_that_is_caught_has_no_long_run_shares(emlab, stages):
    output = emlab(
        f"{FIT} --structure left-to-right --states 3 --starts 2 --transition x", draws=True
    )
    assert "never left" in output
    assert "1 to 0" not in output
    page = Path("fit/report.html").read_text("utf-8")
    assert "The probability of each move" in page
    assert "long-run" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--structure 110,011", "for each state a row"),
        ("--structure 11,01 --states 3", "each of 2 states"),
        ("--structure 11,01 --model mixture", "--structure applies to a chain"),
        ("--states 2 --ends --model mixture", "--ends applies to a chain"),
    ],
)
def test_mistakes(emlab, stages, options, message):
    assert message in emlab(f"{FIT} {options}", 2)
