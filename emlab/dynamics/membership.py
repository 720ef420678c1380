"""A mixture whose weights depend on covariates."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emlab.chain.adjusted import weighted_passes
from emlab.chain.passes import Posterior
from emlab.chain.sampling import sample_starts
from emlab.compute.arrays import Floats, Ints
from emlab.data import Data
from emlab.dynamics.covariates import LogitChain, LogitCounts, WithCovariates
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.dynamics.logit import Logit
from emlab.dynamics.memoryless import Memoryless


@dataclass(frozen=True, eq=False)
class Membership(WithCovariates):
    """Each row's own covariates give the probabilities of its component."""

    weights: Logit

    has_memory = False

    def inputs(self, data: Data) -> Inputs:
        return {"weights": self.weights.predictors(data, np.ones(len(data), bool))}

    def long_run(self) -> Floats:
        return self.as_markov()[0]  # It raises the error that says why there is none.

    def chain(self, inputs: Inputs) -> LogitChain:
        weights = self.weights, inputs["weights"]
        return LogitChain(self.weights.n_states, weights, weights)

    def passes(self, inputs: Inputs = NO_INPUTS) -> Any:
        return weighted_passes(self.weights.n_states, partial(self.logs, "weights", inputs))

    def statistics(
        self, posterior: Posterior, inputs: Inputs = NO_INPUTS, is_own: bool = True
    ) -> LogitCounts:
        sums = self.segment_sums("weights", inputs, posterior.segment, posterior.gamma, is_own)
        return LogitCounts(posterior.starts, posterior.moves, {"weights": sums})

    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        rows = np.arange(offsets[-1])
        return sample_starts(self.chain(inputs), rows, rng.random(len(rows)))

    def relaxed(self) -> Memoryless:
        return Memoryless(*self.typical())
