"""Operators: the moves of a chain, in the form in which the recursions apply them.

An operator takes a vector over the states one step on. The recursions use it only through
`start_of`, `push`, `best`, `origins` and `pairs`, whose versions are chosen by its class when a
kernel is compiled. So each recursion is written once, for all of these:

    Dense     a matrix, less the zeros outside a band
    Edges     a list of the moves that are allowed
    Varying   a matrix for each step

The backward recursion is the forward one with the operator reversed. All vectors have eight lanes
and lie in columns, as segments.py describes.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from emlab.chain.tables import FLOOR, NEGLIGIBLE
from emlab.compute.arrays import Array, Floats, Ints, log_or_never, smallest
from emlab.compute.cached import cached
from emlab.compute.jit import by_type
from emlab.compute.lanes import (
    LANES,
    Vector,
    gather,
    lanes_in,
    load,
    maximum,
    splat,
    store,
    total,
    where,
)
from emlab.compute.products import GROUP, NARROW, band_of, bands_of, full_bands, inner, multiply

EDGES_FROM = 16  # States. With fewer, a kernel for `Edges` does not repay its compilation.
_FEW_TO_CHOOSE = 5  # States. Among so few, to choose an entry is faster than to look it up.
_EDGE_COST = 2.5  # The time for one move in a list, over that for one entry of a matrix.


class Dense(NamedTuple):
    """weights[j, i] is the probability of the move from state i to state j."""

    start: Floats  # (K,)
    weights: Floats  # (K, K)
    bands: Ints  # As in compute/products.py.

    def expected_moves(self, pairs: Floats) -> Floats:
        """Σξ (K, K), a row for each origin, from a backward operator's Σξ for each weight."""
        return pairs


class Edges(NamedTuple):
    """The moves into state j are those numbered bounds[j] to bounds[j + 1]."""

    start: Floats  # (K,)
    weights: Floats  # (moves,)
    origins: Ints  # (moves,), ascending for each j
    bounds: Ints  # (K + 1,)

    def expected_moves(self, pairs: Floats) -> Floats:
        size = len(self.start)
        moves = np.zeros((size, size))
        moves[np.repeat(np.arange(size), np.diff(self.bounds)), self.origins] = pairs
        return moves


class Varying(NamedTuple):
    """weights[K j + i, c] is the probability of arriving in state j at column c from state i."""

    start: Floats  # (K, width): for a sequence that begins at that column
    weights: Floats  # (K K, width)

    def expected_moves(self, pairs: Floats) -> Floats:
        """Each step's own ξ (K, K, width), at the column that the move leaves."""
        size = len(self.start)
        return pairs.reshape(size, size, -1)


Operator = Dense | Edges | Varying


@dataclass(eq=False)
class Moves:
    """A chain's operators on one segment."""

    forward: Operator
    backward: Operator  # Its start is β at the end of a sequence.

    @cached
    def in_logs(self) -> Operator:
        """The forward operator as `best` takes it."""
        start, weights = log_or_never(self.forward.start), log_or_never(self.forward.weights)
        return type(self.forward)(start, weights, *self.forward[2:])

    @cached
    def is_sparse(self) -> bool:
        """For fixed moves: whether a quarter or more are ruled out, or as good as that."""
        weights, least = self.forward.weights, FLOOR / NEGLIGIBLE
        possible = weights.size if smallest(weights) >= least else np.sum(weights >= least)
        return bool(4 * possible <= 3 * len(self.forward.start) ** 2)


def fixed_moves(start: Floats, transition: Floats) -> Moves:
    """The cheaper operators for a transition matrix that is the same at every step."""
    return moves_on(start.copy(), transition.copy(), transition.T.copy())


def moves_on(start: Floats, transition: Floats, transposed: Floats) -> Moves:
    """`fixed_moves` on these very arrays, which must be contiguous and writable."""
    size = len(start)
    if size <= NARROW:
        whole = full_bands(size, size)
        return Moves(Dense(start, transposed, whole), Dense(_ones(size), transition, whole))
    bands, in_bands = bands_of(transposed)
    if size >= EDGES_FROM and _EDGE_COST * np.count_nonzero(transition) < in_bands:
        return Moves(_edges(start, transposed), _edges(_ones(size), transition))
    backward = Dense(_ones(size), transition, bands_of(transition)[0])
    return Moves(Dense(start, transposed, bands), backward)


_ones = cache(np.ones)


def _edges(start: Floats, matrix: Floats) -> Edges:
    targets, origins = matrix.nonzero()
    bounds = targets.searchsorted(np.arange(len(start) + 1))
    return Edges(start, matrix[targets, origins], origins.copy(), bounds)


# start_of(operator, k, c): the probability that a sequence at column c starts in state k.


def _start_fixed(operator: Dense | Edges, k: int, c: int) -> Vector:
    return splat(operator.start[k])


def _start_varying(operator: Varying, k: int, c: int) -> Vector:
    return load(operator.start, k, c)


start_of = by_type({Dense: _start_fixed, Edges: _start_fixed, Varying: _start_varying})


# push(operator, c, before, after): after[j] = Σ_i a_ij before[i], for the step into column c.
# `before` and `after` are (K, 8).


def _push_dense(operator: Dense, c: int, before: Floats, after: Floats) -> None:
    multiply(operator.weights, operator.bands, before, 0, after, 0)


def _push_edges(operator: Edges, c: int, before: Floats, after: Floats) -> None:
    for j in range(len(after)):
        sums = splat(0.0)
        for e in range(np.uint64(operator.bounds[j]), np.uint64(operator.bounds[j + 1])):
            sums += operator.weights[e] * load(before, operator.origins[e], 0)
        store(after, j, 0, sums)


def _push_varying(operator: Varying, c: int, before: Floats, after: Floats) -> None:
    size = len(after)
    for j in range(size):
        sums = splat(0.0)
        for i in range(size):
            sums += load(operator.weights, size * j + i, c) * load(before, i, 0)
        store(after, j, 0, sums)


push = by_type({Dense: _push_dense, Edges: _push_edges, Varying: _push_varying})


# best(operator, c, before, after, floor): after[j] = max_i (log a_ij + before[i]), or `floor` if
# that is more.


def _best_dense(operator: Dense, c: int, before: Floats, after: Floats, floor: float) -> None:
    size, weights = len(after), operator.weights
    for group in range((size + GROUP - 1) // GROUP):  # Four states share each load of `before`.
        j0, last = GROUP * group, size - 1
        j1, j2, j3 = min(j0 + 1, last), min(j0 + 2, last), min(j0 + 3, last)
        low, high = band_of(operator.bands, group, size)
        top0 = top1 = top2 = top3 = splat(floor)
        for i in range(np.uint64(low), np.uint64(high)):
            delta = load(before, i, 0)
            top0 = maximum(delta + weights[j0, i], top0)
            top1 = maximum(delta + weights[j1, i], top1)
            top2 = maximum(delta + weights[j2, i], top2)
            top3 = maximum(delta + weights[j3, i], top3)
        store(after, j0, 0, top0)
        store(after, j1, 0, top1)
        store(after, j2, 0, top2)
        store(after, j3, 0, top3)


def _best_edges(operator: Edges, c: int, before: Floats, after: Floats, floor: float) -> None:
    for j in range(len(after)):
        top = splat(floor)
        for e in range(np.uint64(operator.bounds[j]), np.uint64(operator.bounds[j + 1])):
            top = maximum(load(before, operator.origins[e], 0) + operator.weights[e], top)
        store(after, j, 0, top)


def _best_varying(operator: Varying, c: int, before: Floats, after: Floats, floor: float) -> None:
    size = len(after)
    for j in range(size):
        top = splat(floor)
        for i in range(size):
            top = maximum(load(before, i, 0) + load(operator.weights, size * j + i, c), top)
        store(after, j, 0, top)


best = by_type({Dense: _best_dense, Edges: _best_edges, Varying: _best_varying})


# origins(operator, c, targets, delta, at, size, floor): in each lane, the first i at which `best`
# found its maximum for the state j in `targets`, or K = size if nothing beat `floor`. What `best`
# had as `before` is at column `at` of `delta`.


class Targets(NamedTuple):
    """A state in each lane, in two forms."""

    vector: Vector
    indices: Array  # (8,)


def _origins_dense(
    operator: Dense, c: int, targets: Targets, delta: Floats, at: int, size: int, floor: float
) -> Vector:
    top, found = splat(floor), splat(size)
    for i in range(size):
        if size > _FEW_TO_CHOOSE:
            weight = gather(operator.weights.T, i, targets.indices, 0)
        else:
            weight = splat(operator.weights[0, i])
            for j in range(1, size):
                weight = where(targets.vector == j, operator.weights[j, i], weight)
        score = load(delta, i, at) + weight
        top, found = maximum(score, top), where(score > top, i, found)
    return found


def _origins_edges(
    operator: Edges, c: int, targets: Targets, delta: Floats, at: int, size: int, floor: float
) -> Vector:
    found = splat(size)
    for lane in range(LANES):
        top, origin, j = floor, size, targets.indices[lane]
        for e in range(operator.bounds[j], operator.bounds[j + 1]):
            score = delta[operator.origins[e], at + lane] + operator.weights[e]
            if score > top:
                top, origin = score, operator.origins[e]
        found = where(lanes_in(1 << lane), origin, found)
    return found


def _origins_varying(
    operator: Varying, c: int, targets: Targets, delta: Floats, at: int, size: int, floor: float
) -> Vector:
    top, found = splat(floor), splat(size)
    for i in range(size):
        weight = load(operator.weights, i, c)
        for j in range(1, size):
            weight = where(targets.vector == j, load(operator.weights, size * j + i, c), weight)
        score = load(delta, i, at) + weight
        top, found = maximum(score, top), where(score > top, i, found)
    return found


origins = by_type({Dense: _origins_dense, Edges: _origins_edges, Varying: _origins_varying})


# pairs(operator, alpha, at, arrival, count, out), for a backward operator: for each move from i to
# j, add alpha[i, at + c] arrival[j, c] over c < count to `out`, which is laid out like `weights`.


def _pairs_dense(
    operator: Dense, alpha: Floats, at: int, arrival: Floats, count: int, out: Floats
) -> None:
    inner(alpha, arrival, count, at, operator.bands, out)


def _pairs_edges(
    operator: Edges, alpha: Floats, at: int, arrival: Floats, count: int, out: Floats
) -> None:
    for i in range(len(alpha)):
        for e in range(operator.bounds[i], operator.bounds[i + 1]):
            sums = splat(0.0)
            for c in range(0, count, LANES):
                sums += load(alpha, i, at + c) * load(arrival, operator.origins[e], c)
            out[e] += total(sums)


def _pairs_varying(
    operator: Varying, alpha: Floats, at: int, arrival: Floats, count: int, out: Floats
) -> None:
    size = len(alpha)
    for i in range(size):
        for j in range(size):
            for c in range(0, count, LANES):
                store(out, size * i + j, at + c, load(alpha, i, at + c) * load(arrival, j, c))


pairs = by_type({Dense: _pairs_dense, Edges: _pairs_edges, Varying: _pairs_varying})
