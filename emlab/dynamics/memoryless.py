"""States that do not depend on each other: the mixture."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from emlab.chain.passes import IndependentPasses
from emlab.compute.arrays import Floats, Ints, Numbers, log_or_never
from emlab.dynamics.base import SIZED_BY_EMISSION, Counts, Dynamics
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.parameters.spaces import SIMPLEX, Space


@dataclass(frozen=True, eq=False)
class Memoryless(Dynamics):
    """Each row is in state k with probability weights[k]."""

    weights: Floats

    has_memory = False

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, weights: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"weights": SIMPLEX}

    def check_states(self, n_states: int) -> None:
        self.check_block("weights", n_states, why=SIZED_BY_EMISSION)

    def as_markov(self) -> tuple[Floats, Floats]:
        return self.weights, np.tile(self.weights, (len(self.weights), 1))

    def passes(self, inputs: Inputs = NO_INPUTS) -> IndependentPasses:
        return IndependentPasses(log_or_never(self.weights))

    def counts_by_block(self, counts: Counts) -> dict[str, Floats]:
        return {"weights": counts.starts}

    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        cumulative = self.weights.cumsum()
        return cumulative[:-1].searchsorted(rng.random(offsets[-1]) * cumulative[-1], "right")

    def long_run(self) -> Floats:
        return self.weights

    def permute(self, order: Ints) -> Self:
        return self.evolve(weights=self.weights[order])

    def from_guess(self, visits: Floats, transitions: Floats, doubt: float) -> Self:
        return self.evolve(weights=(visits + 1) / (visits + 1).sum())
