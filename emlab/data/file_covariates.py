"""A sheet's columns as covariates. What is wrong with one is told only when a formula reads it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from emlab.data import cells
from emlab.data.sheet import Sheet, TableError

_WITH_UNIT = re.compile(r"(.*?\d)\s*(°?[^\W\d_][\w/·^²³ ]{0,11})")  # 12.5 kg, 3,1 m/s


@dataclass(frozen=True)
class FileCovariates:
    """`peers` are the observed columns of numbers, which may show the decimal mark."""

    sheet: Sheet
    peers: tuple[int, ...]

    def frame(self, columns: Sequence[int], rows: np.ndarray) -> pd.DataFrame:
        """These columns and rows, labelled by the sheet's names and row numbers."""
        frame = pd.DataFrame({column: self._values(column)[rows] for column in columns}, rows)
        return frame.set_axis([self.sheet.header[column] for column in columns], axis=1)

    def _values(self, column: int) -> np.ndarray:
        """Numbers if the whole column reads as numbers in only one way; else its labels."""
        try:
            return self._numbers(column)
        except TableError:
            return cells.label_cells(self.sheet, column)

    def _numbers(self, column: int) -> np.ndarray:
        """A unit that follows every number is dropped."""
        written = cells.number_cells(self.sheet, column)
        if first := _WITH_UNIT.fullmatch(next(filter(None, written), "")):
            unit = first[2]
            if all(cell.endswith(unit) and cell != unit for cell in written if cell):
                written = [cell.removesuffix(unit).strip() for cell in written]
        return cells.read_numbers(self.sheet, column, written, self.peers)

    def error(self, row: int, name: str, problem: str) -> TableError:
        """The error about a row of the sheet. `problem` continues the sentence."""
        return self.sheet.error(row, self.sheet.position(name), problem)

    def check_numbers(self, name: str) -> None:
        """Raise the reason why the column could not be read as numbers."""
        self._numbers(self.sheet.position(name))

    def check_not_numbers(self, name: str) -> None:
        """Refuse to take numbers with a slip among them, or an unclear mark, for categories."""
        written = pd.Series(cells.number_cells(self.sheet, self.sheet.position(name)))
        counts = written[written != ""].value_counts()
        if 2 * counts[list(map(cells.is_amount, counts.index))].sum() >= counts.sum():
            try:
                self.check_numbers(name)
            except TableError as error:
                advice = "If the column holds categories, put it inside C() in the formula"
                raise TableError(f"{error}. {advice}") from None

    def check_spelling(self, name: str) -> None:
        """Refuse two categories that differ only in letter case or spacing."""
        cells.labels(self.sheet, self.sheet.position(name))
