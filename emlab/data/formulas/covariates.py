"""The covariates of some rows as numbers or as categories, and errors that name their cells."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from emlab.arguments import did_you_mean
from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.dataset import Data

Label = str | int | float | bool
_NUMBER = int | float | np.integer | np.floating | np.bool_
_FEW = 10  # So many labels that look like numbers may well be codes.


def covariate_names(data: Data | None) -> list[str]:
    """The names that a formula can use."""
    if data is None or data.covariates is None:
        return []
    return [name for name in data.covariates.columns if isinstance(name, str)]


class Covariates:
    """The covariates of `data`, at these rows, or at all."""

    def __init__(self, data: Data, rows: Ints | None = None) -> None:
        self.data = data
        self.rows = np.arange(len(data)) if rows is None else rows
        self._all = rows is None
        self._columns: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def with_column(self, name: str, values: Floats) -> "Covariates":
        """The same rows, with a computed column."""
        import pandas as pd

        extended = Covariates(self.data, self.rows)
        extended._columns = self._columns | {name: pd.Series(values)}
        return extended

    def error(self, name: str, at: int, problem: str) -> ValueError:
        """The error about a column in the row that is number `at` among these."""
        value = self._column(name).iloc[at]
        shown = "missing" if _is_missing(value) else repr(_label(value))
        place = self.data.place(int(self.rows[at]))
        return ValueError(f"covariate {name!r} is {shown} at {place}; {problem}")

    def _column(self, name: str) -> Any:
        if name not in self._columns:
            frame = self.data.covariates
            if frame is None or name not in frame.columns:
                raise ValueError(self._absent(name))
            column = frame[name]
            if column.ndim != 1:
                raise ValueError(f"two covariates are named {name!r}; rename one")
            self._columns[name] = column if self._all else column.take(self.rows)
        return self._columns[name]

    def _absent(self, name: str) -> str:
        if name in (self.data.columns or ()):
            return (
                f"the formula reads {name!r}, which is an observed column here; say which columns "
                "are observed, as in em.Data(frame, columns=[...]), and the others are covariates"
            )
        if not (known := covariate_names(self.data)):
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
            problem = f"the model needs it in that row{also}: fill it in, or leave the column out"
            raise self.error(name, int(missing.argmax()), problem)

    def numbers(self, name: str) -> Floats:
        """A column of finite numbers. True and False are 1 and 0."""
        column = self._column(name)
        if column.dtype.kind in "biuf":
            values = column.to_numpy(np.float64, na_value=np.nan)
        else:
            self._refuse_dates(name)
            codes, labels = self._labels(name)
            is_text = np.array([isinstance(label, str) for label in labels], bool)
            if is_text.any():
                # A word among numbers that were kept as text is the likely cause of it all.
                is_word = is_text & ~np.array(list(map(_looks_numeric, labels)))
                at = (is_word if is_word.any() else is_text)[codes].argmax()
                raise self.error(name, int(at), "that is text, and the formula needs numbers here")
            values = np.array(labels, np.float64)[codes]
        if not np.isfinite(values).all():
            self._refuse_missing(name, np.isnan(values))
            raise self.error(name, int(np.isinf(values).argmax()), "it must be finite")
        return values

    def _refuse_dates(self, name: str) -> None:
        from pandas.api.types import infer_dtype

        kind = infer_dtype(self._column(name))
        if kind.startswith(("date", "time", "period")) and len(self):
            raise self.error(
                name,
                0,
                "a formula needs numbers in place of dates and times: add a column such as the "
                "hour of the day or the days since the start",
            )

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
        self._refuse_dates(name)
        codes, labels = self._labels(name)
        is_text = np.array([isinstance(label, str) for label in labels], bool)
        numeric = np.array(list(map(_looks_numeric, labels)), bool)
        if is_text.any() and numeric.sum() > max(_FEW, len(labels) / 2):
            raise self.error(
                name,
                int((is_text if numeric.all() else ~numeric)[codes].argmax()),
                "that is text, in a column that seems to hold numbers: make them all numbers, or "
                f"write C({name}) if they are categories",
            )
        return bool(is_text.any())

    def levels(self, name: str) -> list[Label]:
        """The categories that occur: sorted, or in a pandas categorical's own order."""
        column, labels = self._column(name), self._labels(name)[1]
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
    """Where each label is among the levels, or -1. The code 2 is also 2.0 and "2"."""
    places: dict[Label, int] = {str(level): place for place, level in enumerate(levels)}
    places |= {level: place for place, level in enumerate(levels)}
    found = [places.get(label, places.get(str(label), -1)) for label in labels]
    return np.array(found, np.int64)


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
    return not isinstance(label, str) or bool(
        re.fullmatch(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", label)
    )
