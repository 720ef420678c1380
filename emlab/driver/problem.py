"""What the driver needs of a model and its data.

`Problem` gets it from any object with `e_step` and `m_step`. `ModelProblem` gets it from an HMM or
a mixture, whose factors also know their spaces, priors and floors.
"""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from emlab.compute.arrays import Floats, largest
from emlab.driver.holding import held_chain, held_emission
from emlab.dynamics import Counts, Dynamics
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.parameters.context import Context


class Point(NamedTuple):
    """A model and its E-step."""

    model: Any
    statistics: Any
    log_likelihood: float
    objective: float  # The log-likelihood plus the log-prior.


@dataclass
class Problem:
    """A model with `e_step(x) -> (statistics, log_likelihood)` and `m_step(statistics)`."""

    data: Any
    n_e_steps: int = field(default=0, kw_only=True)

    def e_step(self, model: Any, last: bool = False) -> Point:
        """The E-step. If it is the `last`, no M-step will need its statistics."""
        self.n_e_steps += 1
        statistics, log_likelihood = model.e_step(self.data)
        return Point(model, statistics, float(log_likelihood), float(log_likelihood))

    def m_step(self, point: Point) -> Any:
        """The next model."""
        return point.model.m_step(point.statistics)

    def magnitudes(self, model: Any) -> dict[str, Floats]:
        """For blocks that have units, an amount by which a change in each entry is notable."""
        return {}

    def extrapolated(self, before: Point, plain: Any, blocks: dict[str, Any]) -> Any:
        """The model with these blocks, which lie beyond `plain`, the M-step from `before`."""
        return plain.with_parameters(blocks)

    def result(self, model: Any) -> Any:
        """The model as its user should get it back."""
        return model


@dataclass
class ModelProblem(Problem):
    """An HMM or a mixture."""

    data: Prepared
    context: Context

    def e_step(self, model: Model, last: bool = False) -> Point:
        self.n_e_steps += 1
        expected = None if last else model.expect(self.data)
        log_likelihood = model.score(self.data) if expected is None else expected.log_likelihood
        log_prior = model.log_prior(self.context) if self.context.prior else 0.0
        return Point(model, expected, log_likelihood, log_likelihood + log_prior)

    def m_step(self, point: Point) -> Model:
        model, expected = point.model, point.statistics

        def retake(emission: Emission) -> Any:
            self.n_e_steps += 1
            return model.expect(self.data, emission).emission

        def retake_chain(dynamics: Dynamics) -> Counts:
            self.n_e_steps += 1
            return model.expect(self.data, chain=dynamics).dynamics

        context = self.context
        emission = model.emission.update(expected.emission, context, retake)
        if context.held:
            emission = held_emission(model.emission, emission, expected.emission, context)
        if context.held and model.dynamics.derived:
            dynamics = held_chain(model.dynamics, expected.dynamics, context)
        else:
            dynamics = model.dynamics.update(expected.dynamics, context, retake_chain)
        return model.evolve(dynamics=dynamics, emission=emission)

    def magnitudes(self, model: Model) -> dict[str, Floats]:
        return model.magnitudes()

    def extrapolated(self, before: Point, plain: Model, blocks: dict[str, Any]) -> Model:
        floored = largest(plain.emission.floored(before.statistics.emission, self.context))
        last, inside = plain.parameters(), {}
        for name, space in plain.spaces().items():
            # The path turns a corner at a floor, and extrapolating there only amplifies rounding.
            if (floored and space.has_floor) or not largest(blocks[name] != last[name]):
                continue
            inside[name] = space.inside(blocks[name], last[name])
            if name in self.context.held:
                inside[name] = space.holding(inside[name], last[name], self.context.held[name])
        return plain.with_parameters(inside, check=False)

    def result(self, model: Model) -> Model:
        """A stationary chain comes back as an ordinary one, whose start can be changed."""
        return model.untied()

    def for_new_data(self, point: Point, initial: Model | None = None) -> Model:
        """The `result` of a fit that ended at `point`, with a chain that suits new sequences."""
        dynamics = point.model.dynamics.for_new_data(
            point.statistics.dynamics, self.context, None if initial is None else initial.dynamics
        )
        return self.result(point.model.evolve(dynamics=dynamics))
