"""LaTeX tables, compiled by a real LaTeX where there is one."""

import re
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from emlab.cli import app
from emlab.report import write_report
from emlab.report.page.document import Cell, Table
from emlab.report.page.latex import render_latex
from emlab.report.page.tex_text import escape
from tests.report.stores import store, trial

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex with booktabs, and pdftotext",
)


def typeset(folder, tables, options=""):
    """The text of a paper with these tables, none of which may stick out of the page."""
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    source = "\n".join([preamble, *tables, r"\end{document}"])
    (folder / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    log = (folder / "paper.log").read_text(errors="replace")
    assert not re.findall(r"(?:Overfull|Float too large|Missing character).*\n.*", log)
    command = ["pdftotext", "-layout", "-enc", "UTF-8", "paper.pdf", "-"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8").stdout


def test_special_characters_are_escaped():
    assert escape("50% of a_b & $c #1") == r"50\% of a\_b \& \$c \#1"
    assert escape(r"\input{x}") == r"\textbackslash{}input\{x\}"
    assert escape("λ ± 2× −Σ Cramér") == r"$\lambda$ $\pm$ 2$\times$ $-$$\Sigma$ Cram\'{e}r"


@needs_latex
def test_text_comes_out_as_it_went_in(tmp_path):
    texts = [r"\input{x}", "[2pt] a", "*b", "50% & $5 #1", "a<b>c|d", "a--b", "θ ± 2×", "−0.5 ≤ ∞"]
    table = Table("100% λ", ["Name", "N"], [[text, "1"] for text in [*texts, "表"]], "R&D")
    shown = typeset(tmp_path, [render_latex(table, "names")]).replace(" ", "")
    for text in [*texts, "[U+8868]", "100% λ", "R&D"]:
        assert text.replace(" ", "") in shown


@needs_latex
def test_every_character_compiles(tmp_path):
    codes = [*range(0x500), *range(0x2000, 0x2300), 0x8868, 0xD800, 0xFEFF, 0x1F600]
    texts = ["".join(map(chr, codes[i : i + 12])) for i in range(0, len(codes), 12)]
    table = Table("All", ["Text", "Bold"], [[text, Cell(text, tone="good")] for text in texts])
    assert "δεζ" in typeset(tmp_path, [render_latex(table, "all")]).replace(" ", "")


@needs_latex
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_a_wide_and_long_table_fits_its_pages_and_loses_nothing(tmp_path, size):
    columns = ["Scenario", "Backend", *(f"A rather long heading {j}" for j in range(9))]
    rows = [
        [
            "a long name, " * (i % 7),
            Cell("W" * (i % 40), "1.0"),
            *(
                Cell(f"{i}.{j}7 ± 0.12", "better, 20 pairs" * (i % 2), tone="good")
                for j in range(9)
            ),
        ]
        for i in range(60)
    ]
    table = Table("Large", columns, rows, "A note. " * 40, labels=2)
    shown = typeset(tmp_path, [render_latex(table, "large")], size)
    expected = [f"{i}.{j}7" for i in range(60) for j in range(9)]
    assert sorted(re.findall(r"\d+\.\d7", shown)) == sorted(expected)


@needs_latex
def test_every_table_of_a_report_compiles(full_report, tmp_path):
    shutil.copytree(full_report / "tables", tmp_path / "tables")
    files = sorted(tmp_path.glob("tables/*.tex"))
    assert len(files) == (full_report / "report.html").read_text(encoding="utf-8").count("<table")
    shown = typeset(tmp_path, [rf"\input{{tables/{path.stem}}}" for path in files])
    assert "<script>alert(1)</script>" in shown and "/home/ann" not in shown


def test_the_tables_stay_up_to_date_and_an_edited_one_is_kept(tmp_path, undrawn_figures):
    first = store(tmp_path / "first", [trial("native", status="failed", message="0.125")])
    second = store(tmp_path / "second", [trial("native", status="failed", message="0.375")])
    out, name = tmp_path / "out", "trials-without-a-result"
    write_report(first, out)
    assert not list(out.glob("tables/*.tex"))
    assert (
        not CliRunner().invoke(app, ["report", str(first), "--out", str(out), "--latex"]).exit_code
    )
    assert "0.125" in (out / f"tables/{name}.tex").read_text()
    write_report(second, out)
    assert "0.375" in (out / f"tables/{name}.tex").read_text()
    (out / f"tables/{name}.tex").write_text("mine")
    write_report(second, out, latex=True)
    assert (out / f"tables/{name}.tex").read_text() == "mine"
    assert "0.375" in (out / f"tables/{name}-2.tex").read_text()
