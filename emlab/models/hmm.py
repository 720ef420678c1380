"""The hidden Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.arguments import Seed, generator, whole
from emlab.compute.arrays import Array, Floats, Ints, Numbers
from emlab.data.arrays import offsets_of
from emlab.dynamics import Driven, Ending, Logit, Markov
from emlab.family import Emission
from emlab.models.base import MAX_SAMPLE, Model
from emlab.models.covariates import rows_to_come
from emlab.models.forward_backward import ForwardBackward

ENDS_WITH_COVARIATES = (
    "ends cannot go with a formula for the start or the transitions, whose logits have no outcome "
    "for ending; leave one out"
)


@dataclass(frozen=True, eq=False, init=False)
class HMM(Model):
    """λ = (π, A, B): `start` (K,), `transition` (K, K) with a row for each origin, `emission`.

    A `Logit` in place of the start or the transitions makes them depend on covariates.
    With `ends` (K,), sequences end by themselves: each row of `transition`, plus its entry of
    `ends`, sums to one.
    """

    dynamics: Markov | Driven | Ending

    kind = "hmm"

    def __init__(
        self,
        start: Numbers | Logit,
        transition: Numbers | Logit,
        emission: Emission,
        columns: Sequence[str] | None = None,
        *,
        ends: Numbers | None = None,
    ) -> None:
        has_logit = isinstance(start, Logit) or isinstance(transition, Logit)
        dynamics: Any
        if ends is None:
            dynamics = (Driven if has_logit else Markov)(start, transition)  # type: ignore[arg-type]
        elif has_logit:
            raise ValueError(ENDS_WITH_COVARIATES)
        else:
            size = getattr(emission, "n_states", None) or len(np.atleast_1d(ends))
            dynamics = Ending.of(start, transition, ends, size)  # type: ignore[arg-type]
        super().__init__(dynamics, emission, columns)  # type: ignore[arg-type]

    @property
    def start(self) -> Floats:
        """π (K,), or its `Logit`."""
        return self.dynamics.start

    @property
    def transition(self) -> Floats:
        """A (K, K), with a row for each origin, or its `Logit`."""
        return self.dynamics.transition if self.ends is None else self.dynamics.fixed_transition()

    @property
    def ends(self) -> Floats | None:
        """The probability that a sequence ends after a step in each state, (K,); or None."""
        return self.dynamics.ends if isinstance(self.dynamics, Ending) else None

    def sample(self, n: Any, seed: Seed = None, covariates: Any = None) -> tuple[Array, Ints]:
        """(x, states) for one sequence of length n, or for a list of lengths end to end.

        Each call draws afresh, unless a seed is given. A model with formulas needs `covariates`,
        with a row for each row to be drawn. One with `ends` draws one sequence, until it ends or
        has n rows.
        """
        if self.ends is None or np.ndim(n):
            return super().sample(n, seed, covariates)
        rng = generator(seed)
        states, lengths = self._paths_until_end(1, rng, n)
        if covariates is None:
            rows = rows_to_come(offsets_of(lengths), None)
        else:
            rows = rows_to_come(np.array([0, n]), covariates).take(np.arange(len(states)))
        return self.emission.sample_given(states, rng, rows), states

    def sample_sequences(
        self, count: int, seed: Seed = None, max_length: int | None = None
    ) -> tuple[Array, Ints, Ints]:
        """(x, states, lengths) for so many sequences that end by themselves, or at `max_length`."""
        rng = generator(seed)
        states, lengths = self._paths_until_end(count, rng, max_length)
        if any(design.variables for design in self.designs):
            raise ValueError(
                "a regression needs covariates for each row, and these sequences' lengths are not "
                "known beforehand; draw each with sample(n, covariates=...), for its most rows"
            )
        rows = rows_to_come(offsets_of(lengths), None)
        return self.emission.sample_given(states, rng, rows), states, lengths

    def _paths_until_end(
        self, count: int, rng: np.random.Generator, max_length: int | None
    ) -> tuple[Ints, Ints]:
        """The states of so many sequences end to end, and their lengths."""
        if not isinstance(self.dynamics, Ending):
            raise ValueError("this model has no ends, so give its sequences' lengths to sample")
        limit, lags = MAX_SAMPLE // self.emission.n_features, self.emission.lags
        most = limit if max_length is None else whole("max_length", max_length, lags + 1, 10**18)
        mean_length = lags + self.dynamics.mean_visits().sum()
        expected = whole("count", count, 1, limit) * min(mean_length, most)
        if expected >= limit:
            raise ValueError(
                f"these sequences would have about {expected:,.0f} rows or more, and the limit is "
                f"{MAX_SAMPLE:,} numbers; ask for fewer, or give a max_length"
            )
        states, lengths = self.dynamics.sample_until_end(count, most - lags, rng)
        if lags:  # The chain starts after the rows that supply them, which get its first state.
            copies = np.ones(len(states), np.int64)
            copies[offsets_of(lengths)[:-1]] += lags
            states = states.repeat(copies)
        return states, lengths + lags

    def forward_backward(self, x: Any) -> ForwardBackward:
        """One sequence's log_alpha, log_beta, gamma, xi, expected_visits, expected_transitions."""
        prepared = self.prepare(x)
        if prepared.data.n_sequences != 1:
            raise ValueError("x holds several sequences; give forward_backward one at a time")
        return ForwardBackward.of(self, prepared)
