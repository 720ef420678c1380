"""A table's column of symbols or known states, read by the rules for a file that is held."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emlab.compute.arrays import Array, Ints
from emlab.data import cells
from emlab.data.chunks.table import MAX_SYMBOLS, Table, too_many_symbols
from emlab.data.sheet import Sheet, Style

_FIRST_ROWS = 10_000


def distinct_cells(table: Table, name: str, style: Style) -> Sheet:
    """One column: its first rows, and each later row that shows a value for the first time."""
    seen: set[str] = set()
    rows: list[int] = []
    texts: list[str] = []
    first = 0
    for frame in table.frames([name]):
        codes, written = _factorized(frame[name])
        is_kept = first + np.arange(len(codes)) < _FIRST_ROWS
        firsts = np.unique(codes, return_index=True)[1]
        is_kept[[row for row in firsts if written[codes[row]] not in seen]] = True
        rows += (first + np.flatnonzero(is_kept)).tolist()
        texts += written[codes[is_kept]].tolist()
        seen.update(written)
        first += len(codes)
        if len(seen) > MAX_SYMBOLS:
            raise too_many_symbols(name)
    column, lines = np.array(texts, object)[:, None], table.lines(np.array(rows))
    return Sheet(table.path, style, ",", (name,), column, lines, ())


def _factorized(column: pd.Series) -> tuple[Ints, Array]:
    """Each row's index among the distinct values, and those as text. A null is an empty cell."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, np.array(["" if pd.isna(value) else str(value) for value in values], object)


@dataclass(frozen=True)
class Coding:
    """Makes any part of a column a categorical, once its `distinct_cells` have been checked."""

    alphabet: tuple[Any, ...]

    def __call__(self, column: pd.Series) -> pd.Series:
        codes, written = _factorized(column)
        places = cells.codes_in(self.alphabet, written)
        symbols = pd.Categorical.from_codes(places[codes], list(self.alphabet))
        return pd.Series(symbols, column.index, name=column.name)
