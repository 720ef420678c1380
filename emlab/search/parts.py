"""What a relocation takes away and adds: a state or, where states are mixtures, a component."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from emlab.compute.arrays import Floats
from emlab.driver.problem import Point
from emlab.models import Model
from emlab.search import candidates, regroup
from emlab.search.candidates import Candidates
from emlab.search.chance import fewest_rows
from emlab.search.components import from_shares
from emlab.search.estimate import part_posteriors
from emlab.search.groups import groups
from emlab.search.starts import Starter, widened

_STATE_REMOVALS, _STATE_CANDIDATES = 7, 192
_COMPONENT_REMOVALS, _COMPONENT_CANDIDATES = 16, 96
_HEAVY = 0.2  # The share of its state from which a component counts as heavy.
_LEAST_CLAIM = 0.001  # A new component sees the rows on which its state has this much of a claim,
_FEWEST_CLAIMED = 30  # or this many if there are fewer.


class Parts(Protocol):
    """The parts of a model, in numbered homes: groups that must each keep their number of parts."""

    def removals(self, fit: Point, margin: float) -> Iterator[tuple[int, Model]]:
        """Homes and models with one part fewer. Any `margin` nats behind may be left out."""

    def candidates(self, model: Model, home: int, known: Floats) -> Candidates:
        """New parts for such a model. Some begin from the `known` posteriors (N, any)."""

    def added(self, fit: Point, home: int, place: Floats) -> Model:
        """A start from the fit of such a model, with a new part that has posteriors (N, 1)."""


@dataclass(frozen=True)
class States:
    """Any state can take the place of any other, so all have the same home."""

    starter: Starter

    def removals(self, fit: Point, margin: float) -> Iterator[tuple[int, Model]]:
        return ((0, model) for model in regroup.mergers(self.starter, fit, _STATE_REMOVALS, margin))

    def candidates(self, model: Model, home: int, known: Floats) -> Candidates:
        starter, data = self.starter, self.starter.data
        fewest, largest = fewest_rows(model.emission) + 1, len(data) / model.n_states
        fresh = groups(starter.views.points, fewest, largest, _STATE_CANDIDATES, starter.rng)
        places, gamma = np.hstack([known, fresh]), model.smooth(data)
        parents = model.emission.take((places.T @ gamma).argmax(axis=1))
        around = candidates.widths_around(model.emission, data, gamma)
        contest = candidates.for_state(model, gamma, data)
        return candidates.fitted(contest, parents, places, around, starter.resolved)

    def added(self, fit: Point, home: int, place: Floats) -> Model:
        return regroup.with_states(self.starter, fit, place, sharp=True)


@dataclass(frozen=True)
class Components:
    """A component's home is its state. A removed one keeps its place there, with no weight.

    For `flat`, every component is a state.
    """

    starter: Starter
    flat: Starter

    def removals(self, fit: Point, margin: float) -> Iterator[tuple[int, Model]]:
        """Each state's lightest component and, up to a limit, each one's next lightest in turn.

        None is left out for its loss, since each state has its own chance of a better component.
        """
        mixing, own = fit.model.emission.parameters()["mixing"], self._shares(fit.model)
        n_states, n_components = mixing.shape
        order = mixing.argsort(axis=1)
        for turn in range(min(n_states * (n_components - 1), max(n_states, _COMPONENT_REMOVALS))):
            rank, state = divmod(turn, n_states)
            gone, shares = order[state, rank], own.copy()
            shares[:, state, gone] = 0.0
            # A heavy component's siblings take over its rows. A light one's rows may lie in the
            # midst of another state, so they are left for the next E-step to share out.
            if mixing[state, gone] > _HEAVY:
                siblings = shares[:, state] + 1e-12 * (np.arange(n_components) != gone)
                siblings /= siblings.sum(axis=1, keepdims=True)
                shares[:, state] = siblings * own[:, state].sum(axis=1, keepdims=True)
            yield state, self._from_shares(fit.model, shares)

    def candidates(self, model: Model, home: int, known: Floats) -> Candidates:
        starter, emission = self.starter, model.emission
        gamma = model.smooth(starter.data)
        log_density = np.maximum(starter.data.log_density(emission), -1e100)
        claims = _claims(gamma, log_density, home)
        rows = claims >= min(_LEAST_CLAIM, np.sort(claims)[-min(len(claims), _FEWEST_CLAIMED)])
        data = replace(self.flat.data.take(rows), keep=True)

        fewest, points = fewest_rows(emission.unmixed()) + 1, starter.views.points[:, rows]
        fresh = groups(points, fewest, len(data) / 2, _COMPONENT_CANDIDATES, starter.rng)
        is_near = claims @ known > 0.03 * known.sum(axis=0)
        places = np.hstack([known[rows][:, is_near], fresh * (claims[rows, None] + 1e-12)])
        mixing = emission.parameters()["mixing"]
        heaviest = home * mixing.shape[1] + mixing[home].argmax()
        parents = emission.unmixed().take(np.full(places.shape[1], heaviest))
        around = candidates.widths_around(emission, starter.data, gamma)[rows]
        contest = candidates.for_component(log_density[rows, home], gamma[rows, home], data)
        found = candidates.fitted(contest, parents, places, around, starter.resolved)

        posteriors = np.zeros((len(rows), len(found.gains)))
        posteriors[rows] = found.posteriors
        return Candidates(posteriors, found.gains)

    def added(self, fit: Point, home: int, place: Floats) -> Model:
        vacant = fit.model.emission.parameters()["mixing"][home].argmin()
        shares = self._shares(fit.model) * (1 - place[:, :, None])
        shares[:, home, vacant] += place[:, 0]
        return widened(self._from_shares(fit.model, shares))

    def _shares(self, model: Model) -> Floats:
        """(N, K, M): the posteriors of the components."""
        data = self.starter.data
        return part_posteriors(model, data).reshape(len(data), model.n_states, -1)

    def _from_shares(self, model: Model, shares: Floats) -> Model:
        emission = from_shares(model.emission, self.flat.data, shares, self.starter.context)
        return model.evolve(emission=emission)


def _claims(gamma: Floats, log_density: Floats, state: int) -> Floats:
    """(N,): the state's posteriors, raised where a row's neighbours point to the state.

    A component can take such a row from another state, however unlike its own rows it is.
    """
    unseen = np.where(gamma > 1e-30, np.log(gamma + 1e-300) - log_density, -np.inf)
    by_neighbours = np.exp(unseen[:, state] - np.logaddexp.reduce(unseen, axis=1))
    return np.maximum(gamma[:, state], 0.1 * by_neighbours)
