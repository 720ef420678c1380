"""Whole passes over blocks: likelihood, filtering, smoothing and Viterbi."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emlab.chain import scaled, viterbi
from emlab.chain.blocks import FIRST, LAST, Block
from emlab.chain.logspace import log
from emlab.chain.stitch import Edge, Solved, edges, stitch
from emlab.compute.arrays import Array, Floats, Ints, scratch
from emlab.compute.lanes import LANES
from emlab.compute.products import bands_of, inner


class Loaded(NamedTuple):
    """A block ready for a pass. The pass may overwrite `log_density`."""

    log_density: Floats  # (K, width)
    marks: Array  # (2, width)
    weight: Floats  # (1, width)
    features: Any  # Whatever the caller wants back beside the posterior.


class Smoothed(NamedTuple):
    """One block's share of an E-step."""

    log_likelihood: float
    starts: Floats  # (K,)
    transitions: Floats  # (K, K), still to be multiplied by the transition matrix
    used: Any  # What the caller made of the posterior.
    lost: Ints | None  # Rows whose sequences scaled probabilities cannot hold.


Load = Callable[[int], Loaded]
Use = Callable[[Block, Loaded, Floats], Any]


def _same_probabilities(a: Floats, b: Floats) -> bool:
    return bool((abs(a - b) <= scaled.SETTLED * a).all())


def _same_logs(a: Array, b: Array) -> bool:
    return bool(((a <= b + scaled.SETTLED) & (b <= a + scaled.SETTLED)).all())


class Chain:
    """A start vector and a transition matrix, laid out for the kernels."""

    def __init__(self, start: Floats, transition: Floats) -> None:
        self.start, self.transition, self.into = (
            start.copy(),
            transition.copy(),
            transition.T.copy(),
        )
        self.smallest = float(transition.min())
        self.bands = bands_of(self.transition, dense=self.smallest > 0)
        self.bands_into = bands_of(self.into, dense=self.smallest > 0)

    def _sweep(
        self, side: int, block: Block, loaded: Loaded, pinned: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The recursion's vectors, their scales, and the vectors that enter the lanes."""
        n_states, width = loaded.log_density.shape
        if side == FIRST:
            name, row, chain = "alpha", block.low - 1, (self.start, self.into, self.bands_into)
        else:
            name, row = "beta", block.high - 1
            chain = (np.ones(n_states), self.transition, self.bands)
        pin = (-1, self.start) if pinned is None else (block.column(row), pinned)
        out = (
            scratch(name, n_states, width),
            scratch(name + " scale", 1, width),
            scratch(name + " entering", n_states, LANES),
        )
        work = scratch("work", n_states, 3 * LANES)
        scaled.sweep(side, *chain, loaded.log_density, loaded.marks, *pin, *out, work)
        return out

    def _forward(
        self, block: Block, loaded: Loaded, pinned: Floats | None
    ) -> tuple[Floats, Floats, Floats, float, float]:
        shift = scratch("shift", *loaded.weight.shape)
        scaled.exponentiate(loaded.log_density, shift)
        predicted, scale, entering = self._sweep(FIRST, block, loaded, pinned)
        return predicted, scale, entering, *scaled.score(scale, shift, loaded.weight)

    def forward(
        self, blocks: Sequence[Block], load: Load, filtered: Floats | None = None
    ) -> float | None:
        """The log-likelihood, filling `filtered` (N, K) if given; None if it cannot be trusted.

        No beta is below the smallest transition, which bounds z without the backward sweep.
        """
        if self.smallest < scaled.TRUSTED:
            return None

        def solve(index: int, past: Floats | None, _: object) -> Solved[tuple[float, float]]:
            block, loaded = blocks[index], load(index)
            predicted, scale, _, log_likelihood, smallest = self._forward(block, loaded, past)
            if filtered is not None:
                block.unpack(predicted * loaded.log_density / scale, filtered)
            ends = edges(block, lambda row: Edge(predicted[:, block.column(row)].copy(), None))
            return Solved((log_likelihood, smallest), *ends)

        parts = stitch(blocks, solve, _same_probabilities)
        if any(smallest * self.smallest < scaled.TRUSTED for _, smallest in parts):
            return None
        return sum((log_likelihood for log_likelihood, _ in parts), 0.0)

    def smooth(self, blocks: Sequence[Block], load: Load, use: Use, count: bool) -> list[Smoothed]:
        """Forward-backward. `use` gets each block's weighted γ; `count` asks for Σγ_1 and Σξ."""
        n_states = len(self.start)

        def solve(index: int, past: Floats | None, future: Floats | None) -> Solved[Smoothed]:
            block, loaded = blocks[index], load(index)
            b, marks, weight, _ = loaded
            alpha, scale, entering, log_likelihood, _ = self._forward(block, loaded, past)
            beta, z, _ = self._sweep(LAST, block, loaded, future)
            ends = edges(
                block, lambda row: Edge(*(v[:, block.column(row)].copy() for v in (alpha, beta)))
            )
            trusted = scaled.combine(alpha, b, beta, scale, marks, weight, z)
            lost = None if trusted else block.rows(np.flatnonzero(z < scaled.TRUSTED))
            starts, transitions = np.zeros(n_states), np.zeros((n_states, n_states))
            if count:
                scaled.first_states(beta, marks, starts)
                inner(entering, b, LANES, 0, self.bands, transitions)
                inner(alpha, b, b.shape[1] - LANES, LANES, self.bands, transitions)
            used = use(block, loaded, beta)
            return Solved(Smoothed(log_likelihood, starts, transitions, used, lost), *ends)

        return stitch(blocks, solve, _same_probabilities)

    def best_path(self, blocks: Sequence[Block], load: Load, path: Ints) -> bool:
        """Fill `path` (N,) with Viterbi's; False if a sequence is impossible."""
        n_states = len(self.start)
        chain = (log(self.start), log(self.into), self.bands_into)

        def solve(index: int, past: Floats | None, future: Ints | None) -> Solved[bool]:
            block = blocks[index]
            log_b, marks, _, _ = load(index)
            delta, psi = scratch("alpha", *log_b.shape), scratch("beta", *log_b.shape, np.uint16)
            work = scratch("alpha entering", n_states, LANES), scratch("work", n_states, 3 * LANES)
            pin = (-1, self.start) if past is None else (block.column(block.low - 1), past)
            viterbi.sweep(*chain, log_b, marks, *pin, delta, psi, *work)
            through = (-1, 0) if future is None else (block.column(block.high - 1), future[0])
            window = scratch("shift", 1, block.end - block.begin, np.int64)[0]
            possible = viterbi.backtrack(delta, psi, marks, *through, window)
            path[block.low : block.high] = window[
                block.low - block.begin : block.high - block.begin
            ]

            def read(row: int) -> Edge:
                return Edge(delta[:, block.column(row)].copy(), window[[row - block.begin]])

            return Solved(possible, *edges(block, read))

        return all(stitch(blocks, solve, _same_logs))
