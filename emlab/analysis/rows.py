"""The CSV files that emlab writes for a user: decoded rows, and simulated ones.

Both are UTF-8 with commas and decimal points, whatever the input was.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pandas as pd

from emlab.analysis.decoding import Decoding
from emlab.analysis.saved import NamedModel, alphabets
from emlab.data.cells import are_plain_numbers, is_number
from emlab.data.chunks.batches import RowReader
from emlab.data.file_covariates import FileCovariates
from emlab.data.rows import read_sheet
from emlab.data.sheet import Style, folded
from emlab.escaping import as_text
from emlab.models import HMM

if TYPE_CHECKING:
    from emlab.analysis.streaming import StreamedDecoding

MAX_SIMULATED = 10**8  # Numbers in one simulated file.
_QUOTED = ',;\t"\r\n'  # Spreadsheets in some countries split cells at semicolons.
_CHUNK = 2**16  # Rows that are held as text at a time.


def write_states(decoding: Decoding, path: Path) -> None:
    """The input's rows in the input's order, each with its state and the states' probabilities."""
    table, names = decoding.table, decoding.named.states
    sheet, back = table.sheet, np.argsort(table.rows)
    columns = [column.tolist() for column in sheet.cells.T]
    for place, values in table.numbers().items():
        if not are_plain_numbers(columns[place], sheet.style):
            columns[place] = _numbers(values[back])
    columns = [*map(_cells, columns), _pick(names, decoding.path[back])]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(sheet.header, names))
        for low in range(0, len(back), _CHUNK):
            part = slice(low, low + _CHUNK)
            shares = _nine_decimals(decoding.probabilities[back[part]])
            _write_rows([*(column[part] for column in columns), shares], file)
        file.write("\n")


def write_streamed_states(decoding: "StreamedDecoding", path: Path) -> None:
    """The same for a file that is read in chunks, a batch of its rows at a time."""
    table, names = decoding.stream.table, decoding.named.states
    states, probabilities = RowReader(decoding.path), RowReader(decoding.probabilities)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(table.header, names))
        for batch in table.as_written():
            for low in range(0, len(batch), _CHUNK):
                frame = batch[low : low + _CHUNK]
                columns = [_typed_cells(column) for _, column in frame.items()]
                columns.append(_pick(names, states.read(len(frame))))
                _write_rows([*columns, _nine_decimals(probabilities.read(len(frame)))], file)
        file.write("\n")


def _header(given: Sequence[str], states: Sequence[str]) -> str:
    added = ["state", *(f"probability_{name}" for name in states)]
    return ",".join(_cells([*given, *_unused(added, given, "decoded_")]))


def _typed_cells(column: pd.Series) -> list[str]:
    if column.dtype.kind not in "iuf":
        return _cells(column.astype(str).where(column.notna(), "").tolist())
    import pyarrow as pa

    return pa.array(column, from_pandas=True).cast(pa.string()).fill_null("").to_pylist()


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
    sequence, step, state = _unused(["sequence", "step", "state"], taken, "simulated_")
    columns: dict[str, Any] = {
        sequence: np.repeat(np.arange(sequences), lengths),
        step: np.arange(rows) - np.repeat(firsts, lengths),
    }
    for name, column in () if covariates is None else covariates.items():
        is_numeric = column.dtype.kind == "f"
        columns[name] = column.to_numpy() if is_numeric else _cells(column.fillna("").tolist())
    for name, values, alphabet in zip(
        names, np.asarray(x).reshape(rows, -1).T, alphabets(model.emission), strict=True
    ):
        columns[name] = values if alphabet is None else _cells(list(map(str, values.tolist())))
    return columns | {state: _pick(named.states, path)}


def write_columns(columns: dict[str, Any], file: TextIO) -> None:
    """Each column is an array of numbers, or a list of finished cells."""
    file.write(",".join(_cells(list(columns))))
    for low in range(0, len(next(iter(columns.values()))), _CHUNK):
        parts = (column[low : low + _CHUNK] for column in columns.values())
        _write_rows([p if isinstance(p, list) else _numbers(p) for p in parts], file)
    file.write("\n")


def _write_rows(columns: list[list[str]], file: TextIO) -> None:
    """Joining finished cells is several times faster than the csv module."""
    file.write("\n" + "\n".join(map(",".join, zip(*columns, strict=True))))


def _cells(texts: Sequence[str]) -> list[str]:
    """Quoted where needed, and such that a spreadsheet runs nothing. −1 stays a number."""
    cells = [text if text[:1].isalnum() or is_number(text) else as_text(text) for text in texts]
    joined = "".join(cells)
    if not any(mark in joined for mark in _QUOTED):
        return cells
    needs = re.compile(f"[{_QUOTED}]").search
    return ['"' + cell.replace('"', '""') + '"' if needs(cell) else cell for cell in cells]


def _pick(names: Sequence[str], indices: np.ndarray) -> list[str]:
    return np.array(_cells(names), object)[indices].tolist()


def _numbers(values: np.ndarray) -> list[str]:
    return ["" if v != v else repr(v).removesuffix(".0") for v in values.tolist()]


def _nine_decimals(probabilities: np.ndarray) -> list[str]:
    """Each row as "0.250000000,0.750000000", made a digit at a time for all rows at once."""
    rest = np.rint(probabilities * 1e9).astype(np.uint32)
    text = np.empty((*rest.shape, 12), np.uint8)
    for place in (*range(10, 1, -1), 0):
        rest, digit = np.divmod(rest, 10)
        text[..., place] = digit + ord("0")
    text[..., 1], text[..., 11], text[:, -1, 11] = b".,\n"
    return text.tobytes().decode().splitlines()


def _unused(names: Sequence[str], taken: Sequence[str], prefix: str) -> list[str]:
    """The names, each with the prefix as often as it takes to differ from those taken."""
    used, result = set(map(folded, taken)), []
    for name in names:
        while folded(name) in used:
            name = prefix + name
        result.append(name)
    return result
