"""Leaving a local optimum: take away a part that is little missed, and add the best new one."""

from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.search import groups
from emlab.search.candidates import Candidates
from emlab.search.estimate import part_posteriors
from emlab.search.parts import Parts
from emlab.search.spikes import penalised_objective

_FEWEST_MOVES = 4  # From one leader. With J parts there are up to J² / 2.
_MOVES_PER_FIT = 12  # After so many in vain, the next best fit's parts may be moved too.
SAME_FIT = 0.3  # Nats within which two fits count as one.
_REMEMBERED = 12  # The best candidates of one move compete again in the next from the same home.
_WEAR = 0.7  # Nats by which a removal looks worse each time that it has been tried.
_MARGIN = 25.0  # Nats by which a move can beat its estimate, once the other parts adapt.
_ALIKE = 0.9  # The cosine of two parts' posteriors from which they are the same part.


@dataclass
class _Removal:
    """A good fit less one part."""

    home: int  # Where the part is missing, as `Parts` numbers those places.
    point: Point
    value: float  # Its penalised objective.
    tried: Floats  # (N, any): the posteriors of the fit's parts, and of those added so far.
    moves: int = 0
    gain: float | None = None  # That of the last part to be added.
    found: Candidates | None = None  # Those of the last move, if they are to serve the next too.


class Relocator:
    """Makes the moves from each leader in the order of their estimated gain, and none twice.

    A better fit may be two moves away, of which the first loses a little. So when the leader's own
    moves fail, those from its closest rivals join them.
    """

    def __init__(self, parts: Parts, spare: ModelProblem) -> None:
        self.parts, self.spare = parts, spare
        self._value = -np.inf  # The leader's penalised objective.
        self._sources: list[float] = []  # The objectives of the fits moved from, the leader first.
        self._removals: list[_Removal] = []
        self._moves = 0
        self._gains: dict[int, float] = {}  # By home: that of the last move from this leader.
        self._remembered: dict[int, Floats] = {}  # By home.

    def forget_leader(self) -> None:
        """Begin afresh, even if the next leader is the same. Only the best candidates are kept."""
        self._sources = []

    def is_promising(self, optima: list[Point]) -> bool:
        """Whether a move may still beat the leader. None can where every part is needed."""
        if self._is_new(optima[0]):
            return True
        best = max(map(self._estimate, self._removals))
        most = max(optima[0].model.emission.unmixed().n_states ** 2 // 2, _FEWEST_MOVES)
        return self._moves < most and best > self._value - _MARGIN

    def next_start(self, optima: list[Point], earlier: Floats) -> Model:
        """The best move that has not been tried, from these fits, of which the first is the leader.

        The parts of `earlier` fits, whose posteriors (N, any) are given, are candidates too.
        """
        if self._is_new(optima[0]):
            self._value = penalised_objective(self.spare, optima[0])
            self._sources, self._removals, self._moves, self._gains = [], [], 0, {}
        if self._moves >= _MOVES_PER_FIT * len(self._sources):
            self._add_removals(optima)
        self._moves += 1
        removal = max(self._removals, key=lambda each: (self._estimate(each), each.value))
        # Finding candidates costs more than trying one, so each set serves two moves.
        if removal.found is None:
            found = removal.found = self._candidates(removal, earlier)
        else:
            found, removal.found = removal.found, None
        chosen = (groups.cosines(found.posteriors, removal.tried).max(axis=1) < _ALIKE).argmax()
        place = found.posteriors[:, [chosen]]
        removal.tried = np.hstack([removal.tried, place])
        removal.moves += 1
        removal.gain = self._gains[removal.home] = max(found.gains[chosen], 0.0)
        return self.parts.added(removal.point, removal.home, place)

    def _is_new(self, leader: Point) -> bool:
        return not (self._sources and abs(leader.objective - self._sources[0]) < SAME_FIT)

    def _estimate(self, removal: _Removal) -> float:
        """The value that its next move may reach. An untried home may win back all that it lost."""
        if removal.home not in self._gains:
            return self._value
        gain = self._gains[removal.home] if removal.gain is None else removal.gain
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
        own = part_posteriors(fit.model, self.spare.data)
        for home, model in self.parts.removals(fit, _MARGIN):
            # Where parts overlap, EM wins back much of what a removal loses, and several end alike.
            point = Run(self.spare, model, accelerate=True).advance(12, 0.05).point
            value = penalised_objective(self.spare, point)
            others = (other.value for other in self._removals if other.home == home)
            if all(abs(value - other) > 0.2 for other in others):
                self._removals.append(_Removal(home, point, value, own))

    def _candidates(self, removal: _Removal, earlier: Floats) -> Candidates:
        """Distinct ones, the best first. One that has collapsed is kept only if all have."""
        known = np.hstack([self._remembered.get(removal.home, earlier[:, :0]), earlier])
        posteriors, gains = self.parts.candidates(removal.point.model, removal.home, known)
        ranked = np.argsort(-gains)[: max(np.isfinite(gains).sum(), 1)]
        ranked = ranked[groups.distinct(posteriors[:, ranked], _ALIKE)]
        self._remembered[removal.home] = posteriors[:, ranked[:_REMEMBERED]]
        return Candidates(posteriors[:, ranked], gains[ranked])
