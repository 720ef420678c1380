"""Leaving a local optimum: take away a state that is little missed, and add the best new one."""

from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.search import candidates, groups, regroup
from emlab.search.chance import fewest_rows
from emlab.search.estimate import improved
from emlab.search.spikes import penalised_objective
from emlab.search.starts import Starter

_FEWEST_MOVES = 4  # From one leader. With K states there are up to K² / 2.
_MOVES_PER_FIT = 12  # After so many in vain, the next best fit's states may be moved too.
SAME_FIT = 0.3  # Nats within which two fits count as one.
_REMOVALS = 7
_CANDIDATES = 192
_REMEMBERED = 12  # The best candidates of one move compete again in the next.
_WEAR = 0.7  # Nats by which a removal looks worse each time that it has been tried.
_MARGIN = 25.0  # Nats by which a move can beat its estimate, once the other states adapt.
_ALIKE = 0.9  # The cosine of two states' posteriors from which they are the same state.


@dataclass
class _Removal:
    """A good fit less one state."""

    point: Point
    value: float  # Its penalised objective.
    tried: Floats  # (N, any): the posteriors of the fit's states, and of those added so far.
    moves: int = 0
    gain: float | None = None  # That of the last state to be added.


class Relocator:
    """Makes the moves from each leader in the order of their estimated gain, and none twice.

    A better fit may be two moves away, of which the first loses a little. So when the leader's own
    moves fail, those from its closest rivals join them.
    """

    def __init__(self, starter: Starter, spare: ModelProblem) -> None:
        self.starter, self.spare = starter, spare
        self._value = -np.inf  # The leader's penalised objective.
        self._sources: list[float] = []  # The objectives of the fits moved from, the leader first.
        self._removals: list[_Removal] = []
        self._moves = 0
        self._gain = 0.0  # The last move's, which stands in for that of an untried removal.
        self._remembered = np.empty((len(starter.data), 0))

    def forget_leader(self) -> None:
        """Begin afresh, even if the next leader is the same. Only the best candidates are kept."""
        self._sources = []

    def is_promising(self, optima: list[Point]) -> bool:
        """Whether a move may still beat the leader. None can where every state is needed."""
        if self._is_new(optima[0]):
            return True
        best = max(map(self._estimate, self._removals))
        most = max(self.starter.blank.n_states**2 // 2, _FEWEST_MOVES)
        return self._moves < most and best > self._value - _MARGIN

    def next_start(self, optima: list[Point], earlier: Floats) -> Model:
        """The best move that has not been tried, from these fits, of which the first is the leader.

        The states of `earlier` fits, whose posteriors (N, any) are given, are candidates too.
        """
        if self._is_new(optima[0]):
            self._value = penalised_objective(self.spare, optima[0])
            self._sources, self._removals, self._moves = [], [], 0
        if self._moves >= _MOVES_PER_FIT * len(self._sources):
            self._add_removals(optima)
        self._moves += 1
        removal = max(self._removals, key=self._estimate)
        found = self._additions(removal.point.model, earlier)
        ranked = np.argsort(-found.gains)
        ranked = ranked[groups.distinct(found.posteriors[:, ranked], _ALIKE)]
        places = found.posteriors[:, ranked]
        self._remembered = places[:, :_REMEMBERED]
        chosen = (groups.cosines(places, removal.tried).max(axis=1) < _ALIKE).argmax()
        removal.tried = np.column_stack([removal.tried, places[:, chosen]])
        removal.moves += 1
        removal.gain = self._gain = max(found.gains[ranked[chosen]], 0.0)
        return regroup.with_states(self.starter, removal.point, places[:, [chosen]], sharp=True)

    def _is_new(self, leader: Point) -> bool:
        return not (self._sources and abs(leader.objective - self._sources[0]) < SAME_FIT)

    def _estimate(self, removal: _Removal) -> float:
        gain = self._gain if removal.gain is None else removal.gain
        return removal.value + gain - _WEAR * removal.moves

    def _add_removals(self, optima: list[Point]) -> None:
        """Those from the best of these fits that has not been moved from, if there is one."""
        unused = (
            fit
            for fit in optima
            if all(abs(fit.objective - source) > SAME_FIT for source in self._sources)
        )
        if (fit := next(unused, None)) is None:
            return
        self._sources.append(fit.objective)
        gamma = fit.model.smooth(self.starter.data)
        for model in regroup.mergers(self.starter, fit, _REMOVALS, _MARGIN):
            # Where states overlap, EM wins back much of what a merger loses, and several end alike.
            point = Run(self.spare, model, accelerate=True).advance(12, 0.05).point
            value = penalised_objective(self.spare, point)
            if all(abs(value - other.value) > 0.2 for other in self._removals):
                self._removals.append(_Removal(point, value, gamma))

    def _additions(self, model: Model, earlier: Floats) -> candidates.Candidates:
        starter, data = self.starter, self.starter.data
        fewest, largest = fewest_rows(model.emission) + 1, len(data) / model.n_states
        fresh = groups.groups(starter.views.points, fewest, largest, _CANDIDATES, starter.rng)
        places = np.hstack([self._remembered, earlier, fresh])
        parents = model.emission.take((places.T @ model.smooth(data)).argmax(axis=1))
        context = candidates.holding_shared(parents, starter.resolved)
        emission = improved(parents, data, places, context)
        shares = 0.7 * places.mean(axis=0) + 1e-12
        return candidates.additions(model, emission, shares, data, context)
