"""Independent Student t columns, for data with outliers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest
from emlab.emissions import student_kernels as kernels
from emlab.emissions.base import Emission, spaced_points
from emlab.emissions.parameters import Kind, as_numbers
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_numbers


@dataclass(frozen=True, eq=False)
class StudentT(Emission):
    """`means` and `widths` (K, D), and the degrees of freedom `dof` (K,), or one number for all."""

    means: Floats
    widths: Floats
    dof: Floats

    name = "student_t"

    def __post_init__(self) -> None:
        k, d = self._check("means", "states", "features").shape
        self._check("widths", k, d)
        if not as_numbers("dof", self.dof).ndim:
            self.__dict__["dof"] = np.full(k, self.dof)
        self._check("dof", k)

    def own_kinds(self) -> dict[str, Kind]:
        return {"means": Kind.REAL, "widths": Kind.POSITIVE, "dof": Kind.POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"means": self.widths, "widths": self.widths, "dof": self.dof * (1 + self.dof / 4)}

    @property
    def priors(self) -> tuple[str, ...]:
        return ()

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        """So wide that no observation is an outlier, and the first M-step takes plain moments."""
        data = Setting(encode_numbers(raw).values)
        scales = np.maximum(data.extent, 1e-145)
        means, scales = np.tile(data.centre, (n_states, 1)), np.tile(scales, (n_states, 1))
        return cls(means, scales, np.full(n_states, 4.0))

    @classmethod
    def draw(  # type: ignore[override]
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        means = spaced_points(rng, n_states, n_features, separation)
        dof = rng.uniform(3.5, 8.0, n_states)
        scales = rng.uniform(0.8, 1.2, means.shape) * np.sqrt(1 - 2 / dof)[:, None]
        return cls(means - means.mean(axis=0), scales, dof)

    def encode(self, raw: Raw) -> Encoded:
        return encode_numbers(raw)

    @cached_property
    def _terms(self) -> Floats:
        terms = np.empty((3, *self.means.shape))
        kernels.fill_terms(self.means, self.widths, self.dof, terms)
        return terms

    def log_density(self, features: tuple[Floats, bool], out: Floats) -> None:
        kernels.log_density(*features, self._terms, self.dof, out)

    def statistics(self, features: tuple[Floats, bool], gamma: Floats) -> Floats:
        """(4, K, D): sums of 1, z and z² over 1 + z², and in [3, :, 0] of each log(1 + z²)."""
        sums = np.zeros((4, *self.means.shape))
        kernels.tangent_sums(features[0], self._terms, gamma, sums)
        return sums

    def maximize(self, statistics: Floats, setting: Setting) -> Self:
        means, scales, dof = self.means.copy(), self.widths.copy(), self.dof.copy()
        free = tuple(name not in setting.frozen for name in ("means", "widths", "dof"))
        held = np.zeros(len(dof), np.bool_)
        kernels.update(statistics, setting.variance_floor, free, means, scales, dof, held)
        floored = tuple(held.nonzero()[0].tolist())
        return self.evolve(means=means, widths=scales, dof=dof, floored=floored)

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        inliers, first, second, logs = statistics
        dof, weight = self.dof[:, None], inliers + second
        slopes = np.array([[kernels.peak_slope(nu)] for nu in self.dof])
        return {
            "means": (dof + 1) * first * self._terms[1],
            "widths": ((dof + 1) * second - weight) / self.widths,
            "dof": (weight * slopes - logs + (1 + 1 / dof) * second).sum(axis=1) / 2,
        }

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        low = self.widths**2 <= 1.001 * setting.variance_floor
        bounded = (self.dof <= kernels.MIN_DOF) | (self.dof >= kernels.MAX_DOF)
        return {"means": low, "widths": low, "dof": bounded}

    def moved_far(self, previous: Self) -> bool:
        return bool(largest(abs(self.means - previous.means) > 100 * self.widths))

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        noise = rng.standard_t(self.dof[states, None], (len(states), self.n_features))
        return self.means.take(states, axis=0) + self.widths.take(states, axis=0) * noise

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.t(self.dof, self.means[:, column], self.widths[:, column])

    def mean(self) -> Floats:
        """The centres, which are the means wherever those exist: for `dof` above one."""
        return self.means

    def variance(self) -> Floats:
        """Infinite for `dof` of two or less."""
        with np.errstate(divide="ignore"):
            return self.widths**2 * (self.dof / np.maximum(self.dof - 2, 0))[:, None]
