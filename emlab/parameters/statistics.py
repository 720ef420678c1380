"""What an E-step gives an M-step.

Statistics are values. Those of two parts of the data add up with `+`, and `*` scales them by a
number, as if every row had that much more weight. A plain array of sums is such a value. Sums that
are taken about a centre carry that centre, so they can be added whatever model took them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, smallest
from emlab.compute.jit import brief_kernel, inline

NO_WEIGHT = 1e-100  # A state with less has no say in an M-step.


class Bundle(tuple[Any, ...]):
    """Several statistics that add and scale entry by entry."""

    def __add__(self, other: Any) -> "Bundle":
        return Bundle(a + b for a, b in zip(self, other, strict=True))

    def __mul__(self, factor: Any) -> "Bundle":
        return Bundle(part * factor for part in self)

    __rmul__ = __mul__  # A tuple's own would repeat the entries.


@dataclass(slots=True)
class Moments:
    """For each state, the weighted sums of 1, r and r², where r = x − centre.

    A centre near the mean keeps the digits that sums of x² would lose.
    """

    centre: Floats  # (K, D)
    weight: Floats  # (K, D), or (K, 1) if it is the same for all columns
    first: Floats  # (K, D)
    scatter: Floats  # (K, D), or (K, D, D) for the sums of r rᵀ

    def mean(self, fallback: Floats) -> Floats:
        """The weighted mean of x, (K, D); `fallback` where there is no weight."""
        if smallest(self.weight) > NO_WEIGHT:
            return _mean(self.centre, self.weight, self.first)
        means = _mean(self.centre, np.maximum(self.weight, NO_WEIGHT), self.first)
        return np.where(self.weight > NO_WEIGHT, means, fallback)

    def about(self, centre: Floats) -> "Moments":
        """The same sums about another centre."""
        if centre is self.centre:
            return self
        shift = centre - self.centre
        if self.scatter.ndim == 2:
            scatter = _moved(self.scatter, self.weight, self.first, shift, self.first, shift)
        else:
            scatter = self.scatter.copy()
            _move_matrices(self.weight, self.first, shift, scatter)
        return Moments(centre, self.weight, self.first - self.weight * shift, scatter)

    def __add__(self, other: "Moments") -> "Moments":
        other = other.about(self.centre)
        weight, first = self.weight + other.weight, self.first + other.first
        return Moments(self.centre, weight, first, self.scatter + other.scatter)

    def __mul__(self, factor: float) -> "Moments":
        weight, first = self.weight * factor, self.first * factor
        return Moments(self.centre, weight, first, self.scatter * factor)

    __rmul__ = __mul__


# The two formulas of `Moments`. They take arrays or, compiled, single numbers.


def _mean(centre: Any, weight: Any, first: Any) -> Any:
    return centre + first / weight


def _moved(
    scatter: Any, weight: Any, first_i: Any, shift_i: Any, first_j: Any, shift_j: Any
) -> Any:
    """Σ r_i r_j, about a centre that has moved by these shifts."""
    # Each is Σ r about the old centre plus Σ r about the new one.
    both_i, both_j = first_i + (first_i - weight * shift_i), first_j + (first_j - weight * shift_j)
    return scatter - (shift_i * both_j + shift_j * both_i) / 2


mean_of, moved_scatter = inline(_mean), inline(_moved)


@brief_kernel
def _move_matrices(weight: Floats, first: Floats, shift: Floats, out: Floats) -> None:
    """`_moved`, in place, for each entry of the matrices (K, D, D)."""
    for k in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                out[k, i, j] = moved_scatter(
                    out[k, i, j], weight[k, 0], first[k, i], shift[k, i], first[k, j], shift[k, j]
                )


def add_up(parts: Iterable[Any]) -> Any:
    """The sum of statistics, taken in order, so that it is the same on any number of threads."""
    return reduce(add, parts)


def ratio(total: Floats, weight: Floats, fallback: Floats | float) -> Floats:
    """total / weight, or `fallback` where there is no weight to speak of."""
    if smallest(weight) > NO_WEIGHT:
        return total / weight
    return np.where(weight > NO_WEIGHT, total / np.maximum(weight, NO_WEIGHT), fallback)


def normalised(counts: Floats, fallback: Floats) -> Floats:
    """Each row divided by its sum. A row with no counts keeps its value in `fallback`."""
    out = fallback.copy()
    _normalise_rows(counts.ravel(), counts.shape[-1], out.ravel())
    return out


@brief_kernel
def _normalise_rows(counts: Floats, size: int, out: Floats) -> None:
    for begin in range(0, len(counts), size):
        normalise_row(counts[begin : begin + size], out[begin : begin + size])


@inline
def normalise_row(counts: Floats, out: Floats) -> bool:
    """Fill `out` with the counts' shares, if there are any counts to speak of."""
    row_sum = 0.0
    for i in range(len(counts)):
        row_sum += counts[i]
    if row_sum > NO_WEIGHT:
        for i in range(len(counts)):
            out[i] = counts[i] / row_sum
    return row_sum > NO_WEIGHT
