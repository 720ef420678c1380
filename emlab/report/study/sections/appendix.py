"""Failures, what the adapters changed, and what it takes to run the study again."""

import json

from emlab.report.page.document import Bullets, Element, Listing, Paragraph, Section, Table
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, count, listing, shorten, without_locations
from emlab.report.study.analysis import Analysis
from emlab.report.study.caveats import STATUSES
from emlab.report.study.data import MODES, Run
from emlab.report.study.tables import backend_cell

_MAX_CONFIG = 500_000  # characters


def failures(analysis: Analysis) -> Section:
    study = analysis.study
    rows = study.trials[~study.trials.ok]
    if rows.empty:
        text = f"None: all {count(len(study.trials), 'stored trial')} finished."
        return Section("Failures", [Paragraph(text)] if len(study.trials) else [])
    # Messages that differ in their figures alone are one cause.
    cause = rows.message.str.replace(r"[-+]?\d[\d.,e+-]*", "", regex=True)
    groups = [group for _, group in rows.groupby(["backend", "status", cause], sort=False)]
    table = tabulate(
        "Trials without a result",
        sorted(groups, key=lambda group: (not group.attempted.iloc[0], -len(group))),
        {
            "Backend": lambda g: backend_cell(study, g.backend.iloc[0]),
            "Outcome": lambda g: STATUSES[g.status.iloc[0]],
            "Message": lambda g: shorten(without_locations(g.message.iloc[0]), 400) or MISSING,
            "Where": lambda g: listing(g.cell.unique(), 3, "; "),
            "Trials": lambda g: f"{len(g):,}",
        },
        "A failed fit has not reached the best, and is not a fall. Trials that a library does not "
        "support were never attempted, and are in no rate. results.csv has each trial's message.",
        labels=4,
    )
    return Section("Failures", [table])


def adapters(analysis: Analysis) -> Section:
    study = analysis.study
    elements: list[Element] = [
        Paragraph("What each adapter changed, and what it declares about its library.")
    ]
    for name, entrant in study.entrants.items():
        info = entrant.info
        modes = set(study.trials["mode"][study.trials.backend == name])
        items = [f"Options: {json.dumps(info.options, ensure_ascii=False)}"] if info.options else []
        if not info.is_em:
            items.append("It is not EM, so its steps are neither audited nor tested for falls.")
        for mode in (mode for mode in MODES if mode in modes):
            prefix = f"{mode.capitalize()} mode: " if len(modes) > 1 else ""
            changes = info.adjustments.get(mode) or ["No changes are recorded."]
            items += [prefix + change for change in changes]
        library = "" if info.library == name else f"{without_locations(info.library)} "
        title = f"{name} ({library}{info.version or 'version unknown'})"
        if info.remedy and not info.version:
            title, items = f"{name} (not installed)", [info.remedy]
        elements.append(Bullets(title, [without_locations(item) for item in items]))
    return Section("Adapters", elements)


def reproduction(analysis: Analysis) -> Section:
    runs = analysis.study.runs
    elements: list[Element] = [
        Paragraph(
            "Save the config and give it to emlab run. With the same versions, every figure but "
            "the times comes out the same, unless a backend draws random numbers of its own. The "
            "data depend on the seed and the scenario alone. Any code or file that the config "
            "names is needed too, and is not stored here."
        )
    ]
    for run in runs:
        suffix = f" of “{run.name}”" if len(runs) > 1 else ""
        elements += [_provenance(run, suffix), _config(run, suffix)]
    return Section("Reproduce", elements)


def _provenance(run: Run, suffix: str) -> Table:
    """Only these facts are shown, so that nothing that names a host slips into a shared page."""
    stored = run.info.provenance
    facts = {
        "Started": stored.get("started"),
        "Seed": run.info.config.get("seed"),
        "Trials": f"{run.n_stored:,} stored of {run.info.n_planned:,} planned",
        "Processor": stored.get("cpu"),
        "Cores": stored.get("cores"),
        "System": stored.get("platform"),
        "Executor": stored.get("executor"),
        "Jobs": stored.get("jobs"),
        "Python": stored.get("python"),
        "Libraries": ", ".join(f"{n} {v}" for n, v in stored.get("versions", {}).items()),
    }
    rows = [[k, without_locations(str(v))] for k, v in facts.items() if v not in (None, "")]
    return Table(f"Provenance{suffix}", ["Item", "Value"], rows, labels=2)


def _config(run: Run, suffix: str) -> Element:
    text, language = run.info.config_text, "toml"
    title = f"Config{suffix}"
    if not text:
        text, language = json.dumps(run.info.config, indent=1, ensure_ascii=False), "json"
        title += ", as the dictionary to give to run_study in Python"
    if len(text) > _MAX_CONFIG:
        return Paragraph(f"{title}: too long to show here. It is stored in results.sqlite.")
    return Listing(title, without_locations(text), language)
