"""Variational Bayes as the driver sees it. Models are `Posterior`s, and the objective the ELBO."""

from dataclasses import dataclass
from typing import Any, Self

from emlab.compute.arrays import Floats
from emlab.data.scale import Scale
from emlab.driver.problem import ModelProblem, Point, Problem
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.models.inference import Expectations
from emlab.parameters.context import Context
from emlab.variational.posterior import Posterior
from emlab.variational.priors import columns_of

_NEAR_FLOOR = 1.5  # A deviation within this factor of its floor is not extrapolated.


@dataclass
class VariationalProblem(Problem):
    """The data and the prior. A `Point`'s log-likelihood is the ELBO before KL is taken off."""

    data: Prepared
    prior: Posterior
    context: Context

    @classmethod
    def of(
        cls,
        data: Prepared,
        prior: Posterior,
        least_deviation: Floats | None = None,
        frozen: frozenset[str] = frozenset(),
    ) -> Self:
        """`least_deviation` (D,) limits q to those whose centres are no narrower."""
        scale = Scale(data.counted().values, least_deviation)
        return cls(data, prior, Context(scale, frozen, prior.hyperparameters()))

    @property
    def plain(self) -> ModelProblem:
        """EM under the same prior, whose M-step gives the centre of this one's."""
        return ModelProblem(self.data, self.context)

    def e_step(self, model: Posterior, last: bool = False) -> Point:
        self.n_e_steps += 1
        expected = model.expected().expect(self.data)
        bound = expected.log_likelihood - model.divergence(self.prior)
        return Point(model, expected, expected.log_likelihood, bound)

    def m_step(self, point: Point) -> Posterior:
        posterior, expected, centre = point.model, point.statistics, point.model.model

        def retake(emission: Emission) -> Any:
            self.n_e_steps += 1
            about = posterior.centred_on(centre.evolve(emission=emission)).expected().emission
            return posterior.expected().expect(self.data, about).emission

        emission = centre.emission.update(expected.emission, self.context, retake)
        return self._updated(posterior, emission, expected)

    def first_posterior(self, model: Model) -> Posterior:
        """The M-step from the state probabilities that an ordinary model gives the data."""
        self.n_e_steps += 1
        expected = model.expect(self.data)
        emission = self.prior.model.emission.maximize(expected.emission, self.context)
        return self._updated(self.prior, emission, expected)

    def _updated(self, before: Posterior, emission: Emission, expected: Expectations) -> Posterior:
        """With this emission at its centre, the chain's own update, and the new weights."""
        dynamics = before.model.dynamics.maximize(expected.dynamics, self.context)
        weights, frozen = [], self.context.frozen
        rows = zip(before.parts, self.prior.parts, before.evidence(expected), strict=True)
        for part, prior, seen in rows:
            weights.append(
                {n: part.weights[n] if n in frozen else prior.weights[n] + seen[n] for n in seen}
            )
        return before.centred_on(before.model.evolve(dynamics=dynamics, emission=emission), weights)

    def magnitudes(self, model: Posterior) -> dict[str, Floats]:
        return model.model.magnitudes()

    def extrapolated(self, before: Point, plain: Posterior, blocks: dict[str, Any]) -> Posterior:
        """The centre moves on, and the weights stay. The next M-step brings them in line."""
        centre = self.plain.extrapolated(before, plain.model, blocks)
        # A floor does not lift a variance that is already below it, so one that had leapt
        # under it could stay there. Covariances that come near it keep their plain update.
        least, kept = self.context.scale.least_deviation, {}
        for prefix, part, span in columns_of(centre):
            if least[span].any() and (part.deviations() < _NEAR_FLOOR * least[span]).any():
                kept[prefix + "covariances"] = plain.parameters()[prefix + "covariances"]
        return plain.centred_on(centre.with_parameters(kept, check=False) if kept else centre)

    def result(self, model: Posterior) -> Model:
        return model.model
