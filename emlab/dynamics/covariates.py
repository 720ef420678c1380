"""What chains and mixtures with covariates have in common: blocks that may each be a `Logit`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.chain.plain import Chain, at_each
from emlab.chain.segments import Segment
from emlab.compute.arrays import Array, Floats, Ints, aligned, log_or_never, scratch
from emlab.compute.cached import cached
from emlab.compute.lanes import LANES
from emlab.dynamics.base import SIZED_BY_EMISSION, Counts, Dynamics
from emlab.dynamics.inputs import Inputs, Predictors
from emlab.dynamics.logit import Logit
from emlab.glm import Quadratic, products_of
from emlab.parameters.context import Context
from emlab.parameters.spaces import SIMPLEX, Space

_UNVISITED = 1e-3  # Expected moves below which a state's coefficients are unknown, not separated.


@dataclass(slots=True)
class LogitCounts(Counts):
    """The counts, and the statistics of each logit under its name."""

    logits: dict[str, Quadratic]

    def __add__(self, other: Any) -> "LogitCounts":
        logits = {name: sums + other.logits[name] for name, sums in self.logits.items()}
        return LogitCounts(self.starts + other.starts, self.transitions + other.transitions, logits)

    def __mul__(self, factor: float) -> "LogitCounts":
        logits = {name: sums * factor for name, sums in self.logits.items()}
        return LogitCounts(self.starts * factor, self.transitions * factor, logits)


class WithCovariates(Dynamics):
    """A frozen dataclass, each of whose fields is rows of probabilities or a `Logit`."""

    is_exact = False

    @cached
    def logits(self) -> dict[str, Logit]:
        fields = {name: getattr(self, name) for name in self.__match_args__}
        return {name: block for name, block in fields.items() if isinstance(block, Logit)}

    @property
    def designs(self) -> tuple[Any, ...]:
        return tuple(logit.design for logit in self.logits.values())

    def own_spaces(self) -> dict[str, Space]:
        return {name: SIMPLEX for name in self.__match_args__ if name not in self.logits}

    def factors(self) -> list[tuple[str, Any]]:
        return [(f"{name}.", logit) for name, logit in self.logits.items()]

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        return dict(zip(self.logits, factors, strict=True))

    def check_states(self, n_states: int) -> None:
        for name in self.__match_args__:
            shape = (n_states, n_states) if name == "transition" else (n_states,)
            if name not in self.logits:
                self.check_block(name, *shape, why=SIZED_BY_EMISSION)
            elif (given := self.logits[name].coefficients.shape)[:-1] != shape:
                raise ValueError(
                    f"{name} has coefficients of shape {given}; "
                    f"give them shape {(*shape, given[-1])}{SIZED_BY_EMISSION}"
                )

    def as_markov(self) -> tuple[Floats, Floats]:
        raise ValueError(
            f"this model's {' and '.join(self.logits)} probabilities depend on covariates, so this "
            "has no single value; use transition_at, start_at or long_run_at with their values"
        )

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__match_args__}
        return {n: b.to_dict() if n in self.logits else b.tolist() for n, b in fields.items()}

    def permute(self, order: Ints) -> Self:
        blocks = {name: getattr(self, name) for name in self.own_spaces()}
        return self.evolve(
            **{name: block[np.ix_(*[order] * block.ndim)] for name, block in blocks.items()},
            **{name: logit.permute(order) for name, logit in self.logits.items()},
        )

    # The E-step.

    def probabilities(self, name: str, inputs: Inputs, segment: Segment, fill: bool) -> Floats:
        """A logit's probabilities on a segment, in this thread's scratch memory.

        The statistics of the same segment find them there, with no need to `fill` it again.
        """
        logit, predictors = self.logits[name], inputs[name]
        out = scratch(f"logit of {name}", logit.allowed.size, segment.width)
        return logit.fill(predictors, predictors.columns(segment), out) if fill else out

    def logs(self, name: str, inputs: Inputs, segment: Segment) -> Floats:
        """The logs of those probabilities, which it also fills."""
        predictors, probabilities = inputs[name], self.probabilities(name, inputs, segment, False)
        logs = scratch(f"log of {name}", *probabilities.shape)
        columns = predictors.columns(segment)
        return self.logits[name].fill_with_logs(predictors, columns, probabilities, logs)

    def segment_sums(
        self, name: str, inputs: Inputs, segment: Segment, counts: Floats, is_own: bool
    ) -> Quadratic:
        """A logit's statistics on a segment, from the weighted γ or ξ of each column."""
        predictors = inputs[name]
        probabilities = self.probabilities(name, inputs, segment, fill=not is_own)
        columns, products = predictors.columns(segment), predictors.products(segment)
        return self.logits[name].sums(predictors, columns, products, probabilities, counts)

    def exact_statistics(self, lattice: Lattice, inputs: Inputs) -> LogitCounts:
        logits = {}
        for name, logit in self.logits.items():
            if name == "transition":
                parts = [
                    _row_sums(logit, inputs[name], np.arange(begin, end), moves)
                    for begin, end, moves in lattice.expected_moves()
                ]
                logits[name] = sum(parts[1:], parts[0])
            else:
                rows = lattice.first_rows
                starts = lattice.gamma[rows] * lattice.row_weights[rows, None]
                logits[name] = _row_sums(logit, inputs[name], rows, starts)
        counts = super().exact_statistics(lattice, inputs)
        return LogitCounts(counts.starts, counts.transitions, logits)

    # The M-step.

    def counts_by_block(self, counts: Counts) -> dict[str, Floats]:
        by_name = {"start": counts.starts, "transition": counts.transitions}
        return {name: by_name[name] for name in self.own_spaces()}

    def maximize(self, counts: Any, context: Context) -> Self:
        return self.update(counts, context, None)

    def update(self, counts: Any, context: Context, retake: Callable[[Any], Any] | None) -> Self:
        def stepped(name: str, logit: Logit) -> Logit:
            sums, held = counts.logits[name], context.held.get(_block(name))
            if retake is None:
                return logit.stepped(sums, None, held)
            return logit.stepped(
                sums, lambda other: retake(self.evolve(**{name: other})).logits[name], held
            )

        logits = {name: stepped(name, logit) for name, logit in self._moving(context).items()}
        return super().maximize(counts, context).evolve(**logits)

    def _moving(self, context: Context) -> dict[str, Logit]:
        logits = self.logits.items()
        return {name: logit for name, logit in logits if _block(name) not in context.frozen}

    def gradient(self, counts: Any, context: Context) -> dict[str, Floats]:
        return super().gradient(counts, context) | {
            _block(name): counts.logits[name].gradient_on_terms.reshape(logit.coefficients.shape)
            for name, logit in self.logits.items()
        }

    def separated(self, counts: Any, context: Context) -> dict[str, Array]:
        marks = {}
        for name, logit in self._moving(context).items():
            marks[_block(name)] = logit.separated(
                counts.logits[name], context.held.get(_block(name))
            )
            if name == "transition":
                marks[_block(name)][counts.transitions.sum(axis=1) < _UNVISITED] = False
        return marks

    # The search.

    @abstractmethod
    def relaxed(self) -> Dynamics:
        """The chain with `typical` probabilities in place of each logit."""

    def typical(self) -> list[Floats]:
        """Each field as rows of probabilities."""
        fields = (getattr(self, name) for name in self.__match_args__)
        return [block.typical() if isinstance(block, Logit) else block for block in fields]

    def constrain(self, relaxed: Dynamics) -> Self:
        blocks = relaxed.parameters() | self._with_own_zeros(relaxed)
        logits = {name: logit.constant_at(blocks[name]) for name, logit in self.logits.items()}
        return self.evolve(**blocks | logits)

    def from_guess(self, visits: Floats, transitions: Floats, doubt: float) -> Dynamics:
        return self.relaxed().from_guess(visits, transitions, doubt)


def _block(name: str) -> str:
    return f"{name}.coefficients"


def _row_sums(logit: Logit, predictors: Predictors, rows: Ints, counts: Floats) -> Quadratic:
    """A logit's statistics from the counts (n, ...) of some rows."""

    def as_columns(by_row: Floats) -> Floats:
        columns = np.zeros((by_row[0].size, -(-len(rows) // LANES) * LANES))
        columns[:, : len(rows)] = by_row.reshape(len(rows), -1).T
        return columns

    columns, counts = as_columns(predictors.regressors.rows[rows]), as_columns(counts)
    probabilities = logit.fill(predictors, columns, aligned(*counts.shape))
    return logit.sums(predictors, columns, products_of(columns), probabilities, counts)


@dataclass(frozen=True, eq=False)
class LogitChain(Chain):
    """The probabilities row by row. Each block comes with its predictors, if it is a logit."""

    n_states: int
    starts: tuple[Floats | Logit, Predictors | None]
    moves: tuple[Floats | Logit, Predictors | None]

    def log_start(self, rows: Ints) -> Floats:
        return _logs_at(rows, *self.starts)

    def log_transition(self, rows: Ints) -> Floats:
        logs = _logs_at(rows, *self.moves)
        # A mixture's row has the same probabilities from every origin.
        shape = len(rows), self.n_states, self.n_states
        return logs if logs.ndim == 3 else np.broadcast_to(logs[:, None], shape)


def _logs_at(rows: Ints, block: Floats | Logit, predictors: Any) -> Floats:
    if isinstance(block, Logit):
        return block.log_probabilities(predictors, rows)
    return at_each(rows, log_or_never(block))
