"""The normal distribution under each type of covariance: its density, moments and draws."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emlab.compute.cached import cached
from emlab.emissions.gaussian import kernels
from emlab.emissions.gaussian.segments import (
    Columns,
    bound_full_density,
    by_columns,
    full_log_density,
)
from emlab.family import (
    COVARIANCE,
    POSITIVE,
    REAL,
    Array,
    Emission,
    Encoded,
    Floats,
    Ints,
    Raw,
    Space,
    encode_numbers,
)


class NormalDistribution(Emission):
    """The part of `Gaussian` that holds whether or not it is fitted."""

    means: Floats
    covariances: Floats
    covariance_type: str

    def own_spaces(self) -> dict[str, Space]:
        space = COVARIANCE if self._has_matrices else POSITIVE
        return {"means": REAL, "covariances": space}

    def own_magnitudes(self) -> dict[str, Floats]:
        sd = np.sqrt(self.variance())
        if not self._has_matrices:
            return {"means": sd, "covariances": self.covariances}
        outer = sd[:, :, None] * sd[:, None, :]
        return {"means": sd, "covariances": outer[0] if self.shared() else outer}

    def shared(self) -> tuple[str, ...]:
        return ("covariances",) if self.covariance_type == "tied" else ()

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @cached
    def _diagonal(self) -> bool:
        return not self._has_matrices or self.means.shape[1] == 1

    def encode(self, raw: Raw) -> Encoded:
        return encode_numbers(raw)

    def mean(self) -> Floats:
        return self.means

    def variance(self) -> Floats:
        return self._variances

    @cached
    def _variances(self) -> Floats:
        own = self.covariances
        if self.covariance_type == "diag":
            return own
        variances = np.empty(self.means.shape)
        variances[:] = own.diagonal(0, -2, -1) if self._has_matrices else own[:, None]
        return variances

    def matrices(self) -> Floats:
        """Each state's covariance as a full matrix, (K, D, D)."""
        k, d = self.means.shape
        matrices = np.empty((k, d, d))
        matrices[:] = (
            self.covariances if self._has_matrices else self._variances[:, None] * np.eye(d)
        )
        return matrices

    @cached
    def _diagonal_terms(self) -> kernels.Diagonal:
        curvatures, peaks = np.empty(self.means.shape), np.empty(self.means.shape)
        kernels.diagonal_terms(self._variances.copy(), curvatures, peaks)
        return kernels.Diagonal(self.means.copy(), curvatures, peaks)

    @cached
    def _full_terms(self) -> kernels.Full:
        return kernels.full_terms(self.means.copy(), self.matrices())

    def features(self, columns: Floats, data: Encoded) -> Columns:
        if self._diagonal or not data.missing:
            return Columns(columns, data.missing)
        return by_columns(columns)

    def log_density(self, features: Columns, out: Floats) -> None:
        if self._diagonal:
            kernels.diagonal_log_density(features.x, features.missing, *self._diagonal_terms, out)
        else:
            full_log_density(features, self._full_terms, out)

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        if self._diagonal:
            return partial(kernels.diagonal_log_density, columns, False, *self._diagonal_terms, out)
        return bound_full_density(columns, self._full_terms, out)

    def deviations(self) -> Floats:
        if self._diagonal:
            return np.sqrt(self._variances)
        return 1 / self._full_terms.whiteners.diagonal(0, 1, 2)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        x = rng.standard_normal((len(states), self.n_features))
        if self._diagonal:
            x *= np.sqrt(self._variances).take(states, axis=0)
        else:
            kernels.colour(np.linalg.cholesky(self.matrices()), states, x)
        x += self.means.take(states, axis=0)
        return x

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Normal(self.means[:, column], np.sqrt(self._variances[:, column]))
