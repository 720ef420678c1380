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
COLLINEAR = 1e-7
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
    return (needed * whiteners.diagonal(0, 1, 2) ** 2 < 1).all(axis=1)


def floor_covariance(covariance: Floats, previous: Floats, setting: Setting) -> Floats:
    """A matrix (D, D) that is not `regular`, held at the lowest floor that makes it usable."""
    raised = _clip(covariance, previous, setting.variance_floor)
    sd = np.sqrt(abs(raised.diagonal()))
    if np.linalg.eigvalsh(raised / np.outer(sd, sd))[0] > COLLINEAR:
        return raised
    # The range takes over where outliers could make a state far wider than the spread.
    floor = COLLINEAR_FLOOR * np.maximum(setting.spread**2, 1e-5 * setting.extent**2)
    return _clip(covariance, previous, floor)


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


def _clip(covariance: Floats, previous: Floats, floor: Floats) -> Floats:
    """Raise to one the eigenvalues measured in units of the floor, or of less if previous is."""
    sd = np.sqrt(previous.diagonal())
    inverse = np.linalg.inv(previous / np.outer(sd, sd))
    unit = np.sqrt(np.minimum(floor, sd**2 / inverse.diagonal()))
    level = min(1.0, 1 / np.linalg.eigvalsh(inverse * np.outer(unit / sd, unit / sd))[-1])
    values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
    # What lies within rounding error of the largest eigenvalue would not survive being stored.
    resolved = 1e-14 * (vectors**2).T @ abs(covariance.diagonal() / unit**2)
    raised = (vectors * np.maximum(values, np.maximum(level, resolved))) @ vectors.T
    return (raised + raised.T) / 2 * np.outer(unit, unit)
