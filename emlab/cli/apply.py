"""`emlab apply`: a saved model on a new file."""

from pathlib import Path
from typing import Annotated

import typer

from emlab.cli import data_options as shared
from emlab.importing import lasting_imports


@shared.in_own_words
def apply(
    model: shared.SavedModel,
    data: shared.DataPath,
    columns: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The observed columns.", show_default="the model's"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Where results go.", show_default="results/<data>-applied"
        ),
    ] = None,
    stationary: shared.Stationary = False,
    sequence: shared.Sequence = None,
    time: shared.Time = None,
    step: shared.Step = None,
    known_states: shared.Known = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    missing: shared.Missing = None,
    blank_rows: shared.BlankRows = None,
    header: shared.Header = None,
    worksheet: shared.Worksheet = None,
) -> None:
    """Decode a file with a saved model. Writes states.csv and report.html."""
    with lasting_imports():
        from emlab.analysis.decoding import apply_model, saved_model_for
        from emlab.analysis.folder import check_destination
        from emlab.analysis.saved import model_file
        from emlab.analysis.source import Source
        from emlab.analysis.streaming import apply_to_stream

    style = shared.style(encoding, separator, decimal, missing, blank_rows, header, worksheet)
    source = Source(data, shared.names(columns), sequence, time, known_states, style, step)
    model, out = model_file(model), out or Path("results", f"{data.stem}-applied")
    check_destination(out, ("states.csv", "report.html"), [data, model])
    named, source = saved_model_for(model, source, stationary)
    shared.finish(apply_to_stream(named, source) or apply_model(named, source), out)
