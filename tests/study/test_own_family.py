"""The family on the families page, in a study: from a script, and named in a config."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import emlab as em
from emlab.family.base import FAMILIES
from emlab.referee.families.base import FORMS

PAGE = (Path(__file__).parents[2] / "docs" / "families.md").read_text(encoding="utf-8")
FAMILY = re.search(r"from dataclasses import.*?(?=\n\ncounts =)", PAGE, re.DOTALL)[0]
ENDING = """
import pathlib, emlab
from emlab.study.plan import make_plan

def stale():
    return len(set(rows.key) - {trial.key for trial in make_plan("study.toml").trials()})

rows = emlab.run_study("study.toml", "out")
assert not stale()
script = pathlib.Path(__file__)
script.write_text(script.read_text().replace("ratio(total,", "ratio(1.2 * total,", 1))
pathlib.Path("stale").write_text(str(stale()))
"""
CONFIG = """
backends = ["native"]
fit = {{ max_iter = 200, audit = false, search = false, intervals = true }}
[[scenario]]
name = "known"
length = 400
truth = {{ weights = [0.5, 0.5], emission = "{name}", means = [1.0, 30.0] }}
[[scenario]]
name = "drawn"
length = 400
random = {{ emission = "{name}", states = 2 }}
fit = {{ mode = "default", intervals = false }}
"""


def results(folder):
    rows = em.load_results(folder / "out")
    assert list(rows.status) == ["ok"] * 2 and (rows.accuracy > 0.7).all()
    return rows.sort_values("scenario")


@pytest.fixture
def named(tmp_path, monkeypatch):
    """A config that names the family in a module beside it. Other tests will not meet either."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    for registry in FAMILIES, FORMS:
        monkeypatch.setitem(registry, "geometric", None)
        del registry["geometric"]
    (tmp_path / "own_family.py").write_text(FAMILY)
    (tmp_path / "study.toml").write_text(CONFIG.format(name="own_family:Geometric"))
    yield tmp_path / "study.toml"
    del sys.modules["own_family"]


def test_a_peer_declines_it(named, run_here):
    named.write_text(named.read_text().replace("native", "hmmlearn"))
    assert set(run_here(named).status) == {"unsupported"}


def test_from_a_config_and_from_a_script_whose_edits_count(named, tmp_path):
    em.run_study(named, tmp_path / "out")
    (script := tmp_path / "script").mkdir()
    (script / "study.toml").write_text(CONFIG.format(name="geometric"))
    (script / "main.py").write_text(FAMILY + ENDING)
    subprocess.run([sys.executable, "main.py"], cwd=script, check=True)
    defined = results(script)
    assert_allclose(defined.log_likelihood, results(tmp_path).log_likelihood)
    assert (defined.log_likelihood >= defined.true_log_likelihood).all()
    assert list(defined[defined.scenario == "known"].n_intervals) == [4]
    assert (script / "stale").read_text() == "2"
