"""The manual's examples run, its links lead somewhere, and its list of names is complete."""

import importlib
import pkgutil
import re
import runpy
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from emlab.cli import app
from tests.manual import FENCED, PAGES, ROOT, blocks, read

# Tests that run a page's examples and also check their results. Configs that no command here
# runs are in study/test_manuals_configs.py.
RUN_ELSEWHERE = {
    "docs/analysis.md": "analysis/test_worked_example.py",
    "docs/families.md": "emissions/test_families_page.py",
    "docs/own-methods.md": "study/test_own_methods.py",
    "docs/programs.md": "programs/conftest.py",
    "docs/reports.md": "report/test_findings.py",
}
WITH_EXAMPLES = [
    page for page in PAGES if blocks(page, "python", "sh") and page not in RUN_ELSEWHERE
]
COMMANDS = typer.main.get_command(app).commands
SCHEDULER = "tcp://127.0.0.1:8786"  # The manual's address, for which the tests put their own.
SETTING_UP = ("make", "dask")  # Commands that install software or start a cluster.
PUBLIC_MODULES = ["emlab"] + [
    f"emlab.{name}" for name in ("plot", "estimators", "backends", "testing", "referee", "family")
]


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with the files that the manual takes to be the reader's own."""
    rng = np.random.default_rng(0)
    level = 5.0 * (np.arange(120) // 10 % 2) + rng.normal(size=120)
    rows = pd.DataFrame(dict.fromkeys(("rate", "speed", "y"), level))
    rows["animal"] = rows["id"] = np.repeat(["a", "b"], 60)
    rows["depth"] = rows["inflation"] = rng.normal(size=120)
    rows["site"] = rng.choice(["bay", "reef"], 120)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("data", "new", "tracks", "economy"):
        rows.to_csv(f"{name}.csv", index=False)
    Path("rows").mkdir()
    for name in ("rows/part.0", "more-rows"):
        rows.to_parquet(f"{name}.parquet")
    yield tmp_path
    plt.close("all")
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def run_commands(text):
    for line in text.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program in SETTING_UP:
            continue
        assert program == "emlab", line
        if arguments[0] == "check":
            arguments += ["--case", "hmm/gaussian/diag/equal"]  # The whole suite is slow.
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run_from_top_to_bottom(page, folder, request):
    names = {"__name__": "__main__"}
    saved = None
    for language, text, lines_above in blocks(page, "python", "sh", "toml", "diff"):
        if SCHEDULER in text:
            text = text.replace(SCHEDULER, request.getfixturevalue("scheduler"))
        if file_name := re.match(r"# (\w+\.\w+)\n", text):
            saved = folder / file_name[1]
            saved.write_text(text, encoding="utf-8")
            if language == "python":
                runpy.run_path(saved)
        elif language == "diff":
            before, after = (line[1:] for line in text.splitlines())
            saved.write_text(saved.read_text("utf-8").replace(before, after), encoding="utf-8")
        elif language == "sh":
            run_commands(text)
        elif language == "python":
            padding = "\n" * lines_above  # So that a failure shows its line.
            exec(compile(padding + text, str(ROOT / page), "exec"), names)


def test_no_example_escapes_the_tests():
    for page, test in RUN_ELSEWHERE.items():
        assert Path(page).name in read(f"tests/{test}")
    run, shown = {"python", "sh", "toml", "diff"}, {"", "text", "latex", "yaml"}
    for page in PAGES:
        assert {language for language, _ in FENCED.findall(read(page))} <= run | shown, page


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_that_a_page_mentions_have_those_options(page):
    for command, rest in re.findall(r"(?m)(?:^|\$ |run: )emlab ([a-z]+)([^#\n]*)", code_of(page)):
        assert command in COMMANDS
        assert set(re.findall(r"--[a-z-]+", rest)) <= options_of(command), rest


def code_of(page):
    """A page's code, whether in blocks or inline, a piece a line."""
    text = read(page)
    inline = re.findall(r"`([^`\n]+)`", FENCED.sub("", text))
    return "\n".join([*inline, *(code for _, code in FENCED.findall(text))])


def options_of(command):
    given = COMMANDS[command].params
    return {"--help", *(name for each in given for name in each.opts + each.secondary_opts)}


def test_every_option_is_in_the_manual():
    mentioned = set(re.findall(r"--[a-z-]+", "".join(map(read, PAGES))))
    for command in COMMANDS:
        assert {name for name in options_of(command) if name.startswith("--")} <= mentioned


def anchors(file):
    """The anchors that GitHub gives a Markdown file's headings."""
    text = FENCED.sub("", file.read_text(encoding="utf-8"))
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", read(page))):
        path, _, anchor = link.partition("#")
        file = (ROOT / page).parent / path if path else ROOT / page
        assert file.exists(), link
        assert not anchor or anchor in anchors(file), link


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in read("README.md")] == []


def test_the_page_of_names_lists_exactly_the_public_ones():
    listed = {}
    for section in read("docs/names.md").split("\n## ")[1:]:
        first_cells = "".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
        listed[section.partition("\n")[0].strip("`")] = sorted(re.findall("`(.*?)`", first_cells))

    assert listed.pop("Commands") == sorted(f"emlab {command}" for command in COMMANDS)
    for module in PUBLIC_MODULES:
        assert listed.pop(module) == sorted(importlib.import_module(module).__all__)
    for others in listed.values():
        assert all(pkgutil.resolve_name(name) for name in others)
