"""Keeping variances off zero and covariances invertible, in the data's own units.

A floor is a constraint, not a prior: an estimate above it is untouched, and one below becomes the
maximiser of Q among those on or above it. A floor never lies above the previous estimate, so
applying it cannot lower the likelihood.
"""

import numpy as np

from emlab.compute.arrays import Array, Floats, largest
from emlab.emissions.setting import Setting

# A column with less than this share of its variance unexplained by the others is collinear. The
# likelihood of such a matrix is mostly rounding error, so it is held at a higher floor.
COLLINEAR = 1e-9
COLLINEAR_FLOOR = 1e-6


def floor_variances(
    variances: Floats, previous: Floats, floor: Floats | float
) -> tuple[Floats, tuple[int, ...]]:
    """Variances (K, ...) held at the floor, and the states that needed it."""
    low = variances < floor
    if not largest(low):
        return variances, ()
    states = np.flatnonzero(low.reshape(len(low), -1).any(axis=1))
    return np.maximum(variances, np.minimum(floor, previous)), tuple(states.tolist())


def regular(covariances: Floats, whiteners: Floats, floor: Floats | float) -> Array:
    """Which of the matrices (K, D, D) need no floor, given their inverse Cholesky factors."""
    needed = np.maximum(COLLINEAR * covariances.diagonal(0, 1, 2), floor)
    return np.maximum.reduce(np.sqrt(needed) * whiteners.diagonal(0, 1, 2), 1) < 1


def floor_covariance(covariance: Floats, previous: Floats, setting: Setting) -> Floats:
    """A matrix (D, D) that is not `regular`, held at the lowest floor that makes it usable."""
    raised = _clip(covariance, previous, setting.variance_floor)
    if (thinnest := _thinnest(raised)) <= COLLINEAR:
        # The range takes over where outliers could make a state far wider than the spread.
        floor = COLLINEAR_FLOOR * np.maximum(setting.local_spread**2, 1e-8 * setting.extent**2)
        raised = _clip(covariance, previous, np.maximum(floor, setting.variance_floor))
        thinnest = _thinnest(raised)
    # At a floor, rounding the matrix moves the likelihood, so a gain must outweigh that to count.
    rounding = 2.0**-50 * len(raised) / min(thinnest, _thinnest(previous))
    return (
        raised if _loss(previous, covariance) - _loss(raised, covariance) > rounding else previous
    )


def floored_columns(covariances: Floats, floor: Floats | float, floored: tuple[int, ...]) -> Array:
    """(K, D): the columns whose variance is at the floor; all, if a floored state is collinear."""
    variances = covariances.diagonal(0, 1, 2)
    low = variances <= 1.001 * floor
    for k in floored:
        rest = np.flatnonzero(~low[k])
        sd = np.sqrt(variances[k, rest])
        correlation = covariances[k][np.ix_(rest, rest)] / np.outer(sd, sd)
        low[k] |= not low[k].any() or np.linalg.eigvalsh(correlation).min(initial=1.0) < 1e-3
    return low


def _correlation(matrix: Floats, like: Floats) -> Floats:
    sd = np.sqrt(abs(like.diagonal()))
    return matrix / np.outer(sd, sd)


def _thinnest(matrix: Floats) -> float:
    return float(np.linalg.eigvalsh(_correlation(matrix, matrix))[0])


def _loss(matrix: Floats, scatter: Floats) -> float:
    """Minus twice Q for each observation, up to a constant."""
    correlation = _correlation(matrix, matrix)
    log_determinant = np.linalg.slogdet(correlation)[1] + np.log(matrix.diagonal()).sum()
    return log_determinant + np.linalg.solve(correlation, _correlation(scatter, matrix)).trace()


def _clip(covariance: Floats, previous: Floats, floor: Floats) -> Floats:
    """Raise to one the eigenvalues measured in units of the floor, or of less if previous is."""
    sd = np.sqrt(previous.diagonal())
    inverse = np.linalg.inv(_correlation(previous, previous))
    unit = np.sqrt(np.minimum(floor, sd**2 / inverse.diagonal()))
    level = min(1.0, 1 / np.linalg.eigvalsh(inverse * np.outer(unit / sd, unit / sd))[-1])
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    # What lies within rounding error of the largest eigenvalue would not survive being stored.
    resolved = 1e-13 * (vectors**2).T @ abs(covariance.diagonal() / unit**2)
    raised = (vectors * np.maximum(values, np.maximum(level, resolved))) @ vectors.T
    return (raised + raised.T) / 2 * np.outer(unit, unit)
