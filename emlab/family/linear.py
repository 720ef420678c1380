"""Exponential families, whose log-density and statistics are each one matrix product."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emlab.compute.arrays import Floats, aligned
from emlab.compute.cached import cached
from emlab.compute.jit import brief_kernel
from emlab.compute.products import full_bands, product, weighted_sums
from emlab.data.values import Encoded
from emlab.family.base import Emission

_NEVER = -1e200  # Stands in for log 0 in a product, where 0 * -inf would be NaN.


class Terms(NamedTuple):
    """Rows: D for each sufficient statistic; D that say what is observed, or one of ones; log h."""

    rows: Floats
    missing: bool


@brief_kernel
def _complete(matrix: Floats, normaliser: Floats, missing: bool) -> bool:
    """After the η in each row put −A, by column or summed, and a one. Say if any was -inf."""
    size, has_zeros = normaliser.shape[1], False
    for k in range(len(matrix)):
        matrix[k, -2], matrix[k, -1] = 0.0, 1.0
        for d in range(size):
            if missing:
                matrix[k, d - size - 1] = -normaliser[k, d]
            else:
                matrix[k, -2] -= normaliser[k, d]
        for j in range(matrix.shape[1]):
            if matrix[k, j] == -np.inf:
                matrix[k, j], has_zeros = _NEVER, True
    return has_zeros


class LinearFamily(Emission):
    """log b_k(x) = Σ_d [Σ_s η_s(k, d) T_s(x_d) − A(k, d)] + log h(x), over the observed columns."""

    n_sufficient = 1
    independent_columns = True

    def sufficient(self, x: Floats, out: Floats) -> None:
        """Fill out (S, D, n) with T_s(x). The result for a missing x is discarded."""
        out[0] = x

    def log_base(self, x: Floats, out: Floats) -> None:
        """Fill out (n,) with log h(x), leaving out missing columns."""
        out[:] = 0.0

    @abstractmethod
    def natural(self) -> tuple[list[Floats], Floats]:
        """η_s for each s, in which -inf is allowed where T_s >= 0, and A; all (K, D)."""

    def features(self, columns: Floats, data: Encoded) -> Terms:
        size, width = columns.shape
        split = self.n_sufficient * size
        rows = aligned(split + (size if data.missing else 1) + 1, width)
        sufficient = rows[:split].reshape(-1, size, width)
        self.sufficient(columns, sufficient)
        self.log_base(columns, rows[-1])
        if data.missing:
            rows[split:-1] = observed = columns == columns
            np.copyto(sufficient, 0.0, where=~observed)
        else:
            rows[split] = 1.0
        return Terms(rows, data.missing)

    @cached
    def _matrices(self) -> dict[bool, tuple[Floats, bool]]:
        return {}

    def _matrix(self, missing: bool) -> tuple[Floats, bool]:
        """What multiplies the rows of `Terms`, and whether any entry stands in for -inf."""
        if missing not in self._matrices:
            etas, normaliser = self.natural()
            n_states, size = normaliser.shape
            matrix = np.empty((n_states, len(etas) * size + (size if missing else 1) + 1))
            for s, eta in enumerate(etas):
                matrix[:, s * size : (s + 1) * size] = eta
            self._matrices[missing] = matrix, _complete(matrix, normaliser.copy(), missing)
        return self._matrices[missing]

    def log_density(self, features: Terms, out: Floats) -> None:
        matrix, zeros = self._matrix(features.missing)
        product(matrix, full_bands(*matrix.shape), features.rows, out)
        if zeros:
            out[out < 1e-30 * _NEVER] = -np.inf

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        terms = self.features(columns, data)
        if not isinstance(terms, Terms):  # The subclass has features of its own.
            return super().bound_density(columns, data, out)
        sufficient = terms.rows[: self.n_sufficient * len(columns)].reshape(-1, *columns.shape)
        log_base, has_base = terms.rows[-1], type(self).log_base is not LinearFamily.log_base
        from_terms = self._bound_to_terms(terms, out)

        def fill() -> None:
            self.sufficient(columns, sufficient)
            if has_base:
                self.log_base(columns, log_base)
            from_terms()

        return fill

    @property
    def is_product(self) -> bool:
        """Whether `log_density` is the matrix product, which a subclass's own need not be."""
        return type(self).log_density is LinearFamily.log_density

    def _bound_to_terms(self, terms: Terms, out: Floats) -> Callable[[], object]:
        matrix, zeros = self._matrix(missing=False)
        if zeros or not self.is_product:
            return partial(self.log_density, terms, out)
        return partial(product, matrix, full_bands(*matrix.shape), terms.rows, out)

    def statistics(self, features: Terms, gamma: Floats) -> Floats:
        """(S + 1, K, D): the weighted sum of each T_s, and then of the weights where observed."""
        sums = weighted_sums(gamma, features.rows[:-1])
        count, size = self.n_sufficient, self.n_features
        out = np.empty((count + 1, len(gamma), size))
        out[:-1] = sums[:, : count * size].reshape(-1, count, size).swapaxes(0, 1)
        out[-1] = sums[:, count * size :]
        return out
