"""The hidden Markov model."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from emlab.chain.logspace import Lattice
from emlab.chain.passes import Chain, Smoothed, Use
from emlab.chain.sampling import sample_chain
from emlab.chain.scaled import COUNT, OVERLAP, SMOOTH
from emlab.compute.arrays import Array, Floats, Ints, log_or_never
from emlab.emissions import Emission, Setting
from emlab.emissions.parameters import Kind
from emlab.models.base import SIZED_BY_EMISSION, Expectations, Model, add_up
from emlab.models.observations import Observations
from emlab.models.stationary import stationary_distribution


@dataclass(frozen=True, eq=False)
class HMM(Model):
    """λ = (π, A, B): `start` (K,), `transition` (K, K) with a row for each origin, `emission`."""

    start: Floats
    transition: Floats
    emission: Emission
    columns: tuple[str, ...] | None = None

    is_chain = True

    def __post_init__(self) -> None:
        n_states = self._check_emission()
        self._check("start", n_states, why=SIZED_BY_EMISSION)
        self._check("transition", n_states, n_states)

    def own_kinds(self) -> dict[str, Kind]:
        return {"start": Kind.SIMPLEX, "transition": Kind.SIMPLEX}

    @property
    def stationary_distribution(self) -> Floats:
        return stationary_distribution(self.transition)

    def permute(self, order: Any) -> Self:
        order = self._checked_order(order)
        transition, emission = self.transition[np.ix_(order, order)], self.emission.take(order)
        return self.evolve(start=self.start[order], transition=transition, emission=emission)

    def _log_chain(self) -> tuple[Floats, Floats]:
        return log_or_never(self.start), log_or_never(self.transition)

    def _forward(self, data: Observations, filtered: Floats | None = None) -> float | None:
        load = partial(data.load, self.emission)
        return Chain(self.start, self.transition).forward(data.blocks, load, filtered)

    def _smooth(
        self, data: Observations, use: Use, stage: int
    ) -> tuple[list[Smoothed], Array | None]:
        """The blocks' results, and which sequences, if any, must be done in log space instead."""
        load = partial(data.load, self.emission)
        parts = Chain(self.start, self.transition).smooth(data.blocks, load, use, stage)
        if not (rows := [part.lost for part in parts if part.lost is not None]):
            return parts, None
        lost = np.zeros(len(data.offsets) - 1, bool)
        lost[data.offsets.searchsorted(np.concatenate(rows), "right") - 1] = True
        return parts, lost

    def _rescue(self, data: Observations, lost: Array) -> tuple[Observations, Lattice]:
        subset = data.select(lost)
        lattice = self.lattice(subset)
        if lattice.impossible_row is not None:
            raise data.impossible(int(np.flatnonzero(data.rows_of(lost))[lattice.impossible_row]))
        return subset, lattice

    def score(self, data: Observations) -> float:
        if (log_likelihood := self._forward(data)) is not None:
            return log_likelihood
        parts, lost = self._smooth(data, lambda *_: None, OVERLAP)
        if lost is None:
            return sum((part.log_likelihood for part in parts), 0.0)
        return self.score(data.select(~lost)) + self.lattice(data.select(lost)).log_likelihood

    def expect(self, data: Observations, about: Emission | None = None) -> Expectations:
        emission = about or self.emission
        parts, lost = self._smooth(
            data, lambda _, loaded, gamma: emission.statistics(loaded.features, gamma), COUNT
        )
        if lost is None:
            log_likelihood, counts, statistics = add_up([part[:3] for part in parts])
            return Expectations(
                log_likelihood, counts[-1], counts[:-1] * self.transition, statistics
            )
        subset, lattice = self._rescue(data, lost)
        exact = expectations(lattice, subset, emission)
        rest = data.select(~lost)
        return Expectations(*add_up([exact, self.expect(rest, about)])) if len(rest) else exact

    def maximize(self, expected: Expectations, emission: Emission, setting: Setting) -> Self:
        return self.evolve(
            start=setting.probabilities("start", expected.starts, self.start),
            transition=setting.probabilities("transition", expected.transitions, self.transition),
            emission=emission,
        )

    def smooth(self, data: Observations) -> Floats:
        return self.scored_posterior(data)[1]

    def scored_posterior(self, data: Observations) -> tuple[float, Floats]:
        """The log-likelihood and γ of checked data, from one pass."""
        gamma = np.empty((len(data), self.n_states))
        parts, lost = self._smooth(data, lambda block, _, own: block.unpack(own, gamma), SMOOTH)
        if lost is None:
            return sum((part.log_likelihood for part in parts), 0.0), gamma
        lattice = self._rescue(data, lost)[1]
        gamma[data.rows_of(lost)] = lattice.gamma
        return self.score(data.select(~lost)) + lattice.log_likelihood, gamma

    def _best_path(self, data: Observations) -> Ints:
        return self.scored_path(data)[1]

    def scored_path(self, data: Observations) -> tuple[float, Ints]:
        """log P(x, path) and Viterbi's path for checked data, from one pass."""
        path, load = np.empty(len(data), np.int64), partial(data.load, self.emission)
        score = Chain(self.start, self.transition, logs=True).best_path(data.blocks, load, path)
        if score > -np.inf:
            return score, path
        lattice = self.possible_lattice(data)
        return lattice.path_score(lattice.viterbi), lattice.viterbi

    def filtered(self, data: Observations) -> Floats:
        """`filter` of checked, unweighted data."""
        filtered = np.empty((len(data), self.n_states))
        if self._forward(data, filtered) is not None:
            return filtered
        return np.exp(self.possible_lattice(data).log_filtered)

    def filter(self, x: Any, lengths: Any = None) -> Any:
        """Each state's probability at each step, given the observations up to it, (N, K)."""
        data = self.observe(x, lengths)
        return data.table.present(self.filtered(data))

    def forward_backward(self, x: Any) -> Lattice:
        """One sequence's log_alpha, log_beta, gamma, xi, expected_visits, expected_transitions."""
        data = self.observe(x)
        if len(data.offsets) != 2:
            raise ValueError("x holds several sequences; give forward_backward one at a time")
        return self.possible_lattice(data)

    def _states_ahead(self, x: Any, lengths: Any, steps: int) -> Floats:
        data, states = self.observe(x, lengths), np.empty((steps, self.n_states))
        begun = len(data.offsets) > 1 and data.offsets[-1] > data.offsets[-2]
        states[0] = self.filtered(data)[-1] @ self.transition if begun else self.start
        for step in range(1, steps):
            states[step] = states[step - 1] @ self.transition
        return states

    def _sample_states(self, offsets: Ints, rng: np.random.Generator) -> Ints:
        return sample_chain(self.start, self.transition, offsets, rng)


def expectations(lattice: Lattice, data: Observations, emission: Emission) -> Expectations:
    """The E-step as the log-space route gives it."""
    return Expectations(
        lattice.log_likelihood,
        lattice.expected_starts,
        lattice.expected_transitions,
        data.statistics(emission, lattice.gamma),
    )
