"""What a variational backend is given and returns, where EM has a model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.emissions.gaussian import Gaussian
from emlab.models import Model
from emlab.referee.variational import Hyperparameters, Variational, covariance_types_of
from emlab.variational.posterior import CONJUGATES, WHOLE_WISHART, Posterior, factors_of
from emlab.variational.priors import default_prior
from emlab.variational.problem import VariationalProblem


@dataclass(frozen=True, eq=False, kw_only=True)
class Belief(Variational):
    """A posterior with its prior, over the parameters of models like `shape`."""

    shape: Model

    @classmethod
    def near(cls, model: Model, x: np.ndarray, lengths: np.ndarray) -> Self:
        """emlab's default prior for these data, updated once by the states that `model` infers.

        hmmlearn and scikit-learn give even a diagonal Gaussian a whole Wishart distribution. That
        is another prior, with another bound, so all get it wherever those two could take part.
        """
        is_whole = isinstance(model.emission, Gaussian) and not np.isnan(x).any()
        data = model.prepare(x, lengths)
        every_part = [prefix for prefix, _ in factors_of(model)]  # Peers rule no symbol out.
        blocks = default_prior(model, data, every_part, whole_wishart=is_whole)
        prior = cls(blocks, blocks, covariance_types_of(model), is_whole, shape=model)
        first = VariationalProblem.of(data, prior.for_engine).first_posterior(model)
        return prior.with_posterior(first.hyperparameters())

    def with_posterior(self, blocks: Hyperparameters) -> Self:
        """The belief after an update. A weight may have one number for each state."""
        posterior: Hyperparameters = {}
        for name, prior in self.prior.items():
            if isinstance(prior, tuple):
                values, weight = (np.array(each, np.float64) for each in blocks[name])
                weight = weight.reshape(weight.shape + (1,) * (values.ndim - weight.ndim))
                posterior[name] = values, weight
            else:
                posterior[name] = np.array(blocks[name], np.float64)
        return replace(self, posterior=posterior)

    def parameters(self) -> dict[str, np.ndarray]:
        """The posterior as plain arrays, in shapes that do not depend on who computed them."""
        arrays = {}
        for name, block in self.posterior.items():
            if isinstance(block, tuple):
                arrays[name], arrays[f"weight of {name}"] = np.broadcast_arrays(*block)
            else:
                arrays[name] = block
        return arrays

    @cached_property
    def for_engine(self) -> Posterior:
        """The posterior, as emlab's own object."""
        kinds = WHOLE_WISHART if self.always_wishart else CONJUGATES
        return Posterior.of(self.shape, self.posterior, kinds)

    @property
    def centre(self) -> Model:
        """The expected probabilities, rates and means, and the inverse expected precisions."""
        return self.for_engine.model


def by_state(weight: np.ndarray) -> np.ndarray:
    """β or ν of a whole Wishart as other libraries hold it: one number for each state."""
    return weight.reshape(len(weight), -1)[:, 0].copy()


class VariationalBackend(Backend):
    """Its operations take and return a `Belief`. "em" is plain updates, and "fit" a whole fit."""

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        return ["It is given the study's prior, since bounds under two priors cannot be compared."]

    def declines(
        self,
        operation: str,
        model: Any,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        reason = super().declines(operation, model.shape, x, lengths)
        return reason and f"{reason} under variational Bayes"
