"""`Data`: the one container for observations, their sequences, and the inputs beside them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.arrays import Observed, later_rows, offsets_of, read_observed
from emlab.data.beside import read_states, read_weights
from emlab.data.chunks.opening import may_be_in_chunks, opened
from emlab.data.chunks.store import Store
from emlab.data.clock import Step, absent_before, index_times, read_step, runs_backwards
from emlab.data.frames import group_rows, read_covariates, refuse_other_order, split_frame
from emlab.data.given import GivenRows
from emlab.display import counted

if TYPE_CHECKING:
    import pandas as pd

MAX_STATES = 4096


class Data(GivenRows):
    """Observations in sequences, with any covariates, times, weights and known states.

    `x` is an array (N,) or (N, D), a Series or a DataFrame, split by `lengths`; or a list of
    those, one for each sequence. NaN is a missing value. A large mapped array, the path of a
    Parquet file or folder, and a Dask array or frame are read in chunks.

    In a DataFrame, `columns` names the observed columns, `sequence` the one that says which
    sequence a row is in, and `time` one that must not run backwards. Any others are covariates.

    step: "row" for one step of a chain a row, or the length of a step, such as "5min". By default,
    rows that are absent from a regular grid of times, in `time` or the index, are missing steps.
    weights: one for each sequence, or for a mixture each row.
    states: one for each row, with -1 or NaN where it is not known.

    The attributes hold the sequences end to end. If they were interleaved, results for each row
    still come back in the order in which the rows were given.
    """

    columns: tuple[str, ...] | None  # The observed columns' names, if they are distinct text.
    covariates: "pd.DataFrame | None" = None
    roles: "pd.DataFrame | None" = None  # The sequence and time columns, which formulas may read.
    times: Array | None = None  # (N,)
    weights: Floats | None = None
    states: Floats | None = None  # (N, 1), with -1 where unknown
    step: Step = None

    def __init__(
        self,
        x: Any,
        lengths: Any = None,
        *,
        columns: Sequence[str] | str | None = None,
        sequence: str | None = None,
        time: str | None = None,
        step: Any = None,
        covariates: Any = None,
        weights: Any = None,
        states: Any = None,
    ) -> None:
        if isinstance(x, Data):
            raise ValueError("x is a Data already; give weights or states to the fit instead")
        labels = None
        is_given = type(x) is not Observed
        if is_file := is_given and may_be_in_chunks(x):
            x = opened(x, columns, sequence)
        if is_given and isinstance(x, Store):
            self.store, x, columns, sequence = x, _in_store(x, lengths, time), None, None
        if columns is not None or sequence is not None or time is not None:
            if sequence is not None and lengths is not None:
                raise ValueError("lengths and sequence both split the rows; give one of them")
            frame = x
            x, labels, self.times, others = split_frame(frame, columns, sequence, time)
            if sequence is not None or time is not None:
                self.roles = frame[[name for name in (sequence, time) if name is not None]]
            covariates = others if covariates is None else covariates
        if not isinstance(x, Observed):
            x = read_observed(x, lengths)
        self.values, self.offsets, self.index, self.columns = x
        if self.store is not None:
            del self.values
        if is_file and type(self.index).__name__ == "RangeIndex":  # The file has no labels.
            self.index = None
        if covariates is not None:
            self.covariates = read_covariates(covariates, len(self))
            if self.index is not None:
                refuse_other_order(covariates, self.index)
                self.covariates.index = self.index
        if states is not None:
            self.states = read_states(states, len(self))
        if weights is not None:
            self.weights = read_weights(weights)
        if labels is not None:
            self._group(labels)
        if self.times is not None:
            self._check_times(self.times)
        if step is not None:
            self.step = read_step(step)

    def _group(self, labels: Array) -> None:
        """Put each sequence's rows together, the sequences in order of their first rows."""
        rows, lengths = group_rows(labels)
        self.offsets = offsets_of(lengths)
        if (np.diff(rows) != 1).any():
            vars(self).update(self._rows(rows), positions=rows)

    def _check_times(self, times: Array) -> None:
        if len(backwards := runs_backwards(times, self.later_rows)):
            raise ValueError(
                f"time runs backwards at {self.place(backwards[0])}; sort the rows by time, or if "
                "a new sequence starts there, name the column that says so with sequence="
            )

    def __repr__(self) -> str:
        facts = [counted(len(self), "row"), counted(self.n_sequences, "sequence")]
        facts.append(
            f"columns {list(self.columns)}"
            if self.columns
            else counted((self.values if self.store is None else self.store).shape[1], "column")
        )
        if self.covariates is not None:
            facts.append(f"covariates {list(self.covariates.columns)}")
        return f"Data({', '.join(facts)})"

    @property
    def lengths(self) -> Ints:
        """The number of rows in each sequence."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def later_rows(self) -> Ints:
        """The rows that do not begin a sequence."""
        return later_rows(self.offsets)

    def evolve(self, **changes: Any) -> Self:
        """A copy with attributes replaced and nothing checked."""
        new = object.__new__(type(self))
        vars(new).update(vars(self), **changes)
        if self.store is not None and "values" in changes:
            new.store = None
        return new

    def in_memory(self, what: str) -> Self:
        """With all the rows at hand, for `what`. For rows in chunks, that warns or is refused."""
        return self if self.store is None else self.evolve(values=self.store.load(what))

    def take(self, rows: Any) -> "Data":
        """These rows of `values`, given as numbers or as a mask, with all that goes with them.

        Rows stay in one sequence where they were neighbours in one. A row may be taken twice.
        A mask that is a Series may also have the rows in the order given, as `decode`'s does.
        """
        if self._is_mask_as_given(rows):
            rows = self.in_sequence_order(rows)
        rows = np.asarray(rows)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise ValueError(f"rows must be row numbers, or a mask of length {len(self):,}")
        rows = rows.astype(np.int64, copy=False)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise ValueError(f"rows must be row numbers from 0 to {len(self) - 1:,}")
        sequences = self.offsets.searchsorted(rows, "right") - 1
        begins = np.ones(len(rows), bool)
        begins[1:] = (rows[1:] != rows[:-1] + 1) | (sequences[1:] != sequences[:-1])
        firsts = np.flatnonzero(begins)
        taken = self._rows(rows)
        if self.weights is not None and len(self.weights) == self.n_sequences:
            taken["weights"] = self.weights[sequences[firsts]]
        return self.evolve(
            **taken, offsets=np.append(firsts, len(rows)), positions=None, origin=None, whole=None
        )

    def _is_mask_as_given(self, rows: Any) -> bool:
        """Whether this is a Series of booleans, labelled like the rows before they were grouped."""
        if self.positions is None or self.index is None:
            return False
        import pandas as pd

        is_mask = isinstance(rows, pd.Series) and rows.dtype.kind == "b"
        return is_mask and rows.index.equals(self.in_given_order(self.index))

    def _rows(self, rows: Ints) -> dict[str, Any]:
        """Those attributes that have an entry for each row, at these rows."""
        names = ["values", "index", "covariates", "roles", "times", "states", "absent"]
        if self.weights is not None and len(self.weights) == len(self) != self.n_sequences:
            names.append("weights")
        present = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return {name: array.take(rows, axis=0) for name, array in present.items()}

    def hiding(self, rows: Array) -> "Data":
        """The same steps, with the observations and the states of the marked rows missing."""
        hidden = np.broadcast_to(rows[:, None], self.values.shape)
        if isinstance(self.values, np.ndarray):
            values = np.where(hidden, np.nan, self.values)
        else:
            values = self.values.mask(hidden)
        states = None if self.states is None else np.where(rows[:, None], -1.0, self.states)
        return self.evolve(values=values, states=states)

    def clock(self) -> Array | None:
        """Each row's time, from `times` or else from the index."""
        if self.times is not None or self.index is None:
            return self.times
        return index_times(self.index, self.step)

    def absent_before(self) -> Floats | None:
        """For each row, how many steps just before it have no row; None if there are none."""
        return None if self.step == "row" else absent_before(self.clock(), self.offsets, self.step)

    def with_absent(self, counts: Ints) -> "Data":
        """With so many missing rows before each row. They repeat its label, time and covariates."""
        bounds = np.append(0, np.cumsum(counts + 1))
        absent = np.ones(bounds[-1], bool)
        absent[bounds[1:] - 1] = False
        repeated = self._rows(np.repeat(np.arange(len(self)), counts + 1))
        return self.evolve(**repeated, offsets=bounds[self.offsets], absent=absent).hiding(absent)

    def without_absent(self) -> Self:
        """The inverse of `with_absent`."""
        if self.absent is None:
            return self
        rows = np.flatnonzero(~self.absent)
        changes = self._rows(rows) | {"offsets": rows.searchsorted(self.offsets), "absent": None}
        if self.whole is not None:
            kept = np.flatnonzero(~self.whole.absent).searchsorted(self.kept[rows])  # type: ignore[operator]
            changes |= {"whole": self.whole.without_absent(), "kept": kept}
        return self.evolve(**changes)

    def without_leading(self, count: int) -> "Data":
        """Without each sequence's first `count` rows, though each keeps its last.

        In results, a row that was left out has the values of its sequence's first row that is kept.
        """
        leading, is_kept = self.offsets[:-1, None] + np.arange(count), np.ones(len(self), bool)
        is_kept[leading[leading < self.offsets[1:, None] - 1]] = False
        kept = np.flatnonzero(is_kept)
        offsets = kept.searchsorted(self.offsets)
        return self.evolve(**self._rows(kept), offsets=offsets, whole=self, kept=kept)


def _in_store(store: Store, lengths: Any, time: str | None) -> Observed:
    """All but the values."""
    if time is not None:
        raise ValueError(
            f"time needs all rows in memory, but x is read in chunks; {store.way_to_load}, or "
            "leave time out to count one step a row"
        )
    if store.offsets is not None and lengths is not None:
        raise ValueError("lengths and sequence both split the rows; give one of them")
    offsets, n_rows = store.offsets, store.shape[0]
    if offsets is None:
        offsets = np.array([0, n_rows]) if lengths is None else offsets_of(lengths, n_rows)
    return Observed(None, offsets, None, store.columns)


def check_weights(data: Data, has_neighbours: bool) -> None:
    """Refuse weights unless there is one for each sequence, or without neighbours each row."""
    unit, count = ("sequence", data.n_sequences) if has_neighbours else ("row", len(data))
    if data.weights is not None and len(data.weights) != count:
        raise ValueError(
            f"weights has shape {data.weights.shape}; give it shape ({count},), for each {unit}"
        )


def check_states(data: Data, n_states: int) -> None:
    """Refuse a known state that a model with so many states does not have."""
    if data.states is None:
        return
    known = data.in_given_order(data.states)[:, 0]
    if (bad := (known < -1) | (known >= n_states) | (np.floor(known) != known)).any():
        row = int(bad.argmax())
        raise ValueError(
            f"states[{row}] is {known[row]:g}; give a whole number from 0 to {n_states - 1}, "
            "or -1 or NaN where the state is unknown"
        )
