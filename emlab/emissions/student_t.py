"""Independent Student t columns, for data with outliers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, largest
from emlab.emissions import student_kernels as kernels
from emlab.emissions.base import Emission, spaced_points
from emlab.emissions.first_guess import quartiles
from emlab.emissions.parameters import Kind, as_numbers
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw, encode_numbers


@dataclass(frozen=True, eq=False)
class StudentT(Emission):
    """`means` and `scales` (K, D), and the degrees of freedom `dof` (K,), or one number for all."""

    means: Floats
    scales: Floats
    dof: Floats

    name = "student_t"

    # True of a template. Its M-step takes each state's quartiles, since one outlier is enough to
    # move the states' moments so far that they lose each other.
    _unfitted = False

    def __post_init__(self) -> None:
        k, d = self._check("means", "states", "features").shape
        self._check("scales", k, d)
        if not as_numbers("dof", self.dof).ndim:
            self.__dict__["dof"] = np.full(k, self.dof)
        self._check("dof", k)

    def own_kinds(self) -> dict[str, Kind]:
        return {"means": Kind.REAL, "scales": Kind.POSITIVE, "dof": Kind.POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"means": self.scales, "scales": self.scales, "dof": self.dof * (1 + self.dof / 4)}

    @property
    def priors(self) -> tuple[str, ...]:
        return ()

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:  # type: ignore[override]
        data = Setting(encode_numbers(raw).values)
        means, scales = np.tile(data.centre, (n_states, 1)), np.tile(data.spread, (n_states, 1))
        return cls(means, np.maximum(scales, 1e-145), np.ones(n_states)).evolve(_unfitted=True)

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
        kernels.fill_terms(self.means, self.scales, self.dof, terms)
        return terms

    def log_density(self, features: tuple[Floats, bool], out: Floats) -> None:
        kernels.log_density(*features, self._terms, self.dof, out)

    def statistics(self, features: tuple[Floats, bool], gamma: Floats) -> Any:
        """(4, K, D): sums of 1, z and z² over 1 + z², and in [3, :, 0] of each log(1 + z²)."""
        if self._unfitted:
            return [(features[0].copy(), gamma.copy())]
        sums = np.zeros((4, *self.means.shape))
        kernels.tangent_sums(features[0], self._terms, gamma, sums)
        return sums

    def _from_quartiles(self, blocks: list[tuple[Floats, Floats]], setting: Setting) -> Self:
        low, median, high = quartiles(*map(np.hstack, zip(*blocks, strict=True)))
        scales = (high - low) / 1.435  # The distance between the quartiles at six degrees.
        return self.evolve(
            means=np.where(median == median, median, self.means),
            scales=np.where(scales**2 > setting.variance_floor, scales, self.scales),
            dof=np.full(self.n_states, 6.0),
        )

    def maximize(self, statistics: Any, setting: Setting) -> Self:
        if self._unfitted:
            return self._from_quartiles(statistics, setting)
        means, scales, dof = self.means.copy(), self.scales.copy(), self.dof.copy()
        free = tuple(name not in setting.frozen for name in ("means", "scales", "dof"))
        held = np.zeros(len(dof), np.bool_)
        kernels.update(statistics, setting.variance_floor, free, means, scales, dof, held)
        floored = tuple(held.nonzero()[0].tolist())
        return self.evolve(means=means, scales=scales, dof=dof, floored=floored)

    def score(self, statistics: Floats, setting: Setting) -> dict[str, Floats]:
        inliers, first, second, logs = statistics
        dof, weight = self.dof[:, None], inliers + second
        slopes = np.array([[kernels.peak_slope(nu)] for nu in self.dof])
        return {
            "means": (dof + 1) * first * self._terms[1],
            "scales": ((dof + 1) * second - weight) / self.scales,
            "dof": (weight * slopes - logs + (1 + 1 / dof) * second).sum(axis=1) / 2,
        }

    def at_limits(self, setting: Setting) -> dict[str, Array]:
        low = self.scales**2 <= 1.001 * setting.variance_floor
        bounded = (self.dof <= kernels.MIN_DOF) | (self.dof >= kernels.MAX_DOF)
        return {"means": low, "scales": low, "dof": bounded}

    def moved_far(self, previous: Self) -> bool:
        far = largest(abs(self.means - previous.means) > 100 * self.scales)
        return bool(far) and not previous._unfitted

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """Unchecked values are extrapolated, and stop at the bounds on `dof` as an M-step does."""
        if not check and "dof" in blocks:
            bounds = np.minimum(self.dof, kernels.MIN_DOF), np.maximum(self.dof, kernels.MAX_DOF)
            blocks = blocks | {"dof": np.clip(blocks["dof"], *bounds)}
        return super().with_parameters(blocks, check)

    def take(self, states: Ints) -> Self:
        taken = super().take(states)
        return taken.evolve(_unfitted=True) if self._unfitted else taken

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        noise = rng.standard_t(self.dof[states, None], (len(states), self.n_features))
        return self.means.take(states, axis=0) + self.scales.take(states, axis=0) * noise

    def marginal(self, column: int) -> Any:
        from scipy import stats

        return stats.t(self.dof, self.means[:, column], self.scales[:, column])

    def mean(self) -> Floats:
        """The centres, which are the means wherever those exist: for `dof` above one."""
        return self.means

    def variance(self) -> Floats:
        """Infinite for `dof` of two or less."""
        with np.errstate(divide="ignore"):
            return self.scales**2 * (self.dof / np.maximum(self.dof - 2, 0))[:, None]

    def coordinates(self, values: Array) -> Floats:
        """With each column's outer twentieths drawn in, so that outliers are no cluster."""
        points = super().coordinates(values)
        ordered = Setting(points).sample
        last = np.maximum((ordered == ordered).sum(axis=0, keepdims=True) - 1, 0)
        ends = (np.take_along_axis(ordered, rank, 0) for rank in (last // 20, last - last // 20))
        inner = points.clip(*(np.nan_to_num(end) for end in ends))
        return inner + np.arcsinh(np.arcsinh(points - inner)) / 2
