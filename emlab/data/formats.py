"""A file of any format as lines of delimited text. Its name's ending says which format."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.common import get_handle

from emlab.data.sheet import Style, TableError

MAX_BYTES = 500_000_000
_LARGER = "emlab fit and emlab apply take text and Parquet of any size, as emlab.Data does Parquet"
_BLOCK = 2**24  # The most bytes, or characters of one line, that are read from a file at once.
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FRAMES = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".feather": pd.read_feather}


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in (*WORKBOOKS, *FRAMES)


def read_pages(path: Path, style: Style) -> tuple[dict[str, list[str]], Style]:
    """The lines of each worksheet, or of one page with no name; and the style that they are in."""
    if not path.exists():
        raise TableError(f"{path} does not exist")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise TableError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}. {_LARGER}")
    ending, mark = path.suffix.lower(), style.decimal or "."
    try:
        if ending in WORKBOOKS:
            return _worksheets(path, mark), replace(style, separator=",")
        if ending in FRAMES:
            lines = _frame_lines(FRAMES[ending](path), mark)
            return {"": lines}, replace(style, separator=",", header=True)
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read(MAX_BYTES + 1)
    except Exception as error:  # Each format's library has errors of its own.
        raise _unreadable(path, error) from None
    if len(content) > MAX_BYTES:
        raise TableError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes. {_LARGER}")
    return {"": _text_lines(path, content, style)}, style


def is_long_text(path: Path) -> bool:
    """Whether this is a text file that is too large to hold, once it is unpacked."""
    if not (path.is_file() and is_text(path)):
        return False
    size = 0
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            while size <= MAX_BYTES and (block := opened.handle.read(_BLOCK)):
                size += len(block)
    except Exception as error:
        raise _unreadable(path, error) from None
    return size > MAX_BYTES


def stream_lines(path: Path, style: Style) -> Iterator[str]:
    """The lines of a text file of any size."""
    count = 0
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            text = io.TextIOWrapper(opened.handle, style.encoding)
            for line in iter(partial(text.readline, _BLOCK), ""):
                count += 1
                yield line
    except (LookupError, UnicodeDecodeError) as error:
        raise _undecodable(path, error, style, count) from None
    except Exception as error:
        raise _unreadable(path, error) from None


def _text_lines(path: Path, content: bytes, style: Style) -> list[str]:
    try:
        text = content.decode(style.encoding)
    except (LookupError, UnicodeDecodeError) as error:
        raise _undecodable(path, error, style) from None
    return [f"{line}\n" for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]


def _unreadable(path: Path, error: Exception) -> TableError:
    return TableError(
        f"{path} cannot be read as a {path.suffix.lower() or 'text'} file ({error}); save it "
        "again, or give its name the ending of its format"
    )


def _undecodable(path: Path, error: Exception, style: Style, lines_before: int = 0) -> TableError:
    if not isinstance(error, UnicodeDecodeError):
        return TableError(
            f"{style.option('encoding')} is {style.encoding!r}; give a name such as cp1252"
        )
    line = lines_before + error.object.count(b"\n", 0, error.start) + 1
    return TableError(
        f"{path}, line {line}: this is not {error.encoding.upper()} text; save the file as "
        f'"CSV UTF-8", or name its encoding, as in {style.option("encoding", "cp1252")}. '
        "A file that is not text needs its usual ending, such as .xlsx, .parquet or .gz"
    )


def _worksheets(path: Path, mark: str) -> dict[str, list[str]]:
    from python_calamine import load_workbook

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return " ".join(str(cell).splitlines())  # A line's number must stay its row's.
        # A fourth decimal tells the number 1.494 from text that could mean 1494.
        number = re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", str(cell))
        return number.removesuffix(".0").replace(".", mark)

    pages = {}
    with path.open("rb") as file, load_workbook(file) as book:
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            written = pd.DataFrame(rows, dtype=object).map(text).to_csv(header=False, index=False)
            pages[name] = written.splitlines(keepends=True)
    return pages


def _frame_lines(frame: pd.DataFrame, mark: str) -> list[str]:
    row_numbers = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=row_numbers, allow_duplicates=True)
    lines = frame.to_csv(index=False, decimal=mark, lineterminator="\n").split("\n")[:-1]
    # Here a row of nulls is never mere spacing.
    nulls = ",".join(["NA"] * frame.shape[1])
    return [f"{nulls if line == nulls.replace('NA', '') else line}\n" for line in lines]
