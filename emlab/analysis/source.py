"""A data file and the roles of its columns, and its way into the engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from emlab.emissions.values import BadValueError
from emlab.study import cells
from emlab.study.sheet import Style
from emlab.study.tables import DataTable, Symbols, read_table


@dataclass(frozen=True)
class Source:
    path: Path
    columns: tuple[str, ...]
    sequence: str | None = None
    time: str | None = None
    known: str | None = None  # the column of known states
    style: Style = field(default_factory=Style)

    def read(self, symbols: Sequence[Symbols]) -> DataTable:
        return read_table(
            self.path,
            self.columns,
            self.sequence,
            symbols,
            style=self.style,
            time=self.time,
            others=[self.known] if self.known else [],
        )

    def known_states(
        self, table: DataTable, names: Sequence[str] | None = None
    ) -> tuple[np.ndarray | None, tuple[str, ...]]:
        """Each observation's index among the names, -1 where unknown; and the names."""
        if not self.known:
            return None, ()
        codes, found = cells.labels(table.sheet, table.sheet.position(self.known), names)
        return codes[table.rows], tuple(map(str, found))


def observations(table: DataTable) -> pd.DataFrame:
    """The observed columns under their names, with symbols as categoricals."""
    columns = [
        values
        if alphabet is None
        else pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), list(alphabet))
        for values, alphabet in zip(table.x.T, table.alphabets, strict=True)
    ]
    return pd.DataFrame(dict(zip(table.names, columns, strict=True)))


@contextmanager
def naming_lines(table: DataTable) -> Iterator[None]:
    """Restate the engine's complaint about a value with its line and column in the file."""
    try:
        yield
    except BadValueError as error:
        # The engine's remedy also speaks of places in arrays, and of NaN.
        clauses = error.remedy.split("; ")
        remedy = "; ".join(c for c in clauses if not c.startswith(("that is ", "write NaN")))
        row, column = table.rows[error.row], table.columns[error.column]
        raise table.sheet.error(row, column, f"does not suit this emission: {remedy}") from None
