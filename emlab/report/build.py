"""A study's report, from its sections to its files."""

from pathlib import Path

from emlab.report.analysis import Analysis
from emlab.report.data import Study
from emlab.report.document import Document, Section, Table
from emlab.report.markdown import linked_figures, render_markdown
from emlab.report.overview import overview
from emlab.report.page import render_html
from emlab.report.sections.appendix import adapters, failures, reproduction
from emlab.report.sections.coverage import coverage
from emlab.report.sections.likelihood import likelihood
from emlab.report.sections.monotonicity import monotonicity
from emlab.report.sections.paired import paired
from emlab.report.sections.recovery import recovery
from emlab.report.sections.runtime import runtime
from emlab.report.sections.speed import speed
from emlab.report.spreadsheets import spreadsheets
from emlab.report.text import count, listing

_SECTIONS = (
    *(overview, recovery, coverage, likelihood, monotonicity, runtime, speed, paired),
    *(failures, adapters, reproduction),
)


def compose(analysis: Analysis) -> Document:
    study = analysis.study
    sections = [
        Section(s.title, [b for b in s.blocks if not isinstance(b, Table) or b.rows])
        for s in (section(analysis) for section in _SECTIONS)
    ]
    titles = dict.fromkeys(run.info.title for run in study.runs)
    descriptions = dict.fromkeys(run.info.description for run in study.runs)
    description = " ".join(descriptions).strip()
    return Document(
        " / ".join(titles), description, _facts(study), [s for s in sections if s.blocks]
    )


def _facts(study: Study) -> list[str]:
    trials = study.trials
    facts = [
        count(len(trials), "trial"),
        count(trials.scenario.nunique(), "scenario"),
        count(trials.cell.nunique(), "grid point"),
        count(trials.replicate.nunique(), "replicate"),
    ]
    if len(study.runs) > 1:
        facts.append(f"runs {listing(f'“{run.name}”' for run in study.runs)}")
    dates = sorted({run.info.provenance.get("started", "")[:10] for run in study.runs} - {""})
    return facts + dates


def write(analysis: Analysis, out: Path) -> Path:
    """Everything is computed before the first file is touched."""
    document = compose(analysis)
    files: dict[str, str | bytes] = {}
    for picture in document.pictures:
        files[f"figures/{picture.name}.svg"] = picture.svg
        files[f"figures/{picture.name}.pdf"] = picture.pdf
    files |= {f"tables/{name}.csv": text for name, text in spreadsheets(analysis).items()}
    files["report.md"] = render_markdown(document)
    files["report.html"] = render_html(document, linked_files=True)

    stale = _earlier_files(out) - set(files)
    for name, content in files.items():
        path, partial = out / name, out / f"{name}.partial"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(
                content.encode(errors="replace") if isinstance(content, str) else content
            )
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    for name in stale:
        (out / name).unlink(missing_ok=True)
    return out / "report.html"


def _earlier_files(out: Path) -> set[str]:
    """What the last report in this folder wrote. Other files there are the user's."""
    if not (out / "report.md").is_file():
        return set()
    earlier = (out / "report.md").read_text(encoding="utf-8", errors="replace")
    figures = {f"figures/{n}.{kind}" for n in linked_figures(earlier) for kind in ("svg", "pdf")}
    return figures | {f"tables/{name}.csv" for name in ("summary", "parameters", "speed")}
