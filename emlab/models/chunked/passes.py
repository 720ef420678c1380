"""Whole passes over the chunks. Only models, messages and sums pass through here.

As in memory the fast route comes first. If scaled probabilities cannot hold some row, the pass is
made again on the plain route, a chunk after another.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emlab.chain.chunks import BetweenChunks, Solved, chunks_at
from emlab.chain.passes import PATH_FLOORS, Smoothed, add_outcomes
from emlab.chain.segments import Segment
from emlab.chain.stitch import Ends, same_logs, same_probabilities
from emlab.chain.tables import FLOOR
from emlab.compute.arrays import Floats, Ints
from emlab.compute.cached import cached
from emlab.data import Data
from emlab.data.chunks.digest import DigestScale, rows_at, spaced_rows, witnesses
from emlab.data.chunks.store import Job, Output
from emlab.data.scale import Scale
from emlab.data.values import Raw
from emlab.family import Emission
from emlab.models.chunked import window as jobs
from emlab.models.chunked.window import AnyModel, OfPosterior, Reader, Window
from emlab.models.inference import Expectations
from emlab.models.prepared import Prepared
from emlab.parameters.statistics import add_up


class ChunkPasses:
    """The passes of any model of one shape over data that have a store."""

    def __init__(
        self,
        data: Data,
        reader: Reader,
        max_results: int,
        impossible: Callable[[int, bool], ValueError],
    ) -> None:
        assert data.store is not None
        self.store, self.offsets, self.reader = data.store, data.offsets, reader
        self.weights, self.states = data.weights, data.states
        self.max_results, self.impossible = max_results, impossible
        self.bounds = self.store.bounds(reader.emission.n_states)
        self.chunks = chunks_at(self.bounds, self.offsets if reader.has_neighbours else None)

    def window(self, chunk: Segment) -> Window:
        if self.reader.has_neighbours:
            first = int(self.offsets.searchsorted(chunk.low, "right")) - 1
            last = int(self.offsets.searchsorted(chunk.high))
            offsets = self.offsets[first : last + 1] - chunk.low
        else:
            first, last, offsets = chunk.low, chunk.high, np.array([0, chunk.high - chunk.low])
        weights, states = self._beside(slice(first, last), slice(chunk.begin, chunk.end))
        return Window(self.reader, chunk, offsets, weights, states)

    def _beside(self, units: Any, rows: Any) -> tuple[Floats | None, Floats | None]:
        """Any weights of these sequences (a mixture's rows), and any known states of these rows."""
        return (
            None if self.weights is None else self.weights[units],
            None if self.states is None else self.states[rows],
        )

    def _job(self, function: Callable[..., Any], index: int, *messages: Any) -> Job:
        chunk = self.chunks[index]
        return Job(chunk.begin, chunk.end, partial(function, self.window(chunk), *messages))

    def _fast(
        self,
        function: Callable[..., Any],
        output: Output | None = None,
        same: Callable[[Floats, Floats], bool] = same_probabilities,
        backward: bool = True,
    ) -> list[Any]:
        """function(window, ends, rows) on the chunks until they agree. Results come in sums."""

        def run(given: dict[int, Ends]) -> Iterator[Solved]:
            own = {i: self._job(function, i, ends) for i, ends in given.items()}
            return self.store.map(list(own.values())) if output is None else output.map(own)

        cuts = BetweenChunks(self.chunks, self.reader.emission.n_states, run, same, backward)
        return cuts.results(self.max_results if backward else len(self.chunks))

    def score(self, model: AnyModel) -> float:
        """The log-likelihood."""
        if model.is_chain:
            outcomes = self._fast(partial(jobs.forward, model), backward=False)
            log_likelihood, is_exact = add_outcomes(outcomes, FLOOR)
            if is_exact:
                return log_likelihood
        found: Smoothed = add_up(self._fast(partial(jobs.score, model)))
        return self.score_in_logs(model) if found.lost else found.log_likelihood

    def expect(self, model: AnyModel, about: Emission | None, chain: Any) -> Expectations:
        """The E-step. A chain without covariates has the same statistics about any other."""
        found: Smoothed = add_up(self._fast(partial(jobs.expect, model, about)))
        if not found.lost:
            return Expectations(found.log_likelihood, *found.result)
        return self._sum_in_logs(model, partial(_statistics, about or model.emission))

    def posterior_sum(self, model: AnyModel, use: OfPosterior) -> Any:
        """The sum over the chunks of use(rows, γ times the rows' weights)."""
        use = partial(_of_weighted, use)
        found: Smoothed = add_up(self._fast(partial(jobs.smooth_sum, model, use)))
        return self._sum_in_logs(model, use).emission if found.lost else found.result

    def posterior(self, model: AnyModel) -> Any:
        """γ (N, K), as an array of the store's kind."""
        return self._by_row(model, _gamma, (model.n_states,), np.float64)

    def likeliest_states(self, model: AnyModel) -> Any:
        return self._by_row(model, _likeliest, (), np.int64)

    def _by_row(
        self, model: AnyModel, use: OfPosterior, entry: tuple[int, ...], dtype: type
    ) -> Any:
        output = self.store.output(self.bounds, entry, dtype)
        if add_up(self._fast(partial(jobs.smooth, model, use), output)).lost:
            pasts, future = self._possible(model)[1], None
            for i in reversed(range(len(self.chunks))):
                job = self._job_in_logs(model, use, i, pasts[i], future)
                _, future = next(output.map({i: job}))
        return output.result()

    def best_path(self, model: AnyModel) -> Any:
        """Viterbi's path (N,). All chunks must try with the same floor, or they could not agree."""
        output = self.store.output(self.bounds, (), np.int64)
        for floor in PATH_FLOORS:
            scores = self._fast(partial(jobs.best_path, model, floor), output, same_logs)
            if sum(scores) > -math.inf:
                break
        else:
            self._possible(model)  # It raises the error that says where.
        return output.result()

    # The plain route.

    def _forward_in_logs(
        self, model: AnyModel, densities: Callable[[Prepared], Floats] | None = None
    ) -> tuple[float, tuple[int, bool] | None, list[Floats | None]]:
        """The log-likelihood, where the data are impossible, and the past entering each chunk."""
        function = partial(jobs.forward_in_logs, model, densities)
        log_likelihood, past = 0.0, None
        pasts: list[Floats | None] = []
        for i, chunk in enumerate(self.chunks):
            pasts.append(past if chunk.begin < chunk.low else None)
            own, impossible, past = next(self.store.map([self._job(function, i, pasts[i])]))
            if impossible is not None:
                return -math.inf, impossible, pasts
            log_likelihood += own
        return log_likelihood, None, pasts

    def score_in_logs(
        self, model: AnyModel, densities: Callable[[Prepared], Floats] | None = None
    ) -> float:
        """The log-likelihood, if `densities` gave the log-densities (n, K) of any rows."""
        return self._forward_in_logs(model, densities)[0]

    def _possible(self, model: AnyModel) -> tuple[float, list[Floats | None]]:
        log_likelihood, impossible, pasts = self._forward_in_logs(model)
        if impossible is not None:
            raise self.impossible(*impossible)
        return log_likelihood, pasts

    def _job_in_logs(
        self, model: AnyModel, use: OfPosterior, i: int, past: Floats | None, future: Floats | None
    ) -> Job:
        future = future if self.chunks[i].high < self.chunks[i].end else None
        return self._job(partial(jobs.smooth_in_logs, model, use), i, past, future)

    def _sum_in_logs(self, model: AnyModel, use: OfPosterior) -> Expectations:
        """The E-step, with the sum of use(rows, γ) in place of the emission's statistics."""
        log_likelihood, pasts = self._possible(model)

        def parts() -> Iterator[Expectations]:
            future = None
            for i in reversed(range(len(self.chunks))):
                job = self._job_in_logs(model, use, i, pasts[i], future)
                (counts, future), result = next(self.store.map([job]))
                yield Expectations(0.0, counts, result)

        return replace(add_up(parts()), log_likelihood=log_likelihood)

    # The rows themselves.

    def take(self, rows: Ints) -> Prepared:
        """The rows with these ascending numbers, in memory, as `Prepared.take` gives them."""
        sequences = self.offsets.searchsorted(rows, "right") * self.reader.has_neighbours
        begins = (np.diff(rows, prepend=-2) != 1) | (np.diff(sequences, prepend=-1) != 0)
        offsets = np.append(np.flatnonzero(begins), len(rows))
        beside = self._beside(sequences[begins] - 1 if self.reader.has_neighbours else rows, rows)
        taken = self.reader.prepared(rows, offsets, rows_at(self.store, rows), *beside)
        return replace(taken, keep=True)

    @cached
    def witnesses(self) -> Prepared:
        """A few rows that show every column's extremes, gaps and symbols."""
        emission = self.reader.emission
        symbolic = [d for d in range(emission.n_features) if emission.labels_of(d) is not None]
        return self.take(witnesses(self.store, self.reader.values, tuple(symbolic)).numbers)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, because pickling `scale` fills in `witnesses`, which changes the original."""
        return vars(self).copy()

    @cached
    def scale(self) -> Scale:
        """The same as that of all the values."""
        spaced = self.reader.encode(*spaced_rows(self.store)).values
        return DigestScale(self.store.shape[0], spaced, lambda: self.witnesses.values)

    def in_pieces(self, function: Callable[[int, Prepared], Any], size: int = 0) -> Iterator[Any]:
        """function(first row, rows) for each chunk, or each piece of `size` rows, by itself."""
        lows = list(range(0, self.store.shape[0], size)) if size else self.bounds[:-1].tolist()
        highs = [*lows[1:], self.store.shape[0]]
        pieces = [Segment.of(low, low, high, high) for low, high in zip(lows, highs, strict=True)]
        return self.store.map(
            [Job(p.low, p.high, partial(_on_piece, function, self.window(p))) for p in pieces]
        )


def _on_piece(function: Callable[[int, Prepared], Any], window: Window, raw: Raw) -> Any:
    return function(window.chunk.low, window.own(raw))


def _of_weighted(use: OfPosterior, rows: Prepared, gamma: Floats) -> Any:
    return use(rows, gamma if rows.weights is None else gamma * rows.by_row(rows.weights)[:, None])


def _statistics(emission: Emission, rows: Prepared, gamma: Floats) -> Any:
    return rows.statistics(emission, gamma)


def _gamma(rows: Prepared, gamma: Floats) -> Floats:
    return gamma


def _likeliest(rows: Prepared, gamma: Floats) -> Ints:
    return gamma.argmax(axis=1)
