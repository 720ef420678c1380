"""`emlab simulate`: rows drawn from a saved model, and their CSV file."""

from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from emlab.analysis import csv_text
from emlab.analysis.saved import NamedModel, alphabets
from emlab.data.file_covariates import FileCovariates
from emlab.data.rows import read_sheet
from emlab.data.sheet import Style
from emlab.models import HMM

MAX_SIMULATED = 10**8  # Numbers in one simulated file.


def read_covariates(named: NamedModel, path: Path, style: Style) -> pd.DataFrame:
    """The columns of a file that the model's formulas read, labelled by their lines."""
    if not (names := named.covariates):
        raise ValueError("this model reads no covariates; leave out --covariates")
    sheet = read_sheet(path, names, names, (), style)
    places, rows = list(map(sheet.position, names)), np.arange(len(sheet.lines))
    return (
        FileCovariates(sheet, ()).frame(places, rows).set_axis(pd.Index(sheet.lines, name="line"))
    )


def simulate(
    named: NamedModel, length: int, sequences: int, seed: int, covariates: Any = None
) -> dict[str, Any]:
    """The columns of a simulated file, by name. Each sequence has the rows of any `covariates`."""
    if covariates is not None:
        length = len(covariates)
    elif named.covariates:
        raise ValueError(
            f"this model reads {', '.join(named.covariates)}; give --covariates a file that has "
            "them, with a row for each step"
        )
    model, rows = named.model, length * sequences
    if rows * (width := model.emission.n_features) > MAX_SIMULATED:
        raise ValueError(
            f"that would be {rows:,} rows of {width} column(s); the limit is {MAX_SIMULATED:,} "
            "values, so lower --length or --sequences"
        )
    if covariates is not None:
        covariates = covariates.take(np.arange(rows) % length)
    if isinstance(model, HMM) and model.ends is not None:
        if covariates is not None:
            raise ValueError(
                "this model's sequences end by themselves, so their rows cannot be matched to "
                "covariates beforehand; to simulate, fit it without --ends"
            )
        x, path, lengths = model.sample_sequences(sequences, seed, max_length=length)
    else:
        lengths = np.full(sequences, length)
        x, path = model.sample(lengths, seed, covariates)
    rows, firsts = len(path), np.cumsum(lengths) - lengths
    names = named.columns or (["x"] if width == 1 else [f"x{d}" for d in range(width)])
    taken = [*names, *named.covariates]
    sequence, step, state = csv_text.unused_names(
        ["sequence", "step", "state"], taken, "simulated_"
    )
    columns: dict[str, Any] = {
        sequence: np.repeat(np.arange(sequences), lengths),
        step: np.arange(rows) - np.repeat(firsts, lengths),
    }
    for name, column in () if covariates is None else covariates.items():
        is_numeric = column.dtype.kind == "f"
        columns[name] = (
            column.to_numpy() if is_numeric else csv_text.of_texts(column.fillna("").tolist())
        )
    for name, values, alphabet in zip(
        names, np.asarray(x).reshape(rows, -1).T, alphabets(model.emission), strict=True
    ):
        columns[name] = (
            values if alphabet is None else csv_text.of_texts(list(map(str, values.tolist())))
        )
    return columns | {state: csv_text.of_names(named.states, path)}


def write_columns(columns: dict[str, Any], file: TextIO) -> None:
    """Each column is an array of numbers, or a list of finished cells."""
    file.write(",".join(csv_text.of_texts(list(columns))))
    for low in range(0, len(next(iter(columns.values()))), csv_text.BATCH_ROWS):
        parts = (column[low : low + csv_text.BATCH_ROWS] for column in columns.values())
        csv_text.write_rows(
            [p if isinstance(p, list) else csv_text.of_numbers(p) for p in parts], file
        )
    file.write("\n")
