"""The report on a user's own data: a model's states, its parameters, and how well it fits."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis, diagnose
from emlab.analysis.forking import SMALL, each_forked
from emlab.analysis.states_file import write_states
from emlab.data.formats import is_text
from emlab.family.layers import innermost
from emlab.report.fit import frame, pictures, tables
from emlab.report.fit.covariates import coefficient_tables, curves, formula_of
from emlab.report.fit.findings import findings
from emlab.report.page.document import (
    Bullets,
    Document,
    Element,
    Findings,
    Paragraph,
    Section,
    Table,
)
from emlab.report.page.figures import house_style
from emlab.report.page.text import count, listing

_COVARIATES = "Coefficients"


def write_fit_report(decoding: Decoding, out: Path) -> frame.Written:
    fitted = decoding.named if decoding.fit else None
    return frame.write_results(out, compose(decoding), fitted, partial(write_states, decoding))


def for_terminal(document: Document) -> list[Element]:
    """The summary, and the tables of coefficients that are short enough to stand open."""
    shown = list(document.sections[0].elements)
    for section in document.sections:
        if section.title == _COVARIATES:
            shown += [e for e in section.elements if isinstance(e, Table) and not e.folded]
    return shown


def compose(decoding: Decoding) -> Document:
    table, named, diagnosis = decoding.table, decoding.named, diagnose(decoding)
    effects, checks, series, of_model = _pictures(decoding, diagnosis)
    selection = [tables.selection_table(decoding.selection)] if decoding.selection else []
    notes, estimates = map(Paragraph, diagnosis.notes), tables.parameter_tables(diagnosis, named)
    sections = [
        Section("Summary", [Findings(findings(decoding, diagnosis)), tables.state_table(decoding)]),
        Section("States", [*tables.column_tables(named, table.names), *series]),
        Section("Number of states", selection),
        Section(_COVARIATES, [*coefficient_tables(decoding, diagnosis), *effects]),
        Section("Parameters", [*notes, *estimates, *of_model]),
        Section("Checks", list(checks)),
        Section("Method", [_method(decoding)]),
    ]
    title = f"{listing(table.names, 3)} in {table.sheet.path.name}"
    return frame.document_of(title, named.model, decoding.fit is not None, table.lengths, sections)


def _pictures(decoding: Decoding, diagnosis: Diagnosis) -> list[Sequence[Element]]:
    """Those of the covariates' effects, the checks, the rows and the model: the slowest first."""
    drawings: list[Callable[[], Sequence[Element]]] = [
        lambda: curves(decoding, diagnosis),
        lambda: [pictures.checks(decoding, diagnosis)],
        lambda: [pictures.series(decoding)],
        lambda: pictures.of_model(decoding),
    ]
    each = each_forked if len(decoding.table.x) <= SMALL else map
    with house_style():
        return list(each(lambda draw: draw(), drawings))


def _formulas(decoding: Decoding) -> list[str]:
    model = decoding.named.model
    items = [
        f"{formula_of(prefix)[0]}: {logit.design.formula}"
        for prefix, logit in model.dynamics.factors()
    ]
    regressions = [own for own in innermost(model.emission) if own.designs]
    items += dict.fromkeys(f"Regression: {own.design.formula}" for own in regressions)
    items += dict.fromkeys(f"Exposure: {own.exposure}." for own in regressions if own.exposure)
    if lags := model.emission.lags:
        items.append(
            f"Lags: {lags}. The first {count(lags, 'row')} of each sequence only supply them, and "
            "states.csv gives those the state of the next row. After a missing value, a row "
            "counts as missing until its lags are whole again."
        )
    return items


def _method(decoding: Decoding) -> Bullets:
    source, sheet, fit = decoding.source, decoding.table.sheet, decoding.fit
    separator = "tabs" if sheet.separator == "\t" else f"“{sheet.separator}”"
    separated = len(sheet.header) > 1 and is_text(sheet.path)
    items = [
        f"Read {count(len(sheet.lines), 'row')} from lines {sheet.lines[0]:,} to "
        f"{sheet.lines[-1]:,}" + (f", separated by {separator}." if separated else "."),
        f"Observed: {listing(decoding.table.names, 50)}.",
    ]
    items += frame.roles(source)
    items += _formulas(decoding)
    if source.time and decoding.named.model.is_chain:
        absent = decoding.data.absent_before()
        items.append(
            "Each row is one step."
            if absent is None
            else f"Steps of the time grid that have no row, taken as missing: {absent.sum():,.0f}."
        )
    if fit:
        items.append(
            f"Maximum likelihood by EM: the best of {count(fit.n_starts, 'start')}, after "
            f"{count(fit.n_iter, 'update')}, with {count(fit.n_parameters, 'free parameter')}."
        )
    items += frame.about_files(decoding.named.model, fit is not None)
    return Bullets("What was done", items)
