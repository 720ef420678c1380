"""What a kind of chain provides. The driver, the search and the diagnostics need nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from emlab.chain.logspace import Lattice, expectation
from emlab.chain.passes import Passes, Posterior
from emlab.chain.plain import Chain, FixedChain
from emlab.compute.arrays import Array, Floats, Ints, log_or_never
from emlab.data import Data
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.parameters.context import Context
from emlab.parameters.factor import Factor
from emlab.parameters.spaces import SIMPLEX
from emlab.parameters.statistics import normalised


@dataclass(slots=True)
class Counts:
    """The expected numbers of first states and of moves: the statistics of a chain."""

    starts: Floats  # (K,): Σγ_1, which without memory is the sum of every γ
    transitions: Floats  # (K, K): Σξ; (0, K) without memory

    @property
    def visits(self) -> Floats:
        """The expected number of observations from each state, (K,)."""
        return self.starts + self.transitions.sum(axis=0)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.starts + other.starts, self.transitions + other.transitions)

    def __mul__(self, factor: float) -> "Counts":
        return Counts(self.starts * factor, self.transitions * factor)


class Dynamics(Factor, ABC):
    """The factor log P(path): a frozen dataclass whose own blocks are rows of probabilities.

    One that reads covariates gets them as `Inputs`, which any other ignores.
    """

    # Whether a state depends on the one before. If not, each row is a sequence by itself.
    has_memory: ClassVar[bool]
    # Blocks that are no parameters, because they follow from the others.
    derived: ClassVar[tuple[str, ...]] = ()
    # Whether `maximize` reaches the maximum of Q. If not, it only never lowers Q.
    is_exact: ClassVar[bool] = True

    @property
    def by_origin(self) -> tuple[str, ...]:
        """Blocks that have a row for each state, which only the visits to that state determine."""
        return ()

    @property
    def designs(self) -> tuple[Any, ...]:
        """The `Design` of each formula whose covariates the chain reads."""
        return ()

    def inputs(self, data: Data) -> Inputs:
        """What the chain reads from these rows."""
        return NO_INPUTS

    @abstractmethod
    def check_states(self, n_states: int) -> None:
        """Check the blocks, for a model with so many states."""

    @abstractmethod
    def as_markov(self) -> tuple[Floats, Floats]:
        """The start (K,) and the transitions (K, K); an error if they depend on covariates."""

    def fixed_transition(self) -> Floats:
        """The transitions alone; an error if they depend on covariates."""
        return self.as_markov()[1]

    def leaving(self) -> Floats:
        """The probability that a step is the last of a visit to each state, (K,)."""
        transition = self.fixed_transition()
        return transition.sum(axis=1, where=~np.eye(len(transition), dtype=bool))

    def chain(self, inputs: Inputs) -> Chain:
        """The probabilities row by row, for the plain route and for predictions."""
        return FixedChain(*self.as_markov())

    @abstractmethod
    def passes(self, inputs: Inputs = NO_INPUTS) -> Passes:
        """The fast recursions of this chain."""

    def statistics(
        self, posterior: Posterior, inputs: Inputs = NO_INPUTS, is_own: bool = True
    ) -> Counts:
        """One segment's share of the E-step. `is_own` says that this chain's pass gave it."""
        return Counts(posterior.starts, posterior.moves)

    def exact_statistics(self, lattice: Lattice, inputs: Inputs) -> Counts:
        """The same from the plain route."""
        return Counts(lattice.expected_starts, lattice.expected_transitions)

    @abstractmethod
    def counts_by_block(self, counts: Counts) -> dict[str, Floats]:
        """For each block, the counts n with which it enters Q as Σ n log p."""

    def maximize(self, counts: Counts, context: Context) -> Self:
        """The M-step: each row of probabilities in proportion to its counts."""
        blocks = self.counts_by_block(counts)
        for name, own in blocks.items():
            blocks[name] = context.probabilities(name, own, getattr(self, name))
        return self.evolve(**blocks)

    def update(self, counts: Counts, context: Context, retake: Callable[[Any], Counts]) -> Self:
        """`maximize`, which may ask `retake` for the statistics about another chain."""
        return self.maximize(counts, context)

    def separated(self, counts: Counts, context: Context) -> dict[str, Array]:
        """Which entries of a block have their optimum at infinity, by perfect separation."""
        return {}

    def at_limits(self, counts: Counts, context: Context) -> dict[str, Array]:
        """Which entries of a block can have no interval."""
        return self.separated(counts, context)

    def gradient(self, counts: Counts, context: Context) -> dict[str, Floats]:
        """The gradient of Q plus the log-prior. In a row, only differences have a meaning."""
        return {
            name: context.probability_gradient(name, own, getattr(self, name))
            for name, own in self.counts_by_block(counts).items()
        }

    def log_prior(self, context: Context) -> float:
        return sum(context.log_dirichlet(name, block) for name, block in self.parameters().items())

    def q(self, counts: Counts) -> float:
        """This factor's term of Q, under the counts of any E-step. It must read no covariates."""
        terms = self.counts_by_block(counts).items()
        return sum(expectation(own, log_or_never(getattr(self, name))) for name, own in terms)

    def derived_changes(self, changes: dict[str, Floats]) -> dict[str, Floats]:
        """The changes in the `derived` blocks that small changes in the others bring about."""
        return {}

    @abstractmethod
    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        """Paths of sequences with these bounds, end to end."""

    @abstractmethod
    def long_run(self) -> Floats:
        """Each state's share of the steps in the long run, (K,); an error if that is not unique."""

    def for_new_data(self, counts: Counts, context: Context, initial: Self | None = None) -> Self:
        """A fitted chain as it should meet new sequences, given the E-step that it ended with.

        The zeros of `initial`, from which the fit began, are structural.
        """
        return self

    def spread_start(self, counts: Counts, context: Context, initial: Self | None) -> Floats:
        """The start that `for_new_data` gives the plain chain that is like this one."""
        began = None if initial is None else initial.relaxed()
        return self.relaxed().for_new_data(counts, context, began).as_markov()[0]

    @abstractmethod
    def permute(self, order: Ints) -> Self:
        """The same chain with new numbers for the states: state i was order[i]."""

    def untied(self) -> "Dynamics":
        """The same probabilities, with no block derived from another."""
        return self

    def to_dict(self) -> dict[str, Any]:
        """The blocks under their names, ready for JSON or TOML."""
        return {name: block.tolist() for name, block in self.parameters().items()}

    # A search runs on a plain chain, and puts ties and covariates back for its finalists.

    def relaxed(self) -> "Dynamics":
        """A chain with free blocks of probabilities that is like this one."""
        return self.untied()

    def constrain(self, relaxed: "Dynamics") -> "Dynamics":
        """A relaxed chain, in the form of this blank one, whose zeros are structural."""
        return relaxed.evolve(**self._with_own_zeros(relaxed))

    def _with_own_zeros(self, relaxed: "Dynamics") -> dict[str, Floats]:
        """Those of its blocks in which this chain rules something out, with that ruled out."""
        own = {name: getattr(self, name) for name in self.own_spaces()}
        theirs = relaxed.parameters()
        return {n: normalised(theirs[n] * (b > 0), b) for n, b in own.items() if not b.all()}

    @abstractmethod
    def from_guess(self, visits: Floats, transitions: Floats, doubt: float) -> "Dynamics":
        """A start for EM, from guessed counts of any number of states, that rules nothing out."""

    def widened(self) -> Self:
        """For a chain fitted to part of the data: the same, with nothing impossible in the rest."""
        blocks = {name: SIMPLEX.widened(getattr(self, name)) for name in self.own_spaces()}
        return self.evolve(**blocks)


SIZED_BY_EMISSION = ", or give the emission's parameters one row for each state"
