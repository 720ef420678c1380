"""The whole search: many starts on a simpler problem, and the finalists on the real one."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlab.compute.blas import one_blas_thread
from emlab.driver.problem import ModelProblem
from emlab.driver.run import Run
from emlab.models import Model, Prepared
from emlab.search.ends import bars_some_ends, numberings, without_ends
from emlab.search.excerpt import badly_explained, excerpt
from emlab.search.multistart import SAME, Multistart, Result
from emlab.search.plan import FROM_LEADER
from emlab.search.settings import Settings
from emlab.search.spikes import Caps, has_spikes, penalised_objective
from emlab.search.starts import Starter, widened
from emlab.search.structured import never_returns

_SEARCH_ROWS = 10_000  # And a thousand for each state. Beyond twice that, an excerpt is searched.
_FINALISTS = 3
_FINISHED = 20  # The most runs that are taken to their ends, if one after another collapses there.
_CLOSE = 5.0  # Nats by which a finalist may trail on the simpler problem.
_CARRIED = 6  # With covariates or barred ends: so many optima go on, and as many starts.
_CARRIED_UPDATES = 60
_CARRIED_ROWS = 5000  # On more data than this, only the finalists do.
_HELD_STARTS = 8  # The most in the second search, where the caller has fixed their number.


class Found(NamedTuple):
    """The winning run, and what it took to find it."""

    run: Run
    n_starts: int
    n_best: int  # How many of the starts reached its value.
    n_e_steps: int  # Those of the whole search.


class Final(NamedTuple):
    """A run on the real problem, and the start that it came from among the results of a search."""

    value: float  # The penalised objective.
    run: Run
    origin: Result
    results: list[Result]


@one_blas_thread()
def best_run(
    problem: ModelProblem, blank: Model, rng: np.random.Generator, settings: Settings
) -> Found:
    """The best run among models shaped like `blank`, taken to its end.

    On rounded data a tied value can draw every start into a spike. So a winner with a spike has to
    beat a second search, in which no state may be narrower than the data's resolution.
    """
    found = _search(problem, blank, rng, settings)
    scale = problem.context.scale
    if has_spikes(problem, found.run.point) and scale.at_resolution().least_deviation.any():
        held = ModelProblem(problem.data, replace(problem.context, scale=scale.at_resolution()))
        lead, run, n_best = _merit(problem, found.run), found.run, found.n_best
        count = settings.n_starts and min(settings.n_starts, _HELD_STARTS)
        second = _search(held, blank, rng, replace(settings, n_starts=count, to_beat=lead))
        released = settings.finish(settings.begin(problem, second.run.point.model))
        # The raised floors stay only if without them EM falls into a spike.
        for its_problem, rival in (problem, released), (held, second.run):
            if (value := _merit(its_problem, rival)) > lead + SAME:
                lead, run, n_best = value, rival, second.n_best
        n_e_steps = found.n_e_steps + second.n_e_steps + held.n_e_steps
        found = Found(run, settings.n_starts or found.n_starts + second.n_starts, n_best, n_e_steps)
    return found._replace(n_e_steps=found.n_e_steps + problem.n_e_steps)


def _enough(blank: Model) -> int:
    return _SEARCH_ROWS + 1000 * blank.n_states


def is_short(data: Prepared, blank: Model) -> bool:
    """Whether the data are so few that a search takes them all, in place of an excerpt."""
    return len(data) <= 2 * _enough(blank)


def _merit(problem: ModelProblem, run: Run) -> float:
    """The penalised objective, less a little so that of two close fits the more proper one wins.

    That is a nat for a fit with a spike, and half as much for one that is only held back from it.
    """
    point = run.point
    value = penalised_objective(problem, point)
    if not has_spikes(problem, point):
        return value
    spikes = Caps(problem, point.model, point.statistics.dynamics.visits).spikes()
    return value - (1.0 if spikes else 0.5)


def _search(
    problem: ModelProblem, blank: Model, rng: np.random.Generator, settings: Settings
) -> Found:
    """One search, with only those E-steps that `problem` has not counted itself.

    The problem is simpler on an excerpt of long data, and without constraints between blocks.
    """
    data, relaxed = problem.data.counted(), blank.relaxed()
    # The stretches of an excerpt would each have to begin at the first stage.
    is_long = not is_short(data, blank) and not never_returns(relaxed)
    searches: list[Multistart] = []

    def search(searched: ModelProblem) -> list[Result]:
        starter = Starter(relaxed, searched.data.without("states"), rng, problem.context.scale)
        searches.append(Multistart(searched, starter, replace(settings, is_excerpt=is_long)))
        return searches[-1].run()

    def search_on(part: Prepared) -> list[Result]:
        return search(ModelProblem(part, without_ends(problem.context, blank)))

    def on_all(model: Model, origin: Result, results: list[Result], updates: int = 12) -> Final:
        finals = []
        for start in numberings(widened(model), blank, data):
            start = start.evolve(dynamics=blank.dynamics.constrain(start.dynamics))
            run = settings.begin(problem, start).advance(min(settings.max_iter, updates), 1e-2)
            finals.append(Final(penalised_objective(problem, run.point), run, origin, results))
        return max(finals, key=lambda final: final.value)

    if not is_long and data is problem.data and relaxed is blank:
        results = search(problem)
        finalists = _finalists(results, _FINISHED, math.inf)
        finals = [Final(each.value, each.run, each, results) for each in finalists]
        return _found(problem, finals, settings, searches[0].spare.n_e_steps)

    rows = excerpt(data, _enough(blank)) if is_long else np.arange(len(data))
    rounds = [search_on(data.take(rows) if is_long else data)]
    if is_long and data.has_neighbours and blank.n_states > 1:
        # The excerpt may lack a rare regime, whose rows the leader will then explain badly.
        missed = badly_explained(widened(rounds[0][0].run.point.model), data.without("states"))
        if len(both := np.union1d(rows, missed)) > len(rows):
            rounds.append(search_on(data.take(both)))
    if (blank.dynamics.designs or bars_some_ends(blank)) and len(data) <= _CARRIED_ROWS:
        # Covariates or ends can favour an optimum that is poor without them, or divert a start.
        results = rounds[0]
        starts = [(each.run.point.model, each) for each in _finalists(results, _CARRIED, math.inf)]
        starts += [(each.run.start, each) for each in _one_of_each_kind(results)[:_CARRIED]]
        finals = [on_all(model, origin, results, _CARRIED_UPDATES) for model, origin in starts]
    else:
        finals = [
            on_all(each.run.point.model, each, results)
            for results in rounds
            for each in _finalists(results)
        ]
    n_e_steps = sum(s.problem.n_e_steps + s.spare.n_e_steps for s in searches)
    return _found(problem, finals, settings, n_e_steps)


def _finalists(
    results: list[Result], count: int = _FINALISTS, close: float = _CLOSE
) -> list[Result]:
    """The best few distinct optima that are close to the leader."""
    finalists = results[:1]
    for result in results[1:]:
        is_new = all(abs(result.value - other.value) > SAME for other in finalists)
        if is_new and result.value > results[0].value - close:
            finalists.append(result)
    return finalists[:count]


def _one_of_each_kind(results: list[Result]) -> list[Result]:
    kinds = [result.kind for result in results]
    return [results[kinds.index(kind)] for kind in dict.fromkeys(kinds) if kind != FROM_LEADER]


def _found(
    problem: ModelProblem, finals: list[Final], settings: Settings, other_e_steps: int
) -> Found:
    """The best of the finals, taken to its end.

    A narrow state can collapse only in the last, slow updates. The next final then has its turn.
    """
    ended: list[Final] = []
    # Of those that are level with the best the earliest goes first, or rounding would decide.
    level = max(final.value for final in finals) - SAME
    for final in sorted(finals, key=lambda each: -min(each.value, level)):
        if not any(each.value > final.value - SAME for each in ended):
            run = settings.finish(final.run)
            ended.append(final._replace(value=penalised_objective(problem, run.point)))
    _, run, origin, results = max(ended, key=lambda each: each.value)
    n_best = sum(abs(result.value - origin.value) <= SAME for result in results)
    return Found(run, len(results), n_best, other_e_steps)
