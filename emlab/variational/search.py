"""The search for the best bound, over how many of the states are used and what they stand for.

Variational EM empties a state only if it has little to lose on the way, and never fills one. So
the ordinary search supplies good fits with various numbers of states. Each starts a run with the
other states empty, and then its own are emptied one by one for as long as the bound rises.
Last, the leader's states are split and shaken, since the prior favours optima of its own.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.compute.blas import one_blas_thread
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.models.perturbing import perturbed
from emlab.parameters.context import Context
from emlab.search.best import Found, best_run
from emlab.search.multistart import SAME
from emlab.search.settings import Settings
from emlab.search.starts import widened
from emlab.variational.posterior import Posterior
from emlab.variational.problem import VariationalProblem

_EMPTY = 0.5  # A state that expects fewer rows is empty. On tiny data the limit is 1% of the rows.
_FIRST_STARTS = 2  # For the first fit, which only has to show about how many states are needed.
_FEW_STARTS = 3  # For a number of states that is near the leader's.
_MOST_STARTS = 6  # For either, if the caller has fixed the number of starts.
_ROUGH = 1e-2  # The tolerance while runs are compared, unless the caller's is looser.
# On long data, spare states creep on by less than this for each row, for hundreds of updates. That
# cannot pay for a state, which costs half the logarithm of the rows for each of its parameters.
_ROUGH_A_ROW, _ROUGHEST = 1e-5, 1.0
_ROUND = 6  # Updates between looks at whether a run can still win.
_HORIZON = 10  # A run is dropped if this many rounds at its present pace would not catch up.
_MAX_UPDATES = 120
_LONG = 20_000  # Rows, from which the prior is too faint to make optima that the likelihood lacks.
_PATIENCE = 16  # Shaken leaders that must fail in a row.
_PROMISING = 25.0  # Nats by which a run with a split state may trail and still be pruned.


def occupied(point: Point) -> Array:
    """Which states (K,) account for some of the data."""
    return holds_rows(point.statistics.dynamics.visits)


def holds_rows(visits: Array) -> Array:
    """The same, from the rows (K,) that each state is expected to hold."""
    return visits >= min(_EMPTY, visits.sum() / max(100, len(visits)))


def is_exchangeable(prior: Posterior) -> bool:
    """Whether a prior is the same for all states.

    Two renumberings are enough to try, since a rotation and one swap generate all the others.
    """
    states = np.arange(prior.model.n_states)
    own = _numbers(prior)
    orders = np.roll(states, 1), np.r_[states[:2][::-1], states[2:]]
    return all(np.allclose(own, _numbers(prior.permute(order)), 1e-12, 0) for order in orders)


def _numbers(prior: Posterior) -> Array:
    weights = [weight for part in prior.parts for weight in part.weights.values()]
    return np.concatenate([array.ravel() for array in [*prior.parameters().values(), *weights]])


def of_states(model: Model, states: Ints, allowed: Array | bool = True) -> Model:
    """The model whose state i is this one's states[i]. Its chain enters only those `allowed`."""
    dynamics = model.dynamics.permute(states)
    blocks = {name: block * allowed for name, block in dynamics.parameters().items()}
    rows = {name: block / block.sum(axis=-1, keepdims=True) for name, block in blocks.items()}
    return model.evolve(dynamics=dynamics.evolve(**rows), emission=model.emission.take(states))


class Search:
    """Runs on one problem, among models shaped like `blank`."""

    def __init__(
        self,
        problem: VariationalProblem,
        blank: Model,
        rng: np.random.Generator,
        settings: Settings,
    ) -> None:
        self.problem, self.blank, self.rng, self.settings = problem, blank, rng, settings
        self.states = np.arange(blank.n_states)
        known = problem.data.counted().states
        self.is_known = np.isin(self.states, [] if known is None else known)
        self.is_long = len(problem.data) >= _LONG
        rough = min(_ROUGH_A_ROW * len(problem.data), _ROUGHEST) if self.is_long else _ROUGH
        self.tol = max(rough, settings.tol or 0.0)
        self.results: list[tuple[Run, Found]] = []  # Each with the ordinary fit that it began at.
        self.dead_ends: list[float] = []  # The bounds of the runs that could not be improved.

    @one_blas_thread()
    def best(self) -> Found:
        """The run with the highest bound, taken to its end."""
        most = self.blank.n_states
        fewest = int(self.states[self.is_known].max(initial=0)) + 1
        first, few = _FIRST_STARTS, _FEW_STARTS
        if self.settings.n_starts is not None:
            first = few = min(self.settings.n_starts, _MOST_STARTS)
        wanted: list[tuple[int, int | None]] = [(most, first)]
        tried = set()
        while wanted:
            tried.add(wanted[0])
            self._try(*wanted[0])
            count = max(int(occupied(self._leader().point).sum()), fewest)
            near = [(k, few) for k in (count - 1, count + 1, count + 2) if fewest <= k <= most]
            wanted = [job for job in [*near, (count, self.settings.n_starts)] if job not in tried]
        leader = self._leader()
        if self.settings.n_starts is None and not self.is_long:
            leader = self._shaken(leader)
        lead = leader.point.objective
        n_best = sum(f.n_best for run, f in self.results if run.point.objective > lead - SAME)
        n_starts = sum(found.n_starts for _, found in self.results)
        n_e_steps = sum(found.n_e_steps for _, found in self.results)
        self.settings.finish(leader)
        return Found(leader, n_starts, max(n_best, 1), n_e_steps + self.problem.n_e_steps)

    def _leader(self) -> Run:
        """Of two nearly equal bounds the earlier stays ahead, or rounding would pick the winner."""
        lead = max(run.point.objective for run, _ in self.results)
        return next(run for run, _ in self.results if not run.point.objective < lead - _ROUGH)

    def _try(self, count: int, n_starts: int | None) -> None:
        """Go on from the ordinary fit with this many states."""
        ordinary = ModelProblem(self.problem.data, Context(self.problem.context.scale))
        most = min(self.settings.max_iter, _MAX_UPDATES)
        rough = replace(self.settings, n_starts=n_starts, max_iter=most, tol=self.tol)
        blank = of_states(self.blank, self.states[:count])
        found = best_run(ordinary, blank, self.rng, replace(rough, keep_models=False))
        model = widened(found.run.point.model)
        run = self._run(of_states(model, self.states % count, self.states < count), -np.inf)
        self.results.append((self._pruned(run), found))

    def _shaken(self, leader: Run) -> Run:
        """The best run from the leader with noise on it, and one state after another doubled."""
        failures = 0
        while failures < _PATIENCE:
            point, order = leader.point, self.states.copy()
            allowed = occupied(point) | self.is_known
            if not allowed.all():
                spare, used = allowed.argmin(), np.flatnonzero(allowed)
                order[spare], allowed[spare] = used[failures % len(used)], True
            start = perturbed(of_states(point.model.model, order, allowed), self.rng, 0.5)
            rival = self._run(start, point.objective - _PROMISING)
            if rival.point.objective > point.objective - _PROMISING:
                rival = self._pruned(rival)
            failures += 1
            if rival.point.objective > point.objective + SAME:
                leader, failures = rival, 0
        return leader

    def _pruned(self, run: Run) -> Run:
        """The run, improved until no change helps or it reaches a bound that has been met."""
        while all(abs(run.point.objective - old) > SAME / 10 for old in self.dead_ends):
            if better := self._improved(run):
                run = better
            else:
                self.dead_ends.append(run.point.objective)
                break
        return run

    def _improved(self, run: Run) -> Run | None:
        """The first change of the run's states that raises its bound."""
        point = run.point
        centre, is_used = point.model.model, occupied(point)
        changes = []
        if not is_exchangeable(self.problem.prior):  # Then it matters which state has which number.
            for pair in combinations(self.states[~self.is_known], 2):
                order = self.states.copy()
                order[list(pair)] = pair[::-1]
                changes += [(order, is_used[order])] if is_used[list(pair)].any() else []
        for state in np.argsort(point.statistics.dynamics.visits):
            if is_used[state] and not self.is_known[state] and is_used.sum() > 1:
                changes.append((self.states, is_used & (self.states != state)))
        for order, allowed in changes:
            rival = self._run(of_states(centre, order, allowed | self.is_known), point.objective)
            if rival.point.objective > point.objective + SAME:
                return rival
        return None

    def _run(self, model: Model, lead: float) -> Run:
        """A run from an ordinary model, until it settles or cannot reach the lead."""
        settings, start = self.settings, self.problem.first_posterior(model)
        run = Run(self.problem, start, True, settings.keep_models, settings.callback)
        for left in range(min(settings.max_iter, _MAX_UPDATES), 0, -_ROUND):
            before = run.point.objective
            reached = run.advance(min(_ROUND, left), self.tol).point.objective
            if run.stop_reason != "max_iter" or reached + _HORIZON * (reached - before) < lead:
                break
        return run
