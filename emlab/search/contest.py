"""Partial EM: each of many candidates competes for the rows with a model that stands still."""

from operator import methodcaller
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats, Ints, aligned
from emlab.compute.elementary import exp, log
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, maximum, minimum, splat, store, total
from emlab.family import Emission
from emlab.models import Prepared
from emlab.parameters.context import Context
from emlab.search.estimate import in_one_segment

_MOST_NATS = 200.0  # By which a candidate's log-density can differ from the background's.


class Entrants(NamedTuple):
    """The C states of an emission, each with its own links to the K states of the model."""

    emission: Emission
    entries: Floats  # (C, K): the probability of entering the candidate from each state.
    exits: Floats  # (C, K): that of leaving it for each state.

    def take(self, chosen: Ints) -> "Entrants":
        return Entrants(self.emission.take(chosen), self.entries[chosen], self.exits[chosen])


class Contest:
    """Rows, and what a candidate meets in each of them.

    `background` (N,) is the log-density that it has to beat. `before` (N, K) is the probability of
    each state from which it can be entered, and `after` (N, K) is how well each state for which it
    can be left suits the rows that follow. Its visits are taken to last one step.
    """

    def __init__(self, data: Prepared, background: Floats, before: Floats, after: Floats) -> None:
        weights = np.ones(len(data)) if data.weights is None else data.by_row(data.weights)
        self.data, self.weights, self.visits = data, weights, weights @ before + 1e-9
        self._segment, columns, self._weight = in_one_segment(data, weights[:, None])
        self._features = data.emission.features(columns, data.encoded)
        self._background = self._packed(background[:, None])
        self._before, self._after = self._packed(before), self._packed(after)

    def _packed(self, rows: Floats) -> Floats:
        return self._segment.pack(rows, aligned(rows.shape[1], self._segment.width))

    def advance(self, entrants: Entrants, steps: int, context: Context) -> Entrants:
        """The entrants after so many steps of EM."""
        emission, entries, exits = entrants
        for _ in range(steps):
            gamma = aligned(emission.n_states, self._segment.width)
            evaluated = emission.evaluate(self._features, gamma)
            _, n_entries, n_exits = self._compete(gamma, entries, exits)
            entries = (n_entries / self.visits).clip(1e-12, 0.9)
            exits = (n_exits + 1e-12) / (n_exits + 1e-12).sum(axis=1, keepdims=True)
            retake = methodcaller("statistics", self._features, gamma)
            emission = emission.update(emission.statistics(evaluated, gamma), context, retake)
        return Entrants(emission, entries, exits)

    def outcome(self, entrants: Entrants) -> tuple[Floats, Floats]:
        """Each one's posteriors (N, C), and the nats (C,) that the likelihood gains by it."""
        emission, entries, exits = entrants
        gamma = aligned(emission.n_states, self._segment.width)
        emission.log_density(self._features, gamma)
        gains = self._compete(gamma, entries, exits)[0]
        posteriors = np.empty((len(self.weights), emission.n_states))
        self._segment.unpack(gamma, posteriors)
        posteriors /= self.weights[:, None]
        return posteriors, gains

    def _compete(self, b: Floats, entries: Floats, exits: Floats) -> tuple[Floats, Floats, Floats]:
        """The E-step, which turns the log-densities b (C, width) into weighted posteriors.

        It gives the gains (C,), and the expected numbers (C, K) of entries and of exits.
        """
        gains, counts = np.empty(len(b)), np.stack([entries, exits])
        rows = self._weight, self._background, self._before, self._after
        _compete(*rows, b, counts[0], counts[1], gains, aligned(2, b.shape[1]))
        return gains, counts[0], counts[1]


@kernel
def _compete(
    weight: Floats,
    background: Floats,
    before: Floats,
    after: Floats,
    b: Floats,
    entries: Floats,
    exits: Floats,
    gains: Floats,
    spare: Floats,
) -> None:
    """`entries` and `exits` come as probabilities, and leave as counts."""
    for c in range(len(b)):
        gain = splat(0.0)
        for t in range(0, b.shape[1], LANES):
            entered, left = splat(0.0), splat(0.0)
            for k in range(len(before)):
                entered += entries[c, k] * load(before, k, t)
                left += exits[c, k] * load(after, k, t)
            lead = load(b, c, t) - load(background, 0, t)
            odds = exp(minimum(maximum(lead, -_MOST_NATS), _MOST_NATS))
            ratio = odds * entered * left + (1.0 - entered)  # Of the new likelihood to the old.
            gain += load(weight, 0, t) * log(ratio)
            share = load(weight, 0, t) * odds / ratio
            store(b, c, t, share * entered * left)
            store(spare, 0, t, share * left)
            store(spare, 1, t, share * entered)
        gains[c] = total(gain)
        for k in range(len(before)):
            coming, going = splat(0.0), splat(0.0)
            for t in range(0, b.shape[1], LANES):
                coming += load(spare, 0, t) * load(before, k, t)
                going += load(spare, 1, t) * load(after, k, t)
            entries[c, k] *= total(coming)
            exits[c, k] *= total(going)
