"""Whether a fit has a state that has shrunk onto one point.

The likelihood of such a state has no upper bound, so its value shows only where a library's floor,
prior or rounding stopped it. The judgement rests on the referee's posterior and the parameters,
and is therefore the same for every backend.
"""

from typing import Any

import numpy as np

from emlab import referee
from emlab.models import Mixture, Model
from emlab.referee.lattice import Lattice

# In rows, as the posterior counts them.
EMPTY = 0.5  # a state that holds less explains nothing, so it gains nothing by shrinking
STRAY = 0.1  # what a collapsed state may still hold away from its point

_ON_THE_LINE = 1e-6  # A residual below this share of its column's spread counts as zero.


def collapsed(model: Model, lattice: Lattice) -> bool:
    """Whether a state, or a component of one, holds nothing but one row or one tied value."""
    if not _is_continuous(model.emission):
        return False
    return _collapsed(model.emission, lattice.gamma[lattice.data.is_kept], lattice.data.x)


def _is_continuous(emission: Any) -> bool:
    """Only a density can grow without bound; a probability stops at one."""
    if emission.name == "mixture":
        return _is_continuous(emission.components)
    if emission.name == "independent":
        return any(map(_is_continuous, emission.parts))
    return hasattr(emission.marginal(0), "pdf")


def _collapsed(emission: Any, gamma: np.ndarray, x: np.ndarray) -> bool:
    """`gamma` is (N, K) and `x` has this continuous emission's columns, and then its inputs."""
    x, inputs = np.hsplit(x, [emission.n_features])
    if emission.name == "mixture":
        return _collapsed(emission.components, _component_posterior(emission, gamma, x), x)
    if emission.name == "independent":
        ends = np.cumsum([part.n_features for part in emission.parts])
        input_ends = np.cumsum([part.n_inputs for part in emission.parts])
        columns = zip(np.hsplit(x, ends[:-1]), np.hsplit(inputs, input_ends[:-1]), strict=True)
        parts = zip(emission.parts, map(np.hstack, columns), strict=True)
        return any(_collapsed(part, gamma, own) for part, own in parts if _is_continuous(part))

    if emission.name == "inflated":  # a point mass is a probability, however many rows it holds
        at_mass = np.isin(x, emission.points)
        others = np.hstack([np.where(at_mass, np.nan, x), inputs])
        return _collapsed(emission.base, gamma * ~at_mass, others)

    # A regression collapses onto its line as its plain family does onto a point.
    by_state = np.broadcast_to(x, (emission.n_states, *x.shape))
    if emission.regression_of:
        by_state, emission = _residuals(emission, x, inputs), emission.at_typical
    states = np.flatnonzero(gamma.sum(axis=0) >= EMPTY)
    held = [by_state[state][_held_rows(gamma[:, state])] for state in states]
    if emission.name == "gaussian":
        return _gaussian_collapsed(emission.covariance_type, held)
    if emission.name == "student_t" and any(
        _t_collapsed(emission.dof[state], gamma[:, state], by_state[state]) for state in states
    ):
        return True
    if emission.name == "exponential":  # its density can pile up at zero only
        return any((np.fmax.reduce(rows) == 0).any() for rows in held)
    return any((_ranges(rows) == 0).any() for rows in held)


def _residuals(regression: Any, x: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(K, N, D), on the scale of the link, which is the logarithm for a positive family."""
    linked = np.log(x) if np.min(regression.marginal(0).ppf(0.0)) >= 0 else x
    residuals = linked - terms @ regression.coefficients.mT
    return np.where(abs(residuals) < _ON_THE_LINE * np.nanstd(linked, axis=0), 0.0, residuals)


def _component_posterior(emission: Any, gamma: np.ndarray, x: np.ndarray) -> np.ndarray:
    """(N, K·M): each state's posterior, shared out among its M components."""
    n_states, n_components = emission.mixing.shape
    shares = np.zeros((len(x), n_states, n_components))
    for state in np.flatnonzero(gamma.any(axis=0)):
        own = emission.components.take(state * n_components + np.arange(n_components))
        possible = gamma[:, state] > 0
        within = referee.posterior(Mixture(emission.mixing[state], own), x[possible])
        shares[possible, state] = gamma[possible, state, None] * within
    return shares.reshape(len(x), -1)


def _held_rows(weights: np.ndarray) -> np.ndarray:
    """The fewest rows that hold all of a state's weight but `STRAY`."""
    lightest_first = np.argsort(weights)
    return lightest_first[np.cumsum(weights[lightest_first]) > STRAY]


def _ranges(rows: np.ndarray) -> np.ndarray:
    """Each column's largest value less its smallest; NaN where all are missing."""
    return np.fmax.reduce(rows) - np.fmin.reduce(rows)


def _gaussian_collapsed(covariance_type: str, held: list[np.ndarray]) -> bool:
    """A variance can reach zero only if nothing that shares it has any spread."""
    if covariance_type == "spherical":
        return any(np.fmax.reduce(_ranges(rows)) == 0 for rows in held)
    if covariance_type == "diag":
        return any((_ranges(rows) == 0).any() for rows in held)
    if covariance_type == "tied":
        return _singular(held)
    return any(_singular([rows]) for rows in held)


def _singular(groups: list[np.ndarray]) -> bool:
    """Whether the pooled scatter within these groups of rows is zero in some direction.

    A full covariance collapses onto a line or a plane as well as onto a point.
    """
    if not groups:
        return False
    ranges = np.fmax.reduce([_ranges(rows) for rows in groups])
    if (ranges == 0).any():
        return True
    if any(np.isnan(rows).any() for rows in groups):  # a row with a gap lies on many planes
        return False
    offsets = np.concatenate([rows - rows[0] for rows in groups]) / ranges
    return bool(np.linalg.matrix_rank(offsets, tol=1e-9) < len(ranges))


def _t_collapsed(dof: float, weights: np.ndarray, x: np.ndarray) -> bool:
    """Heavy tails let a Student t shrink onto one value and still keep other rows.

    As the scale s falls, a row at the centre gains log(1/s) and any other loses dof · log(1/s). So
    the likelihood has no bound once one value outweighs the rest `dof` times.
    """
    for column in x.T:
        seen = ~np.isnan(column)
        by_value = np.bincount(np.unique(column[seen], return_inverse=True)[1], weights[seen])
        heaviest = by_value.max(initial=0.0)
        if heaviest >= EMPTY and heaviest > dof * (by_value.sum() - heaviest):
            return True
    return False
