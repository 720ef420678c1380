"""The memory layout of the fast kernels.

All sequences lie end to end, and these rows are cut into segments that fit the cache. A segment's
rows are dealt into eight lanes of consecutive rows, and stored with one observation a *column*:
step t of lane l is column 8 t + l. One vector operation thus advances eight stretches of the data
by a step, whatever the sequences' lengths.

Where a cut falls inside a sequence, the segments on both sides overlap by a halo. Halo columns, and
the padding that fills the last lane, have weight zero.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from emlab.chain import transposing
from emlab.compute.arrays import Array, Floats, Ints, reused, scratch
from emlab.compute.jit import brief_kernel, inline, kernel
from emlab.compute.lanes import LANES, load, store, where

# The rows of a marks array. It has a byte for each step, whose bit l says that lane l begins, or
# ends, a sequence there. Each column of padding is a sequence by itself.
FIRST, LAST = 0, 1

UNWEIGHTED = np.empty(0)  # In place of the sequences' weights.

CACHED_NUMBERS = 2**19  # A segment has as many rows as give its tables about so many numbers.
MIN_ROWS = 8192  # But it has at least these, since each segment costs some time by itself.
# Rows can be so wide, as with a transition matrix each, that those would take too much memory. They
# are then cut down to hold so many numbers, though never to fewer than so many rows.
_MAX_NUMBERS, _MIN_WIDE_ROWS = 2**23, 1024
MIN_HALO, MAX_HALO = 192, 1024  # In rows.
_SPARED = 32  # About the steps that a lane goes through again, to forget its guess.
WORTH_A_THREAD = 250_000  # Nanoseconds of work, roughly, that repay waking one.


def _column(row: int, steps: int) -> int:
    lane = row // steps
    return LANES * (row - lane * steps) + lane


_column_of = inline(_column)


class Segment(NamedTuple):
    """Rows low to high of the data, inside the window begin to end that adds the halos."""

    begin: int
    low: int
    high: int
    end: int
    width: int  # The number of columns.
    low_edge: int  # The column of row low - 1, if there is a halo before it.
    high_edge: int  # The column of row high - 1.

    @classmethod
    @lru_cache(4096)
    def of(cls, begin: int, low: int, high: int, end: int, length: int = 0) -> "Segment":
        """The segment with these bounds. `length` is that of its sequences, if all have one."""
        # Rows an odd number of cache lines apart do not evict each other.
        steps = -(-(end - begin) // LANES) | 1
        # A lane that starts with a sequence has no guess to forget, which is worth some padding.
        if length and (whole := length * -(-(end - begin) // (LANES * length))) <= steps + _SPARED:
            steps = whole
        edges = _column(max(low - 1 - begin, 0), steps), _column(high - 1 - begin, steps)
        return cls(begin, low, high, end, LANES * steps, *edges)

    def rows(self, columns: Ints) -> Ints:
        """The rows of the data that these columns hold."""
        return self.begin + columns % LANES * (self.width // LANES) + columns // LANES

    def pack(self, rows: Array, out: Floats) -> Floats:
        """Copy the window from (N, D) into (D, width). Padding repeats the last row."""
        window = np.ascontiguousarray(rows[self.begin : self.end])
        window.setflags(write=False)  # One compiled version, whoever owns the data.
        transposing.pack(window, out)
        return out

    def unpack(self, columns: Floats, out: Array) -> None:
        """Copy the segment's own rows from (K, width) into their place in (N, K)."""
        transposing.unpack(columns, self.low - self.begin, out[self.low : self.high])

    def mark(self, offsets: Ints, weights: Floats, marks: Array, weight: Floats) -> None:
        """Fill marks (2, steps) and weight (1, width), given each sequence's weight or none."""
        _mark(self.begin, self.low, self.high, self.end, offsets, weights, marks, weight)


class Loaded(NamedTuple):
    """A segment that is ready for a pass. The pass may overwrite `b`."""

    b: Floats  # (K, width): the densities, in logs or scaled
    marks: Array  # (2, steps)
    weight: Floats  # (1, width)


@reused
def scratch_for(n_states: int, n_columns: int, width: int) -> tuple[Loaded, Floats]:
    """A thread's scratch memory for a segment, and for its observations (n_columns, width)."""
    marks, weight = scratch("marks", 2, width // LANES, np.uint8), scratch("weight", 1, width)
    loaded = Loaded(scratch("density", n_states, width), marks, weight)
    return loaded, scratch("columns", n_columns, width)


def cut(offsets: Ints, n_states: int, n_features: int, n_sums: int, halos: bool) -> list[Segment]:
    """Segments for sequences with these bounds. They never depend on the number of threads.

    `n_sums` is about the size of one segment's statistics, which should not exceed that of its γ.
    """
    n_rows = offsets.item(-1)
    if 0 < n_rows < 4 * MIN_HALO:
        return [Segment.of(0, 0, n_rows, n_rows)]
    least = min(max(_MAX_NUMBERS // max(n_features, 1), _MIN_WIDE_ROWS), MIN_ROWS)
    rows = max(CACHED_NUMBERS // (3 * n_states + n_features), least, n_sums // n_states)
    nanoseconds = n_rows * (4 + n_states * (2.5 + 0.15 * n_states + 0.4 * n_features))
    if n_rows <= rows and nanoseconds < WORTH_A_THREAD:
        return [Segment.of(0, 0, n_rows, n_rows)] if n_rows else []
    count = 2 * -(-n_rows // (2 * rows))  # An even number, for two threads to share equally.
    halo = min(max(n_rows // count // 16, MIN_HALO), MAX_HALO) if halos else 0
    bounds = np.empty((count, 5), np.int64)
    _find_bounds(offsets, halo, bounds)
    return [Segment.of(*own) for own in bounds.tolist()]


@brief_kernel
def _find_bounds(offsets: Ints, halo: int, bounds: Ints) -> None:
    """Fill each row with the arguments of `Segment.of`, for parts of about the same size."""
    begin = low = sequence = 0
    for part in range(len(bounds)):
        row = (part + 1) * offsets[-1] // len(bounds)
        length = offsets[sequence + 1] - low if offsets[sequence] == low else 0
        while offsets[sequence] < row:
            sequence += 1
            if offsets[sequence] - offsets[sequence - 1] != length:
                length = 0
        following = offsets[sequence]
        if following - row < max(halo, 1):  # The cut moves there, and needs no halos.
            next_begin = high = end = following
        else:
            next_begin, high = max(offsets[sequence - 1], row - halo), row
            end, length = min(following, row + halo), 0
        for i, value in enumerate((begin, low, high, end, length if halo else 0)):
            bounds[part, i] = value
        begin, low = next_begin, high


@kernel
def _mark(
    begin: int,
    low: int,
    high: int,
    end: int,
    offsets: Ints,
    weights: Floats,
    marks: Array,
    weight: Floats,
) -> None:
    steps, width = marks.shape[1], weight.shape[1]
    for step in range(steps):
        store(weight, 0, LANES * step, 1.0)
    for i in range(marks.size):
        marks.flat[i] = 0
    for row in range(begin, low):
        weight[0, _column_of(row - begin, steps)] = 0.0
    for row in range(high, begin + width):
        weight[0, _column_of(row - begin, steps)] = 0.0
    for row in range(end, begin + width):  # The padding.
        _set_mark(marks, FIRST, row - begin)
    for row in range(end - 1, begin + width):
        _set_mark(marks, LAST, row - begin)
    sequence = _sequence_at(offsets, begin)
    while offsets[sequence] < end:
        first, stop = offsets[sequence], offsets[sequence + 1]
        if begin <= first < stop:
            _set_mark(marks, FIRST, first - begin)
        if first < stop <= end:
            _set_mark(marks, LAST, stop - 1 - begin)
        if len(weights):
            for row in range(max(first, low), min(stop, high)):
                weight[0, _column_of(row - begin, steps)] = weights[sequence]
        sequence += 1


@inline
def _sequence_at(offsets: Ints, row: int) -> int:
    """By bisection. Numba's `searchsorted` takes a second to compile."""
    low, high = 0, len(offsets)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offsets[middle] <= row else (low, middle)
    return low


@inline
def _set_mark(marks: Array, side: int, row: int) -> None:
    lane, step = divmod(np.uint32(row), np.uint32(marks.shape[1]))
    marks[side, step] |= 1 << lane


@kernel
def restrict(b: Floats, known: Floats) -> None:
    """In log-densities (K, n), rule out all but the known state (1, n), where that is >= 0."""
    for k in range(len(b)):
        for c in range(0, b.shape[1], LANES):
            state, log_b = load(known, 0, c), load(b, k, c)
            store(b, k, c, where(state < 0.0, log_b, where(state == k, log_b, -np.inf)))
