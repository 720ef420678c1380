"""A sheet's column as numbers or labels. What could mean two things is refused."""

import contextlib
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emlab.data.formats import WORKBOOKS
from emlab.data.letter_strings import are_spelt_sequences
from emlab.data.sheet import Sheet, Style, folded
from emlab.escaping import from_text

MISSING = frozenset({"", "na", "n/a", "nan", "null", "#n/a", "<na>"})
_NO_DIGITS = str.maketrans("", "", string.digits)
_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009'’"  # These only ever group thousands.
# A number with each decimal mark. Either spaces or the other mark may group its thousands.
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([{_SPACES}]\d{{3}})+))"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})([.,]00?)?")  # 007 is a name, and 1,000 is not 1.
_SIGN = re.compile(r"[A-Z]{0,2}[$¢£¥\u20a0-\u20bf]|[%‰]|°[CF]?")  # of a currency or a unit


def is_number(cell: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return any(pattern.fullmatch(cell.strip()) for pattern in _NUMBER.values())


def is_amount(cell: str) -> bool:
    """Whether the text is a number, perhaps with a sign such as $ or %, or a truth value."""
    return is_number(_SIGN.sub("", cell)) or cell.lower() in ("true", "false")


def are_plain_numbers(cells: Sequence[str], style: Style) -> bool:
    """Whether a column of numbers means the same, as written, in a file with decimal points."""
    written = "\n".join(cells)
    points_group = style.decimal == "," or re.search(r"\.\d{3}\.", written)
    return not ("," in written or points_group or not written.isascii())


def _missing(sheet: Sheet) -> frozenset[str]:
    return MISSING | {text.strip().lower() for text in sheet.style.missing}


def numbers(sheet: Sheet, column: int, peers: Sequence[int] = ()) -> np.ndarray:
    """float64, with NaN for a missing value. `peers` are columns known to hold numbers too."""
    return read_numbers(sheet, column, number_cells(sheet, column), peers)


def number_cells(sheet: Sheet, column: int) -> list[str]:
    """The cells without padding, and empty where they stand for a missing number."""
    cells = sheet.cells[:, column].tolist()
    # A column's characters show at little cost which of the passes below could change anything.
    characters = _other_than_digits(cells)
    if any(map(str.isspace, characters)):
        cells = list(map(str.strip, cells))
    can_spell = set(characters.casefold() + string.digits).issuperset
    words = {word for word in _missing(sheet) | {"none"} if word and can_spell(word.casefold())}
    return ["" if cell.lower() in words else cell for cell in cells] if words else cells


def _other_than_digits(cells: list[str]) -> str:
    """The characters that occur in the cells, once each, except for 0 to 9."""
    return "".join(set("".join(cells).translate(_NO_DIGITS)))


def read_numbers(sheet: Sheet, column: int, cells: list[str], peers: Sequence[int]) -> np.ndarray:
    """`numbers`, from the column's `number_cells`."""
    if all(cell.lower() in ("true", "false", "") for cell in cells):
        cells = [cell and str(int(cell.lower() == "true")) for cell in cells]
    characters = _other_than_digits(cells)
    if _SIGN.search(characters):
        cells = _without_sign(sheet, column, cells)
    mark = sheet.style.decimal or _decimal_mark(sheet, column, cells, characters, peers)
    values = _parse(sheet, column, cells, characters, mark)
    codes = [
        float(w.replace(",", ".")) for w in _missing(sheet) if re.fullmatch(r"-?\d+[.,]?\d*", w)
    ]
    return np.where(np.isin(values, codes), np.nan, values)  # -999 also stands for -999.0


def _without_sign(sheet: Sheet, column: int, cells: list[str]) -> list[str]:
    """The numbers less a sign such as $ or %, which all must share: 5% beside 0.05 is in doubt."""
    bare = [re.sub(rf"\s*(?:{_SIGN.pattern})\s*", "", from_text(cell)) for cell in cells]
    bare = [re.sub(r"^\((.*)\)$", r"-\1", cell) for cell in bare]  # An accountant's ($5) is −5.
    filled = [row for row, cell in enumerate(cells) if cell]
    for row in filled:
        if not is_number(bare[row]) or re.search(rf"\d\s*(?:{_SIGN.pattern})\s*\d", cells[row]):
            raise sheet.error(row, column, _not_a_number(sheet, cells))
        if _SIGN.findall(cells[row]) != _SIGN.findall(cells[filled[0]]):
            first = sheet.cite(filled[0], column)
            raise sheet.error(row, column, f"is not in the unit of {first}; write them alike")
    return bare


def _not_a_number(sheet: Sheet, cells: list[str]) -> str:
    if not any(map(is_amount, dict.fromkeys(cells))):
        return (
            "is not a number, nor is any cell in this column; choose another column, or a model "
            "in which this one is categorical"
        )
    return (
        "is not a number; correct it, leave it empty if it is missing (or name it with "
        f"{sheet.style.option('missing')}), or delete the row if it is not data"
    )


def _parse(sheet: Sheet, column: int, cells: list[str], characters: str, mark: str) -> np.ndarray:
    # Among these characters, Arrow accepts no more than the pattern does, and is much faster.
    if set(characters) <= set(f"eE+-{mark}"):
        is_plain = mark == "." and all(cells)
        written = cells if is_plain else [cell.replace(",", ".") or "nan" for cell in cells]
        with contextlib.suppress(ValueError):
            return pa.array(written, pa.string()).cast(pa.float64()).to_numpy()
    for row, cell in enumerate(cells):
        if cell and not _NUMBER[mark].fullmatch(cell):
            problem = f"is not a number with {mark!r} as the decimal mark; write all numbers alike"
            raise sheet.error(
                row, column, problem if is_number(cell) else _not_a_number(sheet, cells)
            )
    plain = "\n".join(cells).translate(str.maketrans(f"{mark}−", ".-", _OTHER[mark] + _SPACES))
    return np.array([float(cell or "nan") for cell in plain.split("\n")])


def _telling_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for cell in cells:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell.strip())]
        if len(marks) == 1:
            return marks[0]
    return None


def _decimal_mark(
    sheet: Sheet, column: int, cells: list[str], characters: str, peers: Sequence[int]
) -> str:
    """The mark that the column's own numbers show, unless one like 1,234 stays in doubt."""
    if not (used := [mark for mark in _OTHER if mark in characters]):
        return "."
    mark = _telling_mark(cells)
    if mark is None and len(used) == 1 and _is_decimal_here(sheet, used[0], cells, peers):
        return used[0]
    if mark and (used == [mark] or re.search(r"\d[.,]\d{3}[.,]\d", "\n".join(cells))):
        return mark
    # Beside 61,5 the number 1.200 could have thousands, or be a slip of the finger.
    suspect = _OTHER[mark] if mark else used[-1]
    for row, cell in enumerate(cells):
        if suspect in cell and all(pattern.fullmatch(cell) for pattern in _NUMBER.values()):
            raise sheet.error(
                row,
                column,
                f"is ambiguous, as {suspect!r} could mark decimals or thousands; "
                f"say which is the decimal mark with {sheet.style.option('decimal', '.')} "
                f"or {sheet.style.option('decimal', ',')}",
            )
    return mark or "."


def _is_decimal_here(sheet: Sheet, mark: str, cells: list[str], peers: Sequence[int]) -> bool:
    """For numbers that all fit both marks: the `peers` decide, and then the separator.

    Any other column may hold dates or codes, such as 01.2015, so it can only raise a doubt.
    """
    if sheet.path.suffix.lower() in WORKBOOKS:
        return False  # Its own numbers show nothing of how its text was typed.
    top = sheet.cells[:200]
    if shown := _telling_mark(top[:, list(peers)].ravel()):
        return shown == mark
    usual = mark == ("," if sheet.separator == ";" else ".")
    throughout = sheet.separator == "," or all(mark in cell for cell in cells if cell)
    return usual and throughout and _telling_mark(top.ravel()) != _OTHER[mark]


def _label(cell: str) -> str:
    text = unicodedata.normalize("NFC", from_text(cell.strip()).strip())
    return re.split("[.,]", text)[0] if _WHOLE.fullmatch(text) else text


def label_cells(sheet: Sheet, column: int) -> np.ndarray:
    """Each row's label as text, or None if it is missing."""
    codes, written = pd.factorize(sheet.cells[:, column])
    words = _missing(sheet)
    found = [None if text.lower() in words else text for text in map(_label, written)]
    return np.array(found, object)[codes]


def labels(
    sheet: Sheet,
    column: int,
    alphabet: Sequence[Any] | None = None,
    gaps: bool = True,
    remedy: str = "",
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's index among the labels, -1 if it is missing; and the labels.

    Without an `alphabet` they are sorted, and are integers if all are. Without `gaps`, NA is a
    label like any other and only an empty cell is missing. `remedy` ends the message about labels
    that are nearly the same.
    """
    codes, written = pd.factorize(sheet.cells[:, column])
    texts = [_label(cell) for cell in written]
    words = _missing(sheet) if gaps else {""}

    def row_of(text: str) -> int:
        return int((codes == texts.index(text)).argmax())

    if alphabet is None:
        found = list(dict.fromkeys(text for text in texts if text.lower() not in words))
        spellings: dict[str, str] = {}
        for text in found:
            if (other := spellings.setdefault(folded(text).rstrip(".") or text, text)) != text:
                first = sheet.cite(row_of(other), column)
                problem = f"is nearly the same as {first}; spell them alike{remedy}"
                raise sheet.error(row_of(text), column, problem)
        whole = all(_WHOLE.fullmatch(text) and text != "-0" for text in found)
        alphabet = sorted(map(int, found)) if whole else sorted(found)
    places = codes_in(alphabet, written)
    for text, place in zip(texts, places.tolist(), strict=True):
        if place < 0 and text.lower() not in words:
            shown = ", ".join(map(repr, alphabet[:12])) + ", ..." * (len(alphabet) > 12)
            problem = f"is not among {shown}; correct it, or leave it empty"
            raise sheet.error(row_of(text), column, problem)
    return places[codes], tuple(alphabet)


def codes_in(alphabet: Sequence[Any], written: Iterable[str]) -> np.ndarray:
    """Each cell's index among the labels, or -1 if it is none of them."""
    index = {_label(str(label)): code for code, label in enumerate(alphabet)}
    return np.array([index.get(_label(cell), -1) for cell in written], np.int64)


def symbols(sheet: Sheet, column: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    """`labels` for symbols that are not listed: no measurements, stray text, reads or units."""
    remedy = sheet.style.list_symbols
    codes, found = labels(sheet, column, remedy=remedy)
    filled = codes >= 0
    if found and isinstance(found[0], str):
        numeric = np.array(list(map(is_number, found)))[codes] & filled
        whole = np.array([bool(re.fullmatch(r"-?\d+", label)) for label in found])[codes]
        if 2 * numeric.sum() >= filled.sum():
            sheet.refuse(
                filled & ~whole,
                column,
                "is not a whole number, in a column of numbers that would become symbols; "
                f"correct it, or choose another emission{remedy}",
            )
        if are_spelt_sequences(found, int(filled.sum())):
            sheet.refuse(
                filled,
                column,
                "could be a sequence of letters or one symbol; write one letter a row, with a "
                f"column for {sheet.style.option('sequence')}{remedy}",
            )
    if len(codes) > 3 and codes[0] not in codes[1:]:
        # Among symbols, a row of units shows only by its text above another column's numbers.
        for name, (top, *below) in zip(sheet.header, sheet.cells[:50].T, strict=True):
            text = top.strip().lower() not in MISSING and not is_number(top)
            if text and all(map(is_number, below)):
                problem = f"seems to be in a row of units, as {name!r} has text there"
                raise sheet.error(0, column, f"{problem}; delete the row")
    return codes, found
