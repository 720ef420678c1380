"""A chain's probabilities row by row, as the plain route, sampling and predictions read them.

Row t's matrix governs the move into row t. Where it varies, only a stretch of rows' matrices
exists at a time, so that memory never holds one for every row.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Floats, Ints, log_or_never

_STRETCH_NUMBERS = 2**18


class Chain(ABC):
    """The start and the transitions at each row of some data."""

    n_states: int
    ends: Floats | None = None  # (K,), if sequences end by themselves.

    @abstractmethod
    def log_start(self, rows: Ints) -> Floats:
        """(n, K), for sequences that begin at these rows."""

    @abstractmethod
    def log_transition(self, rows: Ints) -> Floats:
        """(n, K, K), with a row for each origin."""

    def start(self, rows: Ints) -> Floats:
        return np.exp(self.log_start(rows))

    def transition(self, rows: Ints) -> Floats:
        return np.exp(self.log_transition(rows))

    def stretches(
        self, n_rows: int, in_logs: bool = False, backward: bool = False
    ) -> Iterator[tuple[int, int, Floats]]:
        """(begin, end, the matrices of those rows). A single matrix (1, K, K) serves them all."""
        for rows in row_stretches(n_rows, self.n_states, backward):
            matrices = self.log_transition(rows) if in_logs else self.transition(rows)
            yield int(rows[0]), int(rows[-1]) + 1, np.ascontiguousarray(matrices)

    def step_on(self, vectors: Floats) -> Floats:
        """Row t is vectors[t − 1] @ A_t, for vectors (N, K). Row 0 is left undefined."""
        out = np.empty_like(vectors)
        for begin, end, matrices in self.stretches(len(vectors)):
            first = max(begin, 1)
            _times(vectors[first - 1 : end - 1], matrices, out[first:end])
        return out

    def step_back(self, vectors: Floats) -> Floats:
        """Row t is A_(t+1) @ vectors[t + 1]. The last row is left undefined."""
        out = np.empty_like(vectors)
        for begin, end, matrices in self.stretches(len(vectors)):
            first = max(begin, 1)
            _times(vectors[first:end], matrices.swapaxes(1, 2), out[first - 1 : end - 1])
        return out


def row_stretches(n_rows: int, n_states: int, backward: bool = False) -> Iterator[Ints]:
    """The rows' numbers, as many at a time as have room for a matrix each."""
    size = max(_STRETCH_NUMBERS // n_states**2, 1)
    for begin in range(0, n_rows, size)[:: -1 if backward else 1]:
        yield np.arange(begin, min(begin + size, n_rows))


def _times(vectors: Floats, matrices: Floats, out: Floats) -> None:
    """Each vector times its own matrix. The last vector goes with the last matrix."""
    if len(matrices) == 1:
        np.matmul(vectors, matrices[0], out=out)
    else:
        np.einsum("ti,tij->tj", vectors, matrices[len(matrices) - len(vectors) :], out=out)


@dataclass(frozen=True, eq=False)
class FixedChain(Chain):
    """The same start (K,) and the same matrix (K, K) at every row."""

    probabilities: Floats
    matrix: Floats
    ends: Floats | None = None

    @property
    def n_states(self) -> int:  # type: ignore[override]
        return len(self.matrix)

    def start(self, rows: Ints) -> Floats:
        return self.probabilities[None].repeat(len(rows), axis=0)

    def transition(self, rows: Ints) -> Floats:
        return at_each(rows, self.matrix)

    def log_start(self, rows: Ints) -> Floats:
        return at_each(rows, log_or_never(self.probabilities))

    def log_transition(self, rows: Ints) -> Floats:
        return at_each(rows, log_or_never(self.matrix))

    def stretches(
        self, n_rows: int, in_logs: bool = False, backward: bool = False
    ) -> Iterator[tuple[int, int, Floats]]:
        if n_rows:
            yield 0, n_rows, (log_or_never(self.matrix) if in_logs else self.matrix.copy())[None]

    def step_on(self, vectors: Floats) -> Floats:
        """With ends, each row is scaled to sum to one: it is given that the sequence went on."""
        out = super().step_on(vectors)
        if self.ends is not None:
            out[1:] /= np.maximum(out[1:].sum(axis=1, keepdims=True), 1e-300)
        return out


def at_each(rows: Ints, block: Floats) -> Floats:
    """A view that repeats the block for each of the rows."""
    return np.broadcast_to(block, (len(rows), *block.shape))


def first_rows(offsets: Ints) -> Ints:
    """The rows that begin a sequence."""
    return offsets[:-1][offsets[1:] > offsets[:-1]]


def last_rows(offsets: Ints) -> Ints:
    """The rows that end a sequence."""
    return offsets[1:][offsets[1:] > offsets[:-1]] - 1


def first_marks(offsets: Ints) -> np.ndarray:
    """A mask (N + 1,) of the rows that begin a sequence, and of the one after the last row."""
    marks = np.zeros(offsets[-1] + 1, bool)
    marks[offsets] = True
    return marks
