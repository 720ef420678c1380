"""The report on a user's own data: a model's states, its parameters, and how well it fits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emlab import __version__, plot
from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis, diagnose
from emlab.analysis.folder import publish
from emlab.analysis.forking import SMALL, each_forked
from emlab.analysis.rows import write_states
from emlab.data import Data
from emlab.data.formats import is_text
from emlab.escaping import one_line
from emlab.report.fit.covariates import coefficient_tables, curves, formula_of, regressions_in
from emlab.report.fit.findings import findings
from emlab.report.fit.tables import parameter_table, selection_table, state_table
from emlab.report.page.document import (
    Bullets,
    Document,
    Element,
    Findings,
    Paragraph,
    Picture,
    Section,
    Table,
)
from emlab.report.page.figures import Panel, house_style, picture, small_multiples
from emlab.report.page.html import render_html
from emlab.report.page.text import count, listing, shorten

_COVARIATES = "Coefficients"
_COLUMNS_SHOWN = 4
_TRACED_ROWS = 100_000  # The trace's ELBO takes further passes over the data.
_EPONYMS = ("bernoulli", "gaussian", "poisson", "student_t")


def write_fit_report(decoding: Decoding, out: Path) -> tuple[Document, list[str], Path | None]:
    """Return the report, the names of the files written, and where earlier ones were put."""
    document = compose(decoding)
    writers: dict[str, Callable[[Path], object]] = {
        **({"model.json": decoding.named.save} if decoding.fit else {}),
        "states.csv": lambda path: write_states(decoding, path),
        "report.html": lambda path: path.write_text(render_html(document), "utf-8", "replace"),
    }
    return document, list(writers), publish(out, writers)


def for_terminal(document: Document) -> list[Element]:
    """The summary, and the tables of coefficients that are short enough to stand open."""
    shown = list(document.sections[0].elements)
    for section in document.sections:
        if section.title == _COVARIATES:
            shown += [e for e in section.elements if isinstance(e, Table) and not e.folded]
    return shown


def compose(decoding: Decoding) -> Document:
    table, model, diagnosis = decoding.table, decoding.named.model, diagnose(decoding)
    drawings: list[Callable[[], list[Element]]] = [
        lambda: curves(decoding, diagnosis),
        lambda: _checks(decoding, diagnosis),
        lambda: [_series(decoding)],
        lambda: _parameters(decoding, diagnosis),
    ]
    each = each_forked if len(table.x) <= SMALL else map
    with house_style():
        effects, checks, series, parameters = each(lambda draw: draw(), drawings)
    sections = [
        Section("Summary", [Findings(findings(decoding, diagnosis)), state_table(decoding)]),
        Section("States", series),
        Section("Number of states", _choice(decoding)),
        Section(_COVARIATES, [*coefficient_tables(decoding, diagnosis), *effects]),
        Section("Parameters", parameters),
        Section("Checks", checks),
        Section("Method", [_method(decoding)]),
    ]
    kind = "hidden Markov model" if model.is_chain else "mixture"
    return Document(
        f"{listing(table.names, 3)} in {table.sheet.path.name}",
        f"A {'fitted' if decoding.fit else 'saved'} {kind} with {count(model.n_states, 'state')} "
        f"and {_family(model.emission.name)} emissions.",
        [count(len(table.x), "row"), count(len(table.lengths), "sequence"), f"emlab {__version__}"],
        [section for section in sections if section.elements],
    )


def _family(name: str) -> str:
    words = name.replace("_", " ")
    return words.capitalize() if name.startswith(_EPONYMS) else words


def _shown(decoding: Decoding) -> list[tuple[int, str]]:
    """The first few columns that have any value."""
    filled = np.flatnonzero(~np.isnan(decoding.table.x).all(axis=0))[:_COLUMNS_SHOWN]
    return [(int(d), _label(decoding.table.names[d])) for d in filled]


def _label(name: str) -> str:
    return shorten(one_line(name), 28)


def _rows(decoding: Decoding) -> Data:
    """The table as the plots take it, with no labels that they might mistake for times."""
    return decoding.data.evolve(index=None, states=None)


def _series(decoding: Decoding) -> Picture:
    model, table, shown = decoding.named.model, decoding.table, _shown(decoding)
    # Sequences that overlap in time are drawn end to end instead.
    time = table.times
    if time is not None and (time[1:] < time[:-1]).any():
        time = None
    figure = Figure(figsize=(7.2, 0.9 + 1.5 * len(shown)), layout="constrained")
    axes = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    decoded = {"time": time, "path": decoding.path, "probabilities": decoding.probabilities}
    for ax, (column, name) in zip(axes, shown, strict=True):
        last = ax is axes[-1]
        plot.states(model, _rows(decoding), column=column, strip=last, ax=ax, **decoded)
        ax.set(xlabel="", ylabel=name)
    clock = "row, sequence by sequence" if len(table.lengths) > 1 else "row"
    axes[-1].set_xlabel(clock if time is None else _label(decoding.source.time or ""))
    caption = "The data coloured by the most probable path, above the states' probabilities."
    if len(table.names) > len(shown):
        caption += f" {len(shown)} of {len(table.names):,} columns are shown."
    return picture("states", "Decoded states", caption, figure, with_pdf=False)


def _choice(decoding: Decoding) -> list[Element]:
    return [selection_table(decoding.selection)] if decoding.selection else []


def _parameters(decoding: Decoding, diagnosis: Diagnosis) -> list[Element]:
    elements: list[Element] = [Paragraph(note) for note in diagnosis.notes]
    model, fit = decoding.named.model, decoding.fit
    panels = []
    if model.is_chain and model.n_states > 1:
        varies = "transition" in decoding.prepared.inputs
        title = "Mean transition probabilities" if varies else "Transition probabilities"
        panels.append(Panel(title, _drawn(plot.transitions, decoding.mean_chain)))
    if fit and len(decoding.data) <= _TRACED_ROWS:
        panels.append(Panel("Log-likelihood during EM", _drawn(plot.trace, fit)))
    if (table := parameter_table(diagnosis)).rows:
        elements.append(table)
    if panels:
        elements.append(_side_by_side("model", "The model", "", panels, left=46))
    return elements


def _checks(decoding: Decoding, diagnosis: Diagnosis) -> list[Element]:
    model, panels = decoding.named.model, []
    for column, name in _shown(decoding):
        given = {"column": column, "probabilities": decoding.probabilities}
        draw = _drawn(plot.densities, model, _rows(decoding), **given)
        panels.append(Panel(f"{name}: fitted and observed", draw))
        if np.isfinite(diagnosis.residuals[:, column]).sum() < 3:
            continue
        for kind, title in (("qq", "residuals"), ("acf", "residual autocorrelation")):
            options = {"kind": kind, "column": column, "lengths": diagnosis.lengths}
            draw = _drawn(plot.residuals, diagnosis.residuals, **options)
            panels.append(Panel(f"{name}: {title}", draw))
    caption = (
        "Coloured curves are the states' shares, and the dashed one their sum. "
        "A pseudo-residual places each value in its forecast from the rows before it. If the "
        "model is right, they are independent and standard normal: on the line, and in the band."
    )
    if len(diagnosis.residuals) < len(decoding.data):
        caption += f" They are those of the first {len(diagnosis.residuals):,} rows."
    return [_side_by_side("checks", "Does the model fit?", caption, panels, left=42)]


def _side_by_side(name: str, title: str, caption: str, panels: list[Panel], left: float) -> Picture:
    return small_multiples(name, title, caption, panels, {}, left=left, with_pdf=False)


def _drawn(function: Callable[..., object], *arguments: object, **options: object) -> Callable:
    def draw(ax: Axes) -> None:
        function(*arguments, ax=ax, **options)
        ax.tick_params(pad=2)
        if function is plot.densities and (legend := ax.get_legend()):
            legend.remove()  # It would lie outside the panel.
        elif options.get("kind") == "acf":
            ax.set_ylabel("correlation")

    return draw


def _formulas(decoding: Decoding) -> list[str]:
    model = decoding.named.model
    items = [
        f"{formula_of(prefix)[0]}: {logit.design.formula}"
        for prefix, logit in model.dynamics.factors()
    ]
    regressions = list(regressions_in(model.emission))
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
    roles = {"Sequences": source.sequence, "Time": source.time, "Known states": source.known}
    items += [f"{role}: {name}." for role, name in roles.items() if name]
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
    items.append(
        "In states.csv, the state is that of the most probable path (Viterbi), and each "
        "probability is given the whole sequence. The two can disagree on an uncertain row."
    )
    return Bullets("What was done", items)
