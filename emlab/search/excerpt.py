"""A part of the data that is enough to choose a starting point.

It is chosen from short summaries of pieces of the rows. The pieces are the same whether the rows
are in memory or not, so the excerpt is too.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.scale import sample_stride
from emlab.models import Model, Prepared
from emlab.search.misfit import surprise

_STRETCH = 200
_WINDOW = 50
_EXTREME_COLUMNS = 8
_UNUSUAL = 4  # Windows taken for each way of being unusual.
_PIECE = 5000 * _WINDOW  # The most rows that are held at a time,
_PIECE_NUMBERS = 2**21  # unless their observations and posteriors would be more than this.
_ORDINARY = 20_000  # The most windows from which it is judged what is usual.


class _Levels(NamedTuple):
    """What a piece shows of a quantity that has a value in each window."""

    sample: Floats  # Those of evenly spaced windows.
    windows: Ints  # The few lowest and highest, numbered among all the windows,
    values: Floats  # and their values.

    @classmethod
    def of(cls, values: Floats, first_row: int, n_rows: int) -> "_Levels":
        first, stride = first_row // _WINDOW, sample_stride(n_rows // _WINDOW, _ORDINARY)
        finite = np.flatnonzero(np.isfinite(values))
        order = finite[values[finite].argsort()]
        ends = np.union1d(order[:_UNUSUAL], order[-_UNUSUAL:])
        return cls(values[-first % stride :: stride].copy(), first + ends, values[ends])


def excerpt(data: Prepared, n_rows: int) -> Ints:
    """About n_rows rows, in order: evenly spaced stretches, and extreme or unusual ones."""
    stretch = _STRETCH if data.has_neighbours else 1
    total, count = -(-len(data) // stretch), n_rows // stretch
    # Steps of the golden ratio fall in with no period that the data may have.
    picked = [(np.arange(count) * (5**0.5 - 1) / 2 % 1 * total).astype(np.int64)]
    rows, heights, levels = zip(*_in_pieces(data, partial(_survey, len(data))), strict=True)
    highest = np.argmax(heights, axis=0)
    picked.append(np.array(rows)[highest, np.arange(len(highest))] // stretch)
    picked += [_unusual_rows(own) // stretch for own in zip(*levels, strict=True)]
    if data.states is not None:
        labelled = np.flatnonzero(data.states >= 0)
        picked.append(labelled[:: len(labelled) * 2 // count + 1] // stretch)
    return _rows_of(np.concatenate(picked), stretch, len(data))


def badly_explained(model: Model, data: Prepared) -> Ints:
    """The rows of the stretches in which a chain's surprise stands out, as in a regime it lacks."""
    levels = list(_in_pieces(data, partial(_surprises, model, len(data))))
    return _rows_of(_unusual_rows(levels) // _STRETCH, _STRETCH, len(data))


def _in_pieces(data: Prepared, function: Callable[[int, Prepared], Any]) -> Iterable[Any]:
    """function(first row, rows) for each piece."""
    numbers = data.emission.n_features + data.emission.n_states
    size = min(_PIECE, _WINDOW * max(_PIECE_NUMBERS // numbers // _WINDOW, 1))
    if data.chunks is not None:
        return data.chunks.in_pieces(function, size)
    return (
        function(first, data.take(np.arange(first, min(first + size, len(data)))))
        for first in range(0, len(data), size)
    )


def _survey(n_rows: int, first: int, piece: Prepared) -> tuple[Ints, Floats, list[_Levels]]:
    """The rows of each column's extremes, how far out those are, and its windows' levels.

    A window stands out by its mean or its roughness, as a rare regime's does.
    """
    rows, heights, levels = [], [], []
    for column in piece.values.T[:_EXTREME_COLUMNS]:
        for sign, extreme in (-1, np.fmin.reduce(column)), (1, np.fmax.reduce(column)):
            rows.append(first + (column == extreme).argmax())
            heights.append(sign * extreme if extreme == extreme else -np.inf)
        if piece.has_neighbours:
            windows = _windows(column)
            with np.errstate(all="ignore"):
                both = _means(windows), np.cbrt(_means(abs(np.diff(windows))))
            levels += [_Levels.of(values, first, n_rows) for values in both]
    return np.array(rows), np.array(heights, np.float64), levels


def _surprises(model: Model, n_rows: int, first: int, piece: Prepared) -> _Levels:
    return _Levels.of(_means(_windows(surprise(model, piece, model.smooth(piece)))), first, n_rows)


def _rows_of(stretches: Ints, length: int, n_rows: int) -> Ints:
    rows = (length * np.unique(stretches)[:, None] + np.arange(length)).ravel()
    return rows[rows < n_rows]


def _windows(column: Array) -> Array:
    return column[: len(column) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)


def _means(windows: Array) -> Floats:
    """Each row's mean, leaving out missing values."""
    means = np.einsum("wt->w", windows) / windows.shape[1]
    gappy = windows[np.isnan(means)]
    means[np.isnan(means)] = np.nansum(gappy, axis=1) / (gappy == gappy).sum(axis=1)
    return means


def _unusual_rows(pieces: Sequence[_Levels]) -> Ints:
    """The first rows of the windows that lie far above the others, or far below."""
    sample, windows, values = map(np.concatenate, zip(*pieces, strict=True))
    found = [windows[_far_above(sign * values, sign * sample)] for sign in (1, -1)]
    return _WINDOW * np.concatenate(found)


def _far_above(values: Floats, sample: Floats) -> Ints:
    """Where the largest values are, if they are too large to be the tail of the sample's.

    For normal values the fence is at 4.5 deviations. Taking the largest regardless would let
    chance extremes earn a state in the excerpt.
    """
    usual, largest = np.sort(sample[np.isfinite(sample)]), values.argsort()[-_UNUSUAL:]
    if not len(usual):
        return largest[:0]
    high, higher = usual[[len(usual) * 3 // 4, len(usual) * 19 // 20]]
    return largest[values[largest] > higher + 3 * (higher - high)]
