"""k-means, for starting points. Points are columns, as in the other kernels."""

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Vector, load, minimum, splat, store, total, where

_CANDIDATES = 3
_ROUNDS = 6


@inline
def _distance(points: Floats, c: int, centre: Floats) -> Vector:
    squares = splat(0.0)
    for f in range(len(points)):
        r = load(points, f, c) - centre[f]
        squares += r * r
    return squares


@inline
def _drawn(nearest: Floats, target: float) -> int:
    """The point at which the running sum of `nearest` (1, n) passes the target."""
    pick = 0
    while pick < nearest.shape[1] - 1 and target >= nearest[0, pick]:
        target -= nearest[0, pick]
        pick += 1
    return pick


@inline
def _place(centre: Floats, points: Floats, pick: int) -> None:
    for f in range(len(points)):
        centre[f] = points[f, pick]


@kernel
def _seed(points: Floats, uniform: Floats, centres: Floats, nearest: Floats) -> None:
    """Greedy k-means++: of a few points drawn by squared distance, take the one that helps most.

    `nearest` (1, n) comes as inf, and keeps each point's squared distance to the centres so far.
    """
    width, mass = points.shape[1], 0.0
    for k in range(len(centres)):
        chosen = int(uniform[0, 0] * width)  # The first centre is any point.
        if k > 0:
            lowest = np.inf
            for attempt in range(uniform.shape[1]):
                pick, sums = _drawn(nearest, uniform[k, attempt] * mass), splat(0.0)
                _place(centres[k], points, pick)
                for c in range(0, width, LANES):
                    sums += minimum(_distance(points, c, centres[k]), load(nearest, 0, c))
                if total(sums) < lowest:
                    lowest, chosen = total(sums), pick
        _place(centres[k], points, chosen)
        sums = splat(0.0)
        for c in range(0, width, LANES):
            squares = minimum(_distance(points, c, centres[k]), load(nearest, 0, c))
            store(nearest, 0, c, squares)
            sums += squares
        mass = total(sums)


@kernel
def _lloyd(
    points: Floats, rounds: int, centres: Floats, sums: Floats, sizes: Floats, labels: Floats
) -> None:
    """Assign and average in turn, ending on an assignment. `sums` and `sizes` come as zeros."""
    for remaining in range(rounds, -1, -1):
        for c in range(0, points.shape[1], LANES):
            best, label = splat(np.inf), splat(0.0)
            for k in range(len(centres)):
                distance = _distance(points, c, centres[k])
                label, best = where(distance < best, k, label), minimum(distance, best)
            store(labels, 0, c, label)
        if not remaining:
            return
        for c in range(points.shape[1]):
            own = np.uint64(np.int64(labels[0, c]))
            sizes[own] += 1.0
            for f in range(len(points)):
                sums[own, f] += points[f, c]
        for k in range(len(centres)):
            for f in range(len(points)):
                if sizes[k]:
                    centres[k, f] = sums[k, f] / sizes[k]
                sums[k, f] = 0.0
            sizes[k] = 0.0


def k_means(points: Floats, count: int, rng: np.random.Generator) -> Ints:
    """A cluster (n,) for each column of points (F, n), from centres seeded at random."""
    padded, centres = _padded(points), np.empty((count, len(points)))
    nearest_squares = np.full((1, padded.shape[1]), np.inf)
    _seed(padded, rng.random((count, _CANDIDATES)), centres, nearest_squares)
    return _refine(padded, centres, _ROUNDS)[: points.shape[1]]


def principal_centres(points: Floats, count: int) -> Floats:
    """k-means centres (count, F) of centred points (F, n), found with no random numbers.

    They begin as the means of equal slices along the principal axis.
    """
    axis = np.linalg.eigh(points @ points.T)[1][:, -1]
    order = (axis * np.sign(axis[abs(axis).argmax()]) @ points).argsort(kind="stable")
    slices = np.array_split(np.resize(order, max(len(order), count)), count)
    centres = np.array([points[:, own].mean(axis=1) for own in slices])
    padded = _padded(points)
    labels = _refine(padded, centres, _ROUNDS)
    # Slices of tied values coincide, which leaves clusters empty. Each takes the worst misfit.
    for empty in np.flatnonzero(np.bincount(labels, minlength=count) == 0):
        misfit = np.square(padded.T - centres[labels]).sum(axis=1)
        centres[empty] = padded[:, misfit.argmax()]
        labels = _refine(padded, centres, _ROUNDS)
    return centres


def nearest_centres(points: Floats, centres: Floats) -> Ints:
    """For each column of points (F, n), the nearest row of centres."""
    return _refine(_padded(points), centres, 0)[: points.shape[1]]


def _refine(padded: Floats, centres: Floats, rounds: int) -> Ints:
    """Move the centres, in place, by so many of Lloyd's rounds, and give each point's cluster."""
    labels = np.empty((1, padded.shape[1]))
    _lloyd(padded, rounds, centres, np.zeros(centres.shape), np.zeros(len(centres)), labels)
    return labels[0].astype(np.int64)


def _padded(points: Floats) -> Floats:
    """The points, with the first few repeated to fill the last vector."""
    size = points.shape[1]
    padded = np.empty((len(points), size + -size % LANES))
    padded[:, :size], padded[:, size:] = points, points[:, np.arange(-size % LANES) % size]
    return padded
