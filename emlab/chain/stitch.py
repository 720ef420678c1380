"""Solve the blocks of a long sequence side by side, then prove that they join.

A block finds what enters it from each side by running through its halo from a guess. Its
neighbour has computed the same quantity properly, so the two are compared at the cut, and a block
that guessed wrong is solved again with its neighbour's value pinned.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from emlab.chain.blocks import FIRST, LAST, Block
from emlab.compute.arrays import Floats
from emlab.compute.threads import each

Result = TypeVar("Result")


class Solved(NamedTuple, Generic[Result]):
    """A block's result, and its messages at its two edges: from the past and from the future."""

    result: Result
    forward: Any
    backward: Any = None


def stitch(
    blocks: Sequence[Block],
    solve: Callable[[int, Floats | None, Floats | None], Solved[Result]],
    same: Callable[[Floats, Floats], bool],
) -> list[Result]:
    """Each block's result, from solve(index, pinned at its low edge, pinned at its high edge)."""
    if len(blocks) == 1:
        return [solve(0, None, None).result]
    indices = range(len(blocks))
    solved = each(lambda i: solve(i, None, None), indices)

    def from_past(i: int) -> Floats | None:
        return solved[i - 1].forward[LAST] if blocks[i].edges[FIRST] >= 0 else None

    def from_future(i: int) -> Floats | None:
        joined = blocks[i].edges[LAST] >= 0 and solved[i].backward is not None
        return solved[i + 1].backward[FIRST] if joined else None

    def wrong_past(i: int) -> bool:
        return (given := from_past(i)) is not None and not same(solved[i].forward[FIRST], given)

    def wrong_future(i: int) -> bool:
        return (given := from_future(i)) is not None and not same(solved[i].backward[LAST], given)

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
