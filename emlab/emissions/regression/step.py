"""The step on a regression's coefficients, with their prior, as `glm` needs it to be posed.

A quadratic has a group for each state, or for each state and column if the columns do not bear on
each other. Only the columns of one state can then be stepped by different shares.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.glm import Quadratic, newton_step, unbounded


class Ridge(NamedTuple):
    """Independent normal priors, each (K, D, P). A precision of zero is no prior."""

    centre: Floats
    precision: Floats

    def log_density(self, coefficients: Floats) -> float:
        """Up to a constant."""
        return -0.5 * float((self.precision * (coefficients - self.centre) ** 2).sum())

    def added_to(self, quadratic: Quadratic) -> Quadratic:
        """The quadratic of Q plus the log-prior."""
        centre, basis = quadratic.centre, quadratic.basis
        precision = self.precision.reshape(centre.shape)
        gradient = (precision * (self.centre.reshape(centre.shape) - centre)) @ basis.inverse
        inverse = np.kron(np.eye(centre.shape[1]), basis.inverse)
        curvature = inverse.T @ (precision.reshape(len(centre), -1, 1) * inverse)
        return quadratic + Quadratic(centre, basis, gradient, curvature)


def scaled(quadratic: Quadratic, factors: Floats) -> Quadratic:
    """With each group's part of Q multiplied by its factor, from (K, D)."""
    factors = factors.reshape(-1, 1, 1)
    gradient, curvature = factors * quadratic.gradient, factors * quadratic.curvature
    return Quadratic(quadratic.centre, quadratic.basis, gradient, curvature)


class Constraints(NamedTuple):
    """On coefficients of this shape (K, D, P), as `newton_step` takes them."""

    shape: tuple[int, ...]
    fixed: Array | None
    shared: Array | None


def step(
    quadratic: Quadratic,
    constraints: Constraints,
    retake: Callable[[Floats], Quadratic] | None = None,
    is_exact: bool = False,
) -> Floats:
    """`newton_step`, as coefficients (K, D, P)."""
    systems = _systems(quadratic, constraints)
    if len(systems) == 1:
        return newton_step(*systems[0], retake, is_exact).reshape(constraints.shape)
    return np.hstack([newton_step(*system, None, is_exact) for system in systems])


def runaways(quadratic: Quadratic, constraints: Constraints) -> Array:
    """`unbounded`, as a mask (K, D, P)."""
    marks = [unbounded(*system) for system in _systems(quadratic, constraints)]
    return np.hstack(marks).reshape(constraints.shape)


def _systems(
    quadratic: Quadratic, constraints: Constraints
) -> list[tuple[Quadratic, Array | None, Array | None]]:
    """One for all groups; or one for each column, if only some groups are to share a term."""
    (n_states, size, _), fixed, shared = constraints
    if fixed is not None:
        fixed = fixed.reshape(quadratic.centre.shape)
    if shared is None or len(quadratic.centre) == n_states:
        return [(quadratic, fixed, shared)]
    systems: list[tuple[Quadratic, Array | None, Array | None]] = []
    for d in range(size):
        own = slice(d, None, size)
        gradient, curvature = quadratic.gradient[own], quadratic.curvature[own]
        column = Quadratic(quadratic.centre[own], quadratic.basis, gradient, curvature)
        systems.append((column, None if fixed is None else fixed[own], shared))
    return systems
