"""Starting points for EM."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.clustering import k_means
from emlab.data.scale import Scale
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.models.building import blank_model, data_for
from emlab.parameters.context import Context
from emlab.search.estimate import count_states, first_estimate, improved
from emlab.search.misfit import neighbours
from emlab.search.traces import with_traces
from emlab.search.views import Views


class Starter:
    """Makes starting points for one set of data, each from a rough guess at the states."""

    def __init__(
        self, blank: Model, data: Prepared, rng: np.random.Generator, scale: Scale
    ) -> None:
        self.blank, self.data, self.rng, self.context = blank, data, rng, Context(scale)
        self.views = Views(blank.emission.coordinates_given(data.encoded), blank.n_states)

    @cached_property
    def resolved(self) -> Context:
        """The context in which no state is narrower than the step of rounded data."""
        return Context(self.context.scale.at_resolution())

    def forked(self) -> "Starter":
        """A starter with the same views and random numbers of its own, for another thread."""
        fork = copy(self)
        fork.rng = np.random.default_rng(self.rng.integers(2**63))
        return fork

    def constrained(
        self, model: Model, known: Floats | None, context: Context, renumber: bool = True
    ) -> Model:
        """The model numbered to agree with the known states (N, 1), and refitted with the prior."""
        from scipy.optimize import linear_sum_assignment

        model = widened(model)
        gamma = model.smooth(self.data)
        if known is not None:
            rows = np.flatnonzero(known >= 0)
            certain = np.eye(model.n_states)[known[rows, 0].astype(np.int64)]
            if renumber:
                order = linear_sum_assignment(certain.T @ gamma[rows], maximize=True)[1]
                model, gamma = model.permute(order), gamma[:, order]
            gamma[rows] = certain
        soft = gamma + 1e-3 * self._ordinary
        return model.evolve(emission=improved(model.emission, self.data, soft, context))

    def from_posterior(
        self,
        gamma: Floats,
        transitions: Floats,
        about: Emission | None = None,
        doubt: float = 0.01,
        sharp: bool = False,
    ) -> Model:
        """The M-step from a guess at γ (N, K) and Σξ, softened so that nothing is ruled out.

        The softening blurs a very narrow state, which lets it move. If `sharp`, it stays as it is.
        """
        count, visits = gamma.shape[1], np.einsum("tk->k", gamma)
        soft = gamma if sharp else with_traces(gamma, self.views, self._ordinary, doubt)
        if about is None:
            template = self.blank.emission.take(np.zeros(count, np.int64))
            emission = first_estimate(template, self.data, soft, self.context)
        else:
            emission = improved(about, self.data, soft, self.context)
        dynamics = self.blank.dynamics.from_guess(visits, transitions, doubt)
        return self.blank.evolve(
            dynamics=dynamics, emission=widened_emission(emission) if sharp else emission
        )

    @cached_property
    def _ordinary(self) -> Floats:
        """(N, 1): near one for a typical row, and near zero for an outlier."""
        points = self.views.points
        squares = (points - np.median(points, axis=1, keepdims=True)) ** 2
        distance = squares.sum(axis=0)[:, None]
        return 1 / (1 + distance / (4 * np.median(distance) + 1)) ** 2

    def from_states(self, states: Ints, count: int, doubt: float = 0.03) -> Model:
        """The same from a guess at the states (N,)."""
        transitions = count_states(self.data, states, count).transitions
        return self.from_posterior(np.eye(count).take(states, axis=0), transitions, doubt=doubt)

    def clustered(self, view: Floats, count: int | None = None) -> Model:
        """From k-means on a view, with `count` states or the model's own number."""
        count = count or self.blank.n_states
        return self.from_states(k_means(view, count, self.rng), count)

    def scattered(self, count: int) -> Model:
        """From posteriors that lean in random directions. For symbols, any table is as likely."""
        points = self.views.points
        leanings = self.rng.standard_normal((count, len(points))) @ points
        leanings *= 1.5 / (leanings.std() + 1e-300)
        odds = np.exp(leanings - leanings.max(axis=0))
        gamma = np.ascontiguousarray((odds / odds.sum(axis=0)).T)
        return self._with_random_dynamics(self.from_posterior(gamma, np.eye(count), doubt=0.1))

    def neighbourhood(self, view: Floats, largest: float, odds: Floats | None = None) -> Ints:
        """The neighbours of a row drawn with these odds: a few or many, so that widths differ."""
        n_rows = view.shape[1]
        fewest = min(len(view) + 3, n_rows)
        size = round(fewest * max(largest / fewest, 1) ** self.rng.random())
        return neighbours(view, int(self.rng.choice(n_rows, p=odds)), size)

    def local(self) -> Model:
        """Each state from a random neighbourhood."""
        count = self.blank.n_states
        gamma = np.zeros((len(self.data), count))
        for state in range(count):
            gamma[self.neighbourhood(self.views.points, len(gamma)), state] = 1.0
        return self._with_random_dynamics(self.from_posterior(gamma, np.eye(count), doubt=0.03))

    def random(self) -> Model:
        """States round observations picked at random, with random probabilities."""
        count, rng, points = self.blank.n_states, self.rng, self.views.points
        centres = points[:, rng.choice(points.shape[1], count, replace=points.shape[1] < count)]
        closeness = 2 * centres.T @ points - (centres**2).sum(axis=0)[:, None]
        states = (closeness + rng.gumbel(size=closeness.shape)).argmax(axis=0)
        return self._with_random_dynamics(self.from_states(states, count, doubt=0.3))

    def _with_random_dynamics(self, model: Model) -> Model:
        blocks = {
            name: self.rng.dirichlet(np.full(block.shape[-1], 2.0), block.shape[:-1])
            for name, block in model.dynamics.parameters().items()
        }
        return model.with_parameters(blocks, check=False)


def widened(model: Model) -> Model:
    """A model fitted to part of the data, changed so that nothing in the rest is impossible."""
    return model.evolve(
        dynamics=model.dynamics.widened(), emission=widened_emission(model.emission)
    )


def widened_emission(emission: Emission) -> Emission:
    """The same for an emission alone."""
    spaces = emission.spaces()
    blocks = {name: spaces[name].widened(block) for name, block in emission.parameters().items()}
    return emission.with_parameters(blocks, check=False)


def _starter(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str, options: Any
) -> Starter:
    data = data_for(model, emission, x, lengths)
    blank = blank_model(model, emission, data, n_states, options)
    prepared = blank.prepare(data)
    return Starter(blank, prepared, rng, Scale(prepared.values))


def data_start(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str = "hmm", **options: Any
) -> Model:
    """One start from k-means."""
    starter = _starter(x, lengths, n_states, emission, rng, model, options)
    return starter.clustered(starter.views.points)


def random_start(
    x: Any, lengths: Any, n_states: int, emission: str, rng: Any, model: str = "hmm", **options: Any
) -> Model:
    """One random start in the range of the data."""
    return _starter(x, lengths, n_states, emission, rng, model, options).random()
