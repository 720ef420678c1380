import shlex

import pytest
from typer.testing import CliRunner

from emlab.cli import app


@pytest.fixture
def emlab(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, checks its exit status, and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
