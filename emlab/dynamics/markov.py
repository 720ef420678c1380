"""A Markov chain with a free start."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from emlab.chain.operators import Moves, fixed_moves, moves_on
from emlab.chain.passes import ChainPasses
from emlab.chain.sampling import sample_chain
from emlab.compute.arrays import Floats, Ints, Numbers
from emlab.compute.cached import cached
from emlab.compute.jit import brief_kernel
from emlab.dynamics.base import SIZED_BY_EMISSION, Counts, Dynamics
from emlab.dynamics.equilibrium import stationary_distribution
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.parameters.context import Context
from emlab.parameters.spaces import SIMPLEX, Space
from emlab.parameters.statistics import normalise_row, normalised

_LEAST_DOUBT = 0.2  # In sequences: for a start that the chain was never seen to come back to.


@dataclass(frozen=True, eq=False)
class Markov(Dynamics):
    """`start` (K,), and `transition` (K, K) with a row for each origin."""

    start: Floats
    transition: Floats

    has_memory = True
    by_origin = ("transition",)

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, start: Numbers, transition: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"start": SIMPLEX, "transition": SIMPLEX}

    def check_states(self, n_states: int) -> None:
        self.check_block("start", n_states, why=SIZED_BY_EMISSION)
        self.check_block("transition", n_states, n_states)

    def as_markov(self) -> tuple[Floats, Floats]:
        return self.start, self.transition

    @cached
    def _passes(self) -> ChainPasses:
        return _passes_of(fixed_moves(self.start, self.transition))

    def passes(self, inputs: Inputs = NO_INPUTS) -> ChainPasses:
        return self._passes

    def counts_by_block(self, counts: Counts) -> dict[str, Floats]:
        return {"start": counts.starts, "transition": counts.transitions}

    def maximize(self, counts: Counts, context: Context) -> Self:
        """Where nothing intervenes, one kernel gives the blocks and the next pass's operators."""
        size = len(self.start)
        if {*context.frozen, *context.prior, *context.held}.isdisjoint(("start", "transition")):
            out = np.empty((2 * size + 1, size))
            if _estimate(counts.starts, counts.transitions, out):
                new = self.evolve(start=out[-1], transition=out[:size])
                new.__dict__["_passes"] = _passes_of(moves_on(out[-1], out[:size], out[size:-1]))
                return new
        return super().maximize(counts, context)

    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        return sample_chain(self.chain(inputs), offsets, rng)

    def long_run(self) -> Floats:
        return stationary_distribution(self.transition)

    def for_new_data(self, counts: Counts, context: Context, initial: Self | None = None) -> Self:
        """One sequence's worth of the start is spread over the states, by their shares of the rows.

        The likelihood is highest if every sequence starts where those that were seen did, which
        after one sequence rules out all states but one. Many sequences keep their estimate. The
        shares are those of the data, because a chain with a change point spends its long run in
        the last state alone.
        """
        if "start" in context.frozen or "start" in self.derived:
            return self
        # A state that is never entered again can only be seen as a start, so it likely is one.
        entries = counts.transitions.sum(axis=0) - counts.transitions.diagonal()
        doubt = min(max(self.start @ entries, _LEAST_DOUBT), 1.0)
        # A prior on the start has spread it already, in the way that its user wants.
        pseudocounts = np.sum(context.prior["start"]) if "start" in context.prior else 0.0
        spread = min(max(doubt - pseudocounts, 0.0) / max(counts.starts.sum(), 1.0), 1.0)
        visits = counts.visits if initial is None else counts.visits * (initial.start > 0)
        return self.evolve(start=(1 - spread) * self.start + spread * visits / visits.sum())

    def permute(self, order: Ints) -> Self:
        transition = self.transition[np.ix_(order, order)]
        return self.evolve(start=self.start[order], transition=transition)

    def from_guess(self, visits: Floats, transitions: Floats, doubt: float) -> "Markov":
        spare = 3 * doubt * transitions.sum(axis=1, keepdims=True) + 1
        counts = transitions + spare / len(visits)
        shares = (visits + 1) / (visits + 1).sum()
        return self.evolve(start=shares, transition=normalised(counts, counts))

    def widened(self) -> Self:
        """The sequences of an excerpt do not start where the real ones do."""
        return super().widened().evolve(start=np.full(len(self.start), 1 / len(self.start)))


def _passes_of(moves: Moves) -> ChainPasses:
    return ChainPasses(len(moves.forward.start), lambda segment: moves, lambda: moves.is_sparse)


@brief_kernel
def _estimate(starts: Floats, transitions: Floats, out: Floats) -> bool:
    """Stack the transitions, their transpose and the start in `out`, unless a row has no counts."""
    size = len(starts)
    for i in range(size):
        if not normalise_row(transitions[i], out[i]):
            return False
    for first in range(0, size, 8):  # Eight rows at a time, to fill a cache line of the transpose.
        for j in range(size):
            for i in range(first, min(first + 8, size)):
                out[size + j, i] = out[i, j]
    return normalise_row(starts, out[-1])
