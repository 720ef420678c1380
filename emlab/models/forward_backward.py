"""The textbook's quantities for one sequence, as `HMM.forward_backward` gives them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from emlab.chain.logspace import Lattice, row_max
from emlab.chain.plain import Chain
from emlab.compute.arrays import Floats, log_or_never
from emlab.compute.jit import kernel
from emlab.models.inference import Inference
from emlab.models.prepared import Prepared

# The fast route's floors change only very small probabilities, but in logs those count too. If no
# transition is below this and no normaliser above its inverse, no α or β is small enough to change.
_WELL_MIXED = 1e-30


@dataclass(frozen=True, eq=False)
class ForwardBackward:
    """γ, and the rest when it is first read. All come from the fast route where that is exact."""

    model: Inference = field(repr=False)
    data: Prepared = field(repr=False)
    log_likelihood: float
    gamma: Floats  # (T, K): γ_t(i) = P(i_t = i | O)

    @classmethod
    def of(cls, model: Inference, data: Prepared) -> Self:
        """It keeps a copy of the values, since the caller's array may change before all is read."""
        own = replace(data, encoded=data.encoded._replace(values=data.values.copy()))
        own = own.without("weights")
        return cls(model, own, *model.scored_posterior(own))

    @cached_property
    def expected_visits(self) -> Floats:
        """The sum of γ_t over all steps, (K,)."""
        return np.einsum("tk->k", self.gamma)

    @cached_property
    def expected_transitions(self) -> Floats:
        """The sum of ξ_t over all steps, (K, K), without building ξ."""
        if not len(self.data):
            return np.zeros(self._square)
        return self.model.expect(self.data).dynamics.transitions

    @cached_property
    def xi(self) -> Floats:
        """ξ_t(i, j) = P(i_t = i, i_(t+1) = j | O), (T - 1, K, K)."""
        if self._filter is None:
            return self._lattice.xi
        xi = np.empty((len(self.gamma) - 1, *self._square))
        for stretch in self._chain.stretches(len(self.gamma)):
            _pair_up(*stretch, self._filter[0], self._revision, xi)
        return xi

    @cached_property
    def log_alpha(self) -> Floats:
        """log α, (T, K)."""
        if not self._is_well_mixed:
            return self._lattice.log_alpha
        before = np.append(0.0, self._log_scales[:-1].cumsum())
        return log_or_never(self._predicted) + self._log_density + before[:, None]

    @cached_property
    def log_beta(self) -> Floats:
        """log β, (T, K)."""
        if not self._is_well_mixed:
            return self._lattice.log_beta
        log_beta = np.zeros(self.gamma.shape)
        after = self._log_scales[:0:-1].cumsum()[::-1]
        log_beta[:-1] = np.log(self._chain.step_back(self._revision)[:-1]) + after[:, None]
        return log_beta

    @property
    def _chain(self) -> Chain:
        return self.model.chain(self.data)

    @property
    def _square(self) -> tuple[int, int]:
        return self.gamma.shape[1], self.gamma.shape[1]

    @property
    def _is_well_mixed(self) -> bool:
        stretches = self._chain.stretches(len(self.gamma))
        if any(a.min() < _WELL_MIXED for _, _, a in stretches) or self._filter is None:
            return False
        return bool(self._filter[1].max() < 1 / _WELL_MIXED)

    @cached_property
    def _lattice(self) -> Lattice:
        return self.model.lattice(self.data)

    @cached_property
    def _filter(self) -> tuple[Floats, Floats] | None:
        is_plain = len(self.data) and self._chain.ends is None
        return self.model.fast_filter(self.data) if is_plain else None

    @cached_property
    def _log_density(self) -> Floats:
        return self.data.log_density(self.model.emission)

    @cached_property
    def _log_scales(self) -> Floats:
        """log P(o_t | the data before), (T,)."""
        assert self._filter is not None
        return row_max(self._log_density) - np.log(self._filter[1][:, 0])

    @cached_property
    def _predicted(self) -> Floats:
        """P(i_t | the data before), (T, K)."""
        assert self._filter is not None
        return self.model.one_step_on(self.data, self._filter[0])

    @cached_property
    def _revision(self) -> Floats:
        """γ over the prediction. ξ is the filter, times a, times this."""
        predicted = self._predicted
        return np.divide(
            self.gamma, predicted, out=np.zeros(predicted.shape), where=predicted > 1e-300
        )


@kernel
def _pair_up(
    begin: int, end: int, matrices: Floats, filtered: Floats, revision: Floats, xi: Floats
) -> None:
    for t in range(max(begin, 1), end):
        transition = matrices[min(t - begin, len(matrices) - 1)]
        for i in range(len(transition)):
            for j in range(len(transition)):
                xi[t - 1, i, j] = filtered[t - 1, i] * transition[i, j] * revision[t, j]
