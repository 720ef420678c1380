"""The files of a report, and the command that writes them."""

import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from scipy import stats
from typer.testing import CliRunner

from emlab.cli import app
from emlab.report import write_and_summarise, write_report
from emlab.report.page.document import Document, Section
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.html import render_html
from tests.report.stores import HOSTILE, fit, store, timed, trial

SHOWN = HOSTILE.replace("\x1b", " ")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses |= {value for name, value in attrs if name in ("href", "src")}

    def handle_data(self, data):
        self.text += data


def read(path):
    return path.read_text(encoding="utf-8")


def test_the_page_needs_no_other_file_and_runs_no_script(full_report):
    page = Page(read(full_report / "report.html"))
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert all(a.startswith("#") or (full_report / a).is_file() for a in page.addresses)
    assert SHOWN in page.text


def test_markdown_shows_names_as_text_and_links_to_its_figures_only(full_report):
    page = Page(MarkdownIt("commonmark").enable("table").render(read(full_report / "report.md")))
    assert not page.tags & {"script", "a"}
    assert SHOWN in page.text
    figures = {f"figures/{path.name}" for path in full_report.glob("figures/*.svg")}
    assert page.addresses == figures


def test_both_formats_have_every_section_with_the_findings_first(full_report):
    titles = re.findall(r"<h2>(.*)</h2>", read(full_report / "report.html"))
    assert titles == re.findall(r"^## (.*)", read(full_report / "report.md"), re.MULTILINE)
    assert titles == [
        *("Findings", "Recovery", "Intervals", "Likelihood", "Monotonicity", "Runtime", "Speed"),
        *("Paired differences", "Failures", "Adapters", "Reproduce"),
    ]


def test_figures_are_saved_for_a_paper(full_report):
    for path in full_report.glob("figures/*.svg"):
        assert ElementTree.parse(path).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        assert b"/FontFile2" in path.with_suffix(".pdf").read_bytes()
    recovery = read(full_report / "figures" / "error-by-data-size.svg")
    assert all(line in recovery for line in ("Cramér–Rao bound", "supervised", "slope −1/2"))


def test_no_path_or_host_is_shown(full_report):
    for name in ("report.html", "report.md"):
        text = read(full_report / name)
        assert "data.csv" in text
        assert "Some CPU" in text
        assert not re.search(f"/home/ann|anns-laptop|{re.escape(str(full_report))}", text)


def test_tables_hold_bias_with_its_error_and_no_formula(full_report):
    row = pd.read_csv(full_report / "tables" / "parameters.csv").iloc[0]
    assert (row.bias, row.bias_mcse) == pytest.approx((0.2, stats.sem([0.1, 0.2, 0.3])), rel=1e-5)
    assert row.cell.startswith("'=1+1")
    assert pd.read_csv(full_report / "tables" / "speed.csv").ratio.tolist() == [0.5]


def test_the_terminal_shows_names_as_text(full_report, tmp_path, undrawn_figures):
    console = Console(file=io.StringIO(), width=400)
    console.print(write_and_summarise(full_report, tmp_path)[1])
    assert SHOWN in console.file.getvalue()
    assert "\x1b" not in console.file.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [trial("native", status="crashed")],
        [trial("pomegranate", status="unavailable", message="pip install pomegranate")],
        [trial("native", log_likelihood=-5.0, seconds=0.0)],
        [fit("native", error=0.0, trace=[-101.0, -100.0], heldout_log_likelihood=float("-inf"))],
        [trial("native", status="failed", n_falls=1, largest_fall=float("nan"), trace=[-1, None])],
        [timed("hmmlearn", "no native", 1.0)],
    ],
    ids=["empty", "crashed", "missing", "bare", "extreme", "NaN", "peers only"],
)
def test_a_study_with_little_to_show_still_has_a_report(tmp_path, rows):
    text = Page(read(write_report(store(tmp_path, rows, n_planned=1), tmp_path))).text
    assert f"{len(rows)} trial" in text
    assert not re.search(r"\bnan\b|<NA>", text)


def test_a_rebuild_is_identical_and_removes_only_its_own_stale_figures(tmp_path):
    folder, out = store(tmp_path / "a", [trial("native", seconds=1.0)]), tmp_path / "out"
    write_report([folder], out)
    files = {path: path.read_bytes() for path in out.rglob("*.*")}
    write_report([folder], out)
    assert files == {path: path.read_bytes() for path in out.rglob("*.*")}

    (out / "figures" / "mine.svg").write_text("mine")
    write_report([store(tmp_path / "b", [])], out)
    assert [path.name for path in (out / "figures").iterdir()] == ["mine.svg"]


def test_the_command_rebuilds_one_folder_in_place_and_compares_several_elsewhere(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        store(tmp_path / name, [trial("native", status="timeout")])
    assert CliRunner().invoke(app, ["report", "a", "b"]).exit_code == 0
    assert "native [b]" in read(tmp_path / "comparison" / "report.html")
    assert not (tmp_path / "a" / "report.html").exists()
    assert "timed out" in CliRunner().invoke(app, ["report", "a"]).output
    assert (tmp_path / "a" / "report.md").exists()


def test_the_command_names_a_folder_that_holds_no_study(tmp_path):
    result = CliRunner().invoke(app, ["report", str(tmp_path)])
    assert result.exit_code == 2
    assert "has no results.sqlite" in result.output
    assert not list(tmp_path.iterdir())


def test_a_benchmarks_summary_has_one_line_a_row_at_80_columns(tmp_path, undrawn_figures):
    shapes = {"mixture, emission=gaussian, covariance_type=full": 50_000, "toy": 100}
    rows = [
        timed(backend, shape, seconds, operation, threads, n_observations=n)
        for shape, n in shapes.items()
        for operation in ("em", "log_likelihood", "posterior", "viterbi", "sample")
        for threads in ("1", "all")
        for backend, seconds in {"native": 1.0, "hmmlearn": 500.0, "dynamax": n / 200}.items()
    ]
    console = Console(width=80, record=True, file=io.StringIO())
    console.print(write_and_summarise(store(tmp_path, rows), tmp_path)[1])
    lines = [" ".join(line.split()) for line in console.export_text().splitlines()]
    assert "Shapes Peer Threads EM Likelihood Posteriors Viterbi Sampling" in lines
    assert "HMMs fastest all" + " !11.2×" * 5 in lines
    assert "Small fastest 1" + " !0.500×" * 5 in lines
    assert len(lines) < 30


def test_a_lone_small_panel_is_not_stretched_to_the_page():
    picture = small_multiples("one", "One", "", [Panel("", lambda axes: None)], {}, with_pdf=False)
    assert 'class="panels"' in render_html(Document("T", "", [], [Section("S", [picture])]))


@pytest.mark.filterwarnings("error")
def test_a_name_in_a_script_that_the_font_lacks_is_drawn_without_a_warning():
    picture = small_multiples("one", "One", "", [Panel("表", lambda axes: None)], {})
    assert "表" in picture.svg and picture.pdf.startswith(b"%PDF")
