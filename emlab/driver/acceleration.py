"""Safeguarded SQUAREM (Varadhan and Roland, 2008): fewer E-steps to the same optimum."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import Point, Problem

_GROWTH = 4.0  # The cap on the step length rises by this if it held back a good leap, else falls.
# Objectives within this share of each other are level. Near an optimum the order in which sums
# were added would otherwise choose the step and the stop, and so the parameters' eighth digit.
_LEVEL = 1e-13

# For each block: its value two updates ago, and its first and second differences since.
Curve = dict[str, tuple[Any, Any, Any]]


def can_accelerate(model: Any) -> bool:
    """Whether the model's parameters can be read and set."""
    return hasattr(model, "parameters") and hasattr(model, "with_parameters")


class Accelerator:
    """Alternates a plain update with one that extrapolates along the last two.

    The extrapolated point is only a place to take an EM step from. That step is kept if it beats
    the plain one before it, so every model returned comes from an M-step, and none is worse than
    the last beyond rounding.
    """

    def __init__(self, problem: Problem, model: Any) -> None:
        if not can_accelerate(model):
            raise ValueError(
                "accelerate needs a model with parameters(), which gives a dict of numbers or "
                "arrays, and with_parameters(dict), which raises ValueError outside their space"
            )
        self.problem = problem
        self.longest = _GROWTH
        self.origin: Point | None = None

    def step(self, point: Point) -> tuple[Point, float]:
        """The next point, and the gain by which to judge convergence."""
        problem, origin = self.problem, self.origin
        plain, rounding = problem.m_step(point), _LEVEL * abs(point.objective)
        if origin is None:
            self.origin, after = point, problem.e_step(plain)
            # Where EM is slow, one plain step gains far less than remains to be gained. So it ends
            # the fit only if it is a thousand times below the tolerance.
            return after, (after.objective - point.objective - rounding) * 1e3
        self.origin = None
        curve = _curve(origin.model, point.model, plain)
        wanted = _step_length(curve, problem.magnitudes(plain))
        length = min(wanted, self.longest)
        if length > 1.01:
            with suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
                leap = problem.e_step(problem.extrapolated(point, plain, _along(curve, length)))
                if math.isfinite(leap.objective):
                    after = problem.e_step(problem.m_step(leap))
                    if after.objective >= point.objective - rounding:
                        if wanted >= self.longest:
                            self.longest *= _GROWTH
                        return after, after.objective - origin.objective
            self.longest = max(length / _GROWTH, 2.0)
        after = problem.e_step(plain)
        return after, after.objective - origin.objective


def _curve(first: Any, second: Any, third: Any) -> Curve:
    """Through three models, of which each is the update of the one before."""
    middle, end, curve = second.parameters(), third.parameters(), {}
    for name, start in first.parameters().items():
        r = middle[name] - start
        curve[name] = start, r, end[name] - middle[name] - r
    return curve


def _step_length(curve: Curve, scales: dict[str, Floats]) -> float:
    """|r| / |v|, with each block in its own units."""
    first = second = 0.0
    for name, (_, r, v) in curve.items():
        if name in scales:
            r, v = r / scales[name], v / scales[name]
        first += np.vdot(r, r)
        second += np.vdot(v, v)
    return math.sqrt(first / second) if second > 0 else 1.0


def _along(curve: Curve, length: float) -> dict[str, Any]:
    """The blocks at this step length. A length of one gives the last plain update."""
    return {name: start + 2 * length * r + length**2 * v for name, (start, r, v) in curve.items()}
