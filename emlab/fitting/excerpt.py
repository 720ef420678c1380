"""A part of the data that is enough to choose a starting point."""

from dataclasses import replace

import numpy as np

from emlab.models import Observations
from emlab.models.table import Table

_STRETCH = 200
_EXTREME_COLUMNS = 8


def excerpt(data: Observations, n_rows: int) -> Observations:
    """About n_rows rows, as evenly spaced stretches and those that hold the extreme values."""
    values, stretch = data.encoded.values, _STRETCH if data.chain else 1
    total, count = -(-len(data) // stretch), n_rows // stretch
    # Steps of the golden ratio fall in with no period that the data may have.
    picked = np.zeros(total, bool)
    picked[(np.arange(count) * (5**0.5 - 1) / 2 % 1 * total).astype(np.int64)] = True
    for column in values.T[:_EXTREME_COLUMNS]:
        for extreme in (np.fmin, np.fmax):
            picked[(column == extreme.reduce(column)).argmax() // stretch] = True
    if data.known is not None:
        labelled = np.flatnonzero(data.known >= 0)
        picked[labelled[:: len(labelled) * 2 // count + 1] // stretch] = True
    rows = np.flatnonzero(np.repeat(picked, stretch)[: len(data)])
    units = data.offsets.searchsorted(rows, "right") - 1
    firsts = np.flatnonzero((np.diff(rows, prepend=-2) > 1) | (np.diff(units, prepend=-1) > 0))
    offsets = np.append(firsts, len(rows)) if data.chain else np.array([0, len(rows)])
    return replace(
        data,
        table=Table(values[rows], offsets),
        encoded=data.encoded._replace(values=values[rows]),
        weights=None if data.weights is None else data.weights[units[firsts]],
        known=None if data.known is None else data.known[rows],
    )
