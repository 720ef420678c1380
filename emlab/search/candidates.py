"""Many candidates for one state, fitted side by side while the rest of the model stands still.

Starts placed at random seldom meet a state that has few rows. But an emission with a hundred states
takes an EM step in little more Python than one with two, so a hundred places cost about one start.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats
from emlab.family import Emission
from emlab.models import Model, Prepared
from emlab.parameters.context import Context
from emlab.search import chance
from emlab.search.contest import Contest, Entrants
from emlab.search.estimate import improved, unmixed_posteriors
from emlab.search.starts import widened_emission

_HEATS, _FINAL = 3, 9  # Steps of partial EM: for all the candidates, and then for the best third.


class Candidates(NamedTuple):
    """States or components, each of which would join a model on its own."""

    posteriors: Floats  # (N, C)
    gains: Floats  # (C,), in nats; -inf for one that has collapsed.


def for_state(model: Model, gamma: Floats, data: Prepared) -> Contest:
    """What a new state meets at each row of a model with posteriors gamma (N, K).

    That is the row's log-density given those before it, the filtered state of the row before, and
    how well each state of the next row suits all that follows, which is γ over the prediction.
    Without neighbours the last two are a column of ones. The ends of sequences are ignored.
    """
    predicted = model.predicted(data)
    joint = np.log(predicted + 1e-300) + np.maximum(data.log_density(model.emission), -1e100)
    peak = joint.max(axis=1)
    filtered = np.exp(joint - peak[:, None])
    totals = filtered.sum(axis=1)
    before = after = np.ones((len(data), 1))
    if data.has_neighbours:
        before = np.roll(filtered / totals[:, None], 1, axis=0)
        after = np.roll((gamma + 1e-12) / (predicted + 1e-12), -1, axis=0)
    return Contest(data, peak + np.log(totals), before, after)


def for_component(log_density: Floats, gamma: Floats, data: Prepared) -> Contest:
    """The same for a new component of a state that has these log-densities and posteriors (N,).

    It is entered from that state alone, with a probability that is its weight in the mixture.
    """
    return Contest(data, log_density, gamma[:, None].clip(1e-30), np.ones((len(data), 1)))


def widths_around(emission: Emission, data: Prepared, gamma: Floats) -> Floats:
    """(N, D): the `chance.log_widths` of the states or components that now hold each row."""
    return unmixed_posteriors(emission, data, gamma) @ chance.log_widths(emission.unmixed())


def fitted(
    contest: Contest, parents: Emission, places: Floats, around: Floats, context: Context
) -> Candidates:
    """The best third of the candidates that begin as the M-step of `parents` under places (N, C).

    `around` is the model's `widths_around`. What all states share, such as a tied covariance, stays
    as it is.
    """
    data, visits = contest.data, contest.visits
    context = replace(context, frozen=frozenset(parents.shared()))
    shares = (0.7 * (contest.weights @ places) / visits.sum()).clip(1e-12, 0.7)
    entrants = Entrants(
        widened_emission(improved(parents, data, places, context)),
        np.tile(shares[:, None], len(visits)),
        np.tile(visits / visits.sum(), (len(shares), 1)),
    )
    entrants = contest.advance(entrants, _HEATS, context)
    best = np.argsort(-_priced(contest, entrants, around).gains)[: len(shares) // 3]
    entrants = contest.advance(entrants.take(best), _FINAL, context)
    posteriors, gains = _priced(contest, entrants, around)

    emission = entrants.emission
    fewest = chance.fewest_rows(emission) * chance.row_weight(data)
    collapsed = contest.weights @ posteriors < fewest
    collapsed |= emission.floored(data.statistics(emission, posteriors), context)
    return Candidates(posteriors, np.where(collapsed | np.isnan(gains), -np.inf, gains))


def _priced(contest: Contest, entrants: Entrants, around: Floats) -> Candidates:
    """The entrants' outcome, less what each pays for being narrow."""
    posteriors, gains = contest.outcome(entrants)
    if not around.any():
        return Candidates(posteriors, gains)
    data, emission = contest.data, entrants.emission.unmixed()
    rows = np.einsum("tc->c", posteriors)[:, None] + 1e-300
    narrowing = posteriors.T @ around / rows - chance.log_widths(emission)
    prices = chance.row_weight(data) * chance.prices(emission, narrowing)
    narrow = posteriors[:, prices > 0]
    evidence = chance.evidence_for(narrow, 1 - narrow, contest.weights)
    if data.has_neighbours:
        # A candidate's visits are taken to last one step. Each longer one is far from chance.
        stays = np.einsum("tc,tc->c", narrow[:-1], narrow[1:])
        evidence -= stays * np.log(narrow.mean(axis=0) + 1e-300)
    prices[prices > 0] = chance.unproven(prices[prices > 0], evidence)
    return Candidates(posteriors, gains - prices)
