"""Normal observations, with full, diagonal, spherical or tied covariances."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest, scratch
from emlab.compute.products import lower_bands
from emlab.emissions import normal_kernels as kernels
from emlab.emissions.base import Emission, spaced_points
from emlab.emissions.covariance_floor import (
    floor_covariances,
    floor_variances,
    floored_columns,
    regular,
)
from emlab.emissions.parameters import Kind, ratio
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_numbers

COVARIANCE_TYPES = ("full", "diag", "spherical", "tied")


class _Block(NamedTuple):
    x: Floats  # (D, n)
    missing: bool  # Whether x may hold NaN.
    blank: Array | None  # (n,): observations that are missing whole, and zero in x.


@dataclass(frozen=True, eq=False)
class Gaussian(Emission):
    """`means` (K, D) and `covariances`: full (K, D, D), diag (K, D), spherical (K,), tied (D, D).

    The prior on `means` is (centre, weight): as if `weight` more observations had been at
    `centre`. That on `covariances` is (scatter, weight): as if `weight` more had had that sum of
    squared deviations.
    """

    means: Floats
    covariances: Floats
    covariance_type: str = "full"

    name = "gaussian"

    def __post_init__(self) -> None:
        k, d = self._check("means", "states", "features").shape
        shapes = {"full": (k, d, d), "diag": (k, d), "spherical": (k,), "tied": (d, d)}
        why = f" for covariance_type {_checked_type(self.covariance_type)!r}"
        self._check("covariances", *shapes[self.covariance_type], why=why)

    def own_kinds(self) -> dict[str, Kind]:
        kind = Kind.COVARIANCE if self._has_matrices else Kind.POSITIVE
        return {"means": Kind.REAL, "covariances": kind}

    def own_magnitudes(self) -> dict[str, Floats]:
        sd = np.sqrt(self.variance())
        if not self._has_matrices:
            return {"means": sd, "covariances": self.covariances}
        outer = sd[:, :, None] * sd[:, None, :]
        return {"means": sd, "covariances": outer[0] if self.shared() else outer}

    def shared(self) -> tuple[str, ...]:
        return ("covariances",) if self.covariance_type == "tied" else ()

    @property
    def options(self) -> dict[str, Any]:
        return {"covariance_type": self.covariance_type}

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @property
    def _diagonal(self) -> bool:
        return self.means.shape[1] == 1 or not self._has_matrices

    @classmethod
    def _nearest(cls, means: Floats, matrices: Floats, covariance_type: str) -> Self:
        variances = matrices.diagonal(0, 1, 2)
        forms = (matrices, variances, variances.mean(axis=1), matrices[0])
        return cls(means, forms[COVARIANCE_TYPES.index(covariance_type)], covariance_type)

    @classmethod
    def template(cls, raw: Raw, n_states: int, covariance_type: str = "full") -> Self:  # type: ignore[override]
        data = Setting(encode_numbers(raw).values)
        matrices = np.tile(np.diag(np.maximum(data.spread**2, 1e-290)), (n_states, 1, 1))
        means = np.tile(data.centre, (n_states, 1))
        return cls._nearest(means, matrices, _checked_type(covariance_type))

    @classmethod
    def draw(  # type: ignore[override]
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        covariance_type: str = "full",
    ) -> Self:
        means = spaced_points(rng, n_states, n_features, separation)
        factors = rng.normal(size=(n_states, n_features, 2 * n_features + 2))
        factors /= np.linalg.norm(factors, axis=2, keepdims=True)
        factors *= rng.uniform(0.8, 1.2, (n_states, n_features, 1))
        matrices = factors @ factors.swapaxes(1, 2)
        return cls._nearest(means - means.mean(axis=0), matrices, _checked_type(covariance_type))

    def encode(self, raw: Raw) -> Encoded:
        return encode_numbers(raw)

    def mean(self) -> Floats:
        return self.means

    def variance(self) -> Floats:
        return self._variances

    @cached_property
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

    @cached_property
    def _diagonal_terms(self) -> Floats:
        terms = np.empty((3, *self.means.shape))
        terms[0], terms[1] = self.means, self._variances
        kernels.diagonal_terms(terms)
        return terms

    @cached_property
    def _full_terms(self) -> tuple[Floats, Floats, Floats]:
        """The means, the inverse Cholesky factors, and the log-densities at the means."""
        matrices = self.matrices()
        whiteners, constants = np.zeros(matrices.shape), np.empty(len(matrices))
        kernels.factorise(matrices, whiteners, constants)
        return self.means.copy(), whiteners, constants

    def _completed(
        self, x: Floats, gamma: Floats, scatter: Floats
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """For each state: its slice, x with the gaps filled, and the log-density's correction."""
        means, whiteners, _ = self._full_terms
        holes, work = np.empty(len(x) + 1, np.int64), np.empty((3, len(x), len(x)))
        filled, correction = scratch("filled", *x.shape), np.empty(x.shape[1])
        for k, precision in enumerate(whiteners.swapaxes(1, 2) @ whiteners):
            out = (filled, correction, scatter[k])
            kernels.complete(x, means[k], precision, gamma[k], holes, work, *out)
            yield slice(k, k + 1), filled, correction

    def features(self, columns: Floats, data: Encoded) -> _Block:
        if self._diagonal or not data.missing:
            return _Block(columns, data.missing, None)
        absent = columns != columns
        if (absent != absent[0]).any():
            return _Block(columns, True, None)
        # Where rows are missing whole there is nothing to condition on, which is far cheaper.
        return _Block(np.where(absent, 0.0, columns), False, absent[0])

    def log_density(self, features: _Block, out: Floats) -> None:
        x, missing, blank = features
        if self._diagonal:
            kernels.diagonal_log_density(x, missing, self._diagonal_terms, out)
            return
        work = lower_bands(len(x)), scratch("residuals", len(x), kernels.CHUNK)
        if not missing:
            kernels.full_log_density(x, *self._full_terms, *work, out)
            if blank is not None:
                np.copyto(out, 0.0, where=blank)
            return
        unweighted = np.empty((len(out), 0)), np.empty((len(out), 0, 0))
        for k, filled, correction in self._completed(x, *unweighted):
            kernels.full_log_density(filled, *(t[k] for t in self._full_terms), *work, out[k])
            out[k] += correction

    def statistics(self, features: _Block, gamma: Floats) -> Floats:
        """Moments about this emission's means: (3, K, D) if diagonal, else (K, D + 1, D + 1)."""
        x, missing, blank = features
        if self._diagonal:
            moments = np.zeros(self._diagonal_terms.shape)
            kernels.diagonal_moments(x, missing, self._diagonal_terms, gamma, moments)
            return moments
        size, means = len(x) + 1, self._full_terms[0]
        moments = np.zeros((len(gamma), size, size))
        work = [scratch(name, size, kernels.CHUNK) for name in ("residuals", "weighted residuals")]
        if blank is not None:
            moments[:, -1, -1] = np.einsum("kc,c->k", gamma, blank * 1.0)
            moments[:, :-1, :-1] = moments[:, -1:, -1:] * self.matrices()
            gamma = gamma * ~blank
        parts = self._completed(x, gamma, moments) if missing else [(slice(None), x, x)]
        for k, filled, _ in parts:
            kernels.full_moments(filled, means[k], gamma[k], lower_bands(size), *work, moments[k])
        return moments

    def _square(self, a: Floats, b: Floats) -> Floats:
        return a * b if self._diagonal else a[:, :, None] * b[:, None, :]

    def _moments(self, statistics: Floats, setting: Setting) -> tuple[Floats, ...]:
        """The weight; then the weight, the first moment and the scatter with the means' prior."""
        if self._diagonal:
            weight, first, scatter = statistics[0], statistics[1], statistics[2]
        else:
            weight, first = statistics[:, -1, -1:], statistics[:, -1, :-1]
            lower = statistics[:, :-1, :-1]
            scatter = np.where(_lower(self.n_features), lower, lower.swapaxes(1, 2))
        mass = weight
        if "means" in setting.prior:
            centre, pull = setting.prior["means"]
            offset = centre - self.means
            mass, first = weight + pull, first + pull * offset
            scatter = scatter + self._square(pull * offset, offset)
        return weight, mass, first, scatter

    def maximize(self, statistics: Floats, setting: Setting) -> Self:
        weight, mass, first, scatter = self._moments(statistics, setting)
        means = self.means
        if "means" not in setting.frozen:
            means = means + ratio(first, mass, 0.0)
            # The shift as it was rounded: the symmetric part of this is the scatter about it.
            shift = means - self.means
            scatter = scatter + self._square(shift, mass * shift - 2 * first)
        if "covariances" in setting.frozen:
            return self.evolve(means=means)
        return self._with_covariances(means, scatter, weight, setting)

    def _pooled(self, scatter: Floats, weight: Floats, setting: Setting) -> tuple[Floats, Floats]:
        """The scatter and the weight behind each covariance, with its prior."""
        if self.covariance_type == "spherical":
            scatter, weight = scatter.sum(axis=1), weight.sum(axis=1)
        elif self._has_matrices:
            scatter, weight = scatter.reshape(-1, *self.covariances.shape[-2:]), weight[:, :, None]
            if self.shared():
                scatter, weight = scatter.sum(axis=0), weight.sum(axis=0)
        if "covariances" in setting.prior:
            repeats = self.n_features if self.covariance_type == "spherical" else 1
            extra, count = (repeats * part for part in setting.prior["covariances"])
            scatter, weight = scatter + extra, weight + count
        return scatter, weight

    def _floor(self, setting: Setting) -> Any:
        floor = setting.variance_floor
        return setting.common_floor if self.covariance_type == "spherical" else floor

    def _with_covariances(
        self, means: Floats, scatter: Floats, weight: Floats, setting: Setting
    ) -> Self:
        previous, floor = self.covariances, self._floor(setting)
        covariances = ratio(*self._pooled(scatter, weight, setting), previous)
        if self._diagonal:
            covariances, floored = floor_variances(covariances, previous, floor)
        else:
            covariances = (covariances + covariances.swapaxes(-1, -2)) / 2
            new = self.evolve(means=means, covariances=covariances)
            stack = covariances.reshape(-1, *previous.shape[-2:])
            if (fine := regular(stack, new._full_terms[1][: len(stack)], floor)).all():
                return new
            floored, stack = tuple(np.flatnonzero(~fine).tolist()), stack.copy()
            before = previous.reshape(stack.shape)
            stack[~fine] = floor_covariances(stack[~fine], before[~fine], setting)
            covariances = stack.reshape(previous.shape)
        if floored and self.shared():
            floored = tuple(range(len(means)))
        return self.evolve(means=means, covariances=covariances, floored=floored)

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        weight, _, first, scatter = self._moments(statistics, setting)
        scatter, weight = self._pooled(scatter, weight, setting)
        excess = (scatter - weight * self.covariances) / 2
        if not self._has_matrices:
            excess = excess / self.covariances / self.covariances
            return {"means": first / self._variances, "covariances": excess}
        whiteners = self._full_terms[1]
        precisions = whiteners.swapaxes(1, 2) @ whiteners
        own = precisions[0] if self.shared() else precisions
        return {
            "means": np.einsum("kij,kj->ki", precisions, first),
            "covariances": own @ excess @ own,
        }

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        low = floored_columns(self.matrices(), self._floor(setting), self.floored)
        pairs = low[:, :, None] | low[:, None, :]
        forms: Any = (pairs, low, low.any(axis=1), pairs[0])
        return {"means": low, "covariances": forms[COVARIANCE_TYPES.index(self.covariance_type)]}

    def moved_far(self, previous: Self) -> bool:
        return bool(largest(np.square(self.means - previous.means) / self._variances) > 1e4)

    def log_prior(self, setting: Setting) -> float:
        _, whiteners, constants = self._full_terms
        precisions, value = whiteners.swapaxes(1, 2) @ whiteners, 0.0
        if "means" in setting.prior:
            centre, pull = setting.prior["means"]
            offset = np.sqrt(pull) * (centre - self.means)
            value -= 0.5 * np.einsum("ki,kij,kj->", offset, precisions, offset)
        if "covariances" in setting.prior:
            extra, count = setting.prior["covariances"]
            if self._has_matrices:
                own = slice(1 if self.shared() else None)
                value += (count[..., 0, 0] * constants[own]).sum()
                value -= 0.5 * (extra * precisions[own]).sum()
            else:
                repeats = self.n_features if self.covariance_type == "spherical" else 1
                terms = count * np.log(self.covariances) + extra / self.covariances
                value -= 0.5 * repeats * terms.sum()
        return float(value)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        x = rng.standard_normal((len(states), self.n_features))
        if self._diagonal:
            x *= np.sqrt(self._variances).take(states, axis=0)
        else:
            kernels.colour(np.linalg.cholesky(self.matrices()), states, x)
        x += self.means.take(states, axis=0)
        return x

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.norm(self.means[:, column], np.sqrt(self._variances[:, column]))


@cache
def _lower(size: int) -> Array:
    return np.tri(size, dtype=bool)


def _checked_type(covariance_type: str) -> str:
    if covariance_type not in COVARIANCE_TYPES:
        choices = ", ".join(COVARIANCE_TYPES)
        raise ValueError(f"covariance_type is {covariance_type!r}; choose one of {choices}")
    return covariance_type
