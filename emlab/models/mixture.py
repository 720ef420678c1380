"""The finite mixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.chain.logspace import expectation
from emlab.compute.arrays import Floats, Numbers, log_or_never
from emlab.dynamics import Logit, Membership, Memoryless
from emlab.family import Emission
from emlab.models.base import Model
from emlab.parameters.spaces import SIMPLEX


@dataclass(frozen=True, eq=False, init=False)
class Mixture(Model):
    """Independent observations, each from component k of `emission` with probability weights[k].

    A `Logit` in place of the weights makes them depend on covariates.
    """

    dynamics: Memoryless | Membership

    kind = "mixture"

    def __init__(
        self, weights: Numbers | Logit, emission: Emission, columns: Sequence[str] | None = None
    ) -> None:
        kind: Any = Membership if isinstance(weights, Logit) else Memoryless
        super().__init__(kind(weights), emission, columns)  # type: ignore[arg-type]

    @property
    def weights(self) -> Floats:
        """The components' probabilities, (K,), or their `Logit`."""
        return self.dynamics.weights  # type: ignore[return-value]

    def elbo(self, x: Any, q: Any) -> float:
        """E_q log [P(x, states) / q(states)] for any q (N, K). It is tight at the posterior."""
        prepared = self.prepare(x)
        data = prepared.data
        q = SIMPLEX.checked("q", q, (len(data.whole or data), self.n_states))
        q = data.in_sequence_order(q)[slice(None) if data.whole is None else data.kept]
        log_weights = self.chain(prepared).log_start(np.arange(len(prepared)))
        joint = prepared.log_density(self.emission) + log_weights
        weighted = q if prepared.weights is None else q * prepared.weights[:, None]
        return expectation(weighted, joint) - expectation(weighted, log_or_never(q))
