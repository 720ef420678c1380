import functools

import pandas as pd
import pytest

from emlab.study import execute, provenance, runner
from emlab.study.plan import make_plan
from tests.report.undrawn import undrawn_figures  # noqa: F401

_REMEMBERED = {
    name: functools.cache(getattr(provenance, name)) for name in ("own_code", "_version")
}


@pytest.fixture(autouse=True)
def unchanging_installation(monkeypatch):
    """Every plan reads emlab's files and the libraries' versions, which no test changes."""
    for name, remembered in _REMEMBERED.items():
        monkeypatch.setattr(provenance, name, remembered)


@pytest.fixture
def session(monkeypatch):
    """What a worker runs its trials in, but in this process, which saves seconds of imports."""
    monkeypatch.setattr(execute, "watch_imports", set)
    session = execute.Session(lambda phase: None)
    yield session
    session._thread_limits.close()


@pytest.fixture
def run_here(session):
    """Runs a study and stores nothing. A row has its trial and its details."""

    def run(study):
        rows = []
        for trial in make_plan(study).trials():
            outcome = session.execute(trial)
            row = vars(trial.labels) | vars(outcome.measures)
            rows.append(row | row["axes"] | row["metrics"])
            rows[-1] |= {"trial": trial, "details": outcome.details}
        return pd.DataFrame(rows)

    return run


@pytest.fixture
def no_workers(session, monkeypatch):
    """`run_study` does all else as usual, but its local trials run in this process."""

    def run_locally(trials, *_):
        return ((trial, session.execute(trial)) for trial in trials)

    monkeypatch.setattr(runner, "run_locally", run_locally)
