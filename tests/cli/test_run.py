from importlib.metadata import version

import pandas as pd
import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.cli import app
from tests.report.undrawn import undrawn_figures  # noqa: F401

STUDY = """title = "Counts"
replicates = 2
backends = ["native", "hmmlearn", "tests.study.toys:Absent"]
[[scenario]]
name = "counts"
sequences = 3
length = [20, 40]
random = { emission = "poisson", states = 2 }
"""


@pytest.fixture
def emlab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.usefixtures("undrawn_figures")
def test_a_config_becomes_results_and_a_report(emlab, tmp_path):
    result = emlab("run", "study.toml")
    assert result.exit_code == 0
    assert "pip install a_library_that_nobody_has" in result.stderr
    assert "hmmlearn" in result.stdout

    out = tmp_path / "results" / "study"
    results = em.load_results(out)
    assert results["status"].value_counts().to_dict() == {"ok": 8, "unavailable": 4}
    exported = pd.read_csv(out / "results.csv")
    pd.testing.assert_series_equal(exported["log_likelihood"], results["log_likelihood"])
    for report in ("report.html", "report.md"):
        assert "Counts" in (out / report).read_text(encoding="utf-8")


def test_a_dry_run_lists_the_trials_and_writes_nothing(emlab, tmp_path):
    lines = emlab("run", "study.toml", "--dry-run").stdout.splitlines()
    assert lines[0] == "counts, length=20\tnative\treplicate 0"
    assert (len(lines), lines[-1][:9]) == (13, "12 trials")
    assert not (tmp_path / "results").exists()


def test_a_mistake_is_one_message_before_any_work(emlab, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY.replace("sequences", "sequence_count"))
    result = emlab("run", "study.toml")
    assert result.exit_code == 2
    assert result.stderr == (
        "Error: study.toml: scenario 'counts': sequence_count is not a known key. "
        "Did you mean 'sequences'?\n"
    )
    assert not (tmp_path / "results").exists()


def test_init_writes_the_examples_and_keeps_a_users_file(emlab, tmp_path):
    (tmp_path / "speed.toml").write_text("mine")
    assert "Kept speed.toml" in emlab("init", ".").stdout
    assert (tmp_path / "speed.toml").read_text() == "mine"
    assert emlab("run", "quickstart.toml", "--dry-run").exit_code == 0


def test_init_asks_for_a_folder_in_place_of_a_file(emlab):
    result = emlab("init", "study.toml")
    assert (result.exit_code, "Name a folder" in result.stderr) == (2, True)


def test_the_version_is_the_installed_one(emlab):
    assert emlab("--version").stdout == f"emlab {version('emlab')}\n"
