"""The normal approximation to the distribution of a fit's estimates, and the delta method."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Array, Floats

INVOLVED = 0.01  # The cosine with a flat direction above which a quantity is not identified.

_ROUNDING = 16  # Units in the last place by which a constant function may differ from itself.


@dataclass(frozen=True)
class Normal:
    """The estimates vary along P `directions`, in which the covariance is root @ root.T."""

    live: Array  # (E,): marks the L entries that a direction may move
    directions: Floats  # (P, L)
    steps: Floats  # (P,): the share of each direction that suits a central difference
    root: Floats  # (P, R)
    flat: Floats  # (P, P − R): an orthonormal basis of the combinations that the data leave open

    def covariance(self) -> Floats:
        """That of the entries, (E, E)."""
        factor, out = self.root.T @ self.directions, np.zeros((len(self.live), len(self.live)))
        out[np.ix_(self.live, self.live)] = factor.T @ factor
        return out

    def change(self, amounts: Floats) -> Floats:
        """What so much (P,) of each direction adds to the entries, (E,)."""
        out = np.zeros(len(self.live))
        out[self.live] = amounts @ self.directions
        return out

    def slopes(self, after: Callable[[Floats], Floats], size: int) -> Floats:
        """The derivatives (P, size) along the directions, of a function of a change (E,)."""
        slopes, change = np.zeros((len(self.steps), size)), np.zeros(len(self.live))
        for row, direction, step in zip(slopes, self.directions, self.steps, strict=True):
            change[self.live] = step * direction
            up, down = after(change), after(-change)
            row[:] = np.where(differs(up, down), (up - down) / (2 * step), 0.0)
        return slopes

    def is_open(self, slopes: Floats) -> Array:
        """Which functions, with these `slopes`, change along a flat combination."""
        along_flat = np.hypot.reduce(self.flat.T @ slopes, axis=0, initial=0.0)
        return along_flat > INVOLVED * np.hypot.reduce(slopes, axis=0, initial=0.0)


def differs(a: Floats, b: Floats, by: Floats | float = 0.0) -> Array:
    """Where two sets of values are further apart than rounding and `by` explain."""
    return (a != b) & ~(abs(a - b) <= by + _ROUNDING * np.spacing(abs(a)))
