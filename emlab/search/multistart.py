"""The search for the best optimum: varied starts in turn, each dropped once it cannot win."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from emlab.compute.threads import run_jobs
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.search.chance import log_widths
from emlab.search.estimate import part_posteriors
from emlab.search.plan import FROM_LEADER, Plan, Recipe
from emlab.search.relocate import SAME_FIT
from emlab.search.settings import Settings, is_worth_threads
from emlab.search.spikes import penalised_objective
from emlab.search.starts import Starter
from emlab.search.structured import StructuredPlan, has_zeros, never_returns

SAME = 0.1  # Nats within which two starts have reached the same value.
MAX_STARTS = 300

_ROUGH = 1e-2  # The tolerance while starts are compared, unless the caller's is looser.
_ROUND = 4  # Updates between looks at whether a start can still win.
_HORIZON = 15  # A start is dropped if this many rounds at its present pace would not catch up.
_MAX_UPDATES = 120
_POLISHED = 1e-6  # The tolerance for a new leader, if it has a state of under so many rows:
_FEW_ROWS = 50
_NEARLY = 1.0  # And if it is within so many nats of the best fit of all descents.

_BETTER = 0.5  # Nats by which a start must gain to count as progress.
_AGREEMENT = 3  # How many starts that fall short say as much as one of a new kind that agrees.
_RIVAL = 12.0  # Nats. An optimum this close to the leader suggests that there are others.
_CLOSE = 5.0  # Nats. The more values there are this close to the best, the longer the search.
_CLEAR = 0.8  # A state hardly overlaps the others if its rows' mean posterior is above this.
_STALLED = 25  # Starts without progress after which a descent that nothing confirms is over.
_REJOINED = 22  # It is over so many sooner if an earlier descent had the same leader.
_PATIENCE = 32  # The most evidence that is asked for.
_BUDGET = 1500  # The work after which a leader that still stands is accepted.
_LONE = 6  # Both are this many times greater if nothing confirms the best fit.
_FEW_STATES = 5  # From here to twice as many, all three grow with the number of states.
_TOTAL_BUDGET = 60_000
_SMALL = 100_000  # Multiplications in an E-step that cost about as much as its fixed overhead.


class Result(NamedTuple):
    """Where a start ended."""

    value: float  # The penalised objective.
    run: Run
    kind: str
    descent: int


class Multistart:
    """Runs on one problem from starts that are made as they are needed.

    The starts come in descents. Each has a leader, its best fit so far, from which later starts
    are made and which they must catch. Once many moves have polished a leader, no fresh start can
    rival it, even from a better basin. So a leader that nothing confirms is set aside when it
    stalls, and a new descent begins.
    """

    def __init__(self, problem: ModelProblem, starter: Starter, settings: Settings) -> None:
        self.problem, self.starter, self.settings = problem, starter, settings
        self.spare = ModelProblem(starter.data, replace(problem.context, prior={}))
        self.is_structured = has_zeros(starter.blank)
        self.results: list[Result] = []  # Of all descents, the best first.
        self._descent = 0
        self._leaders: dict[int, Result] = {}  # By descent.
        self._stalled = 0  # Starts since this descent last made progress.
        self._failures = 0  # Starts since the last one that made progress on all descents.
        self._work_at_lead = 0.0
        self._is_clear = False  # Whether the best fit's states or components hardly overlap.
        # The more states there are, the more ways to arrange them nearly as well.
        self._crowding = min(max(starter.blank.emission.unmixed().n_states / _FEW_STATES, 1), 2)

    def run(self) -> list[Result]:
        """The results, the best first, of the starts asked for, or of enough to trust the best.

        Large problems take their starts in pairs, which two threads can share. They do so on one
        thread too, so that the result is the same.
        """
        starters, n_starts = [self.starter], self.settings.n_starts
        if is_worth_threads(self.starter.data) and not self._has_one_optimum():
            starters.append(self.starter.forked())
        plans = [self._plan(each) for each in starters]
        turns = _turns(plans)
        least, most = n_starts or len(list(plans[0].opening())), n_starts or MAX_STARTS
        while (left := most - len(self.results)) > 0:
            if len(self.results) >= least and self._is_settled():
                break
            # An annealed start forgets the leader anyway, and is a whole descent in itself.
            if self._has_stalled() and not plans[0].anneals:
                for plan in plans:
                    plan.begin_again()
                self._descent, self._stalled, turns = self._descent + 1, 0, _turns(plans)
            recipes = [next(turn) for turn in turns[:left]]
            # A user's callback is called from the user's own thread.
            for result in run_jobs(self._result, recipes, self.settings.callback is None):
                self._add(result)
        return self.results

    def _plan(self, starter: Starter) -> Plan:
        cls = StructuredPlan if self.is_structured else Plan
        # Scattered rows cannot be a stage, which is visited once.
        relocates = not (self.settings.is_excerpt or never_returns(starter.blank))
        return cls(starter, self.spare, self._optima, self._search_components, relocates)

    def _has_one_optimum(self) -> bool:
        return self.starter.blank.emission.unmixed().n_states == 1

    def _optima(self) -> list[Point]:
        """This descent's leader, and then its other results that are close, the best first."""
        leader = self._leaders[self._descent]
        rivals = [
            each
            for each in self.results
            if each.descent == self._descent and SAME < leader.value - each.value < _RIVAL
        ]
        return [each.run.point for each in (leader, *rivals)]

    def _lead(self) -> float:
        leader = self._leaders.get(self._descent)
        return -np.inf if leader is None else leader.value

    def _best(self) -> float:
        return self.results[0].value if self.results else -np.inf

    def _result(self, recipe: Recipe) -> Result:
        start = recipe()
        value, run = self._try(self._aligned(start.model), self._lead())
        return Result(value, run, start.kind, self._descent)

    def _add(self, result: Result) -> None:
        value, lead, best = result.value, self._lead(), self._best()
        # Of two nearly equal values the earlier stays ahead, or rounding would pick the winner.
        self.results.insert(sum(value < each.value + _ROUGH for each in self.results), result)
        if value >= lead + _ROUGH:
            self._leaders[self._descent] = result
        self._leaders.setdefault(self._descent, result)
        self._stalled = 0 if value > lead + _BETTER else self._stalled + 1
        self._failures += 1
        if value > best + _BETTER:
            self._failures, self._work_at_lead = 0, self._work()
            gamma = part_posteriors(result.run.point.model, self.starter.data)
            self._is_clear = bool(
                (np.einsum("tk,tk->k", gamma, gamma) > _CLEAR * np.einsum("tk->k", gamma)).all()
            )

    def _agreeing(self) -> tuple[int, int]:
        """How many further kinds of start, and how many further descents, reached the best fit."""
        best = self.results[0].value
        kinds = {each.kind for each in self.results if each.value > best - SAME} - {FROM_LEADER}
        descents = sum(leader.value > best - _BETTER for leader in self._leaders.values())
        return max(len(kinds) - 1, 0), max(descents - 1, 0)

    def _doubt(self) -> float:
        """From one, for a best fit that is confirmed and has few close rivals, to `_LONE`."""
        # Runs that a low max_iter cuts short all end at different values, and so confirm nothing.
        cap = self.settings.max_iter
        if cap < _MAX_UPDATES and len(self.results[0].run.history) > cap:
            return 1.0
        kinds, descents = self._agreeing()
        if kinds or descents > 1:
            return self._ruggedness()
        if descents or self.settings.is_excerpt:
            return max(_LONE / 3, self._ruggedness())
        return _LONE

    def _ruggedness(self) -> float:
        """Half the number of values near the best at which starts ended, from one to `_LONE`.

        They are other optima, or places on flat ridges. Among many of those, starts can agree on
        one that is only the easiest to reach. An excerpt does not rank them as all the data would.
        """
        if self._crowding == 1 or self.settings.is_excerpt:
            return 1.0
        gaps = [self.results[0].value - each.value for each in self.results]
        n_values = len({round(gap / SAME_FIT) for gap in gaps if gap < _CLOSE})
        return min(max(n_values / 2, 1.0), _LONE)

    def _has_stalled(self) -> bool:
        reached = sum(abs(each.value - self._lead()) < _BETTER for each in self._leaders.values())
        stalled = self._stalled + (_REJOINED if reached > 1 else 0)
        return stalled >= _STALLED * self._crowding and self._doubt() > 1

    def _is_settled(self) -> bool:
        """Whether there is enough evidence that no further start would improve on the best fit.

        Each start that has failed to is evidence, and more so each other kind of start that reached
        the same value. A little is enough if the states are clear and no optimum rivals the best.
        Otherwise the search goes on for as long as it can afford, which is longer on small data.
        """
        if self._has_one_optimum():
            return True
        best, others = self.results[0].value, max(self._agreeing())
        evidence = self._failures + (_AGREEMENT - 1) * others
        if evidence < (6 if self.starter.blank.n_states < 4 else 10):
            return False
        has_rival = any(SAME < best - result.value < _RIVAL for result in self.results)
        if (self._is_clear and not has_rival and others) or best < self.settings.to_beat - _RIVAL:
            return True
        doubt = self._crowding * self._doubt()
        budget = min(self._work_at_lead + doubt * self._crowding * _BUDGET, _TOTAL_BUDGET)
        return evidence >= doubt * _PATIENCE or self._work() > budget

    def _work(self) -> float:
        """The work so far, in E-steps on tiny data. Unlike the time, it is the same on any run."""
        emission = self.starter.blank.emission
        # A row meets each parameter once, except in a table of symbols, where it looks one up.
        size = sum(block.size for block in emission.parameters().values())
        most = emission.unmixed().n_states * emission.n_features * (emission.n_features + 1)
        per_row = emission.n_states**2 + min(size, most)
        n_e_steps = self.problem.n_e_steps + self.spare.n_e_steps
        return n_e_steps * (1 + len(self.starter.data) * per_row / _SMALL)

    def _try(self, start: Model, lead: float) -> tuple[float, Run]:
        run, left = (
            self.settings.begin(self.problem, start),
            min(self.settings.max_iter, _MAX_UPDATES),
        )
        while left > 0:
            before = run.point.objective
            run.advance(min(_ROUND, left), max(_ROUGH, self.settings.tol or 0.0))
            left, reached = left - _ROUND, run.point.objective
            if (
                run.stop_reason != "max_iter"
                or reached + _HORIZON * (reached - before) < lead - SAME
            ):
                break
        if run.point.objective < lead - SAME:
            return run.point.objective, run
        value = penalised_objective(self.problem, run.point)
        if value < max(lead + _ROUGH, self._best() - _NEARLY) or not self._may_collapse(run):
            return value, run
        # A state can collapse in the last, slow updates, and all later starts would inherit it.
        self.settings.finish(run, _POLISHED)
        return penalised_objective(self.problem, run.point), run

    def _may_collapse(self, run: Run) -> bool:
        """Whether the run has a state or a component with a width, and so few rows to hold it."""
        emission, visits = run.point.model.emission, run.point.statistics.dynamics.visits
        if emission.unmixed() is not emission:
            visits = visits[:, None] * emission.parameters()["mixing"]
        return bool(log_widths(emission.unmixed()).any() and visits.min() < _FEW_ROWS)

    def _search_components(self, flat: Starter, start: Model | None) -> Point:
        """For states that are mixtures: a short run or search with each component as a state."""
        problem = ModelProblem(flat.data, self.spare.context)
        if start is not None:
            run = Run(problem, start, accelerate=True).advance(16, 0.3)
            self.spare.n_e_steps += problem.n_e_steps
            return run.point
        inner = Multistart(problem, flat, Settings(n_starts=4, max_iter=24, tol=None))
        inner.is_structured = False  # The zeros are among the states, not their components.
        best = inner.run()[0].run.point
        self.spare.n_e_steps += inner.problem.n_e_steps + inner.spare.n_e_steps
        return best

    def _aligned(self, model: Model) -> Model:
        """The start with the prior's pseudocounts, and numbered to agree with any known states."""
        data = self.problem.data
        if data.states is None and not self.problem.context.prior:
            return model
        if not self.is_structured:
            return self.starter.constrained(model, data.states, self.problem.context)
        # The chain's zeros have numbered the states already.
        model = self.starter.constrained(model, data.states, self.problem.context, renumber=False)
        return model.evolve(dynamics=self.starter.blank.dynamics.constrain(model.dynamics))


def _turns(plans: list[Plan]) -> list[Iterator[Recipe]]:
    """Of two plans, one takes the even places in its list of recipes, and the other the odd."""
    return [
        islice(chain(plan.opening(), plan.sequel()), first, None, len(plans))
        for first, plan in enumerate(plans)
    ]
