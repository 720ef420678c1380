"""Groups of rows that may deserve a state of their own, found from the rows' places alone."""

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints

_DENSITIES = 100_000  # Rows times groups, which sets the cost of fitting a state to each group.
_DISTANCES = 400_000  # Rows times the centres that are looked at.
_SURROUNDINGS = 64  # The nearest rows, among which a crowd must stand out.
_THINNEST = 30.0  # The most by which a group is thinner in one direction than in the others.
_FARTHEST = 1e15  # The square of anything much larger, such as a fill value, overflows a float32.


def groups(
    points: Floats, fewest: int, largest: float, most: int, rng: np.random.Generator
) -> Floats:
    """Up to `most` neighbourhoods among the points (F, N), as columns of zeros and ones.

    Half are the crowds that stand out most. The others have random sizes, from `fewest` rows to
    `largest`. Many are thin along an axis or a random direction, as a state can be.
    """
    width, n_rows = points.shape
    half = int(np.clip(min(_DENSITIES // n_rows, n_rows), 32, most)) // 2
    n_centres = max(min(_DISTANCES // n_rows, width * n_rows, 400), half)
    distances = _distances(points, np.resize(rng.permutation(n_rows), n_centres), rng)

    sizes = fewest * max(largest / fewest, 1) ** rng.random(half) ** 2
    radii = np.sort(distances[:half], axis=1)[
        np.arange(half), sizes.clip(1, n_rows).astype(int) - 1
    ]
    random = distances[:half] <= radii[:, None]
    crowds = _crowds(distances, fewest, width, 4 * half)
    held = crowds[:, crowds.any(axis=0)]
    chosen = np.vstack([crowds[distinct(held.T.astype(np.float32), 0.7)][:half], random])
    return chosen.T.astype(np.float64, order="C")


def cosines(first: Floats, second: Floats) -> Floats:
    """Between each column of the first and each of the second: one if they hold the same rows."""
    products = first.T @ second
    products /= np.sqrt(np.einsum("tc,tc->c", first, first))[:, None] + 1e-15
    products /= np.sqrt(np.einsum("tc,tc->c", second, second)) + 1e-15
    return products


def distinct(columns: Floats, alike: float) -> Array:
    """Which columns have no earlier one at a cosine of `alike` or more."""
    return np.tril(cosines(columns, columns) >= alike, -1).sum(axis=1) == 0


def _distances(points: Floats, rows: Ints, rng: np.random.Generator) -> Array:
    """(C, N): squared, from each of these rows, with a direction of its own stretched.

    They are only ranked, which is much quicker in single precision.
    """
    points = points.clip(-_FARTHEST, _FARTHEST)
    centres, squares = points[:, rows].T, (points**2).sum(axis=0)
    # |x - c|² as one product of matrices.
    left = np.column_stack([-2 * centres, squares[rows], np.ones(len(rows))])
    right = np.vstack([points, np.ones(len(squares)), squares])
    distances = (left @ right).astype(np.float32)
    if (width := len(points)) > 1:
        across = rng.standard_normal(centres.shape)
        across[::3] = np.eye(width)[rng.integers(width, size=len(across[::3]))]
        stretches = _THINNEST ** rng.random((len(rows), 1))
        stretches[::4] = 0.0
        across *= stretches / np.linalg.norm(across, axis=1, keepdims=True)
        left = np.column_stack([across, -(across * centres).sum(axis=1)])
        distances += np.square(left.astype(np.float32) @ right[:-1].astype(np.float32))
    return distances


def _crowds(distances: Array, fewest: int, width: int, count: int) -> Array:
    """(count, N): the balls that hold more of their surroundings than their volume would explain.

    The measure is the binomial likelihood ratio of a scan statistic. Tied rows are no crowd, since
    a state on them is a spike.
    """
    near = min(_SURROUNDINGS, distances.shape[1])
    squares = np.sort(np.partition(distances, near - 1, axis=1)[:, :near], axis=1).astype(float)
    fewest = min(fewest, near)
    sizes = np.arange(fewest, max(near // 2, fewest) + 1)
    radii, shares = squares[:, sizes - 1], sizes / near
    with np.errstate(all="ignore"):
        log_volumes = width / 2 * np.log(radii / squares[:, -1:])
        ratios = sizes * (np.log(shares) - log_volumes)
        ratios += (near - sizes) * np.log((1 - shares) / -np.expm1(log_volumes))
    ratios = np.where((radii > 1e-12) & (log_volumes < np.log(shares)), ratios, 0.0)
    ranked = np.argsort(-ratios.max(axis=1))[:count]
    radii = radii[ranked, ratios[ranked].argmax(axis=1)]
    return distances[ranked] <= radii[:, None].astype(np.float32)
