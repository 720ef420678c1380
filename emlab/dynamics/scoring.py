"""The M-step of a stationary chain: the A that maximises Σ counts_ij log a_ij + Σ starts_i log π_i.

There is no closed form, so it is climbed by Fisher scoring, with steps halved until they gain.
The information is that of a multinomial for each row, plus that of one for the starts. It is never
built: conjugate gradients need only its products, which take K² operations each.
"""

import math
from dataclasses import dataclass

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.jit import inline, kernel
from emlab.dynamics.equilibrium import RARE, Equilibrium, accumulate, spread
from emlab.parameters.statistics import normalised

_SHRINK = 1e-3  # One step leaves a probability at least this share of itself.
# Nor does it fall below this share of the chance to leave its state, as underflow is slow.
_LEAST = 1e-100
_ROUNDING = 1e-14  # A gain below this share of the value is rounding error.
_EFFORT = 600  # A step costs K³, so a climb takes at most _EFFORT / K steps, but from 3 to 30.
_MANY_STATES = 20  # With more, steps are too dear to take while the ordinary update does well.
_SLOW = 0.25  # The climb is slow once a step gains this share of what the last one did.
_LEFT_OVER = 0.01  # A slow climb stops when a step adds only this share to the gain so far.
_MAX_PRODUCTS = 20  # Of conjugate gradients, in one scoring step.
_SOLVED = 1e-10  # The share of its squared length to which conjugate gradients cut the residual.


@dataclass(slots=True)
class _Point:
    value: float
    transition: Floats
    equilibrium: Equilibrium


def climb(starts: Floats, counts: Floats, previous: Floats, root: int) -> tuple[Floats, Floats]:
    """The new A, which is no worse than `previous` and has its zeros, and the new π.

    Where the maximum is on a boundary, as for states that are hardly visited, scoring only creeps
    towards it. The rest of such a climb is left to the next M-steps, which start from here.
    """
    if len(starts) > _MANY_STATES and (found := _ordinary_update(starts, counts, previous, root)):
        return found

    def point(transition: Floats, root: int) -> _Point:
        equilibrium = Equilibrium.of(transition, root)
        value = _value(starts, counts, transition, equilibrium.distribution)
        return _Point(value, transition, equilibrium)

    def moved(origin: _Point, step: Floats, length: float) -> _Point:
        transition = origin.transition.copy()
        _move(transition, step, length)
        return point(transition, int(origin.equilibrium.distribution.argmax()))

    def along(origin: _Point, step: Floats, slope: float) -> _Point:
        """The best of the step, its half, its quarter and so on; the origin if none gains."""
        best, length = origin, 1.0
        while _ROUNDING * (1 + abs(origin.value)) < length * slope < math.inf:
            trial = moved(origin, step, length)
            if trial.value > best.value:
                best = trial
            elif best is not origin:
                break
            if best.value > origin.value + 0.25 * length * slope:
                break
            length /= 2
        return best

    best = first = point(previous.copy(), root)
    ordinary = moved(first, normalised(counts, previous) - previous, 1.0)
    if ordinary.value > first.value:
        best = ordinary
    matrices, vectors, gain = np.empty((4, *counts.shape)), np.empty((2, len(starts))), math.inf
    for _ in range(min(max(_EFFORT // len(starts), 3), 30)):
        before, at = best, best.equilibrium
        slope = _scoring_step(
            starts, counts, best.transition, at.distribution, at.factors, at.root, matrices, vectors
        )
        best = along(before, matrices[0], slope)
        last_gain, gain = gain, best.value - before.value
        if best is before or _SLOW * last_gain < gain < _LEFT_OVER * (best.value - first.value):
            break
    return best.transition, best.equilibrium.distribution


def _ordinary_update(
    starts: Floats, counts: Floats, previous: Floats, root: int
) -> tuple[Floats, Floats] | None:
    """The ordinary M-step's A and its π, if that surely gains over half of what any A could.

    That holds in EM's first updates, so a short job on many states never waits for scoring.
    """
    least = np.minimum(previous, np.maximum(_SHRINK * previous, _LEAST))
    transition = np.maximum(normalised(counts, previous), least)
    transition /= transition.sum(axis=1, keepdims=True)
    start = Equilibrium.of(transition, root).distribution
    ratios = np.maximum(transition, RARE) / np.maximum(previous, RARE)
    # The starts' term is never above zero, so it has lost at most this, and can gain at most this.
    shortfall = -(starts * np.log(np.maximum(start, RARE))).sum()
    least_gain = (counts * np.log(ratios)).sum() - shortfall
    return (transition, start) if least_gain > shortfall else None


@kernel
def _value(starts: Floats, counts: Floats, transition: Floats, distribution: Floats) -> float:
    value = 0.0
    for i in range(len(starts)):
        row = starts[i] * math.log(max(distribution[i], RARE))
        for j in range(len(starts)):
            if counts[i, j] > 0:
                row += counts[i, j] * math.log(max(transition[i, j], RARE))
        value += row
    return value


@kernel
def _move(transition: Floats, step: Floats, length: float) -> None:
    """Add a multiple of the step, keeping each row a distribution with the same zeros."""
    for i in range(len(transition)):
        leaving, total = 0.0, 0.0
        for j in range(len(transition)):
            leaving += transition[i, j] if j != i else 0.0
        for j in range(len(transition)):
            before = transition[i, j]
            if before > 0:
                least = min(before, max(_SHRINK * before, _LEAST * leaving, RARE))
                transition[i, j] = max(before + length * step[i, j], least)
                total += transition[i, j]
        for j in range(len(transition)):
            transition[i, j] /= total


@kernel
def _scoring_step(
    starts: Floats,
    counts: Floats,
    transition: Floats,
    distribution: Floats,
    factors: Floats,
    root: int,
    matrices: Floats,
    vectors: Floats,
) -> float:
    """Put the inverse information times the gradient in matrices[0]; return the slope along it.

    The rest of `matrices` (4, K, K) and `vectors` (2, K) is room to work in. The equations are
    divided by the rows' information, totals_i / a_ij, which leaves the identity plus the starts'.
    """
    step, residual, direction, product = matrices[0], matrices[1], matrices[2], matrices[3]
    totals, pull, size, n_starts = vectors[0], vectors[1], len(starts), 0.0
    for i in range(size):
        n_starts += starts[i]
        pull[i] = starts[i] / distribution[i] if distribution[i] > RARE else 0.0
    accumulate(factors, root, distribution, pull)
    for i in range(size):
        seen, average, pulled = 0.0, 0.0, 0.0
        for j in range(size):
            seen += counts[i, j]
            average += transition[i, j] * pull[j]
        for j in range(size):
            pulled += transition[i, j] * abs(pull[j] - average)
        # The starts' pull on a row counts as data, or a row with few counts would step too far.
        totals[i] = seen + distribution[i] * (0.5 * pulled + 1e-3 * n_starts) + RARE
        for j in range(size):
            step[i, j], direction[i, j] = 0.0, 0.0
            residual[i, j] = (counts[i, j] - seen * transition[i, j]) / totals[i]
    _add_through_starts(transition, distribution, totals, pull, residual)

    slope, remaining = 0.0, _inner(transition, totals, residual, residual)
    enough, kept = _SOLVED * remaining, 0.0
    for _ in range(_MAX_PRODUCTS):
        for j in range(size):
            pull[j] = 0.0
        for i in range(size):
            for j in range(size):
                product[i, j] = direction[i, j] = residual[i, j] + kept * direction[i, j]
                pull[j] += distribution[i] * direction[i, j]
        spread(factors, root, distribution, pull)
        for i in range(size):
            pull[i] *= n_starts / max(distribution[i], 1e-100)
        accumulate(factors, root, distribution, pull)
        _add_through_starts(transition, distribution, totals, pull, product)
        length = remaining / _inner(transition, totals, direction, product)
        if not 0 < length < math.inf:
            break
        for i in range(size):
            for j in range(size):
                step[i, j] += length * direction[i, j]
                residual[i, j] -= length * product[i, j]
        slope += length * remaining
        before, remaining = remaining, _inner(transition, totals, residual, residual)
        if remaining <= enough:
            break
        kept = remaining / before
    return slope


@inline
def _add_through_starts(
    transition: Floats, distribution: Floats, totals: Floats, worth: Floats, out: Floats
) -> None:
    """Add the gradient π_i worth_j, divided by the rows' information. It keeps the rows' sums."""
    for i in range(len(out)):
        average = 0.0
        for j in range(len(out)):
            average += transition[i, j] * worth[j]
        weight = distribution[i] / totals[i]
        for j in range(len(out)):
            out[i, j] += weight * transition[i, j] * (worth[j] - average)


@inline
def _inner(transition: Floats, totals: Floats, a: Floats, b: Floats) -> float:
    """The inner product of two steps under the rows' information."""
    inner = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            inner += totals[i] * a[i, j] * b[i, j] / max(transition[i, j], RARE)
    return inner
