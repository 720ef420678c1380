"""Data checked against an emission and cut into blocks, once for any number of passes."""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from emlab.chain.blocks import Block, cut
from emlab.chain.independent import restrict
from emlab.chain.passes import Loaded
from emlab.compute.arrays import Array, Floats, Ints, aligned, scratch
from emlab.compute.threads import each
from emlab.emissions import Emission
from emlab.emissions.parameters import Kind, checked
from emlab.emissions.values import BadValueError, Encoded
from emlab.models.table import Table, read

MAX_STATES = 4096

_UNWEIGHTED = np.empty(0)


class ImpossibleDataError(ValueError):
    """The model gives the data probability zero, so there is no posterior."""


class _Piece(NamedTuple):
    marks: Array
    weight: Floats
    features: Any
    known: Floats | None


@dataclass(frozen=True, eq=False)
class Observations:
    """Valid for every emission of the same family and shape as `emission`."""

    table: Table
    emission: Emission
    encoded: Encoded
    chain: bool  # False where each row stands alone, as in a mixture.
    weights: Floats | None = None  # For each sequence of a chain, else for each row.
    known: Floats | None = None  # (N, 1): the state where it is known, else -1.
    keep: bool = False  # Whether blocks stay laid out for the next pass.
    _pieces: dict[int, _Piece] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        table: Table,
        emission: Emission,
        chain: bool,
        weights: Any = None,
        states: Any = None,
        keep: bool = False,
    ) -> Self:
        """Check the data, the weights and the known states."""
        encoded = placing(table, emission.encode)
        if weights is not None:
            count = len(table.offsets) - 1 if chain else len(table.raw)
            try:
                weights = checked("weights", weights, Kind.NON_NEGATIVE, (count,)).copy()
            except ValueError as error:
                raise ValueError(f"{error}, for each {'sequence' if chain else 'row'}") from None
        known = None if states is None else known_states(states, len(table.raw), emission.n_states)
        return cls(table, emission, encoded, chain, weights, known, keep)

    def __len__(self) -> int:
        return len(self.encoded.values)

    @cached_property
    def offsets(self) -> Ints:
        """The bounds of the independent units that `weights` refers to."""
        return self.table.offsets if self.chain else np.arange(len(self) + 1)

    @cached_property
    def blocks(self) -> list[Block]:
        """The blocks, in order."""
        return cut(self.table.offsets, self.emission.n_states, self.emission.n_features, self.chain)

    def _piece(self, index: int) -> _Piece:
        if (piece := self._pieces.get(index)) is not None:
            return piece
        block, values = self.blocks[index], self.encoded.values

        def buffer(name: str, rows: int) -> Floats:
            return aligned(rows, block.width) if self.keep else scratch(name, rows, block.width)

        marks, weight = np.empty((2, block.width), np.uint8), buffer("weight", 1)
        if self.weights is None:
            block.mark(self.table.offsets, _UNWEIGHTED, marks, weight)
        else:
            block.mark(self.offsets, self.weights, marks, weight)
        columns = block.pack(values, buffer("columns", values.shape[1]))
        known = None if self.known is None else block.pack(self.known, buffer("known", 1))
        piece = _Piece(marks, weight, self.emission.features(columns, self.encoded), known)
        if self.keep:
            self._pieces[index] = piece
        return piece

    def load(self, emission: Emission, index: int) -> Loaded:
        """A block with its log-densities, in this thread's scratch memory."""
        marks, weight, features, known = self._piece(index)
        log_density = scratch("density", emission.n_states, weight.shape[1])
        emission.log_density(features, log_density)
        if known is not None:
            restrict(log_density, known)
        return Loaded(log_density, marks, weight, features)

    def log_density(self, emission: Emission) -> Floats:
        """log b_k(o_t), (N, K)."""
        out = np.empty((len(self), emission.n_states))
        blocks = self.blocks
        each(
            lambda i: blocks[i].unpack(self.load(emission, i).log_density, out), range(len(blocks))
        )
        return out

    def statistics(self, emission: Emission, gamma: Array) -> Any:
        """The emission's weighted statistics under posteriors (N, K), or under states (N,)."""

        def of_block(index: int) -> Any:
            _, weight, features, _ = self._piece(index)
            out = scratch("density", emission.n_states, weight.shape[1])
            if gamma.ndim == 2:
                self.blocks[index].pack(gamma, out)
            else:
                states = self.blocks[index].pack(gamma[:, None], scratch("shift", *weight.shape))
                np.equal(states, np.arange(len(out))[:, None], out=out)
            out *= weight
            return emission.statistics(features, out)

        return reduce(add, each(of_block, range(len(self.blocks))))

    def rows_of(self, units: Array) -> Array:
        """Which rows belong to the sequences, or for a mixture the rows, that are marked."""
        return np.repeat(units, np.diff(self.offsets))

    def select(self, units: Array) -> Self:
        """The marked sequences alone, or for a mixture the marked rows."""
        rows = self.rows_of(units)
        values = self.encoded.values[rows]
        sizes = np.diff(self.offsets)[units] if self.chain else [len(values)]
        return replace(
            self,
            table=Table(values, np.cumsum(np.append(0, sizes))),
            encoded=self.encoded._replace(values=values),
            weights=None if self.weights is None else self.weights[units],
            known=None if self.known is None else self.known[rows],
        )

    def impossible(self, row: int) -> ImpossibleDataError:
        """The error for data that no path can explain from this row on."""
        given = "the model" if self.known is None else "the model and the known states"
        return ImpossibleDataError(
            f"x is impossible at {self.table.place(row)}: under {given}, no state that can be "
            "reached there can emit it; check that observation, or the zeros in the parameters"
        )


def placing(table: Table, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """function(table.raw, ...), with a bad value's error saying which sequence it is in."""
    try:
        return function(table.raw, *args, **options)
    except BadValueError as error:
        if len(table.offsets) > 2 or table.labels is not None:
            error.remedy = f"that is {table.place(error.row)}; {error.remedy}"
        raise


def known_states(states: Any, n_rows: int, n_states: int | None) -> Floats:
    """`states` as (N, 1), with -1 where a state is unknown (-1, NaN or None)."""
    try:
        raw = read(states, None, 1).raw
    except ValueError:
        raise ValueError("states must hold one state for each row of x, arranged like x") from None
    if not isinstance(raw, np.ndarray):
        raise ValueError("states must be numbers from 0; pandas.factorize numbers named states")
    if len(raw) != n_rows:
        raise ValueError(
            f"states has {len(raw)} entries but x has {n_rows} rows; give one for each"
        )
    known = np.where(raw == raw, raw, -1.0)
    limit = MAX_STATES if n_states is None else n_states
    if (bad := (known < -1) | (known >= limit) | (np.floor(known) != known)).any():
        row = int(bad.argmax())
        raise ValueError(
            f"states[{row}] is {known[row, 0]:g}; give a whole number from 0 to {limit - 1}, "
            "or -1 or NaN where the state is unknown"
        )
    return known
