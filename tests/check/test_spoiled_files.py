"""A damaged baseline, record of weaknesses or saved case gives a result or one clear message."""

import json
import shutil
import sqlite3
import warnings
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

from emlab.check import baseline, formats
from emlab.check.case import load_case, save_case
from emlab.check.known import load_weaknesses
from emlab.check.suite import suite
from emlab.study.errors import StudyError
from tests.programs.spoiling import pick, spoil, spoil_bytes

STUDY = Path(__file__).parents[1] / "released/study"
WEAKNESS = b"""[[weakness]]
backend = "Toy"
case = "hard/*"
quantities = ["update", "input"]
reason = "a floor."
since = "1.2"
fixed = "2.0"
limit = 1e-3
sometimes = true
"""


def try_spoiled_weakness(path, rng):
    path.write_bytes(spoil_bytes(WEAKNESS, rng))
    with suppress(StudyError):
        first = load_weaknesses([path])[0]
        assert first.applies("Toy", "1.5", "hard/a") in (True, False)


def try_spoiled_case(path, content, rng):
    path.write_text(json.dumps(spoil(content, rng)))
    with suppress(StudyError), warnings.catch_warnings(action="ignore"):
        case = load_case(path)[0]
        assert case.lengths.sum() == len(case.x)


def try_spoiled_baseline(folder, rng):
    file = shutil.copy(STUDY / "results.sqlite", folder)
    table, column = pick(rng, 4 * [("runs", "info")] + [("plan", "labels"), ("trials", "measures")])
    with closing(sqlite3.connect(file)) as db, db:
        row, text = pick(rng, db.execute(f"SELECT rowid, {column} FROM {table}").fetchall())
        text = json.dumps(spoil(json.loads(text), rng))
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [text, row])
    with suppress(StudyError), warnings.catch_warnings(action="ignore"):
        outcome = baseline.check_baseline(folder)
        assert json.loads(formats.as_json(outcome))["exit_status"] in (0, 1, 2)
        formats.as_junit(outcome).encode(), formats.as_markdown(outcome).encode()


def test_spoiled_weaknesses(tmp_path):
    for seed in range(50):
        try_spoiled_weakness(tmp_path / "known.toml", np.random.default_rng(seed))


@pytest.mark.parametrize("name", ["variational/hmm/poisson/gaps", "lags/with-transition"])
def test_spoiled_cases(tmp_path, name):
    case = suite(pattern=name)[0].of_rows([np.arange(6)])
    path = save_case(case, tmp_path / "case.json", "native", "")
    content = json.loads(path.read_text())
    for seed in range(60):
        try_spoiled_case(path, content, np.random.default_rng(seed))


def test_spoiled_baselines(tmp_path, monkeypatch):
    """The stored results stand for the rerun, which is not what reads the damage."""
    info, trials = baseline.load_info(STUDY), baseline._trials(STUDY)
    monkeypatch.setattr(baseline, "_rerun", lambda config, old: (info, trials.copy()))
    for seed in range(8):
        try_spoiled_baseline(tmp_path, np.random.default_rng(seed))


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE trials SET measures = replace(measures, 'n_iter\": ', 'n_iter\": {'9' * 400}')",
        "UPDATE trials SET measures = '[]' WHERE rowid = 1",
        # SQLite quotes the broken definition in its message, which is then no UTF-8.
        "UPDATE sqlite_master SET sql = 'CREATE ' || CAST(x'b7' AS TEXT) WHERE name = 'runs'",
    ],
    ids=["huge count", "one trial", "schema"],
)
def test_a_baseline_that_cannot_be_read_is_called_damaged(tmp_path, damage):
    with closing(sqlite3.connect(shutil.copy(STUDY / "results.sqlite", tmp_path))) as db, db:
        db.execute("PRAGMA writable_schema = ON")
        db.execute(damage)
    with pytest.raises(StudyError, match="is damaged"), warnings.catch_warnings(action="ignore"):
        baseline.check_baseline(tmp_path)
