import shlex

import pytest
from typer.testing import CliRunner

from emlab.cli import app
from emlab.report.fit import build


@pytest.fixture
def emlab(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, checks its exit status, and returns its output.

    A report's pictures take most of its time, so they are left out unless the test `draws` them.
    """
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, draws=False):
        with monkeypatch.context() as patch:
            if not draws:
                patch.setattr(build, "_pictures", lambda *_: [[], [], [], []])
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
