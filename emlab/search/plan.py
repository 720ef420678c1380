"""Which starts the search tries, and in what order."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, cycle, islice, repeat
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.clustering import k_means
from emlab.driver.problem import ModelProblem, Point
from emlab.driver.run import Run
from emlab.models import Model
from emlab.search import components, misfit, noise
from emlab.search.estimate import part_posteriors
from emlab.search.parts import Components, States
from emlab.search.regroup import add_states, merge, split
from emlab.search.relocate import SAME_FIT, Relocator
from emlab.search.starts import Starter
from emlab.search.views import running_mean

FROM_LEADER = "from the leader"  # The kind of a start that is made from the best fit so far.

_MANY = 8  # The most states that are split at once.
_ANNEALED_SPARES = 2  # States beyond the model's own, with which annealing begins.
_REHEATING_WEAR = 3.0  # Nats by which a fit looks worse each time that it has been reheated.
_GATHERING = 4  # The leader's components are grouped anew once in so many turns.
_TRIAL = 8  # Updates after which two groupings of the same components are compared.
_MOST_MOVES = 5  # Relocations between two other starts.
_BEFORE_ANNEALING = 4  # Cheap starts, which settle an easy problem. Annealing costs ten of them.


class Start(NamedTuple):
    """Starts of one kind tend to end alike, so it means little that they agree."""

    kind: str
    model: Model


Recipe = Callable[[], Start]


class Plan:
    """Starts, each made only when its turn comes: some depend on the best fits so far.

    `optima` gives those of the present descent, the leader first. `spare` is the problem for models
    with states to spare. For states that are mixtures, `search_components` gives the best fit of a
    starter for which each component is a state, from one start if that is given. Components are
    always moved to the best of many candidates, but whole states only if the plan `relocates`.
    """

    def __init__(
        self,
        starter: Starter,
        spare: ModelProblem,
        optima: Callable[[], list[Point]],
        search_components: Callable[[Starter, Model | None], Point],
        relocates: bool,
    ) -> None:
        self.starter, self.spare, self.optima = starter, spare, optima
        self.search_components, self.relocates = search_components, relocates
        self.n_states = starter.blank.n_states
        # The posteriors of the states, or of the components, that led earlier descents.
        self._earlier = np.empty((len(starter.data), 0))
        self._reheated_from: list[float] = []  # The objective of the fit behind each reheating.
        has_components = starter.blank.emission.unmixed().n_states > self.n_states
        self.flat = components.flattened(starter) if has_components else None
        parts = States(starter) if self.flat is None else Components(starter, self.flat)
        self.relocator = Relocator(parts, spare)

    def leader(self) -> Point:
        """The best fit of the present descent."""
        return self.optima()[0]

    def begin_again(self) -> None:
        """Prepare for a new descent, which may use the best parts of the last one's leader."""
        self.relocator.forget_leader()
        posteriors = part_posteriors(self.leader().model, self.starter.data)
        self._earlier = np.hstack([self._earlier, posteriors])

    def opening(self) -> Iterator[Recipe]:
        """The starts that every search tries, since each finds something that the others miss."""
        views, is_chain = self.starter.views, self.starter.data.has_neighbours
        yield partial(self._clustered, views.points)
        if self.starter.blank.emission.unmixed().n_states == 1:
            return
        if self.flat is not None and self._gathers:
            yield partial(self._from_components, self.flat, afresh=True)
        else:
            yield partial(self._with_spares, views.near if is_chain else views.whitened)
        yield partial(self._clustered, views.lagged, "lagged") if is_chain else self._random
        if len(views.whitened) > views.rank:
            if is_chain:
                yield partial(self._clustered, views.spectral, "spectral")
            if self.starter.blank.emission.n_features > 1:
                yield partial(self._clustered, views.bimodal, "bimodal")
        yield self._with_misfits

    @property
    def anneals(self) -> bool:
        """Whether the model is a chain of tables, whose optima differ in most of their entries."""
        is_chain = self.starter.data.has_neighbours
        return is_chain and self.flat is None and noise.is_tables(self.starter.blank)

    @property
    def _gathers(self) -> bool:
        """Whether transitions can tell which components, if there are any, make up each state."""
        return self.starter.data.has_neighbours and self.n_states > 1

    def sequel(self) -> Iterator[Recipe]:
        """Further starts, without end. Between them come the moves that suit the kind of model."""
        is_chain = self.starter.data.has_neighbours
        recipes = chain.from_iterable(
            self._for_chain() if is_chain else self._for_rows() for _ in repeat(None)
        )
        annealings = cycle([self._annealed, self._reheated])
        for turn, recipe in enumerate(recipes):
            yield recipe
            # The first few starts settle an easy problem. After them, the more states there are,
            # the less likely it is that a start places all of them better than the leader does.
            n_moves = 1 if turn < 2 else min(max(self.n_states // 2, 2), _MOST_MOVES)
            if self.flat is not None and self._gathers and turn % _GATHERING == 0:
                yield partial(self._from_components, self.flat, afresh=False)
            if self.anneals:
                yield from islice(annealings, n_moves // 2 if turn >= _BEFORE_ANNEALING else 0)
            elif self.flat is not None or (self.relocates and self.n_states > 1):
                for _ in range(n_moves):
                    if self.relocator.is_promising(self.optima()):
                        yield self._relocated

    def _for_chain(self) -> Iterator[Recipe]:
        views = self.starter.views
        yield partial(self._regrouped, views.points, _MANY)
        yield self._eras
        yield partial(self._with_spares, views.predictive)
        yield self._random
        yield self._with_random_spares
        yield partial(self._clustered, views.wide, "smoothed")
        yield partial(self._regrouped, views.lagged)
        yield self._shaken
        yield self._local
        yield self._split_by_surprise
        yield self._with_neighbourhoods
        yield self._random
        yield partial(self._regrouped, views.near)
        yield self._shaken
        yield self._with_misfits

    def _for_rows(self) -> Iterator[Recipe]:
        views = self.starter.views
        yield partial(self._regrouped, views.points, _MANY)
        yield self._local
        yield self._with_random_spares
        yield self._with_neighbourhoods
        yield self._random
        yield self._split_by_surprise
        yield partial(self._clustered, views.whitened)
        yield self._shaken
        yield self._with_misfits
        yield self._local
        yield self._with_neighbourhoods
        yield self._with_random_spares
        yield self._shaken
        yield partial(self._regrouped, views.whitened)
        yield self._random
        yield self._with_random_spares

    def _clustered(self, view: Floats, kind: str = "clustered") -> Start:
        return Start(kind, self.starter.clustered(view))

    def _eras(self) -> Start:
        """From long stretches, as between change points, with a chain that seldom leaves them."""
        starter = self.starter
        window = int(len(starter.data) / self.n_states / 2 ** starter.rng.uniform(1, 4)) + 1
        states = k_means(starter.views.eras(window), self.n_states, starter.rng)
        return Start("eras", starter.from_states(states, self.n_states, doubt=0.01 / window))

    def _random(self) -> Start:
        return Start("random", self.starter.scattered(self.n_states))

    def _local(self) -> Start:
        return Start("local", self.starter.local())

    @property
    def _with_extra(self) -> int:
        return self.n_states + min(self.n_states // 2 + 1, 6)

    def _from_components(self, flat: Starter, afresh: bool) -> Start:
        """Components, found `afresh` or else the leader's, grouped anew into states."""
        start = None if afresh else components.unbound(self.starter, flat, self.leader().model)
        point = self.search_components(flat, start)
        models = [way(self.starter, flat, point) for way in (components.gather, components.deal)]
        # These runs only choose the start, since they leave out any prior and known states.
        runs = [Run(self.spare, model, accelerate=True).advance(_TRIAL, 0.3) for model in models]
        best = max(runs, key=lambda run: run.point.objective)
        return Start("from components" if afresh else FROM_LEADER, best.start)

    def _with_spares(self, view: Floats) -> Start:
        return Start("spare", self._merged_down(self.starter.clustered(view, self._with_extra)))

    def _with_random_spares(self) -> Start:
        return Start("random spare", self._merged_down(self.starter.scattered(self._with_extra)))

    def _regrouped(self, view: Floats, most: int = 2) -> Start:
        """The leader with some states split, more likely the large ones."""
        leader, count, rng = self.leader(), self.n_states, self.starter.rng
        shares = leader.statistics.dynamics.visits + 1
        states = rng.choice(count, min(count, most), False, shares / shares.sum())
        return Start(FROM_LEADER, self._merged_down(split(self.starter, leader, states, view)))

    def _split_by_surprise(self) -> Start:
        """Into core and tails."""
        view = self._surprises()[None]
        return self._regrouped(running_mean(view) if self.starter.data.has_neighbours else view)

    def _relocated(self) -> Start:
        return Start(FROM_LEADER, self.relocator.next_start(self.optima(), self._earlier))

    def _shaken(self) -> Start:
        return Start(FROM_LEADER, noise.shake(self.starter, self.leader()))

    def _annealed(self) -> Start:
        model = self.starter.scattered(self.n_states + _ANNEALED_SPARES)
        return Start("annealed", self._cooled(model, noise.HOT))

    def _reheated(self) -> Start:
        """From the leader or a close rival, since a fit that is reheated again seldom changes."""
        fit, starter = max(self.optima(), key=self._freshness), self.starter
        self._reheated_from.append(fit.objective)
        states = starter.rng.permutation(self.n_states)[:_ANNEALED_SPARES]
        model = split(starter, fit, states, starter.views.lagged)
        return Start(FROM_LEADER, self._cooled(model, noise.WARM))

    def _freshness(self, fit: Point) -> float:
        """The fit's objective, less a price for each time that it has been reheated."""
        times = sum(abs(fit.objective - other) < SAME_FIT for other in self._reheated_from)
        return fit.objective - _REHEATING_WEAR * times

    def _cooled(self, model: Model, heat: float) -> Model:
        """A model with states to spare, annealed, merged down, and annealed again."""
        rng = self.starter.rng
        merged = self._merged_down(noise.anneal(self.spare, model, rng, heat), 4)
        return noise.anneal(self.spare, merged, rng, noise.WARM)

    def _with_neighbourhoods(self) -> Start:
        """The leader with two new states, each for the neighbours of a random row."""
        starter = self.starter
        largest = len(starter.data) / self.n_states
        groups = [starter.neighbourhood(starter.views.whitened, largest) for _ in range(2)]
        return Start(FROM_LEADER, self._merged_down(add_states(starter, self.leader(), groups), 6))

    def _surprises(self) -> Floats:
        model, data = self.leader().model, self.starter.data
        return misfit.surprise(model, data, model.smooth(data))

    def _with_misfits(self) -> Start:
        """The leader with new states for the rows that it explains worst."""
        starter, leader = self.starter, self.leader()
        shares = (leader.statistics.dynamics.visits + 1) / len(starter.data)
        joint = starter.data.log_density(leader.model.emission) + np.log(shares)
        groups = [misfit.crowd(starter.views.points, joint.max(axis=1), starter.rng)]
        if starter.data.has_neighbours:
            groups += misfit.episodes(self._surprises())
        return Start(FROM_LEADER, self._merged_down(add_states(starter, leader, groups), 4))

    def _merged_down(self, model: Model, updates: int = 20) -> Model:
        while model.n_states > self.n_states:
            settled = Run(self.spare, model, accelerate=True).advance(updates, 0.3).point
            model, updates = merge(self.starter, settled), 2
        return model
