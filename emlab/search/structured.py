"""Starts for a chain that rules some moves out, such as one that goes from left to right.

EM cannot reorder such a chain's states, and two of them may look alike and differ only in when
they come. So the ordinary starts are numbered to suit the chain, and others are made by cutting
the sequences into stages, with some to spare, and merging neighbours.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import cycle

import numpy as np

from emlab.chain.plain import first_marks
from emlab.compute.arrays import Array, Floats, Ints
from emlab.driver.run import Run
from emlab.family import Emission
from emlab.models import Model
from emlab.search import misfit
from emlab.search.estimate import count_states
from emlab.search.numbering import order_by_moves, order_by_time, stages_of, steps_of
from emlab.search.plan import FROM_LEADER, Plan, Recipe, Start

_SPARE = 8  # The most stages beyond the chain's own that a start has.
_TRIED = 2  # Mergers that are scored exactly, of those with the least estimated loss.


def has_zeros(blank: Model) -> bool:
    """Whether a blank model with a plain chain rules out a start or a move."""
    return not all(block.all() for block in blank.dynamics.parameters().values())


def never_returns(blank: Model) -> bool:
    """Whether its states are stages, none of which comes again once it has been left."""
    if not has_zeros(blank):
        return False
    start, transition = blank.dynamics.as_markov()
    stages = stages_of(start, transition)
    return not np.tril(transition[np.ix_(stages, stages)], -1).any()


class StructuredPlan(Plan):
    """For a starter whose blank model has zeros. Every start that it makes has them too."""

    def opening(self) -> Iterator[Recipe]:
        yield partial(self._equal_parts, self.n_states)
        yield partial(self._equal_parts, self.n_states + min(2 * self.n_states, _SPARE))
        for recipe in super().opening():
            yield partial(self._numbered, recipe)
        yield self._recut

    def sequel(self) -> Iterator[Recipe]:
        # Where the order of the stages is not that of time, it is the order that is in doubt.
        likeliest = self._recut if self._never_returns else self._reordered
        own = cycle([self._recut, self._with_episode, likeliest, self._reordered])
        for recipe in super().sequel():
            yield next(own)
            yield partial(self._numbered, recipe)

    @cached_property
    def _allowed(self) -> Floats:
        return self.starter.blank.dynamics.fixed_transition()

    @cached_property
    def _stages(self) -> Ints:
        """The states in an order in which the chain can pass through them."""
        return np.array(stages_of(*self.starter.blank.dynamics.as_markov()))

    @cached_property
    def _never_returns(self) -> bool:
        return never_returns(self.starter.blank)

    def _within(self, model: Model) -> Model:
        """The model with the chain's zeros, and with no others."""
        return model.evolve(
            dynamics=self.starter.blank.dynamics.constrain(model.dynamics.widened())
        )

    def _as_stages(self, model: Model) -> Model:
        """`_within`, for a model whose states are numbered in the order in which they come."""
        return self._within(model.permute(self._stages.argsort()))

    def _numbered(self, recipe: Recipe) -> Start:
        """An ordinary start, with its states in the places where they need fewest barred moves."""
        start, data = recipe(), self.starter.data
        free = Run(self.spare, start.model, accelerate=True).advance(6, 0.3).point.model
        if self._never_returns:
            return Start(start.kind, self._as_stages(free.permute(order_by_time(free, data))))
        order = order_by_moves(free, data, np.sign(self._allowed))
        return Start(start.kind, self._within(free.permute(order)))

    def _reordered(self) -> Start:
        """The leader with a stretch of its stages reversed, rotated, or exchanged at the ends."""
        rng, order = self.starter.rng, np.arange(self.n_states)
        first, last = np.sort(rng.choice(self.n_states, 2, replace=self.n_states < 2))
        own = self._stages[first : last + 1]
        exchanged = own.copy()
        exchanged[[0, -1]] = own[[-1, 0]]
        order[own] = [own[::-1], np.roll(own, 1), np.roll(own, -1), exchanged][rng.integers(4)]
        model = self.leader().model.permute(order)
        rows = 0.9 * model.dynamics.fixed_transition() + 0.1 * self._allowed
        return Start(FROM_LEADER, self._within(model.with_parameters({"transition": rows})))

    # Starts from a path, in which the stages are numbered in the order in which they come.

    def _equal_parts(self, count: int) -> Start:
        data = self.starter.data
        path = steps_of(data) * count // data.by_row(np.diff(data.offsets))
        return Start(f"{count} equal parts", self._from_path(path))

    def _leader_path(self) -> tuple[Ints, Floats]:
        """Each row's stage, and the share of its visit to that stage that has gone by."""
        data = self.starter.data
        path = self._stages.argsort()[self.leader().model.scored_path(data)[1]]
        begins = first_marks(data.offsets)[:-1] | (np.diff(path, prepend=-1) != 0)
        visit = begins.cumsum() - 1
        gone = np.arange(len(path)) - np.flatnonzero(begins)[visit] + 0.5
        return path, gone / np.bincount(visit)[visit]

    def _recut(self) -> Start:
        """The leader with every visit to some of its stages cut in two."""
        (path, gone), rng = self._leader_path(), self.starter.rng
        cuts = np.ones(self.n_states)
        chosen = rng.permutation(self.n_states)[: rng.integers(1, _SPARE + 1)]
        cuts[chosen] = rng.uniform(0.1, 0.9, len(chosen))
        return Start(FROM_LEADER, self._from_path(2 * path + (gone > cuts[path])))

    def _with_episode(self) -> Start:
        """The leader with stages of their own for a few surprising steps, and for those after."""
        (path, gone), rng = self._leader_path(), self.starter.rng
        model, data = self.leader().model, self.starter.data
        length = min(int(2 ** rng.uniform(1, 6)), len(path))
        sums = np.convolve(
            misfit.surprise(model, data, model.smooth(data)), np.ones(length), "valid"
        )
        first = int(abs(sums).argmax() if rng.random() < 0.7 else sums.argmin())
        own = path == path[first + length // 2]
        rows = first + np.flatnonzero(own[first : first + length])
        after = (gone >= gone[rows].min()).astype(int) + (gone > gone[rows].max())
        return Start(FROM_LEADER, self._from_path(3 * path + own * after))

    def _from_path(self, path: Ints) -> Model:
        """EM with the path's stages and only its moves, and then neighbours merged one by one."""
        used, path = np.unique(path, return_inverse=True)
        count = max(len(used), self.n_states)
        transitions = count_states(self.starter.data, path, count).transitions
        model = self._keeping_order(np.eye(count)[path], transitions, None)
        updates = 12
        while model.n_states > self.n_states:
            point = Run(self.spare, model, accelerate=True).advance(updates, 0.3).point
            gamma, moves = point.model.smooth(self.starter.data), point.statistics.dynamics
            mergers = [
                self._merged(point.model, gamma, moves.transitions, stage)
                for stage in self._cheapest_mergers(point.model, gamma)
            ]
            model, updates = max(mergers, key=lambda merged: merged.score(self.starter.data)), 2
        return self._as_stages(model)

    def _keeping_order(self, gamma: Floats, transitions: Floats, about: Emission | None) -> Model:
        """The M-step, for a chain that goes back or skips a stage only where these counts do."""
        model = self.starter.from_posterior(gamma, transitions, about, 0.001)
        count = gamma.shape[1]
        allowed = (transitions > 0.1) + np.eye(count) + np.eye(count, k=1)
        rows = model.dynamics.fixed_transition() * (allowed > 0)
        return model.with_parameters({"transition": rows / rows.sum(axis=1)[:, None]}, check=False)

    def _cheapest_mergers(self, model: Model, gamma: Floats) -> Array:
        """The stages that differ least from the next."""
        visits = np.einsum("tk->k", gamma) + 1e-9
        cross = gamma.T @ np.maximum(self.starter.data.log_density(model.emission), -1e100)
        # What each of two neighbours would lose if its rows had the other's emission.
        own = cross.diagonal()
        losses = np.minimum(own[:-1] - cross.diagonal(1), own[1:] - cross.diagonal(-1))
        return np.argsort(losses + 1e-6 * visits[:-1])[:_TRIED]

    def _merged(self, model: Model, gamma: Floats, transitions: Floats, stage: int) -> Model:
        kept = np.delete(np.arange(model.n_states), stage + 1)
        joined = np.eye(model.n_states)[:, kept]
        joined[stage + 1] = joined[stage]
        about = model.emission.take(kept)
        return self._keeping_order(gamma @ joined, joined.T @ transitions @ joined, about)
