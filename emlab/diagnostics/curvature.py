"""The observed information: the exact gradient that the E-step gives, differenced once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.compute.threads import each
from emlab.diagnostics.differences import numerical_gradient
from emlab.diagnostics.entries import Entries
from emlab.driver.problem import ModelProblem
from emlab.models import Model
from emlab.models.inference import Expectations

# As shares of an entry's scale. Each balances rounding against the truncation of its formula.
_FORWARD_STEP = 6e-8
_CENTRAL_STEP = 1e-5
_FUNCTION_STEP = 1e-4
_FORWARD_ERROR = 1e-7  # The least that a forward difference is off by, as a share of itself.
_ACCURACY = 1e-4  # The most that this may change a variance, likewise.
_WORTH_A_THREAD = 30_000  # Rows times states. In less, an E-step is mostly Python's time.


def gradient_of(
    problem: ModelProblem, model: Model, expected: Expectations | None = None
) -> dict[str, Floats]:
    """The gradient of the objective by block: by Fisher's identity, that of Q at the same model.

    In a row of probabilities only the differences between entries have a meaning.
    """
    expected, context = expected or model.expect(problem.data), problem.context
    of_emission = model.emission.gradient(expected.emission, context)
    if of_emission is None:
        of_emission = numerical_gradient(model, problem.data, context)
    return model.dynamics.gradient(expected.dynamics, context) | of_emission


@dataclass(frozen=True)
class Curvature:
    """The information (P, P) along directions (P, L), which move the `live` entries (E,)."""

    problem: ModelProblem
    entries: Entries
    live: Array

    def forward(self, directions: Floats, gradient: Floats) -> Floats:
        """At one E-step for each direction, given the gradient (L,) at the model itself."""

        def derivative(direction: Floats) -> Floats:
            step = self._step(direction, _FORWARD_STEP)
            return (self._gradient(step * direction) - gradient) / step

        return self._information(derivative, directions)

    def central(self, directions: Floats) -> Floats:
        """At two E-steps for each direction, with a hundred times less error."""

        def derivative(direction: Floats) -> Floats:
            step = self._step(direction, _CENTRAL_STEP)
            up, down = self._gradient(step * direction), self._gradient(-step * direction)
            return (up - down) / (2 * step)

        return self._information(derivative, directions)

    def steps(self, directions: Floats) -> Floats:
        """The share of each direction over which to difference some other smooth function."""
        return np.array([self._step(direction, _FUNCTION_STEP) for direction in directions])

    def _step(self, direction: Floats, share: float) -> float:
        """A step that is a power of two is added exactly, even to a mean with a large offset."""
        scales, values = self.entries.scales[self.live], self.entries.values[self.live]
        at = abs(direction / np.maximum(scales, 1e-300)).argmax()
        size = max(share * abs(direction[at]), 4 * np.spacing(abs(values[at])))
        return float(2.0 ** np.round(np.log2(size)) / abs(direction[at]))

    def _gradient(self, change: Floats) -> Floats:
        whole = np.zeros(len(self.live))
        whole[self.live] = change
        return self.entries.join(gradient_of(self.problem, self.entries.moved(whole)))[self.live]

    def _information(self, derivative: Callable[[Floats], Floats], directions: Floats) -> Floats:
        rows, data = np.empty_like(directions), self.problem.data

        def fill(index: int) -> None:
            rows[index] = derivative(directions[index])

        # Data of several segments keep the threads busy within each E-step.
        if len(data.segments) == 1 and len(data) * self.entries.model.n_states > _WORTH_A_THREAD:
            each(fill, range(len(rows)))
        else:
            for index in range(len(rows)):
                fill(index)
        return -rows @ directions.T


def is_resolved(forward: Floats, least: Floats) -> bool:
    """Whether forward differences gave an information that can be inverted as it is.

    It should be symmetric, so its asymmetry shows its error. Every direction must curve by far
    more than that error, and by more than `least` (P,).
    """
    if not (forward.diagonal() > least).all():
        return False
    unit = 1 / np.sqrt(forward.diagonal())
    scaled = forward * np.outer(unit, unit)
    error = np.linalg.norm(scaled - scaled.T, axis=1).max(initial=_FORWARD_ERROR)
    try:
        np.linalg.cholesky((scaled + scaled.T) / 2 - np.diag(error / _ACCURACY + least * unit**2))
    except np.linalg.LinAlgError:
        return False
    return True
