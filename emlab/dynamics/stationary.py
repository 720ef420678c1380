"""A Markov chain that starts from its own stationary distribution."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Floats
from emlab.dynamics.base import Counts, Dynamics
from emlab.dynamics.equilibrium import RARE, Equilibrium, stationary_distribution
from emlab.dynamics.markov import Markov
from emlab.dynamics.scoring import climb
from emlab.parameters.context import Context


class Stationary(Markov):
    """`start` is a function of `transition`, so the first two terms of Q are maximised together."""

    derived = ("start",)

    @classmethod
    def of(cls, transition: Floats) -> Self:
        start = stationary_distribution(transition)
        start.setflags(write=False)
        return cls(start, transition)

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        return self.of(super().with_parameters(blocks, check).transition)

    def untied(self) -> Markov:
        return Markov(self.start, self.transition)

    def constrain(self, relaxed: Dynamics) -> Self:
        return self.of(super().constrain(relaxed).fixed_transition())

    def maximize(self, counts: Counts, context: Context) -> Self:
        if "transition" in context.frozen:
            return self
        starts = context.with_pseudocounts("start", counts.starts, self.start)
        moves = context.with_pseudocounts("transition", counts.transitions, self.transition)
        transition, start = climb(starts, moves, self.transition, int(self.start.argmax()))
        return self.evolve(start=start, transition=transition)

    @cached_property
    def _equilibrium(self) -> Equilibrium:
        return Equilibrium.of(self.transition, int(self.start.argmax()))

    def gradient(self, counts: Counts, context: Context) -> dict[str, Floats]:
        own = super().gradient(counts, context)
        through_start = self._equilibrium.gradient(np.where(self.start > RARE, own["start"], 0.0))
        return own | {"transition": own["transition"] + through_start}

    def derived_changes(self, changes: dict[str, Floats]) -> dict[str, Floats]:
        change = self._equilibrium.change(changes["transition"])
        return {"start": np.where(abs(change) > 1e-12 * self.start, change, 0.0)}
