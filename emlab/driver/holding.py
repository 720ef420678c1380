"""The M-step when single entries are frozen, for the blocks that have no closed form for it.

Rows of probabilities have one, in `Context.probabilities`, and coefficients are held within their
Newton step. Any other block is maximised with the rest of its family's blocks frozen, which every
family can do. Given those, Q is a sum of a term for each entry, so the frozen entries can simply be
put back. Only the means and the matrix of correlated columns take more than that.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats, largest
from emlab.dynamics import Counts, Dynamics
from emlab.family import Emission, Nested
from emlab.family.naming import has_terms
from emlab.parameters.context import Context
from emlab.parameters.spaces import COVARIANCE, SIMPLEX

_MAX_STEPS = 30  # Of each search within one M-step.
_SETTLED = 1e-10  # A relative change that ends such a search.


def held_emission(before: Emission, updated: Any, statistics: Any, context: Context) -> Emission:
    """The M-step from `before` with the context's entries held, given the ordinary one."""
    if not context.held:
        return updated
    if isinstance(before, Nested):
        olds, news = ([inner for _, inner in each.factors()] for each in (before, updated))
        own = before.inner_statistics(statistics), before.contexts(context)
        inners = list(map(held_emission, olds, news, *own))
        return updated.evolve(**updated.factor_fields(inners))
    spaces = before.spaces()
    if all(spaces[name] is SIMPLEX or has_terms(name) for name in context.held if name in spaces):
        return updated
    emission = _where_unconstrained(before, updated, context)
    for _ in range(_MAX_STEPS):
        start = emission.parameters()
        for name in spaces:
            if name not in context.frozen:
                emission = _block_maximised(emission, name, statistics, context)
        if all(_is_settled(block, start[name]) for name, block in emission.parameters().items()):
            break
    return emission


def _is_settled(block: Floats, before: Floats) -> bool:
    return not largest(abs(block - before) > _SETTLED * abs(before))


def _where_unconstrained(before: Emission, updated: Emission, context: Context) -> Emission:
    """States with no frozen entry take the ordinary update, unless states share parameters."""
    if before.shared() or any(mask.any() for mask in before.shared_entries().values()):
        return before
    masks = [mask for name, mask in context.held.items() if name in before.spaces()]
    is_free = ~np.any([mask.reshape(len(mask), -1).any(axis=1) for mask in masks], axis=0)
    blocks = {name: block.copy() for name, block in before.parameters().items()}
    for name, block in updated.parameters().items():
        blocks[name][is_free] = block[is_free]
    return before.with_parameters(blocks, check=False)


def _block_maximised(emission: Any, name: str, statistics: Any, context: Context) -> Emission:
    """The emission with one block at its best, given the others and its own frozen entries."""
    alone = replace(context, frozen=frozenset(emission.spaces().keys() - {name}))
    block = emission.parameters()[name]
    best = emission.maximize(statistics, alone).parameters()[name]
    if (held := context.held.get(name)) is not None:
        if emission.spaces()[name] is COVARIANCE:
            best = best.copy()
            for index in np.ndindex(block.shape[:-2]):
                best[index] = _matrix_given(block[index], best[index], held[index])
        elif name == "means" and COVARIANCE in emission.spaces().values():
            best = np.array(list(map(_mean_given, block, best, held, emission.matrices())))
        best = np.where(held, block, best)
    return emission.with_parameters({name: best}, check=False)


def _mean_given(mean: Floats, average: Floats, held: Array, covariance: Floats) -> Floats:
    """The free columns move from their average as a regression on the held ones says."""
    if not held.any():
        return average
    offsets = np.linalg.solve(covariance[held][:, held], (mean - average)[held])
    return average + covariance[:, held] @ offsets


def _matrix_given(matrix: Floats, scatter: Floats, held: Array) -> Floats:
    """The likeliest covariance with these entries of `matrix`, by Fisher scoring from it.

    `scatter` is the likeliest of all. The scoring step goes straight there, less the part that
    would move a held entry, and is halved until the likelihood rises.
    """
    if held.all() or not held.any():
        return np.where(held, matrix, scatter)
    units = np.outer(sd := np.sqrt(matrix.diagonal()), sd)
    now, target, (rows, columns) = matrix / units, scatter / units, np.nonzero(held)

    def q(candidate: Floats) -> float:
        if (eigenvalues := np.linalg.eigvalsh(candidate))[0] <= 0:
            return -np.inf
        return -np.log(eigenvalues).sum() - np.trace(np.linalg.solve(candidate, target))

    for _ in range(_MAX_STEPS):
        multipliers, system = np.zeros(now.shape), now[rows][:, rows] * now[columns][:, columns]
        multipliers[held] = np.linalg.lstsq(system, (target - now)[held])[0]
        step = target - now - now @ multipliers @ now
        step, least = np.where(held, 0.0, step + step.T) / 2, q(now)
        while abs(step).max() > _SETTLED and q(now + step) < least:
            step /= 2
        if abs(step).max() <= _SETTLED:
            break
        now = now + step
    return now * units


def shifted(block: Floats, logs: Floats, held: Any) -> Floats:
    """Rows of probabilities with `logs` added to the logarithms of the entries not held."""
    return SIMPLEX.holding(SIMPLEX.perturbed(block, logs.clip(-20, 20), 1.0), block, held)


def log_slopes(block: Floats, gradient: Floats, held: Any) -> Floats:
    """The derivatives in the `logs` of `shifted`, from those in the entries."""
    moving = np.where(held, 0.0, block)
    total = np.maximum(moving.sum(axis=-1, keepdims=True), 1e-300)
    return moving * (gradient - (moving * gradient).sum(axis=-1, keepdims=True) / total)


def held_chain(chain: Dynamics, counts: Counts, context: Context) -> Dynamics:
    """The M-step of a chain. Derived blocks and held moves together need a numerical search.

    Q is then climbed in the logarithms of the moves, each scaled by about its standard error.
    """
    moves = next((name for name in chain.by_origin if name in context.held), None)
    if not chain.derived or moves is None or has_terms(moves):
        return chain.maximize(counts, context)
    from scipy.optimize import minimize

    block, held = chain.parameters()[moves], context.held[moves]
    unit = 1 / np.sqrt(chain.counts_by_block(counts)[moves] + 1e-3)

    def after(steps: Floats) -> Dynamics:
        logs = unit * steps.reshape(unit.shape)
        return chain.with_parameters({moves: shifted(block, logs, held)}, check=False)

    def loss(steps: Floats) -> tuple[float, Floats]:
        at = after(steps)
        slopes = log_slopes(at.parameters()[moves], at.gradient(counts, context)[moves], held)
        return -at.q(counts) - at.log_prior(context), -(unit * slopes).ravel()

    options = {"maxiter": _MAX_STEPS, "gtol": 1e-7, "ftol": 0.0}
    return after(
        minimize(loss, np.zeros(unit.size), jac=True, method="L-BFGS-B", options=options).x
    )
