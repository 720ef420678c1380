"""Whole passes over blocks: likelihood, filtering, smoothing and Viterbi."""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emlab.chain import scaled, viterbi
from emlab.chain.blocks import Block
from emlab.chain.stitch import stitch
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
        self.size = size = len(start)
        self.stack = np.empty((2 * size + 1, size))
        self.bands = np.empty((2, -(-size // GROUP), 2), np.int64)
        self.smallest = _lay_out(start, transition, logs, self.stack, self.bands)

    def _arguments(self, block: Block, loaded: Loaded, pinned: int, tables: Floats) -> Any:
        """What both kernels take, between their first argument and `out`."""
        work = scratch("work", 2 * self.size, scaled.WORK)
        return (
            self.stack,
            self.bands,
            *loaded[:3],
            block.low_edge,
            block.high_edge,
            pinned,
            tables,
            work,
        )

    def forward(
        self, blocks: Sequence[Block], load: Load, filtered: Floats | None = None
    ) -> float | None:
        """The log-likelihood, filling `filtered` (N, K) if given; None if it cannot be trusted.

        No beta is below the smallest transition, which bounds z without the backward sweep.
        """
        if self.smallest < scaled.TRUSTED:
            return None
        size = self.size

        def solve(index: int, pinned: int, out: Floats) -> float:
            block, loaded = blocks[index], load(index)
            tables = scratch("tables", 2 * size + 3, block.width)
            arguments = self._arguments(block, loaded, pinned, tables)
            log_likelihood, least_scale = scaled.solve(scaled.FORWARD, *arguments, out)
            if filtered is not None:
                joint = np.multiply(loaded.log_density, tables[size:-3], out=tables[:size])
                block.unpack(np.divide(joint, tables[-3], out=joint), filtered)
            return log_likelihood if least_scale * self.smallest >= scaled.TRUSTED else math.nan

        log_likelihood = sum(stitch(blocks, size, solve, _same_probabilities, False), 0.0)
        return None if math.isnan(log_likelihood) else log_likelihood

    def smooth(self, blocks: Sequence[Block], load: Load, use: Use, stage: int) -> list[Smoothed]:
        """Both sweeps, as far as a stage of `scaled.solve`. `use` gets each block's weighted γ."""
        size = self.size

        def solve(index: int, pinned: int, out: Floats) -> Smoothed:
            block, loaded, lost = blocks[index], load(index), None
            tables = scratch("tables", 2 * size + 3, block.width)
            arguments = self._arguments(block, loaded, pinned, tables)
            log_likelihood, least_z = scaled.solve(stage, *arguments, out)
            if least_z < scaled.TRUSTED:
                lost = block.rows(np.flatnonzero((tables[-2] == 0) & (loaded.weight > 0)))
            return Smoothed(
                log_likelihood, out[: size + 1], use(block, loaded, tables[:size]), lost
            )

        return stitch(blocks, size, solve, _same_probabilities)

    def best_path(self, blocks: Sequence[Block], load: Load, path: Ints) -> float:
        """Fill `path` (N,) with Viterbi's, and return log P(O, path); -inf if there is none."""
        size = self.size

        def solve(floor: float, index: int, pinned: int, out: Floats) -> float:
            block, loaded = blocks[index], load(index)
            begin, low, high, _, width, _, _ = block
            arguments = self._arguments(block, loaded, pinned, scratch("tables", size + 1, width))
            psi = scratch("psi", size + 1, width, np.uint16)
            window = scratch("shift", 1, width, np.int64)[0]
            score = viterbi.solve(floor, *arguments, out, psi, window)
            path[low:high] = window[low - begin : high - begin]
            return score

        for floor in (viterbi.FLOOR, -math.inf):
            score = sum(stitch(blocks, size, partial(solve, floor), _same_logs), 0.0)
            if score > -math.inf:
                break
        return score
