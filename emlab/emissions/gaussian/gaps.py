"""Filling in missing coordinates under a full covariance, with their means given the others.

Observations that lack the same coordinates have the same *pattern*. Its conditional distribution is
worked out once for them all, and complete observations are not touched.
"""

from typing import NamedTuple

import numpy as np

from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, load, splat, store, where
from emlab.compute.processor import local_square
from emlab.emissions.gaussian.kernels import LOG_2PI, whiten
from emlab.family import Array, Floats, Ints

_KEY_BITS = 16  # NumPy sorts numbers of this size in linear time.


class Gaps(NamedTuple):
    """The M observations of a segment that lack something, sorted by pattern."""

    columns: Ints  # (M,): where they are in the segment
    x: Floats  # (D, M + 8): a copy of them, with room for a vector that starts at the last
    bounds: Ints  # Pattern p is from bounds[p] to bounds[p + 1] in those.


class Conditional(NamedTuple):
    """Scratch memory for the distribution of a pattern's missing coordinates, given the rest."""

    holes: Ints  # (D,): the missing coordinates come first
    block: Floats  # (D, D): their part of the precision, and then its inverse, their covariance
    whitener: Floats  # (D, D): L⁻¹ for that part of the precision
    slopes: Floats  # (D, D): row i has those of hole i on each coordinate that was observed


def find_gaps(x: Floats) -> Gaps:
    """Those of x (D, n), in which NaN is missing."""
    keys = np.zeros((1, x.shape[1]), np.uint16)
    _pattern_keys(x, keys)
    order = keys[0].argsort(kind="stable")
    columns = order[len(order) - np.count_nonzero(keys) :]
    copied, bounds = np.empty((len(x), len(columns) + LANES)), np.empty(len(columns) + 1, np.int64)
    n_patterns = _copy_by_pattern(x, columns, copied, bounds)
    return Gaps(columns, copied, bounds[: n_patterns + 1])


@kernel
def _pattern_keys(x: Floats, keys: Array) -> None:
    """Set a bit in keys (1, n) for each missing coordinate. Beyond sixteen, several share a bit.

    Patterns with the same key may then alternate, which only costs time.
    """
    for c in range(0, x.shape[1], LANES):
        key = splat(0.0)
        for bit in range(min(len(x), _KEY_BITS)):
            term = splat(0.0)
            for d in range(bit, len(x), _KEY_BITS):
                term = where(load(x, d, c) == load(x, d, c), term, 1 << bit)
            key += term
        store(keys, 0, c, key)


@kernel
def _copy_by_pattern(x: Floats, columns: Ints, copied: Floats, bounds: Ints) -> int:
    """Fill in those fields of `Gaps`, and return the number of patterns."""
    n_patterns = 0
    for m in range(len(columns)):
        is_new = m == 0
        for d in range(len(x)):
            copied[d, m] = x[d, columns[m]]
            is_new |= np.isnan(copied[d, m]) != np.isnan(copied[d, max(m - 1, 0)])
        if is_new:
            bounds[n_patterns] = m
            n_patterns += 1
    bounds[n_patterns] = len(columns)
    for d in range(len(x)):
        store(copied, d, len(columns), 0.0)
    return n_patterns


def conditional_memory(size: int) -> Conditional:
    """For D coordinates."""
    return Conditional(np.empty(size, np.int64), *np.empty((3, size, size)))


@kernel
def complete(
    gaps: Gaps,
    mean: Floats,
    precision: Floats,
    gamma: Floats,
    work: Conditional,
    x: Floats,
    correction: Floats,
    scatter: Floats,
) -> None:
    """For one state, put each missing coordinate's conditional mean in its place in x (D, n).

    For each observation with a gap, `correction` (n,) gets its marginal log-density less that of
    the filled point. Unless gamma (n,) is empty, the conditional covariances are weighted by it and
    added to `scatter` (D, D).
    """
    filled = local_square()
    for pattern in range(len(gaps.bounds) - 1):
        begin, end = gaps.bounds[pattern], gaps.bounds[pattern + 1]
        count, log_determinant = _condition(gaps.x[:, begin], precision, work)
        for i in range(count):
            hole = work.holes[i]
            for first in range(begin, end, LANES):
                shift = splat(0.0)
                for d in range(len(x)):
                    r = load(gaps.x, d, first) - mean[d]
                    shift += work.slopes[i, d] * where(r == r, r, 0.0)
                store(filled, 0, 0, mean[hole] + shift)
                for m in range(first, min(first + LANES, end)):
                    x[hole, gaps.columns[m]] = filled[0, m - first]
        weight = 0.0
        for m in range(begin, end):
            correction[gaps.columns[m]] = log_determinant + 0.5 * count * LOG_2PI
            if len(gamma):
                weight += gamma[gaps.columns[m]]
        if len(gamma):
            for i in range(count):
                for j in range(count):
                    scatter[work.holes[i], work.holes[j]] += weight * work.block[i, j]


@inline
def _condition(example: Floats, precision: Floats, out: Conditional) -> tuple[int, float]:
    """Fill `out` for the pattern of one observation. Returns its holes' number and log det L⁻¹.

    With the precision P, missing coordinates m given observed ones o have the covariance (P_mm)⁻¹,
    and slopes −(P_mm)⁻¹ P_mo.
    """
    (holes, block, whitener, slopes), count = out, 0
    for d in range(len(example)):
        holes[count] = d
        count += np.isnan(example[d])
    for i in range(count):
        for j in range(i + 1):
            block[i, j] = precision[holes[i], holes[j]]
    log_determinant = whiten(block, count, whitener)
    for i in range(count):
        for d in range(len(example)):
            slopes[i, d] = 0.0
        for j in range(count):
            covariance = 0.0
            for m in range(max(i, j), count):
                covariance += whitener[m, i] * whitener[m, j]
            block[i, j] = covariance
            for d in range(len(example)):
                slopes[i, d] -= covariance * precision[holes[j], d]
    return count, log_determinant
