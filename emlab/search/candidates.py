"""Many candidates for one state, fitted side by side while the rest of the model stands still.

Starts placed at random seldom meet a state that has few rows. But an emission with a hundred states
takes an EM step in little more Python than one with two, so a hundred places cost about one start.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.parameters.context import Context
from emlab.search import chance
from emlab.search.estimate import improved, unmixed_posteriors

# A round of partial EM has so many steps, after which only the best third of the candidates go on.
_ROUNDS_OF_ADDITIONS = 2, 5
_ROUNDS_OF_REPLACEMENTS = 4, 10


class Candidates(NamedTuple):
    """The states of an emission, each of which would join a model on its own."""

    emission: Emission
    posteriors: Floats  # (N, C)
    gains: Floats  # (C,), in nats; -inf for one that has collapsed.


def holding_shared(emission: Emission, context: Context) -> Context:
    """The context in which what all states share, such as a tied covariance, stays as it is."""
    return replace(context, frozen=frozenset(emission.shared()))


def additions(
    model: Model, emission: Emission, shares: Floats, data: Prepared, context: Context
) -> Candidates:
    """Each state of the emission fitted as one more of the model, from these shares of the rows.

    In a chain it also learns from which states it is entered, and for which it is left. Its visits
    are taken to last one step, and the ends of sequences are ignored.
    """
    background, before, after = _surroundings(model, data)
    weights = _weights(data)
    around = _widths_around(model.emission, data, model.smooth(data))
    visits = (weights @ before + 1e-9)[:, None]
    entries, exits = np.tile(shares, (len(visits), 1)), np.tile(visits / visits.sum(), len(shares))
    first, second = _ROUNDS_OF_ADDITIONS
    for step in range(first + second + 1):
        entered, left = before @ entries, after @ exits + 1e-300
        posteriors, ratios = _compete(emission, data, background, entered * left, 1 - entered)
        if step == first + second:
            break
        weighted = posteriors * weights[:, None]
        entries = (entries * (before.T @ (weighted / entered)) / visits).clip(1e-12, 0.9)
        exits = exits * (after.T @ (weighted / left)) + 1e-12
        exits /= exits.sum(axis=0)
        if step == first:
            best = _best_third(_gains(emission, data, posteriors, ratios, around))
            emission, posteriors = emission.take(best), posteriors[:, best]
            entries, exits = entries[:, best], exits[:, best]
        emission = improved(emission, data, posteriors, context)
    gains = _gains(emission, data, posteriors, ratios, around)
    return _judged(emission, data, context, posteriors, gains)


def replacements(
    old: Emission, emission: Emission, gamma: Floats, data: Prepared, context: Context
) -> Candidates:
    """Each state of the emission fitted in place of `old`, a state with posteriors gamma (N, 1)."""
    background = np.maximum(data.log_density(old)[:, 0], -1e100)
    around = _widths_around(old, data, np.ones((len(data), 1)))
    first, second = _ROUNDS_OF_REPLACEMENTS
    for step in range(first + second + 1):
        posteriors, ratios = _compete(emission, data, background, gamma, 1 - gamma)
        if step == first + second:
            break
        if step == first:
            best = _best_third(_gains(emission, data, posteriors, ratios, around))
            emission, posteriors = emission.take(best), posteriors[:, best]
        emission = improved(emission, data, posteriors, context)
    gains = _gains(emission, data, posteriors, ratios, around)
    return _judged(emission, data, context, posteriors, gains)


def _surroundings(model: Model, data: Prepared) -> tuple[Floats, Floats, Floats]:
    """What a new state meets at each row.

    That is the row's log-density given those before it (N,), the filtered state of the row before
    (N, K), and how well each state of the next row suits all that follows (N, K), which is γ over
    the prediction. Without neighbours the last two are a column of ones.
    """
    predicted = model.predicted(data)
    joint = np.log(predicted + 1e-300) + np.maximum(data.log_density(model.emission), -1e100)
    peak = joint.max(axis=1)
    filtered = np.exp(joint - peak[:, None])
    totals = filtered.sum(axis=1)
    before = after = np.ones((len(data), 1))
    if data.has_neighbours:
        before = np.roll(filtered / totals[:, None], 1, axis=0)
        after = np.roll((model.smooth(data) + 1e-12) / (predicted + 1e-12), -1, axis=0)
    return peak + np.log(totals), before, after


def _compete(
    emission: Emission, data: Prepared, background: Floats, own: Floats, rest: Floats
) -> tuple[Floats, Floats]:
    """The E-step: each candidate's posteriors (N, C), and the ratio of each row's new likelihood.

    `own` weighs the candidate's density and `rest` the background's, whose logarithm is given.
    """
    odds = data.log_density(emission)
    odds -= background[:, None]
    np.exp(odds.clip(-200.0, 200.0, out=odds), out=odds)
    odds *= own
    ratios = odds + rest
    odds /= ratios
    return odds, ratios


def _weights(data: Prepared) -> Floats:
    return np.ones(len(data)) if data.weights is None else data.by_row(data.weights)


def _widths_around(emission: Emission, data: Prepared, gamma: Floats) -> Floats:
    """(N, D): the `chance.log_widths` of the states or components that now hold each row."""
    return unmixed_posteriors(emission, data, gamma) @ chance.log_widths(emission.unmixed())


def _gains(
    emission: Emission, data: Prepared, posteriors: Floats, ratios: Floats, around: Floats
) -> Floats:
    """(C,): the nats that each candidate gains, less what it pays for being narrow."""
    weights = _weights(data)
    gains = weights @ np.log(ratios)
    if not around.any():
        return gains
    own = unmixed_posteriors(emission, data, posteriors)
    surroundings = own.T @ around / (np.ones(len(own)) @ own + 1e-300)[:, None]
    narrowing = surroundings - chance.log_widths(emission.unmixed())
    prices = chance.row_weight(data) * chance.prices(emission.unmixed(), narrowing)
    narrow = own[:, prices > 0]
    evidence = chance.evidence_for(narrow, 1 - narrow, weights)
    if data.has_neighbours:
        # A candidate's visits are taken to last one step. Each longer one is far from chance.
        stays = np.einsum("tc,tc->c", narrow[:-1], narrow[1:])
        evidence -= stays * np.log(narrow.mean(axis=0) + 1e-300)
    prices[prices > 0] = chance.unproven(prices[prices > 0], evidence)
    return gains - prices.reshape(len(gains), -1).sum(axis=1)


def _best_third(gains: Floats) -> Ints:
    return np.argsort(-gains)[: len(gains) // 3]


def _judged(
    emission: Emission, data: Prepared, context: Context, posteriors: Floats, gains: Floats
) -> Candidates:
    weights = _weights(data)
    rows = weights @ posteriors
    if emission.unmixed() is not emission:  # Each component needs rows of its own.
        rows *= emission.parameters()["mixing"].min(axis=1)
    collapsed = rows < chance.fewest_rows(emission) * chance.row_weight(data)
    collapsed |= emission.floored(data.statistics(emission, posteriors), context)
    return Candidates(emission, posteriors, np.where(collapsed | np.isnan(gains), -np.inf, gains))
