"""Starts for a chain whose states are mixtures, made by treating each component as a state."""

from dataclasses import replace

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.driver.problem import Point
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.parameters.context import Context
from emlab.search.estimate import improved, part_posteriors, within_states
from emlab.search.regroup import posterior, root_shares, unlike_moves
from emlab.search.starts import Starter, widened

_SAME_GAIN = 1e-7  # The cost within which two exchanges of components are equally good.


def flattened(starter: Starter) -> Starter:
    """The starter for the model in which every component is a state."""
    components = starter.blank.emission.unmixed()
    blank, data = starter.blank.evolve(emission=components), starter.data
    return Starter(blank, replace(data, emission=components), starter.rng, starter.context.scale)


def gather(starter: Starter, flat: Starter, point: Point) -> Model:
    """A model whose states are mixtures, from one in which every component is a state.

    Components of one state are entered from the same places and left for the same places. A
    state that gets the right number of them keeps them; the others' rows are shared out afresh.
    """
    from scipy.cluster.hierarchy import cut_tree, ward

    gamma, transitions = posterior(flat, point)
    profiles = np.hstack([root_shares(transitions), root_shares(transitions.T)])
    count = starter.blank.n_states
    joined = np.eye(count)[cut_tree(ward(profiles), count)[:, 0]]
    model = starter.from_posterior(gamma @ joined, joined.T @ transitions @ joined)
    shares = (gamma @ joined)[:, :, None] * within_states(model.emission, starter.data)
    for state in np.flatnonzero(joined.sum(axis=0) == shares.shape[2]):
        shares[:, state] = 0.999 * gamma[:, joined[:, state] > 0] + 0.001 * shares[:, state]
    emission = from_shares(model.emission, flat.data, shares, starter.context)
    return widened(model.evolve(emission=emission))


def deal(starter: Starter, flat: Starter, point: Point) -> Model:
    """Like `gather`, but each state gets its due number of components, and none is refitted.

    That does better where the states' moves differ little, so that `gather`'s groups come out
    uneven by chance. It does worse where one true state has taken too many components.
    """
    gamma, transitions = posterior(flat, point)
    blank, count = starter.blank, starter.blank.n_states
    states = _even_groups(transitions, count)
    order, joined = states.argsort(kind="stable"), np.eye(count)[states]
    visits = gamma.sum(axis=0)[order].reshape(count, -1) + 1e-9
    dynamics = blank.dynamics.from_guess(visits.sum(axis=1), joined.T @ transitions @ joined, 0.01)
    mixing = visits / visits.sum(axis=1, keepdims=True)
    emission = blank.emission.evolve(mixing=mixing, components=point.model.emission.take(order))
    return widened(blank.evolve(dynamics=dynamics, emission=emission))


def _even_groups(transitions: Floats, n_states: int) -> Ints:
    """(J,): a state for each component, as many in each, from the counts (J, J) of their moves.

    Components should share a state with those that move alike. The two whose exchange of states
    helps most in that are exchanged, until no exchange helps.
    """
    size, shares = len(transitions), transitions.sum(axis=1) / (transitions.sum() + 1e-300) + 1e-12
    # cost[i, j] grows with the likelihood that is lost if i and j have to share their moves.
    pooled = np.outer(shares, shares) / (shares[:, None] + shares)
    cost = pooled * unlike_moves(transitions) * (1 - np.eye(size))
    states = np.arange(size) // (size // n_states)
    while True:
        in_state = cost @ np.eye(n_states)[states]
        # What i gains by taking j's place, beside the other components of j's state.
        by_moving = in_state[np.arange(size), states][:, None] - (in_state[:, states] - cost)
        gains = (by_moving + by_moving.T) * (states[:, None] != states)
        if not gains.max() > 2 * _SAME_GAIN:
            return states
        # Exchanges can tie: with two components a state, exchanging the other two gives the same
        # groups. The first is taken, so that rounding does not decide.
        pair = np.argwhere(gains >= gains.max() - _SAME_GAIN)[0]
        states[pair] = states[pair[::-1]]


def unbound(starter: Starter, flat: Starter, model: Model) -> Model:
    """A model in which each of this one's components is a state, with transitions of its own."""
    own = part_posteriors(model, starter.data)
    pairs = own[:-1].T @ own[1:]
    return flat.from_posterior(own, pairs, model.emission.unmixed(), doubt=0.03)


def from_shares(emission: Emission, flat: Prepared, shares: Floats, context: Context) -> Emission:
    """The M-step of mixtures from the posteriors (N, K, M) of their components."""
    inner = context.inner("components.")
    components = improved(emission.unmixed(), flat, shares.reshape(len(flat), -1), inner)
    counts = np.einsum("tkm->km", shares) + 1e-100
    return emission.evolve(mixing=counts / counts.sum(axis=1, keepdims=True), components=components)
