"""A Markov chain whose sequences end by themselves."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.arguments import as_numbers
from emlab.chain.adjusted import AdjustedPasses, ending_passes
from emlab.chain.plain import FixedChain
from emlab.chain.sampling import sample_until_end
from emlab.compute.arrays import Floats, Ints, Numbers
from emlab.compute.cached import cached
from emlab.dynamics.base import SIZED_BY_EMISSION, Counts, Dynamics
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.dynamics.markov import Markov
from emlab.parameters.context import Context
from emlab.parameters.spaces import SIMPLEX, UNIT, Space
from emlab.parameters.statistics import normalised


@dataclass(frozen=True, eq=False)
class Ending(Dynamics):
    """The end is one more place to go, so the block `transition` is (K, K + 1), with it last."""

    start: Floats
    transition: Floats

    has_memory = True
    by_origin = ("transition",)

    @classmethod
    def of(cls, start: Any, transition: Numbers, ends: Numbers, n_states: int) -> Self:
        """From the moves (K, K) and the ends (K,), as users give them."""
        moves = UNIT.checked("transition", transition, (n_states, n_states), SIZED_BY_EMISSION)
        ends = UNIT.checked("ends", ends, (n_states,))
        totals = moves.sum(axis=1) + ends
        if (wrong := ~np.isclose(totals, 1.0, 0.0, 1e-5)).any():
            state = wrong.argmax()
            raise ValueError(
                f"transition[{state}] and ends[{state}] sum to {totals[state]:g}; "
                "a state's moves and its end must together sum to 1"
            )
        return cls(as_numbers("start", start), np.column_stack([moves, ends]))

    @property
    def ends(self) -> Floats:
        return self.transition[:, -1]

    def own_spaces(self) -> dict[str, Space]:
        return {"start": SIMPLEX, "transition": SIMPLEX}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"transition": {1: (*range(len(self.start)), "end")}}

    def check_states(self, n_states: int) -> None:
        self.check_block("start", n_states, why=SIZED_BY_EMISSION)
        self.check_block("transition", n_states, n_states + 1)

    def as_markov(self) -> tuple[Floats, Floats]:
        """Each row of the transitions falls short of one by its end."""
        return self.start, self.transition[:, :-1]

    def chain(self, inputs: Inputs) -> FixedChain:
        return FixedChain(*self.as_markov(), self.ends)

    @cached
    def _passes(self) -> AdjustedPasses:
        return ending_passes(Markov(*self.as_markov()).passes(), self.ends.copy())

    def passes(self, inputs: Inputs = NO_INPUTS) -> Any:
        return self._passes

    def counts_by_block(self, counts: Counts) -> dict[str, Floats]:
        """A visit that no move follows is an end."""
        ends = np.maximum(counts.visits - counts.transitions.sum(axis=1), 0.0) * (self.ends > 0)
        return {"start": counts.starts, "transition": np.column_stack([counts.transitions, ends])}

    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        raise ValueError(
            "this model's sequences end by themselves, so their lengths cannot be set; "
            "use sample_sequences"
        )

    def sample_until_end(
        self, count: int, most: int, rng: np.random.Generator
    ) -> tuple[Ints, Ints]:
        """So many paths end to end, each of at most `most` steps, and their lengths."""
        return sample_until_end(self.start, self.transition, count, most, rng)

    def mean_visits(self) -> Floats:
        """A sequence's expected number of steps in each state; inf if it may never end."""
        start, moves = self.as_markov()
        reached = _reachable(start > 0, moves > 0)
        if not _reachable(self.ends > 0, moves.T > 0)[reached].all():
            return np.where(reached, np.inf, 0.0)
        visits, within = np.zeros(len(start)), moves[np.ix_(reached, reached)]
        visits[reached] = np.linalg.solve(np.eye(len(within)) - within.T, start[reached])
        return visits

    def long_run(self) -> Floats:
        """Each state's share of the steps of many sequences."""
        if np.isinf(visits := self.mean_visits()).any():
            raise ValueError("some sequences of this model never end, so it has no long-run shares")
        return visits / visits.sum()

    def leaving(self) -> Floats:
        return super().leaving() + self.ends

    def for_new_data(self, counts: Counts, context: Context, initial: Self | None = None) -> Self:
        """The start is spread as a plain chain's is, and the ends in the same way.

        Otherwise a new sequence could end only where one that was seen did.
        """
        start = self.spread_start(counts, context, initial)
        if "transition" in context.frozen or "transition" in context.prior:
            return self.evolve(start=start)
        may_end = np.ones(len(start), bool) if initial is None else initial.ends > 0
        least = may_end * min(1.0, counts.starts.sum()) / (counts.visits.sum() + len(start))
        ends = np.maximum(self.ends, least)
        moves = self.relaxed().transition * (1 - ends)[:, None]
        return self.evolve(start=start, transition=np.column_stack([moves, ends]))

    def permute(self, order: Ints) -> Self:
        transition = self.transition[np.ix_(order, np.append(order, len(order)))]
        return self.evolve(start=self.start[order], transition=transition)

    def to_dict(self) -> dict[str, Any]:
        start, moves = self.as_markov()
        return {"start": start.tolist(), "transition": moves.tolist(), "ends": self.ends.tolist()}

    def relaxed(self) -> Markov:
        """The chain given that it goes on. A state that always ends stays where it is."""
        start, moves = self.as_markov()
        return Markov(start, normalised(moves.copy(), np.eye(len(start))))

    def constrain(self, relaxed: Dynamics) -> Self:
        """With the same small chance to end wherever that is allowed, which favours no path."""
        start, moves = self.relaxed().constrain(relaxed).as_markov()
        ends = np.where(self.ends > 0, 1e-3, 0.0)
        transition = np.column_stack([moves * (1 - ends)[:, None], ends])
        return self.evolve(start=start, transition=transition)

    def from_guess(self, visits: Floats, transitions: Floats, doubt: float) -> Dynamics:
        return self.relaxed().from_guess(visits, transitions, doubt)


def _reachable(marked: Any, edges: Any) -> Any:
    """The states that some number of edges lead to from those that are marked, and those too."""
    while not np.array_equal(grown := marked | (marked @ edges), marked):
        marked = grown
    return marked
