"""What an M-step must respect besides the statistics."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.data.scale import Scale
from emlab.parameters.spaces import SIMPLEX
from emlab.parameters.statistics import normalised


@dataclass(frozen=True, eq=False)
class Context:
    """The data's scale, which sets the floors; the frozen blocks; and the priors, by block.

    A prior on probabilities is an array of pseudocounts. Any other is a pair of arrays, which
    its family explains. `held` has a mask for each block of which only some entries are frozen.
    """

    scale: Scale
    frozen: frozenset[str] = frozenset()
    prior: dict[str, Any] = field(default_factory=dict)
    held: dict[str, Array] = field(default_factory=dict)
    _inner: dict[str, "Context"] = field(default_factory=dict, init=False)

    def inner(
        self, prefix: str, columns: slice = slice(None), without: tuple[float, ...] = ()
    ) -> "Context":
        """The context of a nested emission, whose blocks have this prefix.

        It describes these columns, apart from the values in `without`.
        """
        if prefix not in self._inner:
            cut = len(prefix)
            frozen = frozenset(name[cut:] for name in self.frozen if name.startswith(prefix))
            prior = {name[cut:]: v for name, v in self.prior.items() if name.startswith(prefix)}
            held = {name[cut:]: v for name, v in self.held.items() if name.startswith(prefix)}
            scale = self.scale.of_columns(columns)
            if without:
                rest = scale.without(without)
                scale = rest.at_resolution() if scale.least_deviation.any() else rest
            self._inner[prefix] = Context(scale, frozen, prior, held)
        return self._inner[prefix]

    def keeping_frozen(self, previous: Any, updated: Any) -> Any:
        """An updated factor with its frozen blocks put back.

        This is all that freezing takes where the update of one block does not use another's.
        """
        if not self.frozen:
            return updated
        before, after = previous.parameters(), updated.parameters()
        changed = [n for n in self.frozen if n in before and after[n] is not before[n]]
        return updated.with_parameters({name: before[name] for name in changed}, check=False)

    def probabilities(self, name: str, counts: Floats, current: Floats) -> Floats:
        """The M-step for rows of probabilities. What frozen entries leave, the others share."""
        if name in self.frozen:
            return current
        updated = normalised(self.with_pseudocounts(name, counts, current), current)
        return SIMPLEX.holding(updated, current, self.held[name]) if name in self.held else updated

    def with_pseudocounts(self, name: str, counts: Floats, current: Floats) -> Floats:
        """The counts plus the block's prior, if it has one, which leaves structural zeros alone.

        Only the estimators allow negative pseudocounts, which take a count to zero at most.
        """
        if name not in self.prior:
            return counts
        return np.maximum(counts + self.prior[name] * (current > 0), 0.0)

    def probability_gradient(self, name: str, counts: Floats, current: Floats) -> Floats:
        """The gradient of what `probabilities` maximises, entry by entry."""
        return (counts + self.prior.get(name, 0.0)) / np.maximum(current, 1e-250)

    def with_prior(self, name: str, sums: Floats) -> tuple[Floats, Floats]:
        """The total and the weight in `sums`, plus those of the block's prior if it has one."""
        if name not in self.prior:
            return sums[0], sums[1]
        return sums[0] + self.prior[name][0], sums[1] + self.prior[name][1]

    def log_dirichlet(self, name: str, current: Floats) -> float:
        """The log-prior, up to a constant, that `probabilities` maximises with the likelihood."""
        if name not in self.prior:
            return 0.0
        return float((self.prior[name] * np.log(np.where(current > 0, current, 1.0))).sum())
