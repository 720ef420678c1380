"""A mixture whose weights depend on covariates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emlab.chain.passes import IndependentPasses, Posterior, Smoothed, Source, Use
from emlab.chain.sampling import sample_starts
from emlab.chain.segments import Loaded, Segment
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
        equal = IndependentPasses(np.zeros(self.weights.n_states))
        return _WeightedPasses(equal, partial(self.logs, "weights", inputs))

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


class _Weighted:
    """A source whose log-densities have each row's log-weights added to them."""

    def __init__(self, source: Source, log_weights: Callable[[Segment], Floats]) -> None:
        self.source, self.log_weights = source, log_weights

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    def logs(self, index: int) -> tuple[Loaded, Any]:
        loaded, extra = self.source.logs(index)
        np.add(loaded.b, self.log_weights(self.source.segments[index]), out=loaded.b)
        return loaded, extra


class _WeightedPasses(NamedTuple):
    """The passes of a mixture with equal weights, over a source that has the real ones in it."""

    equal: IndependentPasses
    log_weights: Callable[[Segment], Floats]

    def _weighted(self, source: Source) -> Any:
        return _Weighted(source, self.log_weights)

    def log_likelihood(self, source: Source) -> Smoothed:
        return self.equal.log_likelihood(self._weighted(source))

    def filter(self, source: Source, out: Floats, normalisers: Floats) -> bool:
        return self.equal.filter(self._weighted(source), out, normalisers)

    def smooth(self, source: Source, use: Use, stage: int) -> Smoothed:
        return self.equal.smooth(self._weighted(source), use, stage)

    def best_path(self, source: Source, path: Ints) -> float:
        return self.equal.best_path(self._weighted(source), path)
