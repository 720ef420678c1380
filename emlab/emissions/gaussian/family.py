"""The Gaussian family, with its four types of covariance, and how it is fitted."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers, largest, smallest
from emlab.emissions.gaussian import kernels, updates
from emlab.emissions.gaussian.distribution import NormalDistribution
from emlab.emissions.gaussian.segments import (
    Columns,
    diagonal_moments,
    full_moments,
)
from emlab.family import (
    Array,
    Context,
    Floats,
    Moments,
    Raw,
    Scale,
    encode_numbers,
    ratio,
    spaced_points,
)
from emlab.family.floors import floor_covariances, floor_variances, floored_columns, regular

COVARIANCE_TYPES = ("full", "diag", "spherical", "tied")


@dataclass(frozen=True, eq=False)
class Gaussian(NormalDistribution):
    """`means` (K, D) and `covariances`: full (K, D, D), diag (K, D), spherical (K,), tied (D, D).

    The prior on `means` is (centre, weight): as if `weight` more observations had been at
    `centre`. That on `covariances` is (scatter, weight): as if `weight` more had had that sum of
    squared deviations.
    """

    means: Floats
    covariances: Floats
    covariance_type: str = "full"

    name = "gaussian"

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(
            self, means: Numbers, covariances: Numbers, covariance_type: str = "full"
        ) -> None: ...

    def __post_init__(self) -> None:
        k, d = self.check_block("means", "states", "features").shape
        shapes = {"full": (k, d, d), "diag": (k, d), "spherical": (k,), "tied": (d, d)}
        why = f" for covariance_type {_checked_type(self.covariance_type)!r}"
        self.check_block("covariances", *shapes[self.covariance_type], why=why)

    @property
    def options(self) -> dict[str, Any]:
        return {"covariance_type": self.covariance_type}

    @classmethod
    def _nearest(cls, means: Floats, matrices: Floats, covariance_type: str) -> Self:
        variances = matrices.diagonal(0, 1, 2)
        forms = (matrices, variances, variances.mean(axis=1), matrices[0])
        return cls(means, forms[COVARIANCE_TYPES.index(covariance_type)], covariance_type)

    @property
    def priors(self) -> tuple[str, ...]:
        return ("means", "covariances")

    @classmethod
    def template(cls, raw: Raw, n_states: int, covariance_type: str = "full") -> Self:
        data = Scale(encode_numbers(raw).values)
        matrices = np.tile(np.diag(np.maximum(data.spread**2, 1e-290)), (n_states, 1, 1))
        means = np.tile(data.centre, (n_states, 1))
        return cls._nearest(means, matrices, _checked_type(covariance_type))

    @classmethod
    def draw(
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

    def statistics(self, features: Columns, gamma: Floats) -> Moments:
        if self._diagonal:
            return diagonal_moments(features, self.means, self._diagonal_terms, gamma)
        return full_moments(features, self.means, self._full_terms, self.matrices, gamma)

    def _with_prior(self, moments: Moments, context: Context) -> Moments:
        """The moments with the observations that the prior on the means stands for."""
        if "means" not in context.prior:
            return moments
        centre, weight = context.prior["means"]
        return moments + Moments(
            centre, weight, np.zeros(centre.shape), np.zeros(moments.scatter.shape)
        )

    def _new_means(self, moments: Moments) -> Floats:
        """The weighted means, unless rounding leaves a state's further from its own than it was.

        Each column is rounded alone, which under a correlation need not give the nearest point.
        """
        means = moments.mean(self.means)
        if self._diagonal:
            return means
        exact = ratio(moments.about(self.means).first, moments.weight, 0.0)
        errors = np.stack([exact, exact - (means - self.means)], axis=2)
        before, after = np.square(self._full_terms.whiteners @ errors).sum(axis=1).T
        return np.where((after > before)[:, None], self.means, means)

    def _unconstrained(self, statistics: Moments, context: Context) -> Self:
        """The M-step with no floors: the weighted means, and the scatter about them."""
        moments = self._with_prior(statistics, context)
        means = self.means if "means" in context.frozen else self._new_means(moments)
        if "covariances" in context.frozen:
            return self.evolve(means=means)
        scatter, weight = self._pooled(moments.about(means).scatter, statistics.weight, context)
        return self.evolve(means=means, covariances=ratio(scatter, weight, self.covariances))

    def maximize(self, statistics: Moments, context: Context) -> Self:
        if (new := self._in_one_kernel(statistics, context)) is not None:
            return new
        new, previous = self._unconstrained(statistics, context), self.covariances
        if "covariances" in context.frozen:
            return new
        if self._diagonal:
            if not largest(new.covariances < (floor := self._floor(context))):
                return new
            return new.evolve(covariances=floor_variances(new.covariances, previous, floor))
        if not largest(low := new._irregular(context)):
            return new
        stack = new.covariances.reshape(-1, *previous.shape[-2:]).copy()
        stack[low] = floor_covariances(stack[low], previous.reshape(stack.shape)[low], context)
        return new.evolve(covariances=stack.reshape(previous.shape))

    def _is_plain(self, context: Context) -> bool:
        """Whether the M-step is the textbook's, with any priors, unless it meets a floor."""
        return type(self) is Gaussian and context.frozen.isdisjoint(("means", "covariances"))

    def _sums(self, statistics: Moments, context: Context) -> updates.Sums:
        """What the kernels take, for states with covariances of their own."""
        if not context.prior:
            return statistics.weight, statistics.first, statistics.scatter, statistics.weight
        sums = self._with_prior(statistics, context)
        scatter, counts = self._pooled(sums.scatter, statistics.weight, context)
        shape = statistics.weight.shape
        return sums.weight, sums.first, scatter.reshape(sums.scatter.shape), counts.reshape(shape)

    def _in_one_kernel(self, statistics: Moments, context: Context) -> Self | None:
        """The M-step where nothing intervenes, which saves many small NumPy calls; else None."""
        if not self._is_plain(context) or statistics.centre is not self.means:
            return None
        if self._diagonal and self.covariances.size == self.means.size:
            return self._with_own_variances(statistics, context)
        if self.covariance_type == "full":
            return self._with_own_matrices(statistics, context)
        return None

    def _with_own_variances(self, statistics: Moments, context: Context) -> Self | None:
        out, centre = np.empty((4, *self.means.shape)), self._diagonal_terms.means
        floor = context.scale.variance_floor
        if not updates.diagonal_update(centre, *self._sums(statistics, context), floor, out):
            return None
        new = self.evolve(means=out[1], covariances=out[0].reshape(self.covariances.shape))
        known = new.__dict__  # What the next E-step would work out.
        known["_diagonal"], known["_variances"] = True, new.covariances.reshape(new.means.shape)
        known["_diagonal_terms"] = kernels.Diagonal(out[1], out[2], out[3])
        return new

    def _with_own_matrices(self, statistics: Moments, context: Context) -> Self | None:
        centre = statistics.centre.copy()  # A read-only block would take another compilation.
        means, matrices = np.empty(centre.shape), np.empty(self.covariances.shape)
        if not updates.full_update(centre, *self._sums(statistics, context), means, matrices):
            return None
        new = self.evolve(means=means[:], covariances=matrices[:])  # Only the views are read-only.
        new.__dict__["_full_terms"] = terms = kernels.full_terms(means, matrices)
        return new if smallest(regular(matrices, terms.whiteners, self._floor(context))) else None

    def _irregular(self, context: Context) -> Array:
        """Which of the covariance matrices, of which a tied Gaussian has one, need a floor."""
        stack = self.covariances.reshape(-1, *self.covariances.shape[-2:])
        return ~regular(stack, self._full_terms.whiteners[: len(stack)], self._floor(context))

    def floored(self, statistics: Moments, context: Context) -> Array:
        if "covariances" in context.frozen:
            return super().floored(statistics, context)
        if self._diagonal:
            return (self._variances <= 1.001 * self._floor(context)).any(axis=1)
        # A matrix that is held off collinearity looks like any other. Its next update does not.
        is_quick = self.covariance_type == "full" and self._is_plain(context)
        if is_quick and self._with_own_matrices(statistics, context) is not None:
            return np.zeros(self.n_states, bool)
        low = self._unconstrained(statistics, context)._irregular(context)
        return low.repeat(self.n_states) if self.shared() else low

    def _pooled(self, scatter: Floats, weight: Floats, context: Context) -> tuple[Floats, Floats]:
        """The scatter and the weight behind each covariance, with its prior."""
        if self.covariance_type == "spherical":
            scatter, weight = scatter.sum(axis=1), weight.sum(axis=1)
        elif self._has_matrices:
            scatter, weight = scatter.reshape(-1, *self.covariances.shape[-2:]), weight[:, :, None]
            if self.shared():
                scatter, weight = scatter.sum(axis=0), weight.sum(axis=0)
        if "covariances" in context.prior:
            repeats = self.n_features if self.covariance_type == "spherical" else 1
            extra, count = (repeats * part for part in context.prior["covariances"])
            scatter, weight = scatter + extra, weight + count
        return scatter, weight

    def _floor(self, context: Context) -> Any:
        floor = context.scale.variance_floor
        return context.scale.common_floor if self.covariance_type == "spherical" else floor

    def gradient(self, statistics: Moments, context: Context) -> dict[str, Floats]:
        moments = self._with_prior(statistics, context).about(self.means)
        scatter, weight = self._pooled(moments.scatter, statistics.weight, context)
        excess = (scatter - weight * self.covariances) / 2
        if not self._has_matrices:
            excess = excess / self.covariances / self.covariances
            return {"means": moments.first / self._variances, "covariances": excess}
        whiteners = self._full_terms.whiteners
        precisions = whiteners.swapaxes(1, 2) @ whiteners
        own = precisions[0] if self.shared() else precisions
        return {
            "means": np.einsum("kij,kj->ki", precisions, moments.first),
            "covariances": own @ excess @ own,
        }

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        floored = self.floored(statistics, context)
        low = floored_columns(self.matrices(), self._floor(context), floored)
        pairs = low[:, :, None] | low[:, None, :]
        forms: Any = (pairs, low, low.any(axis=1), pairs[0])
        return {"means": low, "covariances": forms[COVARIANCE_TYPES.index(self.covariance_type)]}

    def moved_far(self, previous: Self) -> bool:
        return updates.moved_far(self.means, previous.means, self._variances)

    def log_prior(self, context: Context) -> float:
        if context.prior.keys().isdisjoint(self.priors):
            return 0.0
        _, whiteners, constants = self._full_terms
        precisions, value = whiteners.swapaxes(1, 2) @ whiteners, 0.0
        if "means" in context.prior:
            centre, pull = context.prior["means"]
            offset = np.sqrt(pull) * (centre - self.means)
            value -= 0.5 * np.einsum("ki,kij,kj->", offset, precisions, offset)
        if "covariances" in context.prior:
            extra, count = context.prior["covariances"]
            if self._has_matrices:
                own = slice(1 if self.shared() else None)
                value += (count[..., 0, 0] * constants[own]).sum()
                value -= 0.5 * (extra * precisions[own]).sum()
            else:
                repeats = self.n_features if self.covariance_type == "spherical" else 1
                terms = count * np.log(self.covariances) + extra / self.covariances
                value -= 0.5 * repeats * terms.sum()
        return float(value)


def _checked_type(covariance_type: str) -> str:
    if covariance_type not in COVARIANCE_TYPES:
        choices = ", ".join(COVARIANCE_TYPES)
        raise ValueError(f"covariance_type is {covariance_type!r}; choose one of {choices}")
    return covariance_type
