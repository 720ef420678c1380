"""k-means, for starting points. Points are columns, as in the other kernels."""

import numpy as np

from emlab.compute.arrays import Floats, Ints
from emlab.compute.jit import inline, kernel
from emlab.compute.lanes import LANES, Vector, load, minimum, splat, store, total, where

_CANDIDATES = 3


@inline
def _distance(points: Floats, c: int, centre: Floats) -> Vector:
    squares = splat(0.0)
    for f in range(len(points)):
        r = load(points, f, c) - centre[f]
        squares += r * r
    return squares


@kernel
def _seed(points: Floats, uniform: Floats, centres: Floats, nearest: Floats) -> None:
    """Greedy k-means++: of a few points drawn by squared distance, take the one that helps most."""
    width, mass = points.shape[1], 0.0
    for k in range(len(centres)):
        lowest, chosen = np.inf, 0
        for attempt in range(uniform.shape[1] if k else 1):
            pick, left = (0 if k else int(uniform[0, 0] * width)), uniform[k, attempt] * mass
            while k and pick < width - 1 and left >= nearest[0, pick]:
                left -= nearest[0, pick]
                pick += 1
            for f in range(len(points)):
                centres[k, f] = points[f, pick]
            sums = splat(0.0)
            for c in range(0, width, LANES):
                sums += minimum(_distance(points, c, centres[k]), load(nearest, 0, c))
            if total(sums) < lowest:
                lowest, chosen = total(sums), pick
        mass = lowest
        for f in range(len(points)):
            centres[k, f] = points[f, chosen]
        for c in range(0, width, LANES):
            store(nearest, 0, c, minimum(_distance(points, c, centres[k]), load(nearest, 0, c)))


@kernel
def _lloyd(points: Floats, rounds: int, centres: Floats, sums: Floats, labels: Floats) -> None:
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
            sums[own, len(points)] += 1.0
            for f in range(len(points)):
                sums[own, f] += points[f, c]
        for k in range(len(centres)):
            for f in range(len(points)):
                if sums[k, -1]:
                    centres[k, f] = sums[k, f] / sums[k, -1]
                sums[k, f] = 0.0
            sums[k, -1] = 0.0


def k_means(points: Floats, count: int, rng: np.random.Generator, rounds: int = 6) -> Ints:
    """A cluster (n,) for each column of points (F, n)."""
    size = points.shape[1]
    padded = np.empty((len(points), size + -size % LANES))
    padded[:, :size], padded[:, size:] = points, points[:, np.arange(-size % LANES) % size]
    centres, labels = np.empty((count, len(points))), np.full((1, padded.shape[1]), np.inf)
    _seed(padded, rng.random((count, _CANDIDATES)), centres, labels)
    _lloyd(padded, rounds, centres, np.zeros((count, len(points) + 1)), labels)
    return labels[0, :size].astype(np.int64)
