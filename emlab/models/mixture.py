"""The finite mixture."""

from __future__ import annotations  # Or inner functions would evaluate theirs on every call.

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from emlab.chain.independent import most_probable, weighted_total
from emlab.chain.logspace import expectation
from emlab.chain.passes import Loaded
from emlab.compute.arrays import Floats, Ints, log_or_never, scratch
from emlab.compute.bayes import responsibilities
from emlab.compute.threads import each
from emlab.emissions import Emission, Setting
from emlab.emissions.parameters import Kind, checked
from emlab.models.base import SIZED_BY_EMISSION, Expectations, Model, add_up
from emlab.models.observations import Observations


@dataclass(frozen=True, eq=False)
class Mixture(Model):
    """Independent observations, each from component k of `emission` with probability weights[k]."""

    weights: Floats
    emission: Emission
    columns: tuple[str, ...] | None = None

    is_chain = False

    def __post_init__(self) -> None:
        self._check("weights", self._check_emission(), why=SIZED_BY_EMISSION)

    def own_kinds(self) -> dict[str, Kind]:
        return {"weights": Kind.SIMPLEX}

    @property
    def stationary_distribution(self) -> Floats:
        return self.weights

    def permute(self, order: Any) -> Self:
        order = self._checked_order(order)
        return self.evolve(weights=self.weights[order], emission=self.emission.take(order))

    def _log_chain(self) -> tuple[Floats, Floats]:
        return log_or_never(self.weights), np.tile(log_or_never(self.weights), (self.n_states, 1))

    def _posteriors(
        self, data: Observations, use: Callable[[int, Loaded], Any]
    ) -> tuple[float, list[Any]]:
        """The log-likelihood, and what `use` makes of each block, whose densities are by then γ."""
        log_weights = log_or_never(self.weights[None])

        def of_block(index: int) -> tuple[float, Any]:
            loaded = data.load(self.emission, index)
            log_total = scratch("shift", *loaded.weight.shape)
            responsibilities(log_weights, loaded.log_density, loaded.weight, log_total)
            return weighted_total(log_total, loaded.weight), use(index, loaded)

        parts = each(of_block, range(len(data.blocks)))
        return sum((part[0] for part in parts), 0.0), [part[1] for part in parts]

    def _refuse(self, data: Observations) -> NoReturn:
        joint = data.log_density(self.emission) + log_or_never(self.weights)
        impossible = joint.max(axis=1) == -np.inf
        counted = impossible if data.weights is None else impossible & (data.weights > 0)
        raise data.impossible(int(counted.argmax()))

    def score(self, data: Observations) -> float:
        return self._posteriors(data, lambda *_: None)[0]

    def expect(self, data: Observations, about: Emission | None = None) -> Expectations:
        emission = about or self.emission

        def use(_: int, loaded: Loaded) -> tuple[Floats, Any]:
            gamma = loaded.log_density
            return np.add.reduce(gamma, 1), emission.statistics(loaded.features, gamma)

        log_likelihood, parts = self._posteriors(data, use)
        if log_likelihood == -np.inf:
            self._refuse(data)
        visits, statistics = add_up(parts)
        return Expectations(log_likelihood, visits, np.empty((0, len(visits))), statistics)

    def maximize(self, expected: Expectations, emission: Emission, setting: Setting) -> Self:
        weights = setting.probabilities("weights", expected.starts, self.weights)
        return self.evolve(weights=weights, emission=emission)

    def smooth(self, data: Observations) -> Floats:
        gamma = np.empty((len(data), self.n_states))

        def use(index: int, loaded: Loaded) -> None:
            data.blocks[index].unpack(loaded.log_density, gamma)

        if self._posteriors(data, use)[0] == -np.inf:
            self._refuse(data)
        return gamma

    def _best_path(self, data: Observations) -> Ints:
        states, log_weights = np.empty((len(data), 1), np.int64), log_or_never(self.weights)

        def of_block(index: int) -> None:
            loaded = data.load(self.emission, index)
            best = scratch("shift", *loaded.weight.shape)
            most_probable(log_weights, loaded.log_density, best)
            data.blocks[index].unpack(best, states)

        each(of_block, range(len(data.blocks)))
        if states.min(initial=0) < 0:
            self._refuse(data)
        return states[:, 0]

    def filter(self, x: Any, lengths: Any = None) -> Any:
        """The posterior (N, K), since later observations say nothing about a mixture's states."""
        return self.posterior(x, lengths)

    def elbo(self, x: Any, q: Any) -> float:
        """E_q log [P(x, states) / q(states)] for any q (N, K). It is tight at the posterior."""
        data = self.observe(x)
        q = checked("q", q, Kind.SIMPLEX, (len(data), self.n_states))
        joint = data.log_density(self.emission) + log_or_never(self.weights)
        return expectation(q, joint) - expectation(q, log_or_never(q))

    def _states_ahead(self, x: Any, lengths: Any, steps: int) -> Floats:
        self.observe(x, lengths)
        return np.tile(self.weights, (steps, 1))

    def _sample_states(self, offsets: Ints, rng: np.random.Generator) -> Ints:
        cumulative = self.weights.cumsum()
        return cumulative[:-1].searchsorted(rng.random(offsets[-1]) * cumulative[-1], "right")
