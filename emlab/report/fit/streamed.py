"""The results for a file that was read in chunks: what can be said without holding its rows."""

from functools import partial
from pathlib import Path

import numpy as np

from emlab.analysis.states_file import write_streamed_states
from emlab.analysis.streaming import StreamedDecoding
from emlab.data.chunks.batches import in_batches
from emlab.diagnostics.entries import Entries
from emlab.report.fit import frame
from emlab.report.fit.tables import CRITERIA, candidate, selection_table, table_of_states
from emlab.report.page.document import Bullets, Document, Finding, Findings, Section
from emlab.report.page.tables import tabulate
from emlab.report.page.text import listing, number


def write_streamed_report(decoding: StreamedDecoding, out: Path) -> frame.Written:
    fitted = decoding.named if decoding.fit else None
    write_states = partial(write_streamed_states, decoding)
    return frame.write_results(out, _compose(decoding), fitted, write_states)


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
    title = f"{listing(source.columns, 3)} in {source.path.name}"
    return frame.document_of(title, model, decoding.fit is not None, data.lengths, sections)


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
    found += frame.taken_over(decoding.stream.source)
    return [*found, Finding("The file was read in chunks.", needing)]


def _method(decoding: StreamedDecoding) -> Bullets:
    source = decoding.stream.source
    items = [f"Observed: {listing(source.columns, 50)}. Each row is one step."]
    items += [*frame.roles(source), *decoding.stream.table.notes]
    items += frame.about_files(decoding.named.model, decoding.fit is not None)
    return Bullets("What was done", items)
