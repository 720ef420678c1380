"""Which entries no amount of data could determine, by the rank of the scores.

In such a model the maxima form a ridge. The information shows it unless EM has followed the ridge
to a boundary, which hides it. But the rows' scores are linearly dependent at every point of the
space, maximum or not. So they are taken well inside it, on data simulated there.
"""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.data import Data
from emlab.diagnostics.entries import Entries
from emlab.diagnostics.simulation import all_rows, with_observations
from emlab.diagnostics.terms import directions_of
from emlab.driver.problem import ModelProblem
from emlab.models import Model, Prepared
from emlab.models.continuing import has_ends
from emlab.models.scores import scores_by_sequence

_MAX_PARAMETERS = 300  # The cost grows with the cube of this.
_ROWS = 50  # For each parameter: enough that every symbol occurs.
_MAX_SCORES = 2 * 10**7  # Rows times parameters.
_MAX_PATTERNS = 20  # Of gaps. With more, the simulated rows are complete.
_STEP = 1e-5  # As a share of an entry's scale.
_DEPENDENT = 2e-10  # A singular value below this is rounding in the differences.
_INVOLVED = 1e-3


def redundant(problem: ModelProblem, fitted: Entries, held: Array) -> tuple[Array, int]:
    """Which entries (E,) can move without changing the distribution, and in how many directions."""
    nothing = np.zeros(len(held), bool), 0
    # A prior settles its block, whatever the data say.
    settled = [name for name, prior in problem.context.prior.items() if _is_felt(prior)]
    entries = Entries(fitted.inwards(held, 0.5))
    held = held | entries.join(dict.fromkeys(settled, True))
    model, free = entries.model, entries.free(held)
    if not 0 < free.sum() <= _MAX_PARAMETERS:
        return nothing
    simulated = _simulate(model, problem.data, int(free.sum()))
    if simulated is None:
        return nothing

    directions = np.zeros((free.sum(), len(held)))
    directions[:, ~held] = directions_of(entries, held, free, problem.data)
    peak = simulated.log_density(model.emission).max(axis=1, keepdims=True)

    def by_row(step: Floats) -> Floats:
        """log P(row | the rows before it) after a step, up to a constant for each row, (N,)."""
        moved = entries.moved(step)
        if has_ends(moved):  # An end belongs to no one row, so whole sequences are scored.
            return scores_by_sequence(moved, simulated)
        density = np.exp(simulated.log_density(moved.emission) - peak)
        return np.log(np.einsum("nk,nk->n", moved.predicted(simulated), density))

    differences = [by_row(step) - by_row(-step) for step in _STEP * directions]
    scores = np.transpose(differences) / (2 * _STEP * np.sqrt(len(simulated)))
    _, singular, vectors = np.linalg.svd(np.linalg.qr(scores, mode="r"))
    flat = vectors[singular < _DEPENDENT]
    reach = np.maximum(abs(directions).max(axis=0), 1e-300)
    return np.linalg.norm(flat @ directions / reach, axis=0) > _INVOLVED, len(flat)


def _is_felt(prior: Any) -> bool:
    return any(np.any(array) for array in (prior if isinstance(prior, tuple) else [prior]))


def _simulate(model: Model, data: Prepared, n_parameters: int) -> Prepared | None:
    """Rows that can show all that rows like the data's can; None if a state is too rare in them.

    Each kind of row in the data is equally common here, so that no rare one is left out.
    """
    rng = np.random.default_rng(0)
    if (drawn := _draw(model, data, n_parameters, rng)) is None:
        return None
    like, x, states = drawn
    data = data.counted()
    if np.bincount(states, minlength=model.n_states).min() < _ROWS:
        return None
    kinds = [emission for _, emission in model.emission.given(data.values)]
    if kinds != [model.emission]:
        kind = rng.integers(len(kinds), size=len(x))
        for index in np.unique(kind):
            x[kind == index] = kinds[index].sample(states[kind == index], rng)
    if (gaps := _designed_gaps(data)) is not None:
        x = np.where(gaps[rng.integers(len(gaps), size=len(x))], np.nan, x)
    known = None
    if data.states is not None:
        known = np.where(np.isin(states, data.states) & (rng.random(len(x)) < 0.5), states, -1)
    return model.prepare(with_observations(like, x, known), keep=True)


def _draw(
    model: Any, data: Prepared, n_parameters: int, rng: np.random.Generator
) -> tuple[Data, Array, Ints] | None:
    """The rows' design, their observations and their states; None if there is no way to draw."""
    if not has_ends(model):
        if (like := _rows_like(model, data, n_parameters)) is None:
            return None
        x, states = model.sample_like(like, rng)
        return like, x, states
    count = _ROWS * (n_parameters + 4 * model.n_states) // 4
    if model.designs or count * model.dynamics.mean_visits().sum() * n_parameters > _MAX_SCORES:
        return None
    x, states, lengths = model.sample_sequences(count, rng)
    return Data(x, lengths), x, states


def _rows_like(model: Model, data: Prepared, n_parameters: int) -> Data | None:
    """Enough rows, in several sequences for each state; None if they would take too long."""
    n_sequences = 4 * model.n_states
    n_rows = _ROWS * (n_parameters + n_sequences)
    if not model.designs:
        length = int(min(np.diff(data.counted().offsets).max(), n_rows // n_sequences))
        lengths = [length] * (n_rows // length) if model.is_chain else [n_rows]
        return Data(np.full((sum(lengths), model.emission.n_features), np.nan), lengths)
    # Any subset of the rows might lack a category, so all of them are repeated.
    whole = all_rows(data).evolve(weights=None)
    copies = -(-n_rows // len(whole))
    if model.is_chain:
        copies = max(copies, -(-n_sequences // whole.n_sequences))
    if copies * len(whole) * n_parameters > _MAX_SCORES:
        return None
    return whole.take(np.tile(np.arange(len(whole)), copies))


def _designed_gaps(data: Prepared) -> Array | None:
    """The few patterns (n, D) of missing columns, if no row is complete, as with split forms."""
    if not data.encoded.missing or not (gaps := np.isnan(data.values)).any(axis=1).all():
        return None
    patterns = np.unique(gaps[~gaps.all(axis=1)], axis=0)
    return patterns if len(patterns) <= _MAX_PATTERNS else None
