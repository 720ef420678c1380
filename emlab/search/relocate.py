"""Leaving a local optimum: take away a state that is little missed, and add the best new one."""

from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.search import candidates, groups, regroup
from emlab.search.estimate import improved
from emlab.search.spikes import fewest_rows, penalised_objective
from emlab.search.starts import Starter

_MOVES = 12  # From one leader. Those that succeed are nearly always among the first.
_REMOVALS = 7
_CANDIDATES = 192
_REMEMBERED = 12  # The best candidates of one move compete again in the next.
_WEAR = 0.7  # Nats by which a removal looks worse each time that it has been tried.
_MARGIN = 25.0  # Nats by which a move can beat its estimate, once the other states adapt.
_ALIKE = 0.9  # The cosine of two states' posteriors from which they are the same state.


@dataclass
class _Removal:
    """The leader less one state."""

    point: Point
    value: float  # Its penalised objective, less the wear.
    tried: Floats  # (N, any): the posteriors of the leader's states, and of those added so far.
    gain: float | None = None  # That of the last state to be added.


class Relocator:
    """Makes the moves from each leader in the order of their estimated gain, and none twice."""

    def __init__(self, starter: Starter, spare: ModelProblem) -> None:
        self.starter, self.spare = starter, spare
        self._objective = self._value = -np.inf  # The leader's, without and with the penalty.
        self._removals: list[_Removal] = []
        self._moves = 0
        self._gain = 0.0  # The last move's, which stands in for that of an untried removal.
        self._remembered = np.empty((len(starter.data), 0))

    def forget_leader(self) -> None:
        """Begin afresh, even if the next leader is the same. Only the best candidates are kept."""
        self._objective = -np.inf

    def is_promising(self, leader: Point) -> bool:
        """Whether a move may still beat the leader. None can where every state is needed."""
        if self._is_new(leader):
            return True
        best = max(map(self._estimate, self._removals))
        return self._moves < _MOVES and best > self._value - _MARGIN

    def next_start(self, leader: Point) -> Model:
        """The best move that has not been tried."""
        if self._is_new(leader):
            self._objective, self._value = leader.objective, penalised_objective(self.spare, leader)
            self._removals, self._moves = self._removals_from(leader), 0
        self._moves += 1
        removal = max(self._removals, key=self._estimate)
        found = self._additions(removal.point.model)
        ranked = np.argsort(-found.gains)
        ranked = ranked[groups.distinct(found.posteriors[:, ranked], _ALIKE)]
        places = found.posteriors[:, ranked]
        self._remembered = places[:, :_REMEMBERED]
        chosen = (groups.cosines(places, removal.tried).max(axis=1) < _ALIKE).argmax()
        removal.tried = np.column_stack([removal.tried, places[:, chosen]])
        removal.value -= _WEAR
        removal.gain = self._gain = max(found.gains[ranked[chosen]], 0.0)
        return regroup.with_states(self.starter, removal.point, places[:, [chosen]], sharp=True)

    def _is_new(self, leader: Point) -> bool:
        return not abs(leader.objective - self._objective) < 0.3

    def _estimate(self, removal: _Removal) -> float:
        return removal.value + (self._gain if removal.gain is None else removal.gain)

    def _removals_from(self, leader: Point) -> list[_Removal]:
        """Where states overlap, EM wins back much of what a merger loses, and several end alike."""
        gamma, removals = leader.model.smooth(self.starter.data), list[_Removal]()
        for model in regroup.mergers(self.starter, leader, _REMOVALS, _MARGIN):
            point = Run(self.spare, model, accelerate=True).advance(12, 0.05).point
            value = penalised_objective(self.spare, point)
            if all(abs(value - other.value) > 0.2 for other in removals):
                removals.append(_Removal(point, value, gamma))
        return removals

    def _additions(self, model: Model) -> candidates.Candidates:
        starter, data = self.starter, self.starter.data
        fewest, largest = fewest_rows(model.emission) + 1, len(data) / model.n_states
        fresh = groups.groups(starter.views.points, fewest, largest, _CANDIDATES, starter.rng)
        places = np.hstack([self._remembered, fresh])
        parents = model.emission.take((places.T @ model.smooth(data)).argmax(axis=1))
        context = candidates.holding_shared(parents, starter.resolved)
        emission = improved(parents, data, places, context)
        shares = 0.7 * places.mean(axis=0) + 1e-12
        return candidates.additions(model, emission, shares, data, context)
