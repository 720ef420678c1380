"""What a search on a plain chain needs when the real one has ends."""

from dataclasses import replace

import numpy as np

from emlab.dynamics import Ending
from emlab.models import Model, Prepared
from emlab.parameters.context import Context
from emlab.search.numbering import order_by_moves


def without_ends(context: Context, blank: Model) -> Context:
    """The context of `blank.relaxed()`, whose transitions have no column for the ends."""
    if not isinstance(blank.dynamics, Ending) or "transition" not in context.prior:
        return context
    moves = context.prior["transition"][:, :-1]
    return replace(context, prior=context.prior | {"transition": moves})


def bars_some_ends(blank: Model) -> bool:
    """Whether there are states in which a sequence may not end."""
    return isinstance(blank.dynamics, Ending) and not blank.dynamics.ends.all()


def numberings(found: Model, blank: Model, data: Prepared) -> list[Model]:
    """A plain chain's fit as it is, and renumbered if sequences then end more where they may."""
    if not bars_some_ends(blank):
        return [found]
    allowed = np.sign(blank.dynamics.parameters()["transition"])
    moves, ends = allowed[:, :-1], allowed[:, -1]
    # If no move is barred then none is favoured either, and only the ends decide.
    order = order_by_moves(found, data, np.zeros(moves.shape) if moves.all() else moves, ends)
    return [found] if (np.diff(order) == 1).all() else [found, found.permute(order)]
