"""The page on studies of one's own method, run as its reader would."""

import re
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import emlab as em
from emlab.cli import app
from emlab.study import spawn
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan

PAGE = (Path(__file__).parents[2] / "docs" / "own-methods.md").read_text(encoding="utf-8")
CODE, CONFIG, COMMANDS, *SCENARIOS = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.M | re.S)
SCRIPT = """
def fails_late(trial):
    return 1 / (20 - trial.axes["stay"])

generator = {"function": fixed_stays, "stay": [5, 20]}
scenario = {"name": "fixed stays", "length": 200, "generator": generator}
backend = {"library": Shrunk, "options": {"strength": 0.1}}
study = {"backends": [backend], "metrics": [dwell_error, fails_late], "scenario": scenario}
em.run_study(study | {"fit": {"search": False}}, "out")
"""


def test_by_command_and_from_a_script(tmp_path, monkeypatch, no_workers, undrawn_figures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(spawn, "spare_worker", nullcontext)
    (tmp_path / "my_study.py").write_text(CODE)
    (tmp_path / "study.toml").write_text(CONFIG)
    for line in COMMANDS.splitlines():
        ran = CliRunner().invoke(app, line.split()[1:], catch_exceptions=False)
        assert ran.exit_code == 0, ran.stderr
    rows = pd.read_csv(tmp_path / "results/study/results.csv")
    assert len(rows) == 30 and set(rows.status) == {"ok"} and rows.dwell_error.notna().all()
    assert set(rows.stay) == {5, 20} and set(rows.strength.dropna()) == {0.02, 0.1}
    tables = "".join(file.read_text() for file in tmp_path.glob("results/study/tables/*.tex"))
    assert "shrunk (strength=0.02)" in tables

    (tmp_path / "script.py").write_text(CODE + SCRIPT)
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    line = CODE.count("\n") + 3
    assert f"division by zero (script.py, line {line}, in fails_late)" in ran.stderr
    kept = em.load_results(tmp_path / "out")
    assert list(pd.read_csv(tmp_path / "out/results.csv").key) == list(kept.key)
    same = rows.query("strength == 0.1 and stay == 5 and replicate == 0")
    assert_allclose(
        kept[["log_likelihood", "dwell_error"]], same[["log_likelihood", "dwell_error"]]
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_other_scenarios_run(run_here, scenario):
    study = tomllib.loads(scenario) | {"backends": ["native"], "fit": {"audit": False}}
    study["scenario"][0]["length"] = 40
    study["scenario"][0].get("fit", {"states": []})["states"][2:] = []
    assert set(run_here(study).status) == {"ok"}


FILES = {
    "study.toml": """
        backends = ["native"]
        metrics = ["edited_metric:size"]
        fit = { states = 1, emission = "poisson" }
        scenario = [{ name = "a", length = 5, generator = "edited_generator:draw" }]""",
    "edited_generator.py": "from edited_helper import RATE\n"
    "def draw(lengths, rng): return {'x': rng.poisson(RATE, sum(lengths))}",
    "edited_helper.py": "RATE = -1",
    "edited_metric.py": "def size(trial): return 1",
}


def test_an_edit_beside_the_config_counts_even_within_one_session(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def key():
        return next(make_plan(tmp_path / "study.toml").trials()).key

    with pytest.raises(StudyError, match=r"edited_generator.py, line 2"):
        key()
    (tmp_path / "edited_helper.py").write_text("RATE = 3")
    keys = [key(), key()]
    (tmp_path / "edited_helper.py").write_text("RATE = 3  # The same data, from other code.")
    keys.append(key())
    (tmp_path / "edited_metric.py").write_text("def size(trial): return 22")
    assert keys[0] == keys[1] and len({*keys, key()}) == 3
