"""Normal log-densities and moments of one segment, in which values may be missing."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import aligned, scratch
from emlab.compute.jit import ANY_SIZE, kernel_size
from emlab.compute.lanes import LANES
from emlab.compute.products import lower_bands
from emlab.emissions.gaussian import kernels
from emlab.emissions.gaussian.gaps import Gaps, complete, conditional_memory, find_gaps
from emlab.family import Array, Floats, Moments


class Columns(NamedTuple):
    """A segment's observations."""

    x: Floats  # (D, n)
    missing: bool  # Whether x may hold NaN.
    blank: Array | None = None  # (n,): observations that are missing whole, and zero in x.
    gaps: Gaps | None = None  # For a full covariance, if x may hold NaN.


def by_columns(x: Floats) -> Columns:
    """For a full covariance and data with gaps. Those that are whole rows are far cheaper."""
    absent = x != x
    if (absent != absent[0]).any():
        return Columns(x, True, gaps=find_gaps(x))
    return Columns(np.where(absent, 0.0, x), False, absent[0])


def _completed(
    columns: Columns, terms: kernels.Full, gamma: Floats, scatter: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Each state, as a slice of the states, with the x and the correction that `complete` gives."""
    x, correction = scratch("filled", *columns.x.shape), np.zeros(columns.x.shape[1])
    x[:] = columns.x
    work = conditional_memory(len(x))
    for k, precision in enumerate(terms.whiteners.mT @ terms.whiteners):
        complete(columns.gaps, terms.means[k], precision, gamma[k], work, x, correction, scatter[k])
        yield slice(k, k + 1), x, correction


def full_log_density(columns: Columns, terms: kernels.Full, out: Floats) -> None:
    """Fill out (K, n) with the log-density of what was observed."""
    x = columns.x
    kernel = partial(kernels.full_log_density, (x.flags.num, out.flags.num), kernel_size(*x.shape))
    spare = scratch("residual", len(x), LANES)
    if not columns.missing:
        kernel(x, terms, spare, out)
        if columns.blank is not None:
            np.copyto(out, 0.0, where=columns.blank)
        return
    no_weights, no_scatter = np.empty((len(out), 0)), np.empty((len(out), 0, 0))
    for state, filled, correction in _completed(columns, terms, no_weights, no_scatter):
        own = kernels.Full(*(term[state] for term in terms))
        kernel(filled, own, spare, out[state])
        out[state] += correction


def bound_full_density(x: Floats, terms: kernels.Full, out: Floats) -> Callable[[], object]:
    """`full_log_density` of a few complete columns, as a call with its own scratch."""
    key, spare = (x.flags.num, out.flags.num), aligned(len(x), LANES)
    return partial(kernels.full_log_density, key, ANY_SIZE, x, terms, spare, out)


def diagonal_moments(
    columns: Columns, means: Floats, terms: kernels.Diagonal, gamma: Floats
) -> Moments:
    """Each column's moments about the means, over the rows where it was observed."""
    sums = np.zeros((3, *means.shape))
    kernels.diagonal_moments(columns.x, columns.missing, terms.means, gamma, sums)
    return Moments(means, sums[0], sums[1], sums[2])


def full_moments(
    columns: Columns,
    means: Floats,
    terms: kernels.Full,
    matrices: Callable[[], Floats],
    gamma: Floats,
) -> Moments:
    """The moments about the means, with missing coordinates counted at their expected values."""
    x, size = columns.x, len(columns.x)
    firsts, scatter = np.zeros((len(gamma), size + 1)), np.zeros((len(gamma), size, size))
    bands, work = lower_bands(size), scratch("residuals", 2 * size, kernels.CHUNK)
    if columns.blank is not None:
        firsts[:, -1] = np.einsum("kc,c->k", gamma, columns.blank * 1.0)
        scatter += firsts[:, -1:, None] * matrices()
        gamma = gamma * ~columns.blank
    if columns.missing:
        for k, filled, _ in _completed(columns, terms, gamma, scatter):
            own = terms.means[k], gamma[k], bands, work, firsts[k], scatter[k]
            kernels.full_moments(filled, *own)
    else:
        kernels.full_moments(x, terms.means, gamma, bands, work, firsts, scatter)
    return Moments(means, firsts[:, -1:], firsts[:, :-1], scatter)
