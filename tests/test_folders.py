"""No command loses a file that emlab cannot show to be its own."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

import emlab as em
from emlab.check.case import load_case, save_case
from emlab.check.suite import suite
from emlab.cli import app
from emlab.files import replacing, write_atomically
from emlab.folders import RECORD, Destination
from emlab.report import write_report
from tests.report.stores import fit, store

STUDY = """backends = ["native"]
[[scenario]]
name = "a"
length = 50
random = { emission = "poisson", states = 2 }
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")


def publish(folder, kind="report", **texts):
    writers = {name: lambda path, text=text: path.write_text(text) for name, text in texts.items()}
    return Destination(folder, kind).publish(writers)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *(("run s.toml", name) for name in ("results.csv", "report.md", "tables/summary.csv")),
        *(("report stored", name) for name in ("report.html", "tables/parameters.csv")),
        *(("run s.toml", name) for name in ("tables", "figures")),
        *(("fit d.csv --columns n --states 1", n) for n in ("model.json", "report.html")),
        ("apply m.json d.csv --columns n", "states.csv"),
    ],
)
def test_a_command_names_a_file_in_its_way_and_does_nothing(tmp_path, monkeypatch, line, name):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(STUDY)
    Path("d.csv").write_text("n\n1\n2\n")
    em.Mixture([1.0], em.Poisson([2.0])).save("m.json")
    store(Path("stored"), [fit("native")])
    plant(Path("out", name))
    before = contents(".")
    result = CliRunner().invoke(app, [*line.split(), "--out", "out"])
    assert (result.exit_code, name in result.output) == (2, True)
    assert contents(".") == before


def test_a_report_goes_round_a_users_figures_and_tables(tmp_path):
    folder = store(tmp_path / "stored", [fit("native")])
    mine = [folder / name for name in ("figures/traces.pdf", "tables/speed.csv", ".lock")]
    for path in mine:
        plant(path)
    for _ in range(2):
        write_report([folder], folder)
        assert "(figures/traces-2.svg)" in (folder / "report.md").read_text(encoding="utf-8")
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_an_edited_file_is_neither_replaced_nor_deleted(tmp_path):
    publish(tmp_path, a="1", b="1", c="1")
    plant(tmp_path / "b")
    with pytest.raises(ValueError, match="its b, which has been edited"):
        publish(tmp_path, a="2", b="2")
    publish(tmp_path, a="3")
    assert {p.name: p.read_text() for p in tmp_path.glob("?")} == {"a": "3", "b": "mine"}


def test_one_command_does_not_replace_the_output_of_another(tmp_path):
    publish(tmp_path, "fit", a="1")
    with pytest.raises(ValueError, match="its a"):
        publish(tmp_path, "report", a="2")


@pytest.mark.parametrize("record", ["", "[]", '{"report": 3}'])
def test_a_damaged_record_vouches_for_nothing(tmp_path, record):
    publish(tmp_path, a="1")
    (tmp_path / RECORD).write_text(record)
    with pytest.raises(ValueError, match="its a"):
        publish(tmp_path, a="2")


def test_a_failing_case_replaces_no_file_and_is_saved_once(tmp_path):
    case, path = suite(tiers=["core"])[0], tmp_path / "case.json"
    plant(path)
    saved = {save_case(case, path, "native", "wrong") for _ in range(2)}
    assert (saved, path.read_text()) == ({tmp_path / "case-2.json"}, "mine")
    assert load_case(saved.pop())[0].model == case.model


def test_threads_may_save_to_one_path_while_others_read_it(tmp_path):
    models = [em.Mixture([1.0], em.Poisson([rate])) for rate in (1.0, 2.5)]

    def save_and_load(i):
        models[i % 2].save(tmp_path / "m.json")
        return em.load_model(tmp_path / "m.json")

    with ThreadPoolExecutor(8) as pool:
        assert all(model in models for model in pool.map(save_and_load, range(200)))
    assert os.listdir(tmp_path) == ["m.json"]


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    plant(tmp_path / "a")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "a") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {tmp_path / "a": b"mine"}


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a").touch(0o600)
    write_atomically(tmp_path / "a", "secret")
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600
