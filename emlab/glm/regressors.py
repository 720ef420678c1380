"""A design matrix in an orthonormal basis, where neither units nor origins cost any digits."""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, aligned
from emlab.display import counted

_DEPENDENT = 1e-10  # The share of a column that the columns before it must leave unexplained.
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
        columns = np.array(matrix.T, order="C")
        n_used = int(np.count_nonzero((columns != 0).any(axis=0)))
        triangle, sizes = _orthonormalise(columns, max(n_used, 1))
        is_dependent = triangle.diagonal() == 0
        names = tuple(terms[term] for term in _first_dependent(triangle, sizes, is_dependent))
        # Any diagonal entry makes the triangle invertible, which is all that scoring needs.
        for term in np.flatnonzero(is_dependent):
            triangle[term, term] = sizes[term] or 1.0
            columns[term] /= triangle[term, term]
        inverse: Any = np.linalg.inv(triangle)
        low, high = columns.min(axis=1, initial=0.0), columns.max(axis=1, initial=0.0)
        return cls(columns.T, Basis(terms, triangle, inverse, low, high, names, n_used))

    def take(self, rows: Array) -> "Regressors":
        """These rows, in the same basis."""
        if isinstance(rows, np.ndarray) and rows.dtype != bool:  # Then `take` is much the quicker.
            return Regressors(self.rows.T.take(rows, axis=1).T, self.basis)
        return Regressors(self.rows[rows], self.basis)


def _orthonormalise(columns: Floats, count: int) -> tuple[Floats, Floats]:
    """Gram-Schmidt in place on (P, N). Returns the triangle, and each column's root mean square.

    A dependent column keeps what little is left of it, and has a zero on the diagonal. The sums are
    `einsum`'s, since BLAS would wake threads that then spin beside the engine's own.
    """
    triangle, sizes = np.zeros((len(columns),) * 2), np.empty(len(columns))
    for p, column in enumerate(columns):
        sizes[p], before = _size(column, count), columns[:p]
        for _ in range(2 if p else 0):  # The second pass takes out the first one's rounding errors.
            shares = np.where(triangle.diagonal()[:p] > 0, np.einsum("pn,n", before, column), 0.0)
            shares /= count
            column -= np.einsum("p,pn", shares, before)
            triangle[:p, p] += shares
        if (left := _size(column, count)) > _DEPENDENT * sizes[p]:
            triangle[p, p] = left
            column *= 1 / left
    return triangle, sizes


def _size(column: Floats, count: int) -> float:
    """The root mean square over `count` rows. `hypot` is slow, but no square overflows in it."""
    with np.errstate(over="ignore", under="ignore"):
        squares = float(np.einsum("n,n", column, column))
    length = math.sqrt(squares) if 1e-280 < squares < math.inf else math.hypot(*column)
    return length / math.sqrt(count)


def _first_dependent(triangle: Floats, sizes: Floats, is_dependent: Array) -> list[int]:
    if not is_dependent.any():
        return []
    term = int(is_dependent.argmax())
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
