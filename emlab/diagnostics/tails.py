"""Each state's probability below, or above, the values in one column of the data.

A value that has a probability of its own lies at a given *place*, from 0 to 1, within that step of
the distribution function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.diagnostics.normal_scores import normal_cdf
from emlab.family import Emission
from emlab.family.blend import atoms_of, is_circular
from emlab.family.marginals import Normal
from emlab.glm import Regressors
from emlab.parameters.spaces import wrapped

_HALF_TURN = np.pi - 2e-3  # An angle of this size or more is ±π, perhaps rounded to 3.14.

Rows = slice | Ints
Tail = Callable[[Rows, bool], Floats]  # (n, K) for these rows; of the upper tail if asked.


def tails_of(
    emission: Emission, column: int, values: Floats, places: Floats, inputs: Regressors | None
) -> Tail:
    """For this column's values and places, both (N,)."""
    marginal = emission.marginal(column)
    if emission.inputs_of(column, inputs) is not None:
        return _varying(emission, column, values, places, inputs)
    if hasattr(marginal, "pmf"):
        return _tabulated(marginal, values, places)
    if is_circular(marginal):
        values = _without_reversals(values, places)
    return lambda rows, upper: _direct(marginal, values[rows, None], places[rows, None], upper)


def _direct(marginal: Any, values: Floats, places: Floats, upper: bool) -> Floats:
    """From the marginal's `cdf` or `sf`, at values and places that broadcast against it."""
    if isinstance(marginal, Normal):  # With the rows along the last axis, NumPy's loops are long.
        shape = (-1,) + (1,) * (values.ndim - 1)
        scales = -marginal.scale if upper else marginal.scale
        return normal_cdf((values.T - marginal.centre.reshape(shape)) / scales.reshape(shape)).T
    function = marginal.sf if upper else marginal.cdf
    out = function(values)
    if hasattr(marginal, "pmf"):
        before = function(values - 1)
        return before + places * (out - before)
    for atom in atoms_of(marginal):
        before = function(np.nextafter(atom, -np.inf))
        out = np.where(values == atom, before + places * (out - before), out)
    return out


def _varying(emission: Emission, column: int, values: Floats, places: Floats, inputs: Any) -> Tail:
    """For a distribution that differs from row to row."""
    count = emission.n_states

    def tail(rows: Rows, upper: bool) -> Floats:
        if not len(values[rows]):
            return np.empty((0, count))
        marginal = emission.at_each(inputs.take(rows)).marginal(column)
        found = _direct(marginal, values[rows].repeat(count), places[rows].repeat(count), upper)
        return found.reshape(-1, count)

    return tail


def _tabulated(marginal: Any, values: Floats, places: Floats) -> Tail:
    """The distribution function is dear and counts repeat, so it is looked up in a table.

    That has a column for each count, and just before it one for the count less one.
    """
    least, most = 0.0, 0.0
    if len(values) and (lowest := np.fmin.reduce(values)) == lowest:
        least, most = float(lowest), float(np.fmax.reduce(values))
    if is_dense := most - least < min(len(values), 1000):
        counts = np.arange(least - 1, most + 1)
    else:
        seen = np.unique(values[values == values]).astype(float)
        counts = np.union1d(seen - 1, seen)
    tables = [function(counts[:, None]).T.copy() for function in (marginal.cdf, marginal.sf)]
    steps = [np.diff(table) for table in tables]

    def tail(rows: Rows, upper: bool) -> Floats:
        own = values[rows]
        before = (own - least).astype(np.intp) if is_dense else counts.searchsorted(own - 1)
        within = steps[upper].take(before, axis=1)
        within *= places[rows]
        within += tables[upper].take(before, axis=1)
        return within.T

    return tail


def _without_reversals(angles: Floats, places: Floats) -> Floats:
    """Angles count from −π to π, so an exact reversal would be at the very end of both tails.

    It is placed at random among the directions that are nearer to it than to any other here.
    """
    sizes = abs(wrapped(angles))
    width = np.pi - sizes[sizes < _HALF_TURN].max(initial=0.0)
    return np.where(sizes >= _HALF_TURN, np.pi + (places - 0.5) * width, angles)
