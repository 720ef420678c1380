"""Solve the blocks of a long sequence side by side, then prove that they join.

A block finds what enters it from each side by running through its halo from a guess. Its
neighbour has computed the same quantity properly, so the two are compared at the cut, and a block
that guessed wrong is solved again with its neighbour's value pinned.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from emlab.chain.blocks import Block
from emlab.compute.arrays import Array
from emlab.compute.threads import each

Result = TypeVar("Result")


class Edge(NamedTuple):
    """What a block makes of the last row before a cut, from the past and from the future."""

    forward: Array
    backward: Array | None


class Solved(NamedTuple, Generic[Result]):
    """A block's result, and its view of the cuts that fall inside a sequence."""

    result: Result
    low: Edge | None
    high: Edge | None


Solver = Callable[[int, Array | None, Array | None], Solved[Result]]


def edges(block: Block, read: Callable[[int], Edge]) -> tuple[Edge | None, Edge | None]:
    """The block's low and high edge, given a function of the row."""
    return (
        read(block.low - 1) if block.begin < block.low else None,
        read(block.high - 1) if block.high < block.end else None,
    )


def stitch(
    blocks: Sequence[Block], solve: Solver[Result], same: Callable[[Array, Array], bool]
) -> list[Result]:
    """Each block's result, from solve(index, pinned at its low edge, pinned at its high edge)."""
    indices = range(len(blocks))
    solved = each(lambda i: solve(i, None, None), indices)

    def from_past(i: int) -> Array | None:
        edge = solved[i - 1].high if i else None
        return edge and edge.forward

    def from_future(i: int) -> Array | None:
        edge = solved[i + 1].low if i + 1 < len(solved) else None
        return edge and edge.backward

    def wrong_past(i: int) -> bool:
        own, given = solved[i].low, from_past(i)
        return own is not None and given is not None and not same(own.forward, given)

    def wrong_future(i: int) -> bool:
        own, given = solved[i].high, from_future(i)
        if own is None or own.backward is None or given is None:
            return False
        return not same(own.backward, given)

    def again(i: int) -> Solved[Result]:
        return solve(i, from_past(i), from_future(i))

    if wrong := [i for i in indices if wrong_past(i) or wrong_future(i)]:
        # A chain too slow for the halo has usually forgotten its start after a whole block.
        for i, better in zip(wrong, each(again, wrong), strict=True):
            solved[i] = better
        # One that never forgets is solved in order: the past first, as it needs no future.
        for order, is_wrong in ((indices, wrong_past), (reversed(indices), wrong_future)):
            for i in order:
                if is_wrong(i):
                    solved[i] = again(i)
    return [block.result for block in solved]
