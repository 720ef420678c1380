"""Numbering a free fit's states to suit a chain that is given, or whose zeros are."""

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.models import Model, Prepared

_BEAM = 5040  # Numberings that are carried along: all there are of seven states.
_FORBIDDEN = 1e-6  # What stands for a probability of zero, so that every numbering has a score.


def steps_of(data: Prepared) -> Ints:
    """Each row's place in its sequence."""
    return np.arange(len(data)) - data.by_row(data.offsets[:-1])


def order_by_time(found: Model, data: Prepared) -> Ints:
    """The states in the order in which they occur, as a left-to-right chain has them."""
    gamma = found.smooth(data)
    return np.argsort(steps_of(data) @ gamma / np.maximum(gamma.sum(axis=0), 1e-300))


def _walk(transition: Floats, first: int) -> list[int]:
    """Every state once, each the likeliest new successor of those before it."""
    walk, reach = [first], transition[first].copy()
    while len(walk) < len(transition):
        reach[walk] = -1.0
        walk.append(int(reach.argmax()))
        reach = np.maximum(reach, transition[walk[-1]])
    return walk


def stages_of(start: Floats, transition: Floats) -> list[int]:
    """The walk from the state that least leads to, where a left-to-right chain begins."""
    entering = transition.sum(axis=0) - transition.diagonal()
    return _walk(transition, int(np.lexsort([-start, entering])[0]))


def order_by_moves(
    found: Model, data: Prepared, transition: Floats, ends: Floats | None = None
) -> Ints:
    """The numbering under which `transition` best explains the moves that `found` makes.

    It maximises Σ moves[order[i], order[j]] log a_ij. The chain's places are filled one at a time,
    along its likeliest moves, and the best part-numberings are kept: a beam search.
    With `ends` (K,), the states in which sequences end count in the same way.
    """
    counts, count = found.expect(data).dynamics, found.n_states
    moves = counts.transitions
    # Constants that change no total make the parts comparable: a move that is placed well gains,
    # and a state gains nothing merely for being common.
    gains = np.log(np.maximum(transition, _FORBIDDEN) / _FORBIDDEN)
    staying = gains.diagonal() - gains.diagonal().max()
    alone = np.outer(staying, moves.diagonal())  # What each state gains in each place by itself.
    if ends is not None:
        alone += np.outer(np.log(np.maximum(ends, _FORBIDDEN)), counts.visits - moves.sum(axis=1))
    places = _walk(transition, 0)
    beam, scores = np.empty((1, 0), np.int64), np.zeros(1)
    for place in places:
        extended = scores[:, None] + alone[place]  # (B, K)
        for states, other in zip(beam.T, places, strict=False):
            extended += gains[other, place] * moves[states] + gains[place, other] * moves.T[states]
        np.put_along_axis(extended, beam, -np.inf, axis=1)
        kept = min(_BEAM, len(beam) * (count - beam.shape[1]))
        parents, states = np.divmod(np.argsort(-extended, axis=None)[:kept], count)
        beam, scores = np.c_[beam[parents], states], extended[parents, states]
    return beam[0, np.argsort(places)]
