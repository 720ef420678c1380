"""Programs in studies and in the check: the docs' example, and one that misbehaves."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.check.baseline import check_baseline
from emlab.check.run import replay
from emlab.cli import app
from emlab.study.errors import StudyError
from emlab.study.plan import make_plan
from emlab.study.results import load_config

FAULTY = str(Path(__file__).with_name("faulty.py"))
EXAMPLE = f"{{ name = 'mine', command = ['{sys.executable}', 'poisson_mixture.py'] }}"
linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")


def config(project, *backends, top=""):
    path = project / "study.toml"
    path.write_text(
        f"backends = [{', '.join(backends)}]\nreplicates = 2\n{top}\n"
        "[[scenario]]\nname = 'counts'\nlength = 60\nfit = { max_iter = 4 }\n"
        "random = { model = 'mixture', emission = 'poisson', states = 2 }\n"
    )
    return path


def faulty(fault):
    return f"{{ name = '{fault}', command = ['{sys.executable}', '-S', '{FAULTY}', '{fault}'] }}"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def assert_none_is_left(project):
    pids = (project / "pids").read_text().split()
    wait_for(lambda: not any(map(is_running, pids)))


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def test_the_example_fits_as_the_engine_does_and_a_baseline_needs_its_config(project):
    path = config(project, "'native'", EXAMPLE)
    rows = em.run_study(path, "out")
    mine, native = (rows[rows.backend == name] for name in ("mine", "native"))
    assert list(mine.status) == ["ok", "ok"]
    assert set(mine.library_version) == {"1.0"}
    np.testing.assert_allclose(mine.log_likelihood, native.log_likelihood, rtol=1e-12)
    with pytest.raises(StudyError, match=r"a program for 'mine'.*Add --config"):
        check_baseline(Path("out"))
    (result,) = check_baseline(Path("out"), ["mine"], path).results
    assert "log_likelihood" in result.compared
    assert {difference.quantity for difference in result.differences} <= {"time"}


def test_the_check_finds_a_slip_and_its_replay_runs_nothing_unasked(project):
    script = project / "poisson_mixture.py"
    command = "--command", shlex.join([sys.executable, str(script)])
    assert check(*command, "--case", "mixture/poisson").exit_code == 0
    script.write_text(script.read_text().replace("sum(s) for c", "(sum(s) + 1) for c"))
    failed = check(*command, "--case", "mixture/poisson")
    assert failed.exit_code == 1
    assert "DIFFERS  poisson_mixture.py" in failed.output
    line = next(line for line in failed.output.splitlines() if "Replay:" in line)
    arguments = shlex.split(line)[3:]
    assert check(*arguments).exit_code == 1
    assert sys.executable not in Path(arguments[-1]).read_text()
    with pytest.raises(StudyError, match="Add the --config, --python or --command"):
        replay(Path(arguments[-1]))


@linux
def test_a_fault_is_a_result_and_the_next_trial_runs(project, monkeypatch):
    expected = {
        "crash": ("crashed", "exit status 3. .* last words$"),
        "hang": ("timeout", "Stopped after 4 s.* last words$"),
        "chatter": ("failed", "not a JSON object.*'iteration 1'.* last words$"),
        "twice": ("failed", "more than one line.* last words$"),
        "wide": ("failed", r"rates of shape \(2, 2\), where \(2, 1\) was to be fitted"),
        "flood": ("failed", "bytes long.* last words$"),
        "untimed": ("failed", "seconds: Field required.* last words$"),
        "milliseconds": ("failed", "seconds is 5000, but it came after"),
        "nan": ("failed", r"rates\[0, ?0\] is nan"),
        "error": ("failed", "not today"),
        "unsupported": ("unsupported", "^not today$"),
    }
    monkeypatch.setenv("PYTHONPATH", "the/users")
    mute = "{ name = 'mute', command = ['sh', '-c', 'echo $PYTHONPATH $OMP_NUM_THREADS >&2'] }"
    em.run_study(config(project, *map(faulty, expected), mute, top="timeout = 4"), "out")
    # Each fault happens once, so a trial that ran again here would be "ok".
    rows = em.run_study(load_config("out"), "out")
    for fault, (status, message) in expected.items():
        own = rows[rows.backend == fault]
        assert list(own.status) == [status, "ok"]
        assert own.message.str.contains(message).iloc[0], own.message.iloc[0]
        # Its own time, stopping rule and extra value.
        assert list(own.iloc[1][["seconds", "n_iter", "answer"]]) == [1e-5, 1, 42]
    never_started = rows[rows.backend == "mute"]
    assert list(never_started.status) == ["crashed"] * 2
    assert never_started.message.str.endswith("ends: the/users 1").all()
    assert rows.message.str.len().max() < 1300
    assert_none_is_left(project)


@linux
def test_a_hang_ends_a_programs_check(project):
    path = config(project, faulty("hang"))
    outcome = check("--config", path, "--case", "mixture/poisson", "--timeout", 1)
    assert outcome.exit_code == 2
    assert "did not answer the request 'em' in time" in outcome.output
    assert "other cases were left out" in outcome.output
    assert_none_is_left(project)


@linux
def test_no_process_outlives_a_run_that_is_killed(project):
    script = f"import emlab; emlab.run_study({str(config(project, faulty('hang')))!r}, 'out')"
    with subprocess.Popen([sys.executable, "-c", script]) as run:
        try:
            wait_for((project / "hang.done").exists)
        finally:
            run.kill()
    assert_none_is_left(project)


def test_the_key_follows_the_sources_and_not_the_projects_place(project):
    def key(folder):
        return next(make_plan(folder / "study.toml").trials()).key

    config(project, EXAMPLE.replace(" }", ", sources = ['library'] }"))
    with pytest.raises(StudyError, match="sources include library, which does not exist"):
        key(project)
    (project / "library").mkdir()
    keys = [key(project)]
    for name in ("library/part.c", "poisson_mixture.py", "unrelated.txt"):
        with (project / name).open("a") as file:
            file.write("# an edit\n")
        keys.append(key(project))
    assert len(set(keys[:3])) == 3
    assert keys[2] == keys[3] == key(shutil.move(project, project.with_name("moved")))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "julia fit.jl"}, r'command = \["julia", "fit.jl"\]'),
        ({"command": []}, "empty"),
        ({"command": ["a"], "python": "b"}, "both `python` and `command`"),
        ({"library": "native", "sources": ["a"]}, "go with `python` or `command`"),
        ({"command": ["a"], "folder": "nowhere"}, "does not exist"),
        ({"library": "hmlearn", "python": "b"}, "Did you mean 'hmmlearn'"),
        ({"library": "hmmlearn", "python": "b", "options": {"restart": 2}}, "mean 'restarts'"),
        ({"library": "mclust", "python": "b"}, "does not run in Python"),
    ],
)
def test_a_mistake_in_an_entry_is_named(entry, message):
    scenario = {"name": "a", "length": 9, "random": {"emission": "poisson", "states": 2}}
    with pytest.raises(StudyError, match=message):
        make_plan({"backends": [{"name": "mine", **entry}], "scenario": scenario})


def test_a_missing_program_is_noted_with_its_remedy(project):
    plan = make_plan(config(project, "{ name = 'mine', command = ['baum_welch'] }"))
    assert "write ./baum_welch if it is beside the config" in plan.notes()[0]


def test_the_docs_conversation_is_the_examples(project):
    page = (Path(__file__).parents[2] / "docs/programs.md").read_text(encoding="utf-8").splitlines()
    requests, replies = ([line[2:] for line in page if line.startswith(f"{m} {{")] for m in "><")
    command = [sys.executable, project / "poisson_mixture.py"]
    said = subprocess.check_output(command, input="\n".join(requests), text=True).splitlines()
    shown, given = (json.loads(lines[-1])["model"] for lines in (replies, said))
    for block in ("weights", "rates"):
        np.testing.assert_allclose(shown[block], given[block], atol=0.005)


@pytest.mark.parametrize(
    "names_code",
    [
        {"backends": ["mine:Backend"]},
        {"backends": [{"name": "mine:Backend"}]},
        {"backends": [{"library": "hmmlearn", "python": "old/bin/python"}]},
        {"metrics": ["mine:error"]},
        {"fit": {"emission": "mine:Family"}},
        {"scenario": [{"name": "a", "generator": "mine:draw"}]},
    ],
)
def test_a_baseline_runs_no_code_that_only_its_results_name(names_code, monkeypatch):
    stored = {"title": "a: b", "scenario": [{"name": "c:d"}]} | names_code
    monkeypatch.setattr("emlab.check.baseline.load_config", lambda folder: stored)
    with pytest.raises(StudyError, match=r"runs (mine:|a program).*never run the code"):
        check_baseline(Path(__file__).parents[1] / "released/study")
