"""The spaces in which a block of parameters can lie."""

from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.parameters.priors import as_pair, hyperparameter, paired_prior, scatter_matrices
from emlab.parameters.space import LARGEST_PARAMETER, entry_name, refuse_entries
from emlab.parameters.space import REAL as REAL
from emlab.parameters.space import Index as Index
from emlab.parameters.space import Space as Space
from emlab.parameters.statistics import normalised

SUM_TOLERANCE = 1e-5  # Six typed decimals, or float32, are close enough to be renormalised.

_NEAREST = 0.1  # An extrapolation leaves at least this share of the distance to a boundary.


def wrapped(angles: Any) -> Floats:
    """The same directions, from −π to π. Those that are there already do not change."""
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


class _Angle(Space):
    name = "angle"
    requirement = "an angle in radians, so multiply degrees by π / 180"

    def _outside(self, array: Floats) -> Any:
        return abs(array) > 4 * np.pi

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        return wrapped(block + noise * unit)

    def inside(self, block: Floats, last: Floats) -> Floats:
        return wrapped(block)

    def nearest(self, block: Floats, reference: Floats) -> Floats:
        return block - 2 * np.pi * np.round((block - reference) / (2 * np.pi))


class _NonNegative(Space):
    name = "non_negative"
    requirement = "zero or more"

    def _outside(self, array: Floats) -> Any:
        return array < 0

    def unit(self, block: Floats) -> Any:
        return block

    def _middle(self, shape: Index) -> Floats:
        return np.ones(shape)

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        return block * np.exp(noise * np.minimum(unit / np.maximum(block, 1e-300), 1.0))

    def inside(self, block: Floats, last: Floats) -> Floats:
        return np.maximum(block, _NEAREST * last) * (last > 0)

    def widened(self, block: Floats) -> Floats:
        return np.maximum(block, 1e-6)

    def nudged(self, block: Floats, shares: Floats) -> Floats:
        return block + shares * (block if self.has_floor else np.maximum(block, 1.0))

    def room(self, block: Floats) -> Any:
        return block

    def interval(self, block: Floats, reach: Floats) -> Floats:
        """Symmetric in the logarithm."""
        return block * np.exp(reach / block)

    def prior(self, label: str, value: Any, shape: Index) -> Any:
        return paired_prior(label, value, shape, shape)


class _Positive(_NonNegative):
    name = "positive"
    requirement = "above zero"
    has_floor = True

    def _outside(self, array: Floats) -> Any:
        return array <= 0

    def _checked_together(self, name: str, array: Floats) -> Floats:
        least = 1 / LARGEST_PARAMETER  # Densities divide by such a parameter.
        refuse_entries(name, array, array < least, f"at least {least:g}")
        return array

    def widened(self, block: Floats) -> Floats:
        return block

    def room(self, block: Floats) -> Any:
        return np.inf

    def longest_step(self, block: Floats) -> Any:
        return block


class _Probabilities(_NonNegative):
    def unit(self, block: Floats) -> Any:
        return 1.0

    def _middle(self, shape: Index) -> Floats:
        return np.full(shape, 0.5)

    def interval(self, block: Floats, reach: Floats) -> Floats:
        """Symmetric in the log-odds."""
        from scipy.special import expit, logit

        return expit(logit(block) + reach / (block * (1 - block)))


class _Unit(_Probabilities):
    name = "unit"
    requirement = "between 0 and 1"

    def _outside(self, array: Floats) -> Any:
        return (array < 0) | (array > 1)

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        return block / (block + (1 - block) * np.exp(noise))

    def inside(self, block: Floats, last: Floats) -> Floats:
        highest = 1 - _NEAREST * (1 - last)
        return np.where(last < 1, np.minimum(super().inside(block, last), highest), 1.0)

    def widened(self, block: Floats) -> Floats:
        return np.clip(block, 1e-6, 1 - 1e-6)

    def room(self, block: Floats) -> Any:
        return np.minimum(block, 1 - block)

    def nudged(self, block: Floats, shares: Floats) -> Floats:
        return block + np.where(block < 0.5, shares, -shares)

    def prior_of(self, pseudocount: Floats) -> Any:
        return pseudocount, 2 * pseudocount


class _Simplex(_Probabilities):
    """The last axis sums to one. In each row, the largest entry takes up changes in the others."""

    name = "simplex"
    requirement = "a probability, and each row must sum to 1"
    may_omit_axes = False

    def _checked_together(self, name: str, array: Floats) -> Floats:
        sums = array.sum(axis=-1, keepdims=True)
        if (bad := abs(sums - 1) > SUM_TOLERANCE).any():
            index = tuple(np.argwhere(bad)[0])
            raise ValueError(
                f"{entry_name(name, index[:-1])} sums to {sums[index]:.10g}; "
                "probabilities must sum to 1, so correct an entry or divide by the sum"
            )
        return np.where(abs(sums - 1) > 1e-13, array / sums, array)

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        odds = block * np.exp(noise)
        return odds / odds.sum(axis=-1, keepdims=True)

    def inside(self, block: Floats, last: Floats) -> Floats:
        return normalised(super().inside(block, last), block)

    def holding(self, block: Floats, last: Floats, held: Any) -> Floats:
        """The other entries keep their proportions, and share what is left."""
        rest, before = np.where(held, 0.0, block), np.where(held, 0.0, last)
        shares = normalised(rest, normalised(before, before))
        return np.where(held, last, before.sum(axis=-1, keepdims=True) * shares)

    def widened(self, block: Floats) -> Floats:
        return 0.9999 * block + 1e-4 / block.shape[-1]

    def free(self, block: Floats, movable: Array) -> Array:
        largest = np.where(movable, block, -1.0).argmax(axis=-1, keepdims=True)
        return movable & (np.arange(block.shape[-1]) != largest)

    def move(self, block: Floats, index: Index, movable: Array, scale: float) -> tuple[Index, Any]:
        row, change = index[:-1], np.zeros(block.shape[-1])
        change[index[-1]] = block[index]
        change[np.where(movable[row], block[row], -1.0).argmax()] = -block[index]
        return row, change

    def along(self, block: Floats, change: Floats) -> Floats:
        """Straight in the log-odds between the entries that change. The others keep their share."""
        moving = block * (change != 0)
        logs = change / np.where(moving > 0, block, 1.0)
        odds = moving * np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -50))
        return block - moving + moving.sum(axis=-1, keepdims=True) * normalised(odds, odds)

    def nudged(self, block: Floats, shares: Floats) -> Floats:
        return normalised(block + shares, block)

    def prior(self, label: str, value: Any, shape: Index) -> Any:
        return hyperparameter(label, value, shape)

    def prior_of(self, pseudocount: Floats) -> Any:
        return pseudocount


class _Covariance(Space):
    """The last two axes hold symmetric positive definite matrices."""

    name = "covariance"
    requirement = "finite, in a symmetric positive definite matrix"
    has_floor = True

    def _checked_together(self, name: str, array: Floats) -> Floats:
        for index in np.ndindex(array.shape[:-2]):
            matrix, entry = array[index], entry_name(name, index)
            sd = np.sqrt(abs(matrix.diagonal()))
            if (abs(matrix - matrix.T) > SUM_TOLERANCE * np.outer(sd, sd)).any():
                raise ValueError(f"{entry} is not symmetric; make it equal its transpose")
            try:
                np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                raise ValueError(
                    f"{entry} is not positive definite; "
                    "variances must be above zero and correlations strictly between -1 and 1"
                ) from None
        return (array + array.swapaxes(-1, -2)) / 2

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        stretch = np.exp(noise[..., 0] / 2)
        return block * stretch[..., None] * stretch[..., None, :]

    def inside(self, block: Floats, last: Floats) -> Floats:
        sd = np.sqrt(last.diagonal(0, -2, -1))
        margin = np.linalg.eigvalsh((block - _NEAREST * last) / (sd[..., None] * sd[..., None, :]))
        return np.where(margin[..., :1, None] > 0, block, last)

    def free(self, block: Floats, movable: Array) -> Array:
        return movable & np.tri(block.shape[-1], dtype=bool)

    def move(self, block: Floats, index: Index, movable: Array, scale: float) -> tuple[Index, Any]:
        """Along the Cholesky factor, so that strong correlations cost no precision.

        That moves several entries. So unless whole columns are held, one entry moves by itself.
        """
        matrix, kept = block[index[:-2]], movable[index[:-2]].diagonal()
        if (movable[index[:-2]] != np.outer(kept, kept)).any():
            (i, j), change = index[-2:], np.zeros(matrix.shape)
            precisions = np.linalg.inv(matrix).diagonal()
            change[i, j] = change[j, i] = 1 / np.sqrt(precisions[i] * precisions[j])
            return index[:-2], change
        factor = np.linalg.cholesky(np.where(np.outer(kept, kept), matrix, np.diag(~kept)))
        change = np.outer(factor[:, index[-2]], factor[:, index[-1]])
        return index[:-2], (change + change.T) / 2

    def interval(self, block: Floats, reach: Floats) -> Floats:
        is_variance = np.eye(block.shape[-1], dtype=bool)
        return np.where(is_variance, POSITIVE.interval(block, reach), block + reach)

    def along(self, block: Floats, change: Floats) -> Floats:
        """L exp(L⁻¹ change L⁻ᵀ) Lᵀ, where block = L Lᵀ: for one variance, straight in its log."""
        if not change.any():
            return block
        factor = np.linalg.cholesky(block)
        whitened = np.linalg.solve(factor, np.linalg.solve(factor, change).swapaxes(-1, -2))
        logs, axes = np.linalg.eigh(whitened)
        root = factor @ axes * np.exp(logs.clip(-30, 30) / 2)[..., None, :]
        return root @ root.swapaxes(-1, -2)

    def nudged(self, block: Floats, shares: Floats) -> Floats:
        """Stretching the columns keeps a matrix positive definite."""
        stretch = 1 + shares.diagonal(0, -2, -1)
        return block * stretch[..., None] * stretch[..., None, :]

    def prior(self, label: str, value: Any, shape: Index) -> Any:
        scatter, weight = as_pair(label, value)
        pair = scatter_matrices(label, scatter, shape[-1]), weight
        return paired_prior(label, pair, shape, (*shape[:-2], 1, 1), signed=True)


ANGLE = _Angle()
NON_NEGATIVE = _NonNegative()
POSITIVE = _Positive()
UNIT = _Unit()
SIMPLEX = _Simplex()
COVARIANCE = _Covariance()
