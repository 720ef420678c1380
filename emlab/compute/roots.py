"""The positive root of a falling function inside a kernel, by bracketed secant steps in log x.

A kernel that takes a function cannot be cached, so the caller keeps the loop:

    search = begin(guess, least, most)
    while not search.done:
        search = advance(search, f(search.x))

It is quickest where f is about −log(x / root). A root beyond a bound gives that bound.
"""

import math
from typing import NamedTuple

from emlab.compute.jit import inline

_TOLERANCE = 1e-11  # Of the last step, after which the error is far smaller.
_LONGEST = 8.0
_MAX_STEPS = 200


class Search(NamedTuple):
    """The next point to try, or the root when `done`."""

    x: float
    done: bool
    least: float
    most: float
    below: float  # The nearest points seen on each side of the root.
    above: float
    step: float  # In log x, from the point before, where f was `value`.
    value: float
    taken: int


@inline
def begin(guess: float, least: float, most: float) -> Search:
    """A search from the guess, within bounds above zero."""
    return Search(min(max(guess, least), most), False, least, most, 0.0, math.inf, 0.0, 0.0, 0)


@inline
def advance(search: Search, value: float) -> Search:
    """The search after finding that f(search.x) is this value."""
    x = search.x
    below, above = (x, search.above) if value > 0 else (search.below, x)
    size = max(abs(value), 1e-6)
    if search.taken:
        slope = (value - search.value) / search.step
        size = abs(value / slope) if slope < 0 else 4 * abs(search.step)
    new = x * math.exp(math.copysign(min(size, _LONGEST), value)) if abs(value) > 0 else x
    if new != x and not below < new < above:
        new = math.sqrt(below) * math.sqrt(above)
    new = min(max(new, search.least), search.most)
    step = math.log(new / x)
    done = not abs(step) > _TOLERANCE or search.taken == _MAX_STEPS
    return Search(new, done, search.least, search.most, below, above, step, value, search.taken + 1)
