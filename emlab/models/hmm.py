"""The hidden Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from emlab.compute.arrays import Floats, Numbers
from emlab.dynamics import Driven, Logit, Markov
from emlab.family import Emission
from emlab.models.base import Model
from emlab.models.forward_backward import ForwardBackward


@dataclass(frozen=True, eq=False, init=False)
class HMM(Model):
    """λ = (π, A, B): `start` (K,), `transition` (K, K) with a row for each origin, `emission`.

    A `Logit` in place of the start or the transitions makes them depend on covariates.
    """

    dynamics: Markov | Driven

    kind = "hmm"

    def __init__(
        self,
        start: Numbers | Logit,
        transition: Numbers | Logit,
        emission: Emission,
        columns: Sequence[str] | None = None,
    ) -> None:
        has_logit = isinstance(start, Logit) or isinstance(transition, Logit)
        kind: Any = Driven if has_logit else Markov
        super().__init__(kind(start, transition), emission, columns)  # type: ignore[arg-type]

    @property
    def start(self) -> Floats:
        """π (K,), or its `Logit`."""
        return self.dynamics.start

    @property
    def transition(self) -> Floats:
        """A (K, K), with a row for each origin, or its `Logit`."""
        return self.dynamics.transition

    def forward_backward(self, x: Any) -> ForwardBackward:
        """One sequence's log_alpha, log_beta, gamma, xi, expected_visits, expected_transitions."""
        prepared = self.prepare(x)
        if prepared.data.n_sequences != 1:
            raise ValueError("x holds several sequences; give forward_backward one at a time")
        return ForwardBackward.of(self, prepared)
