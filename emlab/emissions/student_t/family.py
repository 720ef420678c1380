"""Independent Student t columns, for data with outliers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.arguments import as_numbers
from emlab.compute.arrays import Numbers, largest
from emlab.compute.cached import cached
from emlab.emissions.student_t import kernels
from emlab.family import (
    POSITIVE,
    REAL,
    Array,
    Bundle,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Moments,
    Raw,
    Scale,
    Space,
    encode_numbers,
    spaced_points,
)
from emlab.family.first_guess import quartiles


@dataclass(frozen=True, eq=False)
class StudentT(Emission):
    """`means` and `scales` (K, D), and the degrees of freedom `dof` (K,), or one number for all."""

    means: Floats
    scales: Floats
    dof: Floats

    name = "student_t"

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, means: Numbers, scales: Numbers, dof: Numbers) -> None: ...

    def __post_init__(self) -> None:
        k, d = self.check_block("means", "states", "features").shape
        self.check_block("scales", k, d)
        if not as_numbers("dof", self.dof).ndim:
            self.__dict__["dof"] = np.full(k, self.dof)
        self.check_block("dof", k)

    def own_spaces(self) -> dict[str, Space]:
        return {"means": REAL, "scales": POSITIVE, "dof": POSITIVE}

    def own_magnitudes(self) -> dict[str, Floats]:
        return {"means": self.scales, "scales": self.scales, "dof": self.dof * (1 + self.dof / 4)}

    @classmethod
    def template(cls, raw: Raw, n_states: int) -> Self:
        data = Scale(encode_numbers(raw).values)
        means, scales = np.tile(data.centre, (n_states, 1)), np.tile(data.spread, (n_states, 1))
        return cls(means, np.maximum(scales, 1e-145), np.ones(n_states))

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        means = spaced_points(rng, n_states, n_features, separation)
        dof = rng.uniform(3.5, 8.0, n_states)
        scales = rng.uniform(0.8, 1.2, means.shape) * np.sqrt(1 - 2 / dof)[:, None]
        return cls(means - means.mean(axis=0), scales, dof)

    def encode(self, raw: Raw) -> Encoded:
        return encode_numbers(raw)

    @cached
    def _terms(self) -> kernels.Terms:
        terms = kernels.Terms(self.means, np.empty(self.means.shape), np.empty(self.means.shape))
        kernels.fill_terms(self.scales, self.dof, terms)
        return terms

    def log_density(self, features: tuple[Floats, bool], out: Floats) -> None:
        kernels.log_density(*features, self._terms, self.dof, out)

    def statistics(self, features: tuple[Floats, bool], gamma: Floats) -> Bundle:
        """The bound on Q: `Moments` with weights γ / (1 + z²), Σγ (K, D), and the gaps (K,).

        A gap is the sum of γ [log(1 + z²) − z² / (1 + z²)], by which a tangent passes above zero.
        """
        sums, gaps = np.zeros((4, *self.means.shape)), np.zeros(len(self.dof))
        kernels.tangent_sums(features[0], self._terms, gamma, sums, gaps)
        return Bundle((Moments(self.means, sums[0], sums[1], sums[2]), sums[3], gaps))

    @property
    def needs_first_guess(self) -> bool:
        """One outlier is enough to move the states' moments so far that they lose each other."""
        return True

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        low, median, high = quartiles(columns, gamma)
        scales = (high - low) / 1.435  # The distance between the quartiles at six degrees.
        return self.evolve(
            means=np.where(median == median, median, self.means),
            scales=np.where(scales**2 > context.scale.variance_floor, scales, self.scales),
            dof=np.full(self.n_states, 6.0),
        )

    def maximize(self, statistics: Bundle, context: Context) -> Self:
        moments, weights, gaps = statistics
        means = self.means if "means" in context.frozen else moments.mean(self.means)
        scatter = moments.about(means).scatter.copy()
        scales, dof = self.scales.copy(), self.dof.copy()
        free = "scales" not in context.frozen, "dof" not in context.frozen
        kernels.update(scatter, weights, gaps, context.scale.variance_floor, free, scales, dof)
        return self.evolve(means=means, scales=scales, dof=dof)

    def floored(self, statistics: Bundle, context: Context) -> Array:
        low = np.any(self.at_limits(statistics, context)["scales"], axis=1)
        return low & ("scales" not in context.frozen)

    def deviations(self) -> Floats:
        return self.scales

    def gradient(self, statistics: Bundle, context: Context) -> dict[str, Floats]:
        moments, weights, gaps = statistics
        moments = moments.about(self.means)
        dof, inverse = self.dof[:, None], self._terms.inverse_units
        second = moments.scatter * inverse * inverse
        slopes = np.array([[kernels.peak_slope(nu)] for nu in self.dof])
        return {
            "means": (dof + 1) * moments.first * inverse * inverse,
            "scales": ((dof + 1) * second - weights) / self.scales,
            "dof": ((weights * slopes + second / dof).sum(axis=1) - gaps) / 2,
        }

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        low = self.scales**2 <= 1.001 * context.scale.variance_floor
        bounded = (self.dof <= kernels.MIN_DOF) | (self.dof >= kernels.MAX_DOF)
        return {"means": low, "scales": low, "dof": bounded}

    def moved_far(self, previous: Self) -> bool:
        return bool(largest(abs(self.means - previous.means) > 100 * self.scales))

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """Unchecked values are extrapolated, and stop at the bounds on `dof` as an M-step does."""
        if not check and "dof" in blocks:
            bounds = np.minimum(self.dof, kernels.MIN_DOF), np.maximum(self.dof, kernels.MAX_DOF)
            blocks = blocks | {"dof": np.clip(blocks["dof"], *bounds)}
        return super().with_parameters(blocks, check)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        noise = rng.standard_t(self.dof[states, None], (len(states), self.n_features))
        return self.means.take(states, axis=0) + self.scales.take(states, axis=0) * noise

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Student(self.dof, self.means[:, column], self.scales[:, column])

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
        ordered = Scale(points).sample
        last = np.maximum((ordered == ordered).sum(axis=0, keepdims=True) - 1, 0)
        ends = (np.take_along_axis(ordered, rank, 0) for rank in (last // 20, last - last // 20))
        inner = points.clip(*(np.nan_to_num(end) for end in ends))
        return inner + np.arcsinh(np.arcsinh(points - inner)) / 2
