"""From the rows that the engine works on back to those that the user gave.

The engine's rows are grouped by sequence. They may have missing rows put in for absent steps, and
lack those that only supply the first lags. Results and errors must show none of this.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.data.chunks.store import Store
from emlab.data.values import BadValueError, Raw

if TYPE_CHECKING:
    import pandas as pd


class Origin(Protocol):
    """The file that data came from."""

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """The error that names the cell of this observation. `problem` continues the sentence."""

    def place(self, row: int) -> str:
        """The line of this row of observations, in words."""


class _FromStore:
    """`values` for data that have none of their own, because they are read in chunks."""

    def __get__(self, data: Any, owner: type) -> Any:
        return self if data is None else data.store.load("this")


class GivenRows:
    """The part of `Data` that knows where each of its rows came from."""

    values: Raw = _FromStore()  # (N, D)
    store: Store | None = None  # Where the observations are, if they are read in chunks.
    offsets: Ints  # Sequence s is rows offsets[s] to offsets[s + 1].
    index: "pd.Index | None"  # The rows' labels, if the data came from pandas.
    positions: Ints | None = None  # (N,): where each row was given, if the order was another
    origin: Origin | None = None
    absent: Array | None = None  # (N,): marks the rows that `with_absent` put in
    # After `without_leading`: the data before it, and the numbers that the rows have there.
    whole: Self | None = None
    kept: Ints

    def without_absent(self) -> Self:
        """Without the rows that were put in."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.values) if self.store is None else self.store.shape[0]

    @property
    def n_sequences(self) -> int:
        return len(self.offsets) - 1

    def with_leading(self, result: Any, fill: Any = None) -> Any:
        """A result with a row for each of `whole`. Those that were left out get any `fill`."""
        if self.whole is None:
            return result
        is_kept = np.zeros(len(self.whole), np.int64)
        is_kept[self.kept] = 1
        result = result.take(is_kept.cumsum() - is_kept, axis=0)  # The next row that was kept.
        if fill is not None:
            result[is_kept == 0] = fill
        return result

    def at_given_rows(self, result: Any) -> Any:
        """A result with a row for each of `values`, less those of the absent steps."""
        return result if self.absent is None else result[~self.absent]

    def among_given(self, row: int) -> int:
        """The number that a row of `values` has when the absent steps are not counted."""
        if self.whole is not None:
            return self.whole.among_given(int(self.kept[row]))
        return row if self.absent is None else row - int(self.absent[:row].sum())

    def in_sequence_order(self, given: Any) -> Any:
        """An array with an entry for each row as given, put in the order of `values`."""
        return given if self.positions is None else given.take(self.positions, axis=0)

    def in_given_order(self, result: Any) -> Any:
        """A result with a row for each of `values`, as one for each row given, in that order."""
        if self.whole is not None:
            return self.whole.in_given_order(self.with_leading(result))
        result = self.at_given_rows(result)
        return result if self.positions is None else result.take(self.positions.argsort(), axis=0)

    def present(self, result: Array, name: str = "state", fill: Any = None) -> Any:
        """A result with a row for each of `values`, in the order given. pandas gives pandas."""
        if self.whole is not None:
            return self.whole.present(self.with_leading(result, fill), name)
        result = self.in_given_order(result)
        if self.index is None:
            return result
        import pandas as pd

        index = self.in_given_order(self.index)
        if result.ndim == 1:
            return pd.Series(result, index, name=name, copy=False)
        return pd.DataFrame(result, index, copy=False).rename_axis(columns=name)

    def place(self, row: int) -> str:
        """A row of `values` in words, such as 'step 2 of sequence 1 (row 7)', or its line."""
        if self.whole is not None:
            return self.whole.place(int(self.kept[row]))
        if self.absent is not None:
            return self.without_absent().place(self.among_given(row))
        if self.origin is not None:
            return self.origin.place(row)
        label = ""
        if self.index is not None:
            label = f", {self.index.name or 'index'} {self.index[row : row + 1].tolist()[0]!r}"
        if self.n_sequences == 1:
            return f"step {row}{label}"
        sequence = int(self.offsets.searchsorted(row, "right")) - 1
        step = row - self.offsets[sequence]
        return f"step {step} of sequence {sequence} (row {self._given(row)}{label})"

    def _given(self, row: int) -> int:
        return row if self.positions is None else int(self.positions[row])

    def read_by(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """function(values, ...), with a value that it refuses named as the user knows it."""
        try:
            return function(self.values, *arguments, **options)
        except BadValueError as error:
            if self.absent is not None:  # The same fault, counted among the user's own rows.
                self.without_absent().read_by(function, *arguments, **options)
            if self.origin is not None:
                problem = f"does not suit this emission: {error.rule}"
                raise self.origin.error(error.row, error.column, problem) from None
            if self.n_sequences == 1 and self.index is None:
                raise
            raise error.moved(row=self._given(error.row), place=self.place(error.row)) from None
