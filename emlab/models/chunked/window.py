"""What is done to one chunk, in whichever process holds its rows.

Each function here is a `Job`'s, once all but its last argument, the rows, have been bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from emlab.chain.adjusted import AdjustedPasses
from emlab.chain.chunks import ChunkLattice, Solved, WithinChunk, with_halos
from emlab.chain.passes import ChainPasses, Posterior, Smoothed
from emlab.chain.scaled import SOLVED, Outcome
from emlab.chain.segments import Segment, cut
from emlab.chain.stitch import Ends
from emlab.chain.tables import BACKWARD, COUNT, FLOOR, FORWARD, SMOOTH
from emlab.compute.arrays import Floats, Ints
from emlab.data import Data
from emlab.data.arrays import Observed
from emlab.data.values import BadValueError, Encoded, Raw
from emlab.family import Emission
from emlab.models.densities import Densities
from emlab.models.prepared import Prepared
from emlab.parameters.statistics import Bundle

AnyModel = Any  # A `Model`. That class leads here, so it cannot be named.
OfPosterior = Callable[[Prepared, Floats], Any]  # Of some rows, and their γ (n, K).


class Reader(NamedTuple):
    """How a model takes the observations of a store."""

    emission: Emission
    has_neighbours: bool
    order: list[int] | None  # The model's columns among the store's, if they are in another order.

    def arranged(self, raw: Raw) -> Raw:
        return raw if self.order is None else raw.take(self.order, axis=1)

    def encode(self, numbers: Ints | range, raw: Raw) -> Encoded:
        """The rows with these numbers, checked."""
        try:
            return self.emission.encode(self.arranged(raw))
        except BadValueError as error:
            raise error.moved(row=int(numbers[error.row])) from None

    def values(self, first: int, raw: Raw) -> Raw:
        return self.encode(range(first, first + len(raw)), raw).values

    def prepared(
        self,
        numbers: Ints | range,
        offsets: Ints,
        raw: Raw,
        weights: Floats | None,
        states: Floats | None,
    ) -> Prepared:
        encoded = self.encode(numbers, raw)
        data = Data(Observed(encoded.values, offsets, None, None))
        data = data.evolve(weights=weights, states=states)
        return Prepared(data, self.emission, encoded, self.has_neighbours)


class Window(NamedTuple):
    """A chunk with its halos."""

    reader: Reader
    chunk: Segment
    offsets: Ints  # Of the sequences that reach into its own rows, counted from the first of those.
    weights: Floats | None  # Of those sequences, or for a mixture of its rows.
    states: Floats | None  # As in `Data`, for its rows and its halos.

    @property
    def n_rows(self) -> int:
        return self.chunk.high - self.chunk.low

    def own(self, raw: Raw) -> Prepared:
        """Its own rows, given those of the window, with the sequences cut off at the edges."""
        numbers, offsets = range(self.chunk.low, self.chunk.high), self.offsets.clip(0, self.n_rows)
        states = None if self.states is None else self.without_halos(self.states)
        return self.reader.prepared(numbers, offsets, self.without_halos(raw), self.weights, states)

    def unweighted(self) -> "Window":
        """For posteriors and paths, in which weights play no part."""
        return self._replace(weights=None)

    def passes(self, model: AnyModel, join: WithinChunk, raw: Raw) -> tuple[Any, Any]:
        """The model's plain passes and their source, which counts only the chunk's own rows."""
        begin, low, high, end = self.chunk[:4]
        offsets = self.offsets + (low - begin)
        data = self.reader.prepared(range(begin, end), offsets, raw, self.weights, self.states)
        sizes = model.emission.n_states, data.n_columns, data.n_sums
        own = cut(self.offsets.clip(0, self.n_rows), *sizes, data.has_neighbours)
        vars(data)["segments"] = with_halos(own, low - begin, end - high)
        passes: Any = model.dynamics.passes()
        source = Densities(data, model.emission)
        if isinstance(passes, AdjustedPasses):
            passes, source = passes.plain, passes.whole(source)
        return passes._replace(join=join) if isinstance(passes, ChainPasses) else passes, source

    def without_halos(self, rows: Any) -> Any:
        return rows[self.chunk.low - self.chunk.begin :][: self.n_rows]


def _brief(found: Smoothed) -> Smoothed:
    """With one lost row at most, to send less: if any was lost, the whole pass is made again."""
    return Smoothed(found.log_likelihood, found.result, [rows[:1] for rows in found.lost[:1]])


# The fast route.


def forward(model: AnyModel, window: Window, ends: Ends, raw: Raw) -> Solved:
    """The result is the `Outcome` of a chain's forward sweep."""
    passes, source = window.passes(model, join := WithinChunk(ends), raw)
    scores, least, largest, _ = zip(*passes.outcomes(source, FLOOR, None), strict=True)
    outcome: Outcome = sum(scores), min(least), max(largest), SOLVED
    return join.solved(outcome)


def score(model: AnyModel, window: Window, ends: Ends, raw: Raw) -> Solved:
    passes, source = window.passes(model, join := WithinChunk(ends), raw)
    stage = BACKWARD if model.is_chain else FORWARD
    return join.solved(_brief(passes.smooth(source, lambda posterior: None, stage)))


def expect(model: AnyModel, about: Emission | None, window: Window, ends: Ends, raw: Raw) -> Solved:
    def statistics(posterior: Posterior) -> Bundle:
        plain, evaluated = posterior.extra
        emitted = (about or model.emission).statistics(
            plain if about else evaluated, posterior.gamma
        )
        return Bundle((model.dynamics.statistics(posterior), emitted))

    passes, source = window.passes(model, join := WithinChunk(ends), raw)
    return join.solved(_brief(passes.smooth(source, statistics, COUNT)))


def smooth(
    model: AnyModel, use: OfPosterior, window: Window, ends: Ends, raw: Raw
) -> tuple[Solved, Any]:
    """Beside the messages, use(rows, γ)."""
    gamma = np.zeros((len(raw), model.emission.n_states))
    passes, source = window.unweighted().passes(model, join := WithinChunk(ends), raw)
    found = passes.smooth(source, lambda own: own.segment.unpack(own.gamma, gamma), SMOOTH)
    return join.solved(_brief(found)), use(window.own(raw), window.without_halos(gamma))


def smooth_sum(model: AnyModel, use: OfPosterior, window: Window, ends: Ends, raw: Raw) -> Solved:
    solved, result = smooth(model, use, window, ends, raw)
    solved.result.result = result
    return solved


def best_path(
    model: AnyModel, floor: float, window: Window, ends: Ends, raw: Raw
) -> tuple[Solved, Ints]:
    path = np.zeros(len(raw), np.int64)
    passes, source = window.unweighted().passes(model, join := WithinChunk(ends), raw)
    only_try = {"floors": [floor]} if model.is_chain else {}
    found = passes.best_path(source, path, **only_try)
    return join.solved(found), window.without_halos(path)


# The plain route.


class Forwarded(NamedTuple):
    log_likelihood: float
    impossible: tuple[int, bool] | None  # The first such row, and whether it only cannot end.
    past: Floats  # For the next chunk.


def _lattice(
    model: AnyModel,
    window: Window,
    log_density: Floats,
    past: Floats | None,
    future: Floats | None,
) -> ChunkLattice:
    offsets = window.offsets if model.is_chain else np.arange(window.n_rows + 1)
    weights = np.ones(len(offsets) - 1) if window.weights is None else window.weights
    return ChunkLattice.of(model.dynamics.chain({}), log_density, offsets, weights, past, future)


def forward_in_logs(
    model: AnyModel,
    densities: Callable[[Prepared], Floats] | None,
    window: Window,
    past: Floats | None,
    raw: Raw,
) -> Forwarded:
    """`densities` gives other log-densities than the model's own."""
    rows = window.own(raw)
    log_density = rows.log_density(model.emission) if densities is None else densities(rows)
    lattice = _lattice(model, window, log_density, past, None)
    impossible = None
    if (row := lattice.impossible_row) is not None:
        impossible = row + window.chunk.low - lattice.own.start, lattice.cannot_end
    return Forwarded(lattice.log_likelihood, impossible, lattice.past_for_next)


def smooth_in_logs(
    model: AnyModel,
    use: OfPosterior,
    window: Window,
    past: Floats | None,
    future: Floats | None,
    raw: Raw,
) -> tuple[tuple[Any, Floats], Any]:
    """((the chain's counts, the message for the chunk before), use(rows, γ))."""
    rows = window.own(raw)
    lattice = _lattice(model, window, rows.log_density(model.emission), past, future)
    counts = model.dynamics.exact_statistics(lattice, {})
    return (counts, lattice.future_for_previous), use(rows, lattice.gamma[lattice.own])
