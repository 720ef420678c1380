"""A data file and the roles of its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from emlab.data import cells
from emlab.data.chunks.paths import is_parquet
from emlab.data.files import DataFile, Symbols, read_file
from emlab.data.formulas.terms import read_formula, sides
from emlab.data.rows import read_header
from emlab.data.sheet import Style, folded


@dataclass(frozen=True)
class Source:
    path: Path
    columns: tuple[str, ...]
    sequence: str | None = None
    time: str | None = None
    known: str | None = None  # the column of known states
    style: Style = field(default_factory=Style)
    step: str | None = None  # as `Data` takes it
    are_columns_default: bool = False  # whether the user left them to `with_default_columns`
    taken_over: tuple[str, ...] = ()  # the options that `as_fitted` filled in, in words

    @property
    def reading(self) -> dict[str, Any]:
        """Those of the options that would give a new file of the same kind the same meaning."""
        options = {"sequence": self.sequence, "time": self.time, "step": self.step}
        options_and_codes = options | {"missing": list(self.style.missing)}
        return {name: value for name, value in options_and_codes.items() if value}

    def as_fitted(self, reading: Mapping[str, Any]) -> "Source":
        """With a fit's `reading` for the options that were not given, where the columns exist."""
        taken = {}
        roles = [role for role in ("sequence", "time") if getattr(self, role) is None]
        if roles := [role for role in roles if role in reading]:
            spare = self._spare_columns()
            taken = {role: reading[role] for role in roles if self._key(reading[role]) in spare}
        if self.step is None and "step" in reading and (self.time or "time" in taken):
            taken["step"] = reading["step"]
        codes = () if self.style.missing else tuple(reading.get("missing", ()))
        given = [*taken.items(), *(("missing", code) for code in codes)]
        style = replace(self.style, missing=self.style.missing or codes)
        words = tuple(style.option(name, value) for name, value in given)
        return replace(self, **taken, style=style, taken_over=words)

    def _key(self, name: str) -> str:
        """What is the same in every way to name a column."""
        return folded(self.style.column(name))

    def _spare_columns(self) -> set[str]:
        """The keys of the file's columns that have no role yet."""
        if is_parquet(self.path):
            from emlab.data.chunks.parquet import ParquetTable  # Slow to import.

            header: Sequence[str] = ParquetTable(self.path, with_index=False).names
        else:
            header = read_header(self.path, self.columns, self.style)
        used = filter(None, (*self.columns, self.sequence, self.time, self.known))
        return set(map(folded, header)) - set(map(self._key, used))

    def read(self, symbols: Sequence[Symbols]) -> DataFile:
        return read_file(
            self.path,
            self.columns,
            self.sequence,
            symbols,
            style=self.style,
            time=self.time,
            step=self.step,
            others=[self.known] if self.known else [],
        )

    def with_default_columns(self, formulas: Sequence[str]) -> "Source":
        """Observed are the columns on a formula's left, or else all that have no other use."""
        for formula in formulas:
            if left := sides(formula)[0]:
                return replace(self, columns=left)
        used = [name for formula in formulas for name in read_formula(formula).named]
        if not used:
            raise ValueError("--columns is missing; name the observed columns, with commas between")
        used += filter(None, (self.sequence, self.time, self.known))
        header = read_header(self.path, used, self.style)
        taken = set(map(self._key, used))
        if not (columns := tuple(name for name in header if name and folded(name) not in taken)):
            raise ValueError(f"{self.path} has no column left to observe; give --columns")
        return replace(self, columns=columns, are_columns_default=True)

    def with_covariates_of(self, formulas: Sequence[str], table: DataFile) -> DataFile:
        """The table with those columns read that the formulas name."""
        known = self._key(self.known or "")
        others = [name for name in table.other_names if folded(name) != known]
        parsed = [read_formula(formula, others) for formula in formulas]
        names = [name for formula in parsed for name in formula.variables]
        if observed := [name for name in names if folded(name) in map(folded, table.names)]:
            raise ValueError(
                f"{observed[0]!r} is both observed and in a formula; take it out of one, or for "
                "its own earlier values give --lags"
            )
        return table.with_covariates([name for formula in parsed for name in formula.named])

    def known_states(
        self, table: DataFile, names: Sequence[str] | None = None
    ) -> tuple[np.ndarray | None, tuple[str, ...]]:
        """Each observation's index among the names, -1 where unknown; and the names."""
        if not self.known:
            return None, ()
        codes, found = cells.labels(table.sheet, table.sheet.position(self.known), names)
        return codes[table.rows], tuple(map(str, found))
