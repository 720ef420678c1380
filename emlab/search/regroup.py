"""Leaving a local optimum: split states, let EM settle, and merge the pairs that cost least.

EM cannot move a state from where there are two too many to where there is one too few, but with
states to spare it seldom has to.
"""

from collections.abc import Iterable

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.driver.problem import Point
from emlab.models import Model
from emlab.search.starts import Starter

_TRIED = 3  # The most pairs whose merger is scored exactly because its estimated loss is small.
_DOUBT = 2.0  # A pair is not scored if its estimated loss is this many times the least.
_SHARED = 0.05  # The overlap of two states' posteriors above which that estimate is not trusted.


def _transitions(starter: Starter, point: Point) -> Floats:
    """Σξ. Rows without neighbours make no moves, so any counts will do for them."""
    if not starter.data.has_neighbours:
        return np.eye(point.model.n_states)
    return point.statistics.dynamics.transitions


def posterior(starter: Starter, point: Point) -> tuple[Floats, Floats]:
    """γ and Σξ."""
    return point.model.smooth(starter.data), _transitions(starter, point)


def split(starter: Starter, point: Point, states: Ints, view: Floats) -> Model:
    """The model with these states cut in two, across the direction in which the view varies."""
    model, (gamma, transitions) = point.model, posterior(starter, point)
    weights = gamma[:, states].T.copy()
    centres = weights @ view.T / (weights.sum(axis=1, keepdims=True) + 1e-300)
    directions = starter.rng.standard_normal(centres.shape)
    for _ in range(3):
        along = directions @ view - (directions * centres).sum(axis=1, keepdims=True)
        directions = (weights * along) @ view.T
        directions /= abs(directions).max(axis=1, keepdims=True) + 1e-300
    moved = (weights * np.where(along > 0, 0.95, 0.05)).T
    gamma[:, states] -= moved
    gamma, parents = np.hstack([gamma, moved]), np.append(np.arange(model.n_states), states)
    # Share out each pair of parents' transitions as their children follow each other.
    children, pairs = np.eye(model.n_states)[parents], gamma[:-1].T @ gamma[1:] + 1e-6
    pairs *= (transitions / (children.T @ pairs @ children))[np.ix_(parents, parents)]
    return starter.from_posterior(gamma, pairs, model.emission.take(parents))


def add_states(starter: Starter, point: Point, groups: list[Ints]) -> Model:
    """The model with a new state for each group of rows."""
    places = np.zeros((len(starter.data), len(groups)))
    for state, rows in enumerate(groups):
        places[rows] *= 0.1
        places[rows, state] = 0.9
    return with_states(starter, point, places)


def with_states(starter: Starter, point: Point, places: Floats, sharp: bool = False) -> Model:
    """The model with new states, whose posteriors (N, any) are given."""
    gamma, count = point.model.smooth(starter.data), point.model.n_states
    about = point.model.emission.take(
        np.append(np.arange(count), (places.T @ gamma).argmax(axis=1))
    )
    gamma = np.hstack([gamma * (1 - places.sum(axis=1, keepdims=True)), places])
    pairs = gamma[:-1].T @ gamma[1:]
    pairs[:count, :count] = _transitions(starter, point)
    return starter.from_posterior(gamma, pairs, about, doubt=0.001, sharp=sharp)


def merge(starter: Starter, point: Point) -> Model:
    """The model with one state fewer, having merged the pair that loses least likelihood."""
    model, (gamma, transitions) = point.model, posterior(starter, point)
    pairs = _cheapest_pairs(starter, model, gamma, transitions)
    candidates = [_merged(starter, model, gamma, transitions, pair) for pair in pairs]
    if len(candidates) == 1:
        return candidates[0]
    return max(candidates, key=lambda candidate: candidate.score(starter.data))


def mergers(starter: Starter, point: Point, count: int, margin: float) -> list[Model]:
    """The best few models with one state fewer, the others keeping their widths.

    Beside the pairs that look cheapest, each state is tried with the one that it overlaps most.
    Those that lose over `margin` nats more than twice the least loss are left out.
    """
    model, (gamma, transitions) = point.model, posterior(starter, point)
    visits, overlaps = gamma.sum(axis=0), _overlaps(gamma) - 2 * np.eye(model.n_states)
    pairs = {tuple(pair) for pair in _cheapest_pairs(starter, model, gamma, transitions).tolist()}
    for state, other in enumerate(overlaps.argmax(axis=1).tolist()):
        pairs.add((other, state) if visits[other] > visits[state] else (state, other))
    models = [_merged(starter, model, gamma, transitions, pair, True) for pair in sorted(pairs)]
    losses = model.score(starter.data) - np.array([each.score(starter.data) for each in models])
    ranked = np.argsort(losses)[:count]
    return [models[i] for i in ranked if not losses[i] > 2 * abs(losses[ranked[0]]) + margin]


def _merged(
    starter: Starter,
    model: Model,
    gamma: Floats,
    transitions: Floats,
    pair: Iterable[int],
    sharp: bool = False,
) -> Model:
    kept, gone = pair
    others = np.delete(np.arange(model.n_states), gone)
    joined = np.eye(model.n_states)[:, others]
    joined[gone] = joined[kept]
    counts, about = joined.T @ transitions @ joined, model.emission.take(others)
    return starter.from_posterior(gamma @ joined, counts, about, doubt=0.001, sharp=sharp)


def _overlaps(gamma: Floats) -> Floats:
    """(K, K): how far two states share their rows, from zero to one."""
    visits = np.einsum("tk->k", gamma) + 1e-9
    return gamma.T @ gamma / np.sqrt(np.outer(visits, visits))


def root_shares(counts: Floats) -> Floats:
    return np.sqrt(counts / (counts.sum(axis=1, keepdims=True) + 1e-9))


def unlike_moves(transitions: Floats) -> Floats:
    """(K, K): how far two states differ in where they lead and come from, from zero to two."""
    onward, back = root_shares(transitions), root_shares(transitions.T)
    return (1 - onward @ onward.T) + (1 - back @ back.T)


def _cheapest_pairs(starter: Starter, model: Model, gamma: Floats, transitions: Floats) -> Ints:
    """Pairs (larger, smaller) ranked by how little their emissions and transitions differ."""
    visits = np.einsum("tk->k", gamma) + 1e-9
    cross = gamma.T @ np.maximum(starter.data.log_density(model.emission), -1e100)
    divergence = (cross.diagonal()[:, None] - cross) / visits[:, None]
    # Giving the smaller state's observations to the larger costs at most their divergence.
    pooled = np.outer(visits, visits) / (visits[:, None] + visits)
    loss = pooled * np.log1p(np.maximum(np.minimum(divergence, divergence.T), 0.0))
    if starter.data.has_neighbours:
        loss += 0.5 * pooled * unlike_moves(transitions)
    larger = np.argsort(np.argsort(visits))
    pairs = np.argwhere(larger[:, None] > larger)
    losses = loss[pairs[:, 0], pairs[:, 1]]
    cheapest = np.argsort(losses)[:_TRIED]
    cheapest = cheapest[~(losses[cheapest] > _DOUBT * (abs(losses[cheapest[0]]) + 1))]
    # The estimate is far too high for states that share their rows, so the closest two are added.
    shared = _overlaps(gamma)[pairs[:, 0], pairs[:, 1]]
    if shared.max() > _SHARED and shared.argmax() not in cheapest:
        cheapest = np.append(cheapest, shared.argmax())
    return pairs[cheapest]
