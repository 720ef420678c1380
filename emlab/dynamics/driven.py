"""A Markov chain whose start, transitions or both depend on covariates."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from emlab.chain.operators import Varying
from emlab.chain.passes import ChainPasses, Posterior
from emlab.chain.plain import first_marks
from emlab.chain.sampling import sample_chain
from emlab.chain.segments import Segment
from emlab.compute.arrays import Array, Floats, Ints, log_or_never, scratch
from emlab.compute.cached import cached
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, from_lane_before, load, store
from emlab.data import Data
from emlab.data.spelling import as_options
from emlab.dynamics.base import Counts
from emlab.dynamics.covariates import LogitChain, LogitCounts, WithCovariates
from emlab.dynamics.equilibrium import stationary_distribution
from emlab.dynamics.inputs import NO_INPUTS, Inputs
from emlab.dynamics.logit import Logit
from emlab.dynamics.markov import Markov
from emlab.parameters.context import Context


@dataclass(frozen=True, eq=False)
class Driven(WithCovariates):
    """A sequence's first row governs its start, and row t the move into row t."""

    start: Any
    transition: Any

    has_memory = True

    @property
    def by_origin(self) -> tuple[str, ...]:
        return ("transition.coefficients",) if "transition" in self.logits else ("transition",)

    def inputs(self, data: Data) -> Inputs:
        return {
            name: logit.predictors(data, governed_rows(name, data))
            for name, logit in self.logits.items()
        }

    def fixed_transition(self) -> Floats:
        return self.as_markov()[1] if isinstance(self.transition, Logit) else self.transition

    def long_run(self) -> Floats:
        return stationary_distribution(self.fixed_transition())

    def chain(self, inputs: Inputs) -> LogitChain:
        starts = self.start, inputs.get("start")
        moves = self.transition, inputs.get("transition")
        return LogitChain(self.n_states, starts, moves)

    @property
    def n_states(self) -> int:
        return next(iter(self.logits.values())).n_states

    def passes(self, inputs: Inputs = NO_INPUTS) -> ChainPasses:
        return ChainPasses(self.n_states, partial(_SegmentMoves, self, inputs))  # type: ignore[arg-type]

    def statistics(
        self, posterior: Posterior, inputs: Inputs = NO_INPUTS, is_own: bool = True
    ) -> LogitCounts:
        segment, xi = posterior.segment, posterior.moves
        counts = {"start": posterior.gamma, "transition": xi.reshape(-1, segment.width)}
        logits = {n: self.segment_sums(n, inputs, segment, counts[n], is_own) for n in self.logits}
        return LogitCounts(posterior.starts, np.add.reduce(xi, 2), logits)

    def sample(self, offsets: Ints, rng: np.random.Generator, inputs: Inputs = NO_INPUTS) -> Ints:
        return sample_chain(self.chain(inputs), offsets, rng)

    def relaxed(self) -> Markov:
        return Markov(*self.typical())

    def for_new_data(self, counts: Counts, context: Context, initial: Self | None = None) -> Self:
        """A start that has no covariates is spread as a plain chain's is."""
        if isinstance(self.start, Logit):
            return self
        return self.evolve(start=self.spread_start(counts, context, initial))


def governed_rows(name: str, data: Data) -> Array:
    """A mask of the rows whose covariates the "start" or the "transition" needs."""
    is_first = first_marks(data.offsets)[:-1]
    if name == "start":
        return is_first
    if data.absent is not None and data.absent.any():
        raise ValueError(
            f"the steps just before {data.place(int(data.absent.argmax()))} have no rows, and the "
            "transitions need their covariates; add those rows with the observations missing, "
            f"start a new sequence there, or count one step a row with {as_options(step='row')}"
        )
    return ~is_first


@dataclass(eq=False)
class _SegmentMoves:
    """The operators on one segment, as `Moves` has them. Each is made when it is first read."""

    dynamics: Driven
    inputs: Inputs
    segment: Segment

    @cached
    def backward(self) -> Varying:
        ends = _repeated("ends", np.ones(self.dynamics.n_states), self.segment)
        return Varying(ends, self._block("transition", in_logs=False))

    @cached
    def forward(self) -> Varying:
        return Varying(self._block("start", in_logs=False), self._arriving(self.backward.weights))

    @cached
    def in_logs(self) -> Varying:
        leaving = self._block("transition", in_logs=True)
        return Varying(self._block("start", in_logs=True), self._arriving(leaving))

    def _block(self, name: str, in_logs: bool) -> Floats:
        dynamics = self.dynamics
        if name not in dynamics.logits:
            block = getattr(dynamics, name)
            return _repeated(name, log_or_never(block) if in_logs else block, self.segment)
        if in_logs:
            return dynamics.logs(name, self.inputs, self.segment)
        return dynamics.probabilities(name, self.inputs, self.segment, fill=True)

    def _arriving(self, leaving: Floats) -> Floats:
        arriving = scratch("arriving", *leaving.shape)
        _as_arrivals(self.dynamics.n_states, leaving, arriving)
        return arriving


def _repeated(name: str, block: Floats, segment: Segment) -> Floats:
    """The same probabilities in every column."""
    out = scratch(f"repeated {name}", block.size, segment.width)
    out[:] = block.reshape(-1, 1)
    return out


@kernel
def _as_arrivals(size: int, leaving: Floats, arriving: Floats) -> None:
    """Transpose each matrix, and move it from the column that it leaves to the next step's."""
    last = leaving.shape[1] - LANES
    for i in range(size):
        for j in range(size):
            source, target = size * i + j, size * j + i
            store(arriving, target, 0, from_lane_before(load(leaving, source, last), 1.0 / size))
            for c in range(0, last, LANES):
                store(arriving, target, c + LANES, load(leaving, source, c))
