"""A start from parameters that are only partly assigned: the emission to go with a given chain."""

import itertools

import numpy as np

from emlab.arguments import Seed, generator
from emlab.compute.arrays import Floats, Ints
from emlab.diagnostics.twins import twins, unparted
from emlab.driver.problem import ModelProblem
from emlab.driver.run import Run
from emlab.models import Model, Prepared
from emlab.search.estimate import first_estimate
from emlab.search.numbering import order_by_moves, order_by_time, stages_of, steps_of
from emlab.search.spikes import penalised_objective
from emlab.search.starts import widened

_MAX_SWAPPED = 10  # With more states, trying every exchange of two costs more than the fit.
_SHUFFLES = 4
_UPDATES = 30  # For each candidate.
_BETTER = 0.5  # Nats by which a later candidate must win.


def completed(problem: ModelProblem, found: Model, given: dict[str, Floats], seed: Seed) -> Model:
    """A start with the given blocks. `found` is the best fit without them, and gives the others.

    Its states are numbered in several ways, and a few updates show which suits the given blocks.
    """
    data, count = problem.data, found.n_states
    # A search may rule out what the given chain then needs, such as a symbol in some state.
    wide = found.evolve(emission=widened(found).emission)
    orders = [np.arange(count), order_by_time(found, data)]
    if "transition" in given:
        rng = generator(seed)
        orders.insert(1, order_by_moves(found, data, given["transition"]))
        orders += [rng.permutation(count) for _ in range(_SHUFFLES)]
    orders[1] = _exchanged(wide, given, data, orders[1])
    candidates = [wide.permute(order).with_parameters(given) for order in orders]
    if "transition" in given:
        candidates += [flat.with_parameters(given) for flat in _flat_starts(problem, candidates[0])]
        candidates.append(_stage_by_stage(problem, found, candidates[0]).with_parameters(given))

    lead, winner = -np.inf, candidates[0]
    for candidate in candidates:
        if candidate.score(data) > -np.inf:
            point = Run(problem, candidate, accelerate=True).advance(_UPDATES, 1e-2).point
            if (value := penalised_objective(problem, point)) > lead + _BETTER:
                lead, winner = value, problem.for_new_data(point, candidate)
    return winner.with_parameters(given)


def at_saddle(problem: ModelProblem, start: Model, tol: float) -> bool:
    """Whether the start has identical states that plain EM would not part."""
    if not twins(problem, start):
        return False
    end = Run(problem, start).advance(_UPDATES, max(tol, 0.0)).point.model
    return unparted(problem, start, end) is not None


def numbered_like(assigned: Model, found: Model, data: Prepared) -> Model:
    """`found` with its states numbered as far as possible as the assigned model has them."""
    from scipy.optimize import linear_sum_assignment

    agreement = assigned.smooth(data).T @ found.smooth(data)
    return found.permute(linear_sum_assignment(agreement, maximize=True)[1])


def _exchanged(found: Model, given: dict[str, Floats], data: Prepared, order: Ints) -> Ints:
    """The order with two states exchanged wherever that raises the likelihood."""
    if len(order) > _MAX_SWAPPED:
        return order
    best = found.permute(order).with_parameters(given).score(data)
    for a, b in itertools.combinations(range(len(order)), 2):
        swapped = order.copy()
        swapped[[a, b]] = order[[b, a]]
        if (score := found.permute(swapped).with_parameters(given).score(data)) > best + 1e-6:
            best, order = score, swapped
    return order


def _flat_starts(problem: ModelProblem, model: Model) -> list[Model]:
    """The emissions from cutting each sequence into equal parts, and from the chain's own timing.

    These find a left-to-right chain's stages where some look alike, which a free search merges.
    """
    data, (start, transition) = problem.data, model.dynamics.as_markov()
    parts = steps_of(data) * model.n_states // data.by_row(np.diff(data.offsets))
    states = np.array(stages_of(start, transition))[parts]
    alike = model.evolve(emission=model.emission.take(np.zeros(model.n_states, np.int64)))
    return [
        model.evolve(emission=first_estimate(model.emission, data, gamma + 1e-3, problem.context))
        for gamma in (np.eye(model.n_states)[states], alike.smooth(data))
    ]


def _stage_by_stage(problem: ModelProblem, found: Model, model: Model) -> Model:
    """`model` with each stage in turn given the state of `found` that holds its first rows.

    A stage that has not had its turn emits like the data as a whole, so it begins where the stage
    before it stops fitting. Unlike a numbering, this can use one of `found`'s states twice.
    """
    data, count = problem.data, found.n_states
    gamma = np.c_[found.smooth(data), np.ones(len(data))] + 1e-3
    template = found.emission.take(np.zeros(count + 1, np.int64))
    choices = first_estimate(template, data, gamma, problem.context)
    chosen = np.full(count, count)
    for stage in stages_of(*model.dynamics.as_markov()):
        within = model.evolve(emission=choices.take(chosen)).smooth(data)[:, stage]
        entering = np.diff(within, prepend=0.0).clip(0.0)
        chosen[stage] = (entering @ gamma[:, :count]).argmax()
    return model.evolve(emission=choices.take(chosen))
