"""A data file as a header and a grid of text, each row with its line number."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from emlab.data.spelling import GivenIn, spelt


class TableError(ValueError):
    """A data file that cannot be read safely, with the place, the cause and the remedy."""


@dataclass(frozen=True)
class Style:
    """What a user can say about a file, where the file itself leaves room for doubt."""

    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()  # more ways to write a missing value
    blank_rows: Literal["skip", "missing"] | None = None
    given_in: GivenIn = "python"
    header: bool | None = None
    worksheet: str | None = None

    def column(self, name: str) -> str:
        """The column's name in the sheet. With no header, the user gives its number."""
        return f"column{name.strip()}" if self.header is False and name.strip().isdigit() else name

    def option(self, name: str, value: str | bool | None = None) -> str:
        """An option of reading, perhaps with a value, as this user would write it."""
        return spelt(name, value, self.given_in)

    @property
    def list_symbols(self) -> str:
        """The end of a remedy that offers to list the symbols, which a config cannot do."""
        return (
            ""
            if self.given_in == "config"
            else f", or list all the symbols with {self.option('symbols')}"
        )


@dataclass(frozen=True)
class Sheet:
    path: Path
    style: Style
    separator: str
    header: tuple[str, ...]
    cells: np.ndarray  # (rows, columns) of str, as written
    lines: np.ndarray  # (rows,): where each row starts in the file, from 1
    notes: tuple[str, ...]  # what was passed over

    def position(self, name: str) -> int:
        """The column of that name. Letter case counts only where it tells two columns apart."""
        name = self.style.column(name)
        found = [i for i, own in enumerate(self.header) if folded(own) == folded(name)]
        found = [i for i in found if self.header[i] == name] or found
        if len(found) > 1:
            raise TableError(
                f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both called "
                f"{name!r}; rename one"
            )
        return found[0]

    def error(self, row: int, column: int, problem: str) -> TableError:
        """`problem` continues the sentence that names the cell."""
        cell = self.cells[row, column].strip()
        what = f"{shortened(cell)!r}" if cell else "the empty cell"
        place = f"{self.path}, line {self.lines[row]}, column {self.header[column]!r}"
        return TableError(f"{place}: {what} {problem}")

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise the `error` for the first row that is marked bad, if any."""
        if bad.any():
            raise self.error(int(bad.argmax()), column, problem)

    def cite(self, row: int, column: int) -> str:
        """A second cell in a message."""
        return f"{shortened(self.cells[row, column].strip())!r} on line {self.lines[row]}"

    def stripped(self, column: int) -> list[str]:
        return list(map(str.strip, self.cells[:, column].tolist()))


def folded(text: str) -> str:
    """What is left of a name when its letter case, spacing and Unicode form are set aside."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."
