"""The results for a file that was read in chunks: what can be said without holding its rows."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from emlab import __version__
from emlab.analysis.folder import publish
from emlab.analysis.rows import write_streamed_states
from emlab.analysis.streaming import StreamedDecoding
from emlab.data.chunks.batches import in_batches
from emlab.diagnostics.entries import Entries
from emlab.report.fit.tables import CRITERIA, candidate, selection_table, table_of_states
from emlab.report.page.document import Bullets, Document, Finding, Findings, Section
from emlab.report.page.html import render_html
from emlab.report.page.tables import tabulate
from emlab.report.page.text import count, listing, number


def write_streamed_report(
    decoding: StreamedDecoding, out: Path
) -> tuple[Document, list[str], Path | None]:
    """As `write_fit_report`."""
    document = _compose(decoding)
    writers: dict[str, Callable[[Path], object]] = {
        **({"model.json": decoding.named.save} if decoding.fit else {}),
        "states.csv": lambda path: write_streamed_states(decoding, path),
        "report.html": lambda path: path.write_text(render_html(document), "utf-8", "replace"),
    }
    return document, list(writers), publish(out, writers)


def _compose(decoding: StreamedDecoding) -> Document:
    named, source, data = decoding.named, decoding.stream.source, decoding.stream.data
    model, selection = named.model, decoding.selection
    visits = sum(np.bincount(part, minlength=model.n_states) for part in in_batches(decoding.path))
    states = table_of_states(named, np.divide(visits, len(data)), source.columns, model, False)
    shown = model if decoding.fit is None else decoding.fit.maximum
    values = np.concatenate([block.ravel() for block in shown.parameters().values()])
    entries = zip(Entries(shown).names(), values.tolist(), strict=True)
    columns = {"Parameter": lambda entry: entry[0], "Value": lambda entry: number(entry[1], 6)}
    sections = [
        Section("Summary", [Findings(_findings(decoding)), states]),
        Section("Number of states", [selection_table(selection)] if selection else []),
        Section("Parameters", [tabulate("Values", entries, columns)]),
        Section("Method", [_method(decoding)]),
    ]
    kind = "hidden Markov model" if model.is_chain else "mixture"
    return Document(
        f"{listing(source.columns, 3)} in {source.path.name}",
        f"A {'fitted' if decoding.fit else 'saved'} {kind} with {count(model.n_states, 'state')}.",
        [count(len(data), "row"), count(data.n_sequences, "sequence"), f"emlab {__version__}"],
        [section for section in sections if section.elements],
    )


def _findings(decoding: StreamedDecoding) -> list[Finding]:
    fit, selection, found = decoding.fit, decoding.selection, []
    if selection is not None:
        choice = candidate(selection.choices[decoding.criterion])
        found.append(Finding(f"{CRITERIA[decoding.criterion]} chooses this many states: {choice}."))
    if fit is None:
        found.append(Finding(f"Log-likelihood {decoding.log_likelihood:,.3f}."))
    else:
        ending, *notes = fit.describe().notes
        found.append(Finding(ending, " ".join(notes), warning=not fit.converged))
    needing = "Standard errors, residuals and plots need all rows in memory, and are left out."
    return [*found, Finding("The file was read in chunks.", needing)]


def _method(decoding: StreamedDecoding) -> Bullets:
    source = decoding.stream.source
    items = [f"Observed: {listing(source.columns, 50)}. Each row is one step."]
    if source.sequence:
        items.append(f"Sequences: {source.sequence}.")
    if source.known:
        items.append(f"Known states: {source.known}.")
    items += decoding.stream.table.notes
    items.append(
        "In states.csv, the state is that of the most probable path (Viterbi), and each "
        "probability is given the whole sequence. The two can disagree on an uncertain row."
    )
    return Bullets("What was done", items)
