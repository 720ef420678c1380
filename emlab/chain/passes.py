"""Whole passes over blocks: likelihood, filtering, smoothing and Viterbi."""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emlab.chain import scaled, viterbi
from emlab.chain.blocks import FIRST, LAST, Block
from emlab.chain.independent import weighted_total
from emlab.chain.stitch import Solved, stitch
from emlab.compute.arrays import Array, Floats, Ints, scratch
from emlab.compute.jit import kernel
from emlab.compute.products import GROUP, find_bands


class Loaded(NamedTuple):
    """A block ready for a pass. The pass may overwrite `log_density`."""

    log_density: Floats  # (K, width)
    marks: Array  # (2, width)
    weight: Floats  # (1, width)
    features: Any  # Whatever the caller wants back beside the posterior.


class Smoothed(NamedTuple):
    """One block's share of an E-step."""

    log_likelihood: float
    counts: Floats  # (K + 1, K): Σξ, still to be multiplied by the transitions, and then Σγ_1
    used: Any  # What the caller made of the posterior.
    lost: Ints | None  # Rows whose sequences scaled probabilities cannot hold.


_BUFFERS = ("alpha", "scale", "forward work"), ("beta", "z", "backward work")

Load = Callable[[int], Loaded]
Use = Callable[[Block, Loaded, Floats], Any]


@kernel
def _lay_out(start: Floats, transition: Floats, logs: bool, out: Floats, bands: Ints) -> float:
    """Stack the transposed transitions, the transitions and the start; give the smallest a_ij."""
    size, smallest = len(start), 1.0
    for i in range(size):
        out[2 * size, i] = start[i]
        for j in range(size):
            out[j, i] = out[size + i, j] = transition[i, j]
            smallest = min(smallest, transition[i, j])
    for side in range(2):
        find_bands(out[side * size : (side + 1) * size], bands[side])
    for j in range(size if logs else 0):
        out[2 * size, j] = math.log(start[j])
        for i in range(size):
            out[j, i] = math.log(out[j, i]) if out[j, i] else -math.inf
    return smallest


@kernel
def _same_probabilities(a: Floats, b: Floats) -> bool:
    same = True
    for k in range(len(a)):
        same &= abs(a[k] - b[k]) <= scaled.SETTLED * a[k]
    return same


@kernel
def _same_logs(a: Floats, b: Floats) -> bool:
    same = True
    for k in range(len(a)):
        same &= not abs(a[k] - b[k]) > scaled.SETTLED * (1.0 + min(abs(a[k]), abs(b[k])))
    return same


class Chain:
    """A start vector and a transition matrix, laid out for the kernels; as logs for Viterbi."""

    def __init__(self, start: Floats, transition: Floats, logs: bool = False) -> None:
        size = len(start)
        stack, bands = np.empty((2 * size + 1, size)), np.empty((2, -(-size // GROUP), 2), np.int64)
        self.smallest = _lay_out(start, transition, logs, stack, bands)
        self.start = stack[-1]
        self.sides = (stack[:size], bands[FIRST]), (stack[size:-1], bands[LAST])

    def _sweep(
        self, side: int, block: Block, loaded: Loaded, pinned: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The recursion's vectors, their scales, and its work array."""
        b, marks, _, _ = loaded
        n_states, width = b.shape
        vectors, scales, works = _BUFFERS[side]
        out, scale = scratch(vectors, n_states, width), scratch(scales, 1, width)
        work, (matrix, bands) = scratch(works, n_states, scaled.WORK), self.sides[side]
        pin, vector = (-1, self.start) if pinned is None else (block.edges[side], pinned)
        scaled.sweep(side, self.start, matrix, bands, b, marks, pin, vector, out, scale, work)
        return out, scale, work

    def _forward(
        self, block: Block, loaded: Loaded, pinned: Floats | None
    ) -> tuple[Floats, Floats, Floats, float, float]:
        shift = scratch("shift", 1, block.width)
        scaled.exponentiate(loaded.log_density, shift)
        predicted, scale, work = self._sweep(FIRST, block, loaded, pinned)
        log_likelihood, smallest = scaled.score(scale, shift, loaded.weight)
        return predicted, scale, work, log_likelihood, smallest

    def forward(
        self, blocks: Sequence[Block], load: Load, filtered: Floats | None = None
    ) -> float | None:
        """The log-likelihood, filling `filtered` (N, K) if given; None if it cannot be trusted.

        No beta is below the smallest transition, which bounds z without the backward sweep.
        """
        if self.smallest < scaled.TRUSTED:
            return None

        def solve(index: int, past: Floats | None, _: object) -> Solved[float]:
            block, loaded = blocks[index], load(index)
            predicted, scale, _, log_likelihood, smallest = self._forward(block, loaded, past)
            if filtered is not None:
                joint = np.multiply(loaded.log_density, predicted, out=loaded.log_density)
                block.unpack(np.divide(joint, scale, out=joint), filtered)
            trusted = smallest * self.smallest >= scaled.TRUSTED
            return Solved(log_likelihood if trusted else math.nan, block.at_edges(predicted))

        log_likelihood = sum(stitch(blocks, solve, _same_probabilities), 0.0)
        return None if math.isnan(log_likelihood) else log_likelihood

    def smooth(self, blocks: Sequence[Block], load: Load, use: Use, count: bool) -> list[Smoothed]:
        """Forward-backward. `use` gets each block's weighted γ; `count` asks for Σξ and Σγ_1."""
        n_states = len(self.start)

        def solve(index: int, past: Floats | None, future: Floats | None) -> Solved[Smoothed]:
            block, loaded = blocks[index], load(index)
            b, marks, weight, _ = loaded
            alpha, scale, work, log_likelihood, _ = self._forward(block, loaded, past)
            beta, z, _ = self._sweep(LAST, block, loaded, future)
            edges, lost = (block.at_edges(alpha), block.at_edges(beta)), None
            if not scaled.combine(alpha, b, beta, scale, marks, weight, z):
                lost = block.rows(np.flatnonzero((z == 0) & (weight > 0)))
            counts = np.zeros((n_states + 1, n_states))
            if count:
                scaled.count(work, alpha, b, beta, marks, self.sides[LAST][1], counts)
            return Solved(Smoothed(log_likelihood, counts, use(block, loaded, beta), lost), *edges)

        return stitch(blocks, solve, _same_probabilities)

    def best_path(self, blocks: Sequence[Block], load: Load, path: Ints) -> float:
        """Fill `path` (N,) with Viterbi's, and return log P(O, path); -inf if there is none."""
        score = self._best_path(blocks, load, path, viterbi.FLOOR)
        return score if score > -math.inf else self._best_path(blocks, load, path, -math.inf)

    def _best_path(self, blocks: Sequence[Block], load: Load, path: Ints, floor: float) -> float:
        n_states, (into, bands) = len(self.start), self.sides[FIRST]

        def solve(index: int, past: Floats | None, future: Floats | None) -> Solved[float]:
            block, (log_b, marks, weight, _) = blocks[index], load(index)
            delta, gains = scratch("alpha", n_states, block.width), scratch("scale", 1, block.width)
            psi = scratch("beta", n_states + 1, block.width, np.uint16)
            work = scratch("forward work", n_states, scaled.WORK)
            pin, vector = (-1, self.start) if past is None else (block.edges[FIRST], past)
            viterbi.sweep(
                self.start, into, bands, floor, log_b, marks, pin, vector, delta, psi, gains, work
            )
            low, high = block.low - block.begin, block.high - block.begin
            row, state = (-1, 0) if future is None else (high - 1, int(future[0]))
            window = scratch("shift", 1, block.width, np.int64)[0]
            viterbi.backtrack(delta, psi, row, state, window)
            path[block.low : block.high] = window[low:high]
            states = window[[low - 1, high - 1], None] * 1.0 if len(blocks) > 1 else None
            # A path that meets the imaginary state stays there.
            score = weighted_total(gains, weight) if window[0] < n_states else -math.inf
            return Solved(score, block.at_edges(delta), states)

        return sum(stitch(blocks, solve, _same_logs), 0.0)
