"""`emlab simulate`: data from a saved model."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from emlab.cli import data_options as shared

_LENGTH = 1000


@shared.in_own_words
def simulate(
    model: shared.SavedModel,
    length: Annotated[
        int | None, typer.Option(min=1, help="Rows in each sequence.", show_default=str(_LENGTH))
    ] = None,
    sequences: Annotated[int, typer.Option(min=1, help="How many sequences.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same data.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A new CSV file.", show_default="standard output"),
    ] = None,
    covariates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="For a model with formulas: a row for each step."),
    ] = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    missing: shared.Missing = None,
    blank_rows: shared.BlankRows = None,
    header: shared.Header = None,
    worksheet: shared.Worksheet = None,
) -> None:
    """Draw data, with their true states, from a saved model."""
    from emlab.analysis import simulation
    from emlab.analysis.saved import load_named, model_file
    from emlab.files import replacing

    if out and out.exists():
        raise ValueError(f"{out} already exists; give --out the name of a new file")
    if length and covariates:
        raise ValueError("a sequence has a row for each of those in --covariates; drop --length")
    named = load_named(model_file(model))
    style = shared.style(encoding, separator, decimal, missing, blank_rows, header, worksheet)
    given = None if covariates is None else simulation.read_covariates(named, covariates, style)
    columns = simulation.simulate(named, length or _LENGTH, sequences, seed, given)
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # These are data, which `fit` reads as UTF-8.
        simulation.write_columns(columns, sys.stdout)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        simulation.write_columns(columns, file)
    typer.echo(f"Written to {out}: {len(next(iter(columns.values()))):,} rows")
