"""An M-step from part of the data, which must leave room for what the rest will show."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.models import Model
from emlab.parameters.context import Context
from emlab.parameters.spaces import SIMPLEX

_FEW_ROWS = 5.0  # A state with so many goes half of the way to its estimate.


def damped(previous: Any, updated: Any, visits: Floats) -> Any:
    """The updated emission, in which a state with few `visits` (K,) stays near the previous one.

    So a state that has not been seen yet waits where it was put, and one that has been seen twice
    does not collapse. Fixed points are those of the plain M-step.
    """
    pairs = zip(previous.factors(), updated.factors(), strict=True)
    inner = [damped(old, new, visits) for (_, old), (_, new) in pairs]
    blocks, shared = {}, updated.own_shared()
    for name, space in updated.own_spaces().items():
        old, new = getattr(previous, name), getattr(updated, name)
        if new is old:
            continue
        rows: Any = visits.sum()
        if name not in updated.shared():  # A mixture's components divide their state's rows.
            each = len(new) // len(visits)
            rows = (visits / each).repeat(each).reshape(-1, *[1] * (new.ndim - 1))
        if name in shared:
            rows = np.where(shared[name], visits.sum(), rows)
        held = 1 / (1 + (rows / _FEW_ROWS) ** 2)
        blocks[name] = new + held * (space.nearest(old, new) - new)
    return updated.evolve(**blocks, **updated.factor_fields(inner))


def kept_open(model: Model, initial: Model, context: Context, share: float) -> Model:
    """The model moved off its bounds, by this share of `Space.widened`.

    A symbol or a move that has not been seen stays possible, unless `initial` ruled it out.
    """
    blocks, firsts = {}, initial.parameters()
    spaces = model.spaces()
    for name, block in model.parameters().items():
        space = spaces[name]
        if name in context.frozen or (wide := space.widened(block)) is block:
            continue
        held = context.held.get(name, np.False_)
        if space is SIMPLEX:  # The free entries of a row share out what they have between them.
            free = (firsts[name] > 0) & ~held
            theirs, widened = ((own * free).sum(axis=-1, keepdims=True) for own in (block, wide))
            wide = wide * theirs / np.maximum(widened, 1e-300)
        else:
            free = (space.room(firsts[name]) > 0) & ~held
        wide = np.where(free, wide, block)
        blocks[name] = block + share * (wide - block)
    return model.with_parameters(blocks, check=False)
