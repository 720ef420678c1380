"""A user's data file as observations. Studies and the fit commands all read through here."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from emlab.arguments import did_you_mean
from emlab.data import cells
from emlab.data.arrays import offsets_of
from emlab.data.clock import read_step
from emlab.data.dataset import Data
from emlab.data.file_covariates import FileCovariates
from emlab.data.frames import group_rows
from emlab.data.rows import read_sheet
from emlab.data.sheet import Sheet, Style, TableError, folded
from emlab.data.times import read_times

# How a column is read: as numbers (False), as symbols (True), or as exactly these symbols.
Symbols = bool | tuple[Any, ...]

_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|average|mean)( \w+)?:?")


@dataclass(frozen=True)
class DataFile:
    """Every array here has the sequences end to end, each with its rows in the file's order."""

    sheet: Sheet
    columns: tuple[int, ...]  # the observations' places in the sheet
    x: np.ndarray  # (N, D) float64, NaN where missing; a symbol is its index in its alphabet
    alphabets: tuple[tuple[Any, ...] | None, ...]  # for each column; None for numbers
    lengths: np.ndarray
    rows: np.ndarray  # (N,): each observation's row of the sheet
    times: np.ndarray | None  # (N,) numbers or datetime64, as far as the file leaves no doubt
    notes: tuple[str, ...]  # what a user should know about how the file was read
    role_columns: tuple[int, ...] = ()  # the places of the sequence's and the time's columns
    covariates: pd.DataFrame | None = None  # see `with_covariates`
    roles: pd.DataFrame | None = None  # those of the role columns that were asked for as covariates

    @property
    def names(self) -> list[str]:
        """The observed columns, as the file spells them."""
        return [self.sheet.header[column] for column in self.columns]

    @property
    def role_names(self) -> list[str]:
        """The columns that give the sequence and the time."""
        return [self.sheet.header[column] for column in self.role_columns]

    @property
    def other_names(self) -> list[str]:
        """The named columns that are neither observed nor in a role."""
        used = {*self.columns, *self.role_columns}
        return [name for i, name in enumerate(self.sheet.header) if name and i not in used]

    @property
    def file_covariates(self) -> FileCovariates:
        """What reads this file's covariates, and names their cells."""
        kinds = zip(self.columns, self.alphabets, strict=True)
        return FileCovariates(self.sheet, tuple(i for i, alphabet in kinds if alphabet is None))

    def with_covariates(self, names: Sequence[str]) -> "DataFile":
        """With these columns read too, as numbers or else as labels."""
        header, wanted = self.sheet.header, set(map(folded, names))
        for name in names:
            if folded(name) not in map(folded, header):
                advice = did_you_mean(name, header) or f"It has {', '.join(header[:20])}."
                raise TableError(
                    f"{self.sheet.path} has no column {name!r}, which a formula reads. {advice}"
                )
        places = [i for i, name in enumerate(header) if folded(name) in wanted]
        roles = [i for i in places if i in self.role_columns]
        others = [i for i in places if i not in self.role_columns and i not in self.columns]
        read = self.file_covariates.frame
        return replace(
            self,
            covariates=read(others, self.rows) if others else None,
            roles=read(roles, self.rows) if roles else None,
        )

    def numbers(self) -> dict[int, np.ndarray]:
        """The observed columns and the covariates that were read as numbers, by their places."""
        observed = zip(self.columns, self.x.T, self.alphabets, strict=True)
        found = {place: values for place, values, alphabet in observed if alphabet is None}
        if self.covariates is not None:
            for name, column in self.covariates.select_dtypes("number").items():
                found[self.sheet.position(str(name))] = column.to_numpy()
        return found

    def frame(self) -> pd.DataFrame:
        """The observed columns under their names, with symbols as categoricals."""
        columns = {}
        for name, values, alphabet in zip(self.names, self.x.T, self.alphabets, strict=True):
            if alphabet is not None:
                codes = np.nan_to_num(values, nan=-1).astype(int)
                values = pd.Categorical.from_codes(codes, list(alphabet))
            columns[name] = values
        return pd.DataFrame(columns, self.rows)

    def data(self, **beside: Any) -> Data:
        """As the engine takes it. `beside` are arguments of `Data`, in the order of `x`."""
        positions = self.rows if (np.diff(self.rows) != 1).any() else None
        data = Data(self.frame(), self.lengths, covariates=self.covariates, **beside)
        return data.evolve(times=self.times, roles=self.roles, positions=positions, origin=self)

    def error(self, row: int, column: int, problem: str) -> TableError:
        """The error that names the line and the column of an entry of `x`."""
        return self.sheet.error(self.rows[row], self.columns[column], problem)

    def place(self, row: int) -> str:
        """Where a row of `x` is in the file."""
        return f"line {self.sheet.lines[self.rows[row]]} of {self.sheet.path}"


def read_data(
    path: str | PathLike[str],
    columns: Sequence[str | int] | str | int,
    sequence: str | int | None = None,
    time: str | int | None = None,
    *,
    step: Any = None,
    symbols: bool | Mapping[Any, bool | Sequence[Any]] = False,
    encoding: str = Style.encoding,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    missing: Sequence[Any] | str = (),
    blank_rows: Literal["skip", "missing"] | None = None,
    header: bool | None = None,
    worksheet: str | None = None,
) -> Data:
    """A data file as `Data`, read as the commands read it. Other columns are covariates.

    The `columns` hold numbers, unless `symbols` is True. A dict says that column by column, with
    True or with the list of all of a column's symbols. docs/own-data.md explains the other options.
    What was passed over in the file is told in a warning.
    """
    names = [str(columns)] if isinstance(columns, str | int) else list(map(str, columns))
    sequence, time = (None if name is None else str(name) for name in (sequence, time))
    if header is not None and not isinstance(header, bool):
        raise ValueError(f"header is {header!r}; choose True or False")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is {decimal!r}; choose '.' or ','")
    if blank_rows not in (None, "skip", "missing"):
        raise ValueError(f"blank_rows is {blank_rows!r}; choose 'skip' or 'missing'")
    if not isinstance(symbols, Mapping):
        symbols = dict.fromkeys(names, symbols)
    symbols = {str(name): kind for name, kind in symbols.items()}
    if unknown := [name for name in symbols if name not in names]:
        raise ValueError(f"symbols holds {unknown[0]!r}, which is not among the columns")
    given = [symbols.get(name, False) for name in names]
    kinds = [kind if isinstance(kind, bool) else tuple(kind) for kind in given]
    words = tuple(map(str, np.atleast_1d(missing)))
    style = Style(
        encoding, separator, decimal, words, blank_rows, header=header, worksheet=worksheet
    )
    file = read_file(path, names, sequence, kinds, time=time, step=step, style=style)
    if file.notes:
        warnings.warn(f"{path}: {' '.join(file.notes)}", stacklevel=2)
    return file.with_covariates([*file.other_names, *file.role_names]).data(step=step)


def read_file(
    path: str | PathLike[str],
    columns: Sequence[str],
    sequence: str | None = None,
    symbols: bool | Sequence[Symbols] = False,
    *,
    time: str | None = None,
    step: Any = None,
    others: Sequence[str] = (),
    style: Style | None = None,
) -> DataFile:
    """Read `columns` of a data file, or raise a TableError naming the line and cause.

    Rows with the same value in the `sequence` column form a sequence. Within one, the `time`
    column must not run backwards. `symbols` is one answer for all columns, or one for each.
    `others` are further columns that the header must have.
    """
    names = [*columns, *filter(None, [sequence, time]), *others]
    if not columns or not all(name.strip() for name in names):
        raise TableError("a column's name is empty; give each as it stands in the header")
    style, step = style or Style(), None if step is None else read_step(step)
    if not (time or step is None or isinstance(step, str)):
        raise TableError(
            f"{style.option('step')} is a length, but the rows have no times; name their column "
            f"with {style.option('time')}"
        )
    kinds = [symbols] * len(columns) if isinstance(symbols, bool) else symbols
    numeric = [name for name, kind in zip(columns, kinds, strict=True) if not kind]
    sheet = read_sheet(Path(path), names, columns, numeric, style)
    observed = tuple(places_of(sheet, names)[: len(columns)])
    refuse_repeated_header(sheet, observed[0])
    refuse_summary(sheet)
    peers = list(map(sheet.position, numeric))
    read = [_observations(sheet, *pair, peers) for pair in zip(observed, kinds, strict=True)]
    x = np.column_stack([values for values, _ in read])

    notes = list(sheet.notes)
    if gaps := int(np.isnan(x).sum()):
        line = sheet.lines[np.isnan(x).any(axis=1).argmax()]
        notes.append(missing_note(gaps, x.size, line))
    rows, lengths, times = np.arange(len(x)), np.array([len(x)]), None
    if sequence:
        rows, lengths = group_rows(sequence_labels(sheet, sheet.position(sequence))[0])
        if (moved := np.diff(rows) != 1).any():
            notes.append(
                f"The rows of a sequence are not all adjacent, from line "
                f"{sheet.lines[rows[moved.argmax()]]} on; each keeps its own in file order."
            )
    if time:
        times, remarks = read_times(sheet, sheet.position(time), rows, offsets_of(lengths), step)
        notes += remarks
    alphabets = tuple(alphabet for _, alphabet in read)
    roles = tuple(sheet.position(name) for name in (sequence, time) if name)
    return DataFile(sheet, observed, x[rows], alphabets, lengths, rows, times, tuple(notes), roles)


def places_of(sheet: Sheet, names: Sequence[str]) -> list[int]:
    """Where these columns are. No two may be the same."""
    places = [sheet.position(name) for name in names]
    if twice := [name for i, name in enumerate(names) if places[i] in places[:i]]:
        raise TableError(f"column {twice[0]!r} is named twice; give each column one role")
    return places


def missing_note(n_missing: int, n_values: int, first_line: int) -> str:
    return f"Missing values: {n_missing:,} of {n_values:,}, the first on line {first_line}."


def read_symbols(sheet: Sheet, column: int, symbols: Symbols) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's index in the alphabet, -1 if it is missing; and the alphabet."""
    if isinstance(symbols, bool):
        return cells.symbols(sheet, column)
    return cells.labels(sheet, column, symbols)


def _observations(
    sheet: Sheet, column: int, symbols: Symbols, peers: Sequence[int]
) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    if symbols:
        codes, alphabet = read_symbols(sheet, column, symbols)
        return np.where(codes < 0, np.nan, codes), alphabet
    values = cells.numbers(sheet, column, peers)
    refuse_total(sheet, column, values)
    return values, None


def refuse_total(sheet: Sheet, column: int, values: np.ndarray, earlier: float = 0.0) -> None:
    """The last value must not be the sum of the others, and of `earlier` batches of the file."""
    above, last = np.nan_to_num(values[:-1]), values[-1]
    far = np.count_nonzero(above) >= 5 and abs(last) > 3 * abs(above).max()
    if far and np.isclose(last, earlier + above.sum(), rtol=1e-4, atol=0):
        raise sheet.error(-1, column, "is the sum of the rows above; delete the row of totals")


def refuse_repeated_header(sheet: Sheet, observed: int) -> None:
    """It could otherwise pass for an observation."""
    header = list(map(folded, sheet.header))
    for row in np.flatnonzero(sheet.cells[:, observed] == sheet.header[observed]).tolist():
        if len(header) > 1 and list(map(folded, sheet.cells[row])) == header:
            raise sheet.error(row, observed, "repeats the header; delete this row")


def refuse_summary(sheet: Sheet) -> None:
    """A row such as "Total" under the data would otherwise pass for an observation."""
    for row in range(max(len(sheet.cells) - 3, 1), len(sheet.cells)):
        # Only a row's first filled cell can be its caption; later ones are free text.
        column = next((i for i, cell in enumerate(sheet.cells[row]) if cell.strip()), 0)
        cell = sheet.cells[row, column]
        if _SUMMARY.fullmatch(folded(cell)) and (sheet.cells[:, column] == cell).sum() == 1:
            raise sheet.error(row, column, "marks a summary, not an observation; delete this row")


def sequence_labels(sheet: Sheet, column: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's index among the sequences' names, and the names."""
    codes, names = cells.labels(sheet, column, gaps=False)
    sheet.refuse(codes < 0, column, "should name the row's sequence; fill in the name on every row")
    return codes, names
