"""Intervals from the profile likelihood, for entries so near a bound that it is not quadratic.

The profile at a value is the highest objective with the entry held there. EM finds it, with an
M-step that keeps the entry in place. An interval ends where the profile has fallen by z² / 2.
"""

import math
from functools import cache, cached_property

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.constrained import Held
from emlab.diagnostics.entries import Entries
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.parameters.spaces import POSITIVE

# An error above this many times the distance to the bound is near it. An event that was seen once
# has a ratio of one, and there the interval in the logarithm is still of use.
_NEAR = 1.1
_AT_BOUND = 1e-6  # The share of the distance to a bound that counts as having reached it.
_RELEASED = 1e-3  # How far entries on a boundary are moved in, since EM cannot leave a zero.
_TOL = 1e-4  # Nats.
_MAX_UPDATES = 300


def near_bound(entries: Entries, errors: Floats, ceilings: Floats) -> Array:
    """Which entries need a profile."""
    is_positive = entries.by_space(lambda space, _: space is POSITIVE)
    distance = np.where(is_positive, entries.values, entries.room)
    distance = np.minimum(distance, ceilings - entries.values)
    return errors > _NEAR * distance


class Profiles:
    """Profile intervals of a fit's entries. `n_e_steps` counts what they have cost so far."""

    def __init__(self, problem: ModelProblem, entries: Entries, fixed: Array, z: float) -> None:
        self.problem, self.entries, self.fixed, self.z = problem, entries, fixed, z
        self.n_e_steps = 0

    @cached_property
    def _top(self) -> float:
        return self.problem.e_step(self.entries.model, last=True).objective

    @cached_property
    def _start(self) -> Point:
        return self.problem.e_step(self.entries.inwards(self.fixed, _RELEASED))

    def _fall(self, entry: int, value: float) -> float:
        """How far the profile at this value lies below the maximum."""
        held = Held(self.problem.data, self.problem.context, *self.entries.place(entry), value)
        run = Run(held, held.m_step(self._start), accelerate=True).advance(_MAX_UPDATES, _TOL)
        self.n_e_steps += held.n_e_steps
        return max(self._top - run.point.objective, 0.0)

    def interval(self, entry: int, error: float) -> list[float]:
        """The lower and the upper end for one entry, which has this standard error."""
        from scipy.optimize import brentq  # Most summaries need no profile, and it loads slowly.

        estimate, z = self.entries.values[entry], self.z
        is_probability = self.entries.are_probabilities[entry]
        ceiling = self.entries.ceilings(self.fixed)[entry]
        bound, sign = (ceiling, -1.0) if estimate > ceiling / 2 else (0.0, 1.0)

        # The root of the fall is nearly linear in the root of the distance to the bound.
        at_estimate = math.sqrt(abs(estimate - bound))

        @cache
        def excess(root: float) -> float:
            """Above zero outside the interval."""
            if root == at_estimate:
                return -z
            return math.sqrt(2 * self._fall(entry, bound + sign * root**2)) - z

        def crossing(inside: float, outside: float) -> float:
            return bound + sign * brentq(excess, inside, outside, xtol=1e-300, rtol=5e-4) ** 2

        nearest = at_estimate * math.sqrt(_AT_BOUND)
        near_end = bound if excess(nearest) <= 0 else crossing(at_estimate, nearest)

        farthest = math.sqrt(ceiling * (1 - _AT_BOUND) if is_probability else error / _AT_BOUND)
        inside, outside = at_estimate, min(math.sqrt(at_estimate**2 + z * error), farthest)
        while outside < farthest and excess(outside) <= 0:
            inside, outside = outside, min(1.5 * outside, farthest)
        if excess(outside) > 0:
            return sorted([near_end, crossing(inside, outside)])
        return sorted([near_end, ceiling - bound])
