"""A text file that is too large to hold.

It is read once, a batch at a time and by the rules for any text file, into a temporary Parquet
file that has no name.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from emlab.compute.arrays import Floats, Ints
from emlab.data import cells, files
from emlab.data.chunks.table import Table
from emlab.data.rows import read_sheets
from emlab.data.sheet import Sheet, Style

_MAX_NOTES = 10


class TextTable(Table):
    """Its `names` are those that were asked for, in that order, as the file spells them.

    `numeric` are those of the `observed` that hold numbers. The temporary file has the columns
    "line", "text 0", "text 1", ... for the cells, and "value 0", ... for those that were read.
    """

    def __init__(
        self,
        path: Path,
        observed: Sequence[str],
        numeric: Sequence[str],
        sequence: str | None,
        others: Sequence[str],
        style: Style,
    ) -> None:
        self.path, self.n_rows = path, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        asked = [*observed, *filter(None, [sequence]), *others]
        batches = read_sheets(path, asked, observed, numeric, style)
        sheet, own = next(batches)
        self._places = files.places_of(sheet, asked)
        self.names = [sheet.header[place] for place in self._places]
        self._header, self._notes = sheet.header, dict.fromkeys(sheet.notes)
        self._sequence = sheet.position(sequence) if sequence else None
        self._sums = dict.fromkeys(map(sheet.position, numeric), 0.0)
        self._rewritten: set[int] = set()  # The columns of numbers that cannot be copied as text.
        self._n_missing, self._first_missing = 0, 0

        stored = self._stored(sheet, own)
        with pq.ParquetWriter(self._file, stored.schema, use_dictionary=False) as writer:
            writer.write_table(stored)
            for sheet, own in batches:
                writer.write_table(self._stored(sheet, own))
        files.refuse_summary(sheet)
        for place, total in self._sums.items():
            values = cells.numbers(sheet, place, list(self._sums))
            files.refuse_total(sheet, place, values, total - np.nansum(values))
        self.notes = list(self._notes)[:_MAX_NOTES]
        if self._n_missing:
            size = self.n_rows * len(numeric)
            self.notes.append(files.missing_note(self._n_missing, size, self._first_missing))

    def __del__(self) -> None:
        self._file.close()

    def _stored(self, sheet: Sheet, own: slice) -> pa.Table:
        """The batch's own rows, checked and counted."""
        if len(sheet.header) != len(self._header):
            column = min(len(sheet.header), len(self._header))
            raise ValueError(f"{self.path}: column {column + 1} holds values; give it a name")
        files.refuse_repeated_header(sheet, self._places[0])
        self._notes |= dict.fromkeys(sheet.notes)
        self.n_rows += len(sheet.lines[own])
        stored = {"line": pa.array(sheet.lines[own])}
        for place, column in enumerate(sheet.cells[own].T):
            stored[f"text {place}"] = pa.array(column, pa.string())
        for place in self._sums:
            stored[f"value {place}"] = pa.array(self._numbers(sheet, own, place))
        if self._sequence is not None:
            codes, names = files.sequence_labels(sheet, self._sequence)
            stored[f"value {self._sequence}"] = pa.array(map(str, names)).take(codes[own])
        return pa.table(stored)

    def _numbers(self, sheet: Sheet, own: slice, place: int) -> Floats:
        values = cells.numbers(sheet, place, list(self._sums))[own]
        self._sums[place] += np.nansum(values)
        if not cells.are_plain_numbers(sheet.cells[own, place].tolist(), sheet.style):
            self._rewritten.add(place)
        if len(lines := sheet.lines[own][np.isnan(values)]):
            self._n_missing += len(lines)
            self._first_missing = min(self._first_missing or lines[0], lines[0])
        return values

    def _batches(self, columns: list[str]) -> Iterator[pd.DataFrame]:
        stored = pq.ParquetFile(self._file)
        for group in range(stored.num_row_groups):
            yield stored.read_row_group(group, columns, use_threads=False).to_pandas()

    def frames(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        places = [self._places[self.names.index(name)] for name in names]
        read = {*self._sums, self._sequence}
        columns = [f"{'value' if place in read else 'text'} {place}" for place in places]
        return (batch.set_axis(list(names), axis=1) for batch in self._batches(columns))

    def holds_numbers(self, name: str) -> bool:
        return self._places[self.names.index(name)] in self._sums

    @property
    def header(self) -> Sequence[str]:
        return self._header

    def as_written(self) -> Iterator[pd.DataFrame]:
        places = range(len(self._header))
        return self._batches([f"{'value' if p in self._rewritten else 'text'} {p}" for p in places])

    def lines(self, rows: Ints) -> Ints:
        found, first = [], 0
        for batch in self._batches(["line"]):
            inside = rows[(rows >= first) & (rows < first + len(batch))]
            found.append(batch["line"].to_numpy()[inside - first])
            first += len(batch)
        return np.concatenate(found)
