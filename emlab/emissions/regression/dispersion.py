"""The statistics of a negative binomial regression, and the step on its dispersion α.

With a mean for each row, no fixed set of sums gives Q at every α. But each row's term is smooth in
t = log(α + 1 / the largest count), and changes by no more than a small factor when t changes by
log 2. So the sums are taken at three such nodes, one of them the present α, and a parabola through
them stands for Q's derivatives over one step. The step ends where it says that Q stops rising.
"""

import math
from dataclasses import dataclass

import numpy as np

from emlab.emissions.regression.step import scaled
from emlab.family import NO_WEIGHT, Floats
from emlab.glm import Quadratic
from emlab.parameters.statistics import add_up

_STRIDE = math.log(2)  # The longest step in t.


def nodes_about(dispersions: Floats, shift: float) -> Floats:
    """(3, K, D): the dispersions themselves, a stride above, and one below if there is room."""
    shifted = dispersions + shift
    third = np.where(dispersions >= shift, shifted / 2, shifted * math.sqrt(2))
    return np.array([dispersions, 2 * shifted - shift, third - shift])


@dataclass(slots=True)
class Profile:
    """Q's derivatives at three dispersions for each state and column."""

    shift: float  # t = log(α + shift)
    nodes: Floats  # (3, K, D)
    slopes: Floats  # (3, K, D): ∂Q/∂α
    quadratics: list[Quadratic]  # Q in the coefficients

    def _weights(self, dispersions: Floats) -> Floats:
        """Lagrange's weights (3, K, D), which give the parabola's value at these dispersions."""
        t, nodes = np.log(dispersions + self.shift), np.log(self.nodes + self.shift)
        second, third = nodes[[1, 2, 0]], nodes[[2, 0, 1]]
        return (t - second) * (t - third) / ((nodes - second) * (nodes - third))

    def _slope_in_t(self, dispersions: Floats) -> Floats:
        return (self._weights(dispersions) * self.slopes * (self.nodes + self.shift)).sum(axis=0)

    def slope_at(self, dispersions: Floats) -> Floats:
        """∂Q/∂α, (K, D)."""
        return self._slope_in_t(dispersions) / (dispersions + self.shift)

    def quadratic_at(self, dispersions: Floats) -> Quadratic:
        """Q in the coefficients."""
        return add_up(map(scaled, self.quadratics, self._weights(dispersions)))

    def uphill(self, dispersions: Floats) -> Floats:
        """The nearest dispersions at which Q stops rising, within a stride and not below zero."""
        shifted = dispersions + self.shift
        below, here, above = (self._slope_in_t(shifted * f - self.shift) for f in (0.5, 1.0, 2.0))
        # At u strides uphill, Q rises at the rate |here| + linear u + square u².
        linear, square = (above - below) / 2, np.sign(here) * ((above + below) / 2 - here)
        discriminant = linear**2 - 4 * square * abs(here)
        divisor = np.where(discriminant >= 0, np.sqrt(abs(discriminant)) - linear, 0.0)
        strides = 2 * here / np.maximum(np.maximum(divisor, 2 * abs(here)), NO_WEIGHT)
        return np.maximum(dispersions + shifted * np.expm1(_STRIDE * strides), 0.0)

    def __add__(self, other: "Profile") -> "Profile":
        slopes, quadratics = other.slopes, other.quadratics
        if other.shift != self.shift or not np.array_equal(other.nodes, self.nodes):
            # The other's parabolas hold only near its own nodes.
            near = self.nodes.clip(other.nodes.min(axis=0) / 2, other.nodes.max(axis=0) * 2)
            slopes = np.array([other.slope_at(node) for node in near])
            quadratics = [other.quadratic_at(node) for node in near]
        sums = [a + b for a, b in zip(self.quadratics, quadratics, strict=True)]
        return Profile(self.shift, self.nodes, self.slopes + slopes, sums)

    def __mul__(self, factor: float) -> "Profile":
        quadratics = [quadratic * factor for quadratic in self.quadratics]
        return Profile(self.shift, self.nodes, self.slopes * factor, quadratics)

    __rmul__ = __mul__
