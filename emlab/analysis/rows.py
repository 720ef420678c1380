"""The CSV files that emlab writes for a user: decoded rows, and simulated ones.

Both are UTF-8 with commas and decimal points, whatever the input was.
"""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from emlab.analysis.decoding import Decoding
from emlab.analysis.saved import NamedModel, alphabets
from emlab.study.cells import is_number
from emlab.study.export import as_text
from emlab.study.sheet import folded

MAX_SIMULATED = 10**8  # Numbers in one simulated file.
_CHUNK = 2**16  # Rows that are held as text at a time.


def write_states(decoding: Decoding, path: Path) -> None:
    """The input's rows in the input's order, each with its state and the states' probabilities."""
    table, names = decoding.table, decoding.named.states
    sheet, back = table.sheet, np.argsort(table.rows)
    columns = [_texts(column) for column in sheet.cells.T]
    for place, values, alphabet in zip(table.columns, table.x.T, table.alphabets, strict=True):
        if alphabet is None and any(mark in "".join(columns[place]) for mark in ",−\u00a0\u202f"):
            columns[place] = _numbers(values[back])
    added = ["state", *(f"probability_{name}" for name in names)]
    header = [*sheet.header, *_unused(added, sheet.header, "decoded_")]
    states = np.array(_texts(names), object)[decoding.path[back]]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_texts(header))
        for low in range(0, len(back), _CHUNK):
            part = slice(low, low + _CHUNK)
            shares = map(_nine_decimals, decoding.probabilities[back[part]].T)
            writer.writerows(zip(*(c[part] for c in columns), states[part], *shares, strict=True))


def simulate(named: NamedModel, length: int, sequences: int, seed: int) -> dict[str, np.ndarray]:
    """The columns of a simulated file, by name."""
    model, rows = named.model, length * sequences
    if rows * (width := model.emission.n_features) > MAX_SIMULATED:
        raise ValueError(
            f"that would be {rows:,} rows of {width} column(s); the limit is {MAX_SIMULATED:,} "
            "values, so lower --length or --sequences"
        )
    x, path = model.sample(np.full(sequences, length), seed)
    names = named.columns or (["x"] if width == 1 else [f"x{d}" for d in range(width)])
    sequence, step, state = _unused(["sequence", "step", "state"], names, "simulated_")
    columns = dict(zip((sequence, step), np.divmod(np.arange(rows), length), strict=True))
    for name, values, alphabet in zip(
        names, np.asarray(x).reshape(rows, -1).T, alphabets(model.emission), strict=True
    ):
        columns[name] = values if alphabet is None else np.array(_texts(map(str, values)), object)
    return columns | {state: np.array(_texts(named.states), object)[path]}


def write_columns(columns: dict[str, np.ndarray], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_texts(columns))
    for low in range(0, len(next(iter(columns.values()))), _CHUNK):
        parts = (column[low : low + _CHUNK].tolist() for column in columns.values())
        writer.writerows(zip(*parts, strict=True))


def _texts(cells: Iterable[str]) -> list[Any]:
    """Cells that a spreadsheet will not run. A number with a sign stays a number."""
    return [c if c[:1].isalnum() or is_number(c) else as_text(c) for c in cells]


def _numbers(values: np.ndarray) -> list[str]:
    return ["" if v != v else repr(v).removesuffix(".0") for v in values.tolist()]


def _nine_decimals(probabilities: np.ndarray) -> list[str]:
    return [f"{p:.9f}" for p in probabilities.tolist()]


def _unused(names: Sequence[str], taken: Sequence[str], prefix: str) -> list[str]:
    """The names, each with the prefix as often as it takes to differ from those taken."""
    used, result = set(map(folded, taken)), []
    for name in names:
        while folded(name) in used:
            name = prefix + name
        result.append(name)
    return result
