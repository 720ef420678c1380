import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from emlab.backends import Backend
from emlab.cli import app
from tests.check.toy import Toy


class Joined(Toy):
    def __init__(self):
        super().__init__("joined sequences")


class Absent(Backend):
    modules = ("absent_library",)

    def log_likelihood(self, model, x, lengths):
        return 0.0


class Idle(Backend):
    pass


class Rude(Backend):
    name = "<b>[red]|"

    def log_likelihood(self, model, x, lengths):
        raise RuntimeError("[/bold] <script> a|b \x00")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def emlab(line):
    return CliRunner().invoke(app, shlex.split(line.replace("HERE", __name__)))


def test_agreement_exits_0_and_writes_each_format():
    files = "--json out/c.json --junit out/c.xml --markdown out/c.md"
    result = emlab(f"check --backend native --backend hmmlearn --case poisson/zeros {files}")
    assert result.exit_code == 0, result.output
    assert "No difference in 3 cases." in result.output
    stored = json.loads(Path("out/c.json").read_text())
    assert stored["results"][0]["compared"] == ["log_likelihood", "posterior", "viterbi", "update"]
    assert len(ElementTree.parse("out/c.xml").findall("testsuite/testcase")) == 3
    assert "| hmm/poisson/zeros | agrees | agrees | agrees |" in Path("out/c.md").read_text()
    assert not Path("check-failures").exists()


def test_each_repeated_case_runs_and_no_row_of_the_table_is_empty():
    cases = "--case poisson/zeros --case zero-rate --case mixture/gamma"
    result = emlab(f"check --backend {Toy.__module__}:Toy {cases} --markdown c.md")
    assert "No difference in 2 cases." in result.output
    assert "gamma" not in Path("c.md").read_text()


def test_a_difference_exits_1_and_saves_a_small_input_that_replays():
    result = emlab("check --backend HERE:Joined --case hmm/poisson/equal --junit c.xml")
    assert result.exit_code == 1
    assert "wrong score" in ElementTree.parse("c.xml").find(".//failure").get("message")
    (saved,) = Path("check-failures").iterdir()
    assert json.loads(saved.read_text())["lengths"] == [2, 2]
    again = emlab(re.search("Replay: emlab (.*)", result.output)[1])
    assert (again.exit_code, "joined end to end" in again.output) == (1, True)
    assert emlab(f"check --replay {saved} --backend native").exit_code == 0
    unnamed = emlab(f"check --replay {saved}")
    assert (unnamed.exit_code, "Add --backend" in unnamed.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--backend HERE:Absent --backend native --case zero-rate", "pip install absent_library"),
        ("--backend HERE:Idle --backend native --case zero-rate", "Nothing was compared"),
        ("--backend scikit-learn --tier hard", "Nothing was compared"),
        ("--backend hmlearn", "Did you mean 'hmmlearn'"),
        ("--case nothing-like-this", "nothing would be compared"),
        ("--case zero-rate --case zero-rat3", "contains 'zero-rat3'"),
        ("--baseline old --known mine.toml", "--known is for the built-in suite"),
        ("--tier easy", "There is no tier 'easy'"),
        ("--replay absent.json", "absent.json"),
        ("--baseline absent", "has no results.sqlite"),
    ],
)
def test_what_cannot_run_exits_2(arguments, message):
    result = emlab(f"check {arguments}")
    assert (result.exit_code, message in result.output) == (2, True), result.output


@pytest.mark.parametrize(
    ("text", "message"),
    [("[1", "Cannot replay"), ("{}", "not a case"), ('{"emlab_check_case": 2}', "newer emlab")],
)
def test_a_file_that_is_no_case_is_refused(text, message):
    Path("case.json").write_text(text)
    result = emlab("check --replay case.json")
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_backends_text_stays_text():
    result = emlab("check --backend HERE:Rude --case zero-rate --junit c.xml --markdown c.md")
    assert (result.exit_code, "[/bold] <script>" in result.output) == (1, True)
    assert "<script>" in ElementTree.parse("c.xml").find(".//failure").text
    assert r"&lt;script&gt; a\|b" in Path("c.md").read_text()


def test_backends_lists_support_and_remedies():
    assert re.search(r"scikit-learn \d.*\n +models +mixture", emlab("backends").output)
    assert "pip install absent_library" in emlab("backends HERE:Absent").output
    assert "reg_covar=0" in emlab("backends scikit-learn").output


def test_the_manuals_walk_from_failure_to_fix(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "check.md").read_text(encoding="utf-8")
    source = re.search(r"```python\n(# baum_welch.py.*?)```", page, re.DOTALL)[1]
    wrong, right = re.search(r"```diff\n-(.*)\n\+(.*)\n```", page).groups()
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    command = "check --backend baum_welch:BaumWelch"
    for text, status in [(source, 1), (source.replace(wrong, right), 0)]:
        Path("baum_welch.py").write_text(text, encoding="utf-8")
        result = emlab(command + " --case diag/equal" * status)
        del sys.modules["baum_welch"]
        assert result.exit_code == status, result.output
        assert ("previous means" in result.output) == bool(status)
