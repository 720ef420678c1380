"""Data checked against an emission and cut into segments, once for any number of passes."""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from emlab.chain.segments import MIN_ROWS, UNWEIGHTED, Segment, cut, scratch_for
from emlab.compute.arrays import Array, Floats, Ints, aligned, scratch
from emlab.compute.cached import cached
from emlab.compute.lanes import LANES
from emlab.compute.threads import each, sums_of_runs
from emlab.data import Data
from emlab.data.dataset import check_states, check_weights
from emlab.data.resolution import Resolution
from emlab.data.scale import sample_stride
from emlab.data.values import Encoded
from emlab.dynamics import Dynamics
from emlab.dynamics.inputs import Inputs
from emlab.family import Emission
from emlab.models.densities import Densities
from emlab.parameters.statistics import add_up

_WAITING_NUMBERS = 2**22
_RESOLUTION_ROWS = 2**18  # The most that are sorted to see how finely a column was recorded.


class ImpossibleDataError(ValueError):
    """The model gives the data probability zero, so there is no posterior."""

    row: int  # The first of the rows given, sequence by sequence, that no path can explain.


class _LaidOut(NamedTuple):
    """The part of a loaded segment that does not depend on the parameters."""

    marks: Array
    weight: Floats
    features: Any
    states: Floats | None


@dataclass(eq=False)
class Prepared:
    """Data that is ready for every emission of the same family and shape as `emission`."""

    data: Data
    emission: Emission
    encoded: Encoded
    has_neighbours: bool  # False where each row stands alone, as in a mixture.
    keep: bool = False  # Whether segments stay laid out for the next pass.
    inputs: Inputs = field(default_factory=dict)  # The chain's. The emission's are in `encoded`.
    _kept: dict[int, _LaidOut] = field(default_factory=dict, init=False)

    chunks: ClassVar[Any] = None  # Where the rows are not in memory: what makes passes over them.

    @classmethod
    def of(cls, data: Data, emission: Emission, has_neighbours: bool, keep: bool = False) -> Self:
        """Check the observations, the weights and the known states."""
        encoded = data.read_by(emission.encode)
        check_weights(data, has_neighbours)
        check_states(data, emission.n_states)
        return cls(data, emission, encoded, has_neighbours, keep)

    def with_inputs(self, dynamics: Dynamics) -> Self:
        """With what the emission and the chain read beside the observations.

        The rows that only supply the first lags are left out, so that the chain starts after them.
        """
        prepared, encoded = self, self.emission.with_inputs(self.data, self.encoded)
        if encoded is not self.encoded:
            prepared = replace(self, encoded=encoded)
        if self.emission.lags:
            prepared = prepared._without_leading(self.emission.lags)
            missing = bool(np.isnan(prepared.values).any())
            prepared.encoded = prepared.encoded._replace(missing=missing)
        if inputs := dynamics.inputs(prepared.data):
            prepared = replace(prepared, inputs=inputs)
        return prepared

    def __len__(self) -> int:
        return len(self.encoded.values)

    @property
    def values(self) -> Array:
        """The observations as numbers, (N, D)."""
        return self.encoded.values

    @property
    def weights(self) -> Floats | None:
        """One for each independent unit."""
        return self.data.weights

    @property
    def states(self) -> Floats | None:
        """(N, 1): the state where it is known, else -1."""
        return self.data.states

    @cached
    def offsets(self) -> Ints:
        """The bounds of the independent units: the sequences, or without neighbours the rows."""
        return self.data.offsets if self.has_neighbours else np.arange(len(self) + 1)

    @cached
    def segments(self) -> list[Segment]:
        emission = self.emission
        size, n_columns = emission.n_states, self.n_columns
        if self.inputs:  # A segment then holds probabilities and counts for each of its rows.
            n_columns += 3 * size * (size if self.has_neighbours else 1)
        return cut(self.data.offsets, size, n_columns, self.n_sums, self.has_neighbours)

    @cached
    def is_small(self) -> bool:
        """Whether one segment holds all the rows, and none has a known state."""
        return self.data.states is None and len(self.segments) == 1

    @property
    def n_columns(self) -> int:
        """The number of rows that `pack` fills: the observations', and then any inputs'."""
        inputs = self.encoded.inputs
        return self.encoded.values.shape[1] + (0 if inputs is None else inputs.rows.shape[1])

    def pack(self, segment: Segment, out: Floats) -> Floats:
        """Fill `out` with a segment's columns, as the emission's `features` takes them."""
        if self.encoded.inputs is None:
            return segment.pack(self.encoded.values, out)
        segment.pack(self.values, out[: self.values.shape[1]])
        for place, column in enumerate(self.encoded.inputs.rows.T, self.values.shape[1]):
            segment.pack(column[:, None], out[place : place + 1])
        return out

    @cached
    def n_sums(self) -> int:
        """About how many numbers an E-step gives, if the data are long enough for it to matter."""
        if len(self) <= MIN_ROWS:
            return 1
        blocks = self.emission.parameters().values()
        return self.emission.n_states**2 + sum(block.size for block in blocks)

    @property
    def max_results(self) -> int:
        """How many segments' statistics may wait to be added up. It also limits the threads."""
        return max(_WAITING_NUMBERS // self.n_sums, 4)

    @cached
    def _resolutions(self) -> dict[int, Resolution]:
        return {}

    def resolution(self, column: int, spread: float) -> Resolution:
        """How finely a column with this spread was recorded. Sorting is dear, so it is kept."""
        if column not in self._resolutions:
            data = self.counted()
            if len(data) > _RESOLUTION_ROWS or data.chunks is not None:
                stride = sample_stride(len(data), _RESOLUTION_ROWS)
                data = data.take(np.arange(0, len(data), stride))
            copies = None if data.weights is None else np.maximum(data.by_row(data.weights), 1.0)
            self._resolutions[column] = Resolution.of(data.values[:, column], copies, spread)
        return self._resolutions[column]

    def laid_out(self, index: int) -> _LaidOut:
        if (kept := self._kept.get(index)) is not None:
            return kept
        segment, data, encoded = self.segments[index], self.data, self.encoded
        width, n_columns = segment.width, self.n_columns
        if self.keep:
            marks, rows = np.empty((2, width // LANES), np.uint8), aligned(n_columns + 1, width)
            weight, columns = rows[:1], rows[1:]
        else:
            (_, marks, weight), columns = scratch_for(self.emission.n_states, n_columns, width)
        if data.weights is None:
            segment.mark(data.offsets, UNWEIGHTED, marks, weight)
        else:
            segment.mark(self.offsets, data.weights, marks, weight)
        states = None if data.states is None else segment.pack(data.states, aligned(1, width))
        features = self.emission.features(self.pack(segment, columns), encoded)
        laid_out = _LaidOut(marks, weight, features, states)
        if self.keep:
            self._kept[index] = laid_out
        return laid_out

    def log_density(self, emission: Emission) -> Floats:
        """log b_k(o_t), (N, K)."""
        out, densities = np.empty((len(self), emission.n_states)), Densities(self, emission)

        def fill(index: int) -> None:
            self.segments[index].unpack(densities.logs(index)[0].b, out)

        each(fill, range(len(self.segments)))
        return out

    def statistics(self, emission: Emission, gamma: Array) -> Any:
        """The emission's weighted statistics under posteriors (N, K), or under states (N,)."""

        def of_segment(index: int) -> Any:
            segment, (_, weight, features, _) = self.segments[index], self.laid_out(index)
            out = scratch("density", emission.n_states, segment.width)
            if gamma.ndim == 2:
                segment.pack(gamma, out)
            else:
                states = segment.pack(gamma[:, None], scratch("path", 1, segment.width))
                np.equal(states, np.arange(len(out))[:, None], out=out)
            out *= weight
            return emission.statistics(features, out)

        return add_up(sums_of_runs(of_segment, len(self.segments), self.max_results))

    def in_memory(self) -> Prepared:
        """These data with all their rows at hand, as they are unless they are read in chunks."""
        return self

    def by_row(self, by_unit: Array) -> Array:
        """An entry for each independent unit, repeated for each of its rows."""
        return np.repeat(by_unit, np.diff(self.offsets))

    def take(self, rows: Array) -> Self:
        """`Data.take`, with no need to check the rows again."""
        data = self.data
        if not self.has_neighbours:  # Then the weights go by row, whatever the sequences are.
            data = data.evolve(offsets=np.array([0, len(data)]))
        return self._at(rows, data.take(rows))

    def _at(self, rows: Array, data: Data) -> Self:
        """These rows of all that was worked out, beside the `data` that has only them."""
        encoded, rows = self.encoded, np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        is_shared = encoded.values is self.data.values
        values = data.values if is_shared else encoded.values.take(rows, axis=0)
        regressors = None if encoded.inputs is None else encoded.inputs.take(rows)
        inputs = {name: predictors.take(rows) for name, predictors in self.inputs.items()}
        encoded = encoded._replace(values=values, inputs=regressors)
        return replace(self, data=data, encoded=encoded, inputs=inputs)

    def _without_leading(self, count: int) -> Self:
        """`Data.without_leading`. The rest of a single sequence needs no copy."""
        data, encoded = self.data.without_leading(count), self.encoded
        if data.n_sequences != 1:
            return self._at(data.kept, data)
        rest = slice(len(self) - len(data), None)
        encoded = encoded._replace(values=encoded.values[rest], inputs=encoded.inputs.take(rest))
        return replace(self, data=data, encoded=encoded)

    def without_absent(self) -> Self:
        """Only the rows that were given, to go with results from `Data.at_given_rows`."""
        if self.data.absent is None:
            return self
        return self._at(~self.data.absent, self.data.without_absent())

    def counted(self) -> Self:
        """Without the units whose weight is zero."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(self.by_row(self.weights > 0))

    def without(self, name: Literal["weights", "states"]) -> Self:
        """The same rows with no weights, or with no known states."""
        if getattr(self.data, name) is None:
            return self
        return replace(self, data=self.data.evolve(**{name: None}))

    def impossible(self, row: int, cannot_end: bool = False) -> ImpossibleDataError:
        """The error for data that no path can explain from this row on."""
        given = "the model" if self.states is None else "the model and the known states"
        place = self.data.place(row)
        if cannot_end:
            error = ImpossibleDataError(
                f"x cannot end at {place}: under {given}, no state that it can be in there may "
                "end a sequence; check that the sequence is whole, or the zeros in ends"
            )
        else:
            error = ImpossibleDataError(
                f"x is impossible at {place}: under {given}, no state that can be reached there "
                "can emit it; check that observation, or the zeros in the parameters"
            )
        error.row = self.data.among_given(row)
        return error
