"""The covariates of some rows as numbers or as categories, and errors that name their cells."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from emlab.arguments import did_you_mean
from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.dataset import Data
from emlab.data.formulas.grammar import quoted
from emlab.data.sheet import folded

if TYPE_CHECKING:
    from emlab.data.file_covariates import FileCovariates

Label = str | int | float | bool
_NUMBER = int | float | np.integer | np.floating | np.bool_
_AMOUNT = re.compile(r"\s*[$€£]?[-+]?[\d.,]*\d(e[-+]?\d+)?\s*([^\d\s]{1,5})?\s*")  # 1.5, 12 kg
_FEW = 10  # So many labels that look like numbers or dates may well be categories.
_NO_DATES = (
    "a formula needs numbers in place of dates and times: add a column such as the hour of the "
    "day or the days since the start, or for a category of each date use C()"
)


def covariate_names(data: Data | None) -> list[str]:
    """The covariates that a formula can name."""
    if data is None or data.covariates is None:
        return []
    return [name for name in data.covariates.columns if isinstance(name, str)]


class Covariates:
    """The covariates of `data`, at these rows, or at all."""

    def __init__(self, data: Data, rows: Ints | None = None) -> None:
        self.data = data
        self._chosen, self._all = rows, rows is None
        self._columns: dict[str, Any] = {}

    @property
    def rows(self) -> Ints:
        """Their places in the data."""
        return np.arange(len(self.data)) if self._chosen is None else self._chosen

    def __len__(self) -> int:
        return len(self.data if self._chosen is None else self._chosen)

    def with_column(self, name: str, values: Floats) -> "Covariates":
        """The same rows, with a computed column."""
        import pandas as pd

        extended = Covariates(self.data, self._chosen)
        extended._columns = self._columns | {name: pd.Series(values)}
        return extended

    def _file_of(self, name: str) -> "FileCovariates | None":
        """The file that the column was read from, if any. It knows the cells as written."""
        file = getattr(self.data.origin, "file_covariates", None)
        return file if file and self._column(name).name in file.sheet.header else None

    def error(self, name: str, at: int, problem: str) -> ValueError:
        """The error about a column in the row that is number `at` among these."""
        column = self._column(name)
        missing = _is_missing(column.iloc[at])
        if file := self._file_of(name):
            fault = "is a missing covariate" if missing else "cannot be used as a covariate"
            return file.error(column.index[at], column.name, f"{fault}; {problem}")
        shown = "missing" if missing else repr(_label(column.iloc[at]))
        place = self.data.place(int(self.rows[at]))
        return ValueError(f"covariate {name!r} is {shown} at {place}; {problem}")

    def _column(self, name: str) -> Any:
        """At these rows, as a Series."""
        if name not in self._columns:
            column = self.whole(name)
            self._columns[name] = column if self._all else column.take(self.rows)
        return self._columns[name]

    def whole(self, name: str) -> Any:
        """The column in all rows, or an error that says why there is none."""
        if (column := self._find(name)).ndim != 1:
            raise ValueError(f"two columns are named {name!r}; rename one")
        return column

    def _find(self, name: str) -> Any:
        """Letter case and spacing count only where they tell columns apart."""
        frames = [frame for frame in (self.data.covariates, self.data.roles) if frame is not None]
        for frame in frames:
            if name in frame.columns:
                return frame[name]
        alike = [(f, own) for f in frames for own in f.columns if folded(str(own)) == folded(name)]
        if len(alike) != 1 or name in (self.data.columns or ()):
            raise ValueError(self._absent(name))
        frame, own = alike[0]
        return frame[own]

    def _absent(self, name: str) -> str:
        if folded(name) in map(folded, self.data.columns or ()):
            how = ", as in em.Data(frame, columns=[...])" if self.data.origin is None else ""
            return (
                f"the formula reads {name!r}, which is an observed column here; say which columns "
                f"are observed{how}, and the others are covariates"
            )
        if not (known := covariate_names(self.data)):
            if not self.data.values.shape[1]:  # The observations are still to be drawn or forecast.
                return (
                    f"the formula reads {name!r}, but the rows to come have no covariates; give "
                    "covariates=frame, with a row for each"
                )
            return (
                f"the formula reads {name!r}, but the data have no covariates; give "
                "em.Data(frame, columns=[...]) or em.Data(x, covariates=frame)"
            )
        advice = did_you_mean(name, known) or f"They have {', '.join(known[:20])}."
        return f"the formula reads {name!r}, but the data have no such covariate. {advice}"

    def _refuse_missing(self, name: str, missing: Array) -> None:
        if missing.any():
            others = int(missing.sum()) - 1
            also = f" and in {others:,} more" if others else ""
            problem = f"the model needs it in that row{also}: fill it in, or take such rows out"
            raise self.error(name, int(missing.argmax()), problem)

    def numbers(self, name: str) -> Floats:
        """A column of finite numbers. True and False are 1 and 0."""
        column = self.whole(name)
        if column.dtype.kind in "biuf":  # NumPy picks the rows much faster than pandas would.
            values = np.asarray(column.values, np.float64)
            values = values if self._all else values[self.rows]
        else:
            codes, labels = self._labels(name)
            self._refuse_dates(name, labels)
            is_text = np.array([isinstance(label, str) for label in labels], bool)
            if is_text.any():
                if file := self._file_of(name):
                    file.check_numbers(column.name)
                # A word among numbers that were kept as text is the likely cause of it all.
                is_word = is_text & ~np.array(list(map(_looks_numeric, labels)))
                at = (is_word if is_word.any() else is_text)[codes].argmax()
                raise self.error(name, int(at), "that is text, and the formula needs numbers here")
            values = np.array(labels, np.float64)[codes]
        if not np.isfinite(values).all():
            self._refuse_missing(name, np.isnan(values))
            raise self.error(name, int(np.isinf(values).argmax()), "it must be finite")
        return values

    def _refuse_dates(self, name: str, labels: list[Label]) -> None:
        """Dates, or so many texts that read as dates that they are no categories."""
        from pandas.api.types import infer_dtype

        from emlab.data.cells import is_number
        from emlab.data.dates import date_readings

        if labels and infer_dtype(self._column(name)).startswith(("date", "time", "period")):
            raise self.error(name, 0, _NO_DATES)
        if len(labels) > _FEW and not is_number(str(labels[0])):
            readings = date_readings(list(map(str, labels[:100])))
            if any(not np.isnan(reading).any() for reading in readings):
                raise self.error(name, 0, _NO_DATES)

    def _labels(self, name: str) -> tuple[Ints, list[Label]]:
        """Each row's number among the distinct values, and those values. None may be missing."""
        codes, distinct = self._column(name).factorize()
        labels = list(map(_label, distinct))
        blank = np.array([*map(_is_missing, labels), True])  # pandas codes a missing one as -1.
        self._refuse_missing(name, blank[codes])
        return codes, labels

    def is_categorical(self, name: str) -> bool:
        """Whether the column holds text or is a pandas categorical."""
        column = self._column(name)
        if column.dtype == "category":
            return True
        if column.dtype.kind in "biuf":
            return False
        if file := self._file_of(name):
            file.check_not_numbers(column.name)
        codes, labels = self._labels(name)
        self._refuse_dates(name, labels)
        is_text = np.array([isinstance(label, str) for label in labels], bool)
        numeric = np.array(list(map(_looks_numeric, labels)), bool)
        if is_text.any() and numeric.sum() > max(_FEW, len(labels) / 2):
            raise self.error(
                name,
                int((is_text if numeric.all() else ~numeric)[codes].argmax()),
                "that is text, in a column that seems to hold numbers: make them all numbers, or "
                f"write C({quoted(name)}) if they are categories",
            )
        return bool(is_text.any())

    def levels(self, name: str) -> list[Label]:
        """The categories that occur: sorted, or in a pandas categorical's own order."""
        column, labels = self._column(name), self._labels(name)[1]
        if column.dtype.kind == "O" and (file := self._file_of(name)):
            file.check_spelling(column.name)
        if column.dtype == "category":
            present = set(labels)
            return [label for label in map(_label, column.cat.categories) if label in present]
        return sorted(labels, key=lambda label: (isinstance(label, str), label))

    def codes(self, name: str, levels: Sequence[Label]) -> Ints:
        """Each row's place among the levels."""
        codes, labels = self._labels(name)
        places = places_among(labels, levels)[codes]
        if (places < 0).any():
            known = ", ".join(map(repr, levels[:12])) + (", ..." if len(levels) > 12 else "")
            problem = f"the model has not seen that category, and knows only {known}"
            raise self.error(name, int(places.argmin()), problem)
        return places

    def equals(self, name: str, label: str) -> Floats:
        """One in the rows that have this label, and zero in the others."""
        codes, labels = self._labels(name)
        return (places_among(labels, [label]) == 0)[codes].astype(np.float64)


def places_among(labels: Sequence[Label], levels: Sequence[Label]) -> Ints:
    """Where each label is among the levels, or -1.

    A code may be a number in one file and text in the next, so 2, 2.0, "2" and "02" all match if
    no level matches exactly.
    """
    exact = {level: place for place, level in enumerate(levels)}
    by_value: dict[Label, int] = {}
    for place, level in enumerate(levels):
        value = _as_number(level)
        by_value[value] = -1 if value in by_value else place
    found = [
        exact[label] if label in exact else by_value.get(_as_number(label), -1) for label in labels
    ]
    return np.array(found, np.int64)


def _as_number(label: Label) -> Label:
    if isinstance(label, str) and re.fullmatch(r"-?\d{1,15}(\.\d+)?", label):
        return float(label)
    return {"true": 1, "false": 0}.get(str(label).lower(), label)


def _label(value: Any) -> Label:
    """A cell as a value that JSON can hold."""
    if isinstance(value, _NUMBER):
        number = value.item() if isinstance(value, np.generic) else value
        if isinstance(number, float) and number.is_integer() and abs(number) < 2**53:
            return int(number)
        return number
    return str(value)


def _is_missing(value: Any) -> bool:
    import pandas as pd

    return not value.strip() if isinstance(value, str) else pd.isna(value) is True


def _looks_numeric(label: Label) -> bool:
    return not isinstance(label, str) or bool(_AMOUNT.fullmatch(label))
