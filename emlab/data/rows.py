"""The rows under a header, as a `Sheet`. No row is dropped or shifted without a word."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emlab.data.formats import is_text, read_pages, stream_lines
from emlab.data.header import HEADER_LINES, Header, find_header
from emlab.data.sheet import Sheet, Style, TableError, folded, shortened

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_BATCH_CELLS = 2**18
_CONTEXT_ROWS = 200


class _Rows(NamedTuple):
    """Rows as they are written, blank ones included."""

    cells: list[tuple[str, ...]]
    lines: np.ndarray  # The line on which each starts,
    texts: list[str]  # and that line itself.

    def take(self, rows: Sequence[int]) -> "_Rows":
        cells, texts = [self.cells[row] for row in rows], [self.texts[row] for row in rows]
        return _Rows(cells, self.lines[list(rows)], texts)

    def then(self, other: "_Rows") -> "_Rows":
        lines = np.append(self.lines, other.lines)
        return _Rows(self.cells + other.cells, lines, self.texts + other.texts)


def read_sheet(
    path: Path, names: Sequence[str], observed: Sequence[str], numeric: Sequence[str], style: Style
) -> Sheet:
    """The table with the columns `names`. Some are `observed`, and some of those `numeric`."""
    pages, style = read_pages(path, _with_separator(style))
    found = find_header(path, pages, names, style)
    every = pages[found.page]
    rows = _split(path, iter(every[found.line :]), found, found.line + 1)[0]
    notes = [f"The data are those of the worksheet {found.page!r}."] if len(pages) > 1 else []
    notes += _title_notes(every, found, style)
    return _sheet(path, style, found, rows, observed, numeric, notes)


def read_header(path: Path, names: Sequence[str], style: Style) -> tuple[str, ...]:
    """The names of all the columns of the table that has these. Its rows go unchecked."""
    style = _with_separator(style)
    if path.is_file() and is_text(path):  # It may be of any size.
        pages = {"": list(itertools.islice(stream_lines(path, style), 2 * HEADER_LINES))}
    else:
        pages, style = read_pages(path, style)
    return find_header(path, pages, names, style).names


def read_sheets(
    path: Path, names: Sequence[str], observed: Sequence[str], numeric: Sequence[str], style: Style
) -> Iterator[tuple[Sheet, slice]]:
    """`read_sheet` for a text file of any size: batches, each with the slice of its new rows.

    Above those a batch repeats the file's first rows, and the row just before them. So whatever is
    judged from other rows, such as a decimal mark or a unit, is judged alike in every batch.
    """
    style = _with_separator(style)
    lines = stream_lines(path, style)
    head = list(itertools.islice(lines, 2 * HEADER_LINES))
    found = find_header(path, {"": head}, names, style)
    notes, below = _title_notes(head, found, style), itertools.chain(head[found.line :], lines)
    size = max(_BATCH_CELLS // len(found.names), _CONTEXT_ROWS)
    rows, following = _split(path, below, found, found.line + 1, size)
    yield _sheet(path, style, found, rows, observed, numeric, notes), slice(0, None)
    while True:
        context, first = rows.take(_context(rows)), following
        rows, following = _split(path, below, found, first, size)
        if not any(map(_is_filled, rows.cells)):
            return
        sheet = _sheet(path, style, found, rows := context.then(rows), observed, numeric, [])
        yield sheet, slice(int(sheet.lines.searchsorted(first)), None)


def _context(rows: _Rows) -> list[int]:
    filled = (row for row, cells in enumerate(rows.cells[:-1]) if _is_filled(cells))
    return [*itertools.islice(filled, _CONTEXT_ROWS), len(rows.cells) - 1]


def _is_filled(cells: Sequence[str]) -> bool:
    return bool("".join(cells).strip())


def _with_separator(style: Style) -> Style:
    if style.separator is None:
        return style
    given = _NAMED_SEPARATORS.get(style.separator, style.separator)
    if len(given) != 1 or given in '"\r\n':
        raise TableError(
            f"{style.option('separator')} is {given!r}; give one character, tab or space"
        )
    return replace(style, separator=given)


def _title_notes(every: list[str], found: Header, style: Style) -> list[str]:
    start = found.line + (style.header is False)
    title = [i for i in range(1, start) if every[i - 1].strip(f' "\r\n{found.separator}')]
    what = "first row" if style.header is False else "header"
    return [f"The {what} is on line {start}; {_lines(title)} above it: skipped."] if title else []


def _sheet(
    path: Path,
    style: Style,
    found: Header,
    written: _Rows,
    observed: Sequence[str],
    numeric: Sequence[str],
    notes: list[str],
) -> Sheet:
    top, separator, header = found.line, found.separator, found.names
    rows, lines, texts = list(written.cells), written.lines, written.texts
    blank = ~np.fromiter(map(bool, map(str.strip, map("".join, rows))), bool, len(rows))
    if blank.all():
        raise TableError(f"{path} has a header on line {top} but no rows below it")
    sizes = np.fromiter(map(len, rows), int, len(rows))
    inside = np.logical_or.accumulate(~blank) & np.logical_or.accumulate(~blank[::-1])[::-1]
    gaps = blank & inside & (style.blank_rows == "missing")
    if style.blank_rows is None and sum(map(bool, header)) == len(observed):
        # With no other column to show that a step took place, a gap looks like a blank row.
        gaps[blank] = [texts[row].strip() == '""' for row in np.flatnonzero(blank)]
        if (doubtful := blank & inside & ~gaps & (np.maximum(sizes, 1) >= len(observed))).any():
            raise TableError(
                f"{path}, line {lines[doubtful.argmax()]}: this empty row could be a missing "
                f"observation or mere spacing; give {style.option('blank_rows', 'missing')} or "
                f"{style.option('blank_rows', 'skip')}, or write NA in it"
            )
    if (skipped := blank & inside & ~gaps).any():
        notes.append(f"Blank {_lines(lines[skipped].tolist())}: skipped.")

    if _has_row_names(header, rows, sizes[~blank], texts[blank.argmin()], numeric):
        header = ("", *header)
        notes.append("The header is one cell short: the first column is taken as row names.")
    width, named = len(header), max(i for i, name in enumerate(header) if name) + 1
    for i in np.flatnonzero(sizes != width):
        if not blank[i] and (sizes[i] < named or "".join(rows[i][width:]).strip()):
            everywhere = (sizes[~blank] == width + 1).all()
            raise _ragged(path, lines[i], rows[i], named, separator, everywhere)
        rows[i] = (rows[i] + ("",) * width)[:width]
    kept = ~blank | gaps
    flat = np.fromiter(itertools.chain.from_iterable(rows), object, len(rows) * width)
    cells = flat.reshape(-1, width)[kept]
    while not header[-1] and not "".join(cells[:, -1]).strip():
        header, cells = header[:-1], cells[:, :-1]
    return Sheet(path, style, separator, header, cells, lines[kept], tuple(notes))


def _has_row_names(
    header: tuple[str, ...],
    rows: list[tuple[str, ...]],
    sizes: np.ndarray,
    first_line: str,
    numeric: Sequence[str],
) -> bool:
    """R's `write.table` starts each row with a name of its own, which has no cell in the header.

    The cell too many could as well be the last one, or half of a number with a decimal comma. So
    the name must be quoted, as R does it, or a column of numbers must hold none without the shift.
    """
    if (sizes != len(header) + 1).any():
        return False
    rows = [row for row in rows if len(row) > len(header) and row[0]]
    if len({row[0] for row in rows}) < len(sizes) or not any(row[-1].strip() for row in rows):
        return False
    wanted = set(map(folded, numeric))
    places = [i for i, name in enumerate(header) if folded(name) in wanted]
    unshifted = ("".join(row[i] for row in rows) for i in places)
    return first_line.startswith('"') or any(not re.search(r"\d", text) for text in unshifted)


def _split(
    path: Path, below: Iterator[str], header: Header, first: int, enough: float = np.inf
) -> tuple[_Rows, int]:
    """The rows from line `first` on, and the next line's number.

    They end with the first row that is not blank once there are `enough`.
    """
    separator, width = header.separator, len(header.names)
    if separator == " ":
        # In aligned columns, padding at a line's end would pass for a cell and hide an empty one.
        below = (line.rstrip() + "\n" if "  " in f" {line}" else line for line in below)
    below, again = itertools.tee(below)
    reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
    rows, ends = [], [0]
    try:
        for row in reader:
            rows.append(tuple(row))
            ends.append(reader.line_num)
            if len(rows) >= enough and _is_filled(row):
                break
    except csv.Error as error:
        raise TableError(
            f"{path}, line {first + ends[-1]}: {error}; check the quotation marks in this row"
        ) from None
    texts = list(itertools.islice(again, ends[-1]))
    for i in np.flatnonzero(np.diff(ends) > 1):
        if all(line.count(separator) == width - 1 for line in texts[ends[i] : ends[i + 1]]):
            raise TableError(
                f"{path}, line {first + ends[i]}: a quotation mark joins the rows from here to "
                f"line {first + ends[i + 1] - 1} into one; remove it"
            )
    starts = ends[:-1]
    return _Rows(rows, first + np.array(starts, int), [texts[i] for i in starts]), first + ends[-1]


def _ragged(
    path: Path, line: int, row: tuple[str, ...], width: int, separator: str, everywhere: bool
) -> TableError:
    remedy = "complete the row, or delete it if it is not data"
    if len(row) > width:
        remedy = f"put quotation marks round a cell that holds {separator!r}"
        if separator == "," and re.search(r"\d,\d", ",".join(row)):
            remedy += ", such as a number with a decimal comma"
    if everywhere:
        remedy = (
            "every row has one more, so add a name to the header (at its start if the first "
            f"column holds row names), or {remedy}"
        )
    return TableError(
        f"{path}, line {line}: {shortened(separator.join(row))!r} has {len(row)} "
        f"cell{'s' * (len(row) != 1)} but the header has {width}; {remedy}"
    )


def _lines(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:5]))}{more}"
