"""states.csv: a file's rows, each with its decoded state."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from emlab.analysis import csv_text
from emlab.analysis.decoding import Decoding
from emlab.data.cells import are_plain_numbers
from emlab.data.chunks.batches import RowReader

if TYPE_CHECKING:
    from emlab.analysis.streaming import StreamedDecoding


def write_states(decoding: Decoding, path: Path) -> None:
    """The input's rows in the input's order, each with its state and the states' probabilities."""
    table, names = decoding.table, decoding.named.states
    sheet, back = table.sheet, np.argsort(table.rows)
    columns = [column.tolist() for column in sheet.cells.T]
    for place, values in table.numbers().items():
        if not are_plain_numbers(columns[place], sheet.style):
            columns[place] = csv_text.of_numbers(values[back])
    columns = [*map(csv_text.of_texts, columns), csv_text.of_names(names, decoding.path[back])]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(sheet.header, names))
        for low in range(0, len(back), csv_text.BATCH_ROWS):
            part = slice(low, low + csv_text.BATCH_ROWS)
            shares = _nine_decimals(decoding.probabilities[back[part]])
            csv_text.write_rows([*(column[part] for column in columns), shares], file)
        file.write("\n")


def write_streamed_states(decoding: "StreamedDecoding", path: Path) -> None:
    """The same for a file that is read in chunks, a batch of its rows at a time."""
    table, names = decoding.stream.table, decoding.named.states
    states, probabilities = RowReader(decoding.path), RowReader(decoding.probabilities)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(table.header, names))
        for batch in table.as_written():
            for low in range(0, len(batch), csv_text.BATCH_ROWS):
                frame = batch[low : low + csv_text.BATCH_ROWS]
                columns = [_typed_cells(column) for _, column in frame.items()]
                columns.append(csv_text.of_names(names, states.read(len(frame))))
                csv_text.write_rows(
                    [*columns, _nine_decimals(probabilities.read(len(frame)))], file
                )
        file.write("\n")


def _header(given: Sequence[str], states: Sequence[str]) -> str:
    added = ["state", *(f"probability_{name}" for name in states)]
    return ",".join(csv_text.of_texts([*given, *csv_text.unused_names(added, given, "decoded_")]))


def _typed_cells(column: pd.Series) -> list[str]:
    if column.dtype.kind not in "iuf":
        return csv_text.of_texts(column.astype(str).where(column.notna(), "").tolist())
    import pyarrow as pa

    return pa.array(column, from_pandas=True).cast(pa.string()).fill_null("").to_pylist()


def _nine_decimals(probabilities: np.ndarray) -> list[str]:
    """Each row as "0.250000000,0.750000000", made a digit at a time for all rows at once."""
    rest = np.rint(probabilities * 1e9).astype(np.uint32)
    text = np.empty((*rest.shape, 12), np.uint8)
    for place in (*range(10, 1, -1), 0):
        rest, digit = np.divmod(rest, 10)
        text[..., place] = digit + ord("0")
    text[..., 1], text[..., 11], text[:, -1, 11] = b".,\n"
    return text.tobytes().decode().splitlines()
