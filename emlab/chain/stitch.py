"""Solve the blocks of a long sequence side by side, then prove that they join.

A block finds what enters it from each side by running through its halo from a guess. Its
neighbour has computed the same quantity properly, so the two are compared at the cut, and a block
that guessed wrong is solved again with its neighbour's value pinned.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from emlab.chain.blocks import FIRST, LAST, Block
from emlab.compute.arrays import Floats
from emlab.compute.threads import each

Result = TypeVar("Result")


# A block's messages are four vectors: from the past at its low and high edge, then from the future.
PAST_LOW, PAST_HIGH, FUTURE_LOW, FUTURE_HIGH = range(-4, 0)


def stitch(
    blocks: Sequence[Block],
    n_states: int,
    solve: Callable[[int, int, Floats], Result],
    same: Callable[[Floats, Floats], bool],
    backward: bool = True,
) -> list[Result]:
    """Each block's result, from solve(index, pinned, out).

    `out` (K + 5, K) ends with the messages, and the bits of `pinned` say which of the two that
    enter the block are given there.
    """
    outs = np.zeros((len(blocks), n_states + 5, n_states))
    if len(blocks) == 1:
        return [solve(0, 0, outs[0])]
    indices = range(len(blocks))
    results = each(lambda i: solve(i, 0, outs[i]), indices)
    has_past = [block.begin < block.low for block in blocks]
    has_future = [backward and block.high < block.end for block in blocks]

    def wrong_past(i: int) -> bool:
        return has_past[i] and not same(outs[i, PAST_LOW], outs[i - 1, PAST_HIGH])

    def wrong_future(i: int) -> bool:
        return has_future[i] and not same(outs[i, FUTURE_HIGH], outs[i + 1, FUTURE_LOW])

    def again(chosen: list[int]) -> None:
        for i in chosen:  # What is pinned, and what neighbours take, are different rows.
            outs[i, :PAST_LOW] = 0.0
            outs[i, PAST_LOW] = outs[i - 1, PAST_HIGH]
            outs[i, FUTURE_HIGH] = outs[(i + 1) % len(outs), FUTURE_LOW]
        redone = each(
            lambda i: solve(i, has_past[i] << FIRST | has_future[i] << LAST, outs[i]), chosen
        )
        for i, result in zip(chosen, redone, strict=True):
            results[i] = result

    if wrong := [i for i in indices if wrong_past(i) or wrong_future(i)]:
        # A chain too slow for the halo has usually forgotten its start after a whole block.
        again(wrong)
        # One that never forgets is solved in order: the past first, as it needs no future.
        for order, is_wrong in ((indices, wrong_past), (reversed(indices), wrong_future)):
            for i in order:
                if is_wrong(i):
                    again([i])
    return results
