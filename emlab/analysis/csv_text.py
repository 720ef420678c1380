"""The cells of the CSV files that emlab writes, which always have commas and decimal points."""

import re
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from emlab.data.cells import is_number
from emlab.data.sheet import folded
from emlab.escaping import as_text

_QUOTED = ',;\t"\r\n'  # Spreadsheets in some countries split cells at semicolons.
BATCH_ROWS = 2**16  # Rows that are held as text at a time.


def write_rows(columns: list[list[str]], file: TextIO) -> None:
    """Joining finished cells is several times faster than the csv module."""
    file.write("\n" + "\n".join(map(",".join, zip(*columns, strict=True))))


def of_texts(texts: Sequence[str]) -> list[str]:
    """Quoted where needed, and such that a spreadsheet runs nothing. −1 stays a number."""
    cells = [text if text[:1].isalnum() or is_number(text) else as_text(text) for text in texts]
    joined = "".join(cells)
    if not any(mark in joined for mark in _QUOTED):
        return cells
    needs = re.compile(f"[{_QUOTED}]").search
    return ['"' + cell.replace('"', '""') + '"' if needs(cell) else cell for cell in cells]


def of_names(names: Sequence[str], indices: np.ndarray) -> list[str]:
    return np.array(of_texts(names), object)[indices].tolist()


def of_numbers(values: np.ndarray) -> list[str]:
    return ["" if v != v else repr(v).removesuffix(".0") for v in values.tolist()]


def unused_names(names: Sequence[str], taken: Sequence[str], prefix: str) -> list[str]:
    """The names, each with the prefix as often as it takes to differ from those taken."""
    used, result = set(map(folded, taken)), []
    for name in names:
        while folded(name) in used:
            name = prefix + name
        result.append(name)
    return result
