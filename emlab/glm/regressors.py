"""A design matrix in an orthonormal basis, where neither units nor origins cost any digits."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, aligned
from emlab.display import counted
from emlab.glm.gram_schmidt import count_used, invert, orthonormalise

_INVOLVED = 1e-6  # The least share of a dependent column that another must supply to be named.


@dataclass(frozen=True, eq=False)
class Basis:
    """How the orthonormal columns relate to the terms: matrix = rows @ triangle."""

    terms: tuple[str, ...]
    triangle: Floats  # (P, P), upper triangular
    inverse: Floats
    low: Floats  # (P,): the least value in each orthonormal column
    high: Floats
    # The first term that those before it determine, after those that do so. Empty if there is none.
    dependent: tuple[str, ...]
    n_rows: int  # Those that are not all zeros, as the rows that a formula does not govern are.
    projectors: dict[Any, Floats] = field(default_factory=dict)  # Kept here for `newton_step`.

    def on_rows(self, coefficients: Floats) -> Floats:
        """The coefficients (..., P) of the terms, as those of the orthonormal columns."""
        return coefficients @ self.triangle.T

    def on_terms(self, coefficients: Floats) -> Floats:
        """The inverse of `on_rows`."""
        return coefficients @ self.inverse.T

    def bounds(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Limits on the linear predictor of any row, for coefficients (..., P) on the rows."""
        middle = coefficients @ ((self.high + self.low) / 2)
        spread = abs(coefficients) @ ((self.high - self.low) / 2)
        return middle - spread, middle + spread

    def refuse_dependent(self, formula_of: str) -> None:
        """Raise if the data cannot tell the terms' coefficients apart."""
        if 0 < self.n_rows < len(self.terms):
            raise ValueError(
                f"the terms of {formula_of} are collinear: there are {len(self.terms)}, and only "
                f"{counted(self.n_rows, 'row')} to estimate them from; give fewer terms, or more "
                "data (a start has one row for each sequence)"
            )
        if len(self.dependent) == 1:
            raise ValueError(
                f"the term {self.dependent[0]} of {formula_of} is zero in every row that is used; "
                "leave it out"
            )
        if self.dependent:
            *others, last = self.dependent
            raise ValueError(
                f"the terms of {formula_of} are collinear: in these data {last} follows from "
                f"{' and '.join(others)}; leave one of them out"
            )


class Regressors(NamedTuple):
    """The columns of a design matrix, made orthogonal and of mean square one."""

    rows: Floats  # (N, P), stored column by column. A row of zeros in the matrix stays one.
    basis: Basis

    @classmethod
    def of(cls, matrix: Floats, terms: tuple[str, ...]) -> "Regressors":
        """Any finite matrix will do. Only a fit needs its columns to be independent."""
        return cls.in_place(np.array(matrix.T, np.float64, order="C").T, terms)

    @classmethod
    def in_place(cls, matrix: Floats, terms: tuple[str, ...]) -> "Regressors":
        """`of`, which overwrites the matrix if that is stored column by column."""
        columns, count = np.ascontiguousarray(matrix.T), matrix.shape[1]
        n_used = count_used(columns)
        (triangle, inverse), (sizes, low, high) = np.zeros((2, count, count)), np.empty((3, count))
        orthonormalise(columns, max(n_used, 1), triangle, sizes, low, high)
        names: tuple[str, ...] = ()
        if len(dependent := np.flatnonzero(triangle.diagonal() == 0)):
            names = tuple(terms[term] for term in _involved(triangle, sizes, int(dependent[0])))
            # Any diagonal entry makes the triangle invertible, which is all that scoring needs.
            triangle[dependent, dependent] = np.where(sizes > 0, sizes, 1.0)[dependent]
        invert(triangle, inverse)
        return cls(columns.T, Basis(terms, triangle, inverse, low, high, names, n_used))

    def take(self, rows: Array | slice) -> "Regressors":
        """These rows, in the same basis."""
        # `take` is much the quicker, but it would first copy all of an array that has strides.
        if isinstance(rows, np.ndarray) and rows.dtype != bool and self.rows.flags.f_contiguous:
            return Regressors(self.rows.T.take(rows, axis=1).T, self.basis)
        return Regressors(self.rows[rows], self.basis)


def _involved(triangle: Floats, sizes: Floats, term: int) -> list[int]:
    """The terms that determine the first dependent one, and then that one."""
    multiples = np.linalg.solve(triangle[:term, :term], triangle[:term, term])
    involved = abs(multiples) * sizes[:term] > _INVOLVED * sizes[term]
    return [*np.flatnonzero(involved).tolist(), term]


def products_of(columns: Floats) -> Floats:
    """z_p z_q for each p ≤ q, from regressors (P, n). Weighted sums of them give a curvature."""
    first, second = np.triu_indices(len(columns))
    return np.multiply(columns[first], columns[second], out=aligned(len(first), columns.shape[1]))


def symmetric(sums: Floats, n_terms: int) -> Floats:
    """Sums of `products_of` along the last axis, as symmetric matrices (..., P, P)."""
    return sums[..., _positions(n_terms)]


@cache
def _positions(n_terms: int) -> Ints:
    first, second = np.triu_indices(n_terms)
    positions = np.empty((n_terms, n_terms), np.int64)
    positions[first, second] = positions[second, first] = np.arange(len(first))
    return positions
