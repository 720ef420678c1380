"""Output that is redirected, as on Windows, into an encoding that lacks most characters."""

import io
import sys

import pytest

import emlab as em
from emlab.cli import main
from tests.report.stores import fit, store


@pytest.fixture(params=["cp1252", "ascii"])
def emlab(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        output = io.TextIOWrapper(io.BytesIO(), request.param)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["emlab", *arguments])
            patch.setattr(sys, "stdout", output)
            patch.setattr(sys, "stderr", output)
            with pytest.raises(SystemExit) as ending:
                main()
        output.flush()
        assert not ending.value.code, output.buffer.getvalue()
        return output.buffer.getvalue()

    return run


@pytest.mark.parametrize("emlab", ["cp1252"], indirect=True)
def test_a_users_names_are_escaped_and_signs_stay_readable(emlab, tmp_path):
    store(tmp_path / "a", [fit("雪 −5×")])
    assert b"\\u96ea -5" in emlab("report", "a")


def test_simulated_data_lose_no_character(emlab, tmp_path):
    em.Mixture([1.0], em.Categorical([[1.0]], labels=["雪"])).save(tmp_path / "m.json")
    assert emlab("simulate", "m.json", "--length", "1").decode().split()[1] == "0,0,雪,0"
