"""The search for the best optimum: varied starts in turn, each dropped once it cannot win."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice

import numpy as np

from emlab.emissions.mixture import MixtureEmission
from emlab.fitting.driver import Climb
from emlab.fitting.merit import merit
from emlab.fitting.problem import ModelProblem
from emlab.fitting.regroup import gather, merge, split
from emlab.fitting.starts import Starter
from emlab.models import Model

SAME = 0.1  # Nats within which two starts have reached the same value.
MAX_STARTS = 24

_ROUGH = 3e-3  # The tolerance while racing.
_LAP = 6  # Updates between looks at whether a start can still win.
_HOPE = 10  # Laps for which its present pace is assumed to last.
_MAX_UPDATES = 120
_LONG = 5000  # Rows among which a regime can be too rare for clustering to find.

# How each start is made, and from which view of the data.
_CHAIN_PLAN = (
    "cluster points, spare near, cluster lagged, regroup points, spare context, cluster wide, "
    "regroup lagged, spare points, regroup near, random points, spare wide, regroup context"
)
_MIXTURE_PLAN = (
    "cluster points, spare whitened, random points, regroup points, cluster whitened, "
    "spare points, regroup whitened"
)


@dataclass
class Race:
    """Climbs on one problem from starts that are made as they are needed."""

    problem: ModelProblem
    starter: Starter
    begin: Callable[[ModelProblem, Model], Climb]
    max_iter: int
    results: list[tuple[float, Climb]] = field(default_factory=list)  # With their merits.
    plain: ModelProblem = field(init=False)  # For models with states to spare.

    def __post_init__(self) -> None:
        self.plain = ModelProblem(self.starter.data, replace(self.problem.setting, prior={}))

    def run(self, n_starts: int | None) -> list[tuple[float, Climb]]:
        """The climbs with their merits, the best first.

        Unless their number is given, starts are added until enough have failed to improve on the
        best. One that arrives at the same value says more than one that falls short.
        """
        n_states = self.starter.blank.n_states
        needed = (6 if n_states < 4 else 9) if n_states > 1 else 0
        evidence = 0.0
        for start in islice(self._starts(), n_starts or MAX_STARTS):
            lead = self.results[0][0] if self.results else -np.inf
            value, climb = self._climb(self._aligned(start), lead)
            # An equal latecomer stays behind, so that rounding does not choose the winner.
            place = sum(value < earlier + 1e-2 for earlier, _ in self.results)
            self.results.insert(place, (value, climb))
            if value > lead + 5 * SAME:
                evidence = 0.0
            else:
                evidence += 3 if value > lead - SAME else 1
            if n_starts is None and evidence >= needed:
                break
        return self.results

    def _climb(self, start: Model, lead: float) -> tuple[float, Climb]:
        climb, left = self.begin(self.problem, start), min(self.max_iter, _MAX_UPDATES)
        while left > 0:
            before = climb.point.objective
            climb.advance(min(_LAP, left), _ROUGH)
            left, reached = left - _LAP, climb.point.objective
            if (
                climb.stop_reason != "max_iter"
                or reached + _HOPE * (reached - before) < lead - SAME
            ):
                break
        if climb.point.objective < lead - SAME:
            return climb.point.objective, climb
        return merit(self.problem, climb.point), climb

    def _starts(self) -> Iterator[Model]:
        starter, count = self.starter, self.starter.blank.n_states
        spare = min(count // 2 + 1, 6)
        plan = _CHAIN_PLAN if starter.data.chain else _MIXTURE_PLAN
        nested = (
            starter.data.chain and count > 1 and isinstance(starter.blank.emission, MixtureEmission)
        )
        for method, view in cycle(step.split() for step in plan.split(", ")):
            if nested and method == "spare":
                yield self._gathered()
            elif method == "cluster":
                yield starter.clustered(view)
            elif method == "random":
                yield starter.random()
            elif method == "spare" and starter.data.chain and len(starter.data) >= _LONG:
                yield self._merged_down(starter.with_episodes(view, count + spare - 1))
            elif method == "spare":
                yield self._merged_down(starter.clustered(view, count + spare))
            else:
                best = self.results[0][1].point
                shares = best.statistics.visits + 1
                states = starter.rng.choice(count, min(count, 8), False, shares / shares.sum())
                yield self._merged_down(split(starter, best, states, getattr(starter, view)))

    def _gathered(self) -> Model:
        """For states that are mixtures: search with each component as a state, then group them."""
        starter = self.starter
        components = starter.blank.emission.components  # type: ignore[attr-defined]
        data = replace(starter.data, emission=components)
        flat = Starter(starter.blank.evolve(emission=components), data, starter.rng)
        inner = Race(
            ModelProblem(data, self.plain.setting), flat, partial(Climb, accelerate=True), 24
        )
        best = inner.run(4)[0][1].point
        self.plain.n_e_steps += inner.problem.n_e_steps + inner.plain.n_e_steps
        return gather(starter, flat, best)

    def _merged_down(self, model: Model) -> Model:
        updates = 20
        while model.n_states > self.starter.blank.n_states:
            settled = Climb(self.plain, model, accelerate=True).advance(updates, 0.3).point
            model, updates = merge(self.starter, settled), 2
        return model

    def _aligned(self, model: Model) -> Model:
        """The start with the prior's pseudocounts, and numbered to agree with any known states."""
        data = self.problem.data
        if data.known is None and not self.problem.setting.prior:
            return model
        return self.starter.constrained(model, data.known, self.problem.setting)
