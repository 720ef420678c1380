"""Regressions with the identity link, whose observations are their mean plus noise."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emlab.compute.jit import brief_kernel, kernel
from emlab.data.dataset import Data
from emlab.emissions.regression.fitted import Fitted
from emlab.family import Array, Context, Floats, Ints, Moments, Space
from emlab.family.inputs import is_missing, modelled_rows
from emlab.glm import Basis, Quadratic


@dataclass(slots=True)
class Squares:
    """The sums of weighted least squares, about the coefficients that gave the residuals r."""

    quadratic: Quadratic  # Of −½ Σ w r², with a group for each state and column.
    weight: Floats  # (K, D), or (K, 1) beside matrices
    scatter: Floats  # (K, D): Σ w r², or (K, D, D): Σ w r rᵀ

    def about(self, centre: Floats, basis: Basis | None = None) -> "Squares":
        """The same sums about other coefficients (K D, 1, P)."""
        if centre is self.quadratic.centre and basis in (None, self.quadratic.basis):
            return self
        before = self.quadratic.about(self.quadratic.centre, basis or self.quadratic.basis)
        if centre is before.centre:
            return Squares(before, self.weight, self.scatter)
        after, shape = before.about(centre, before.basis), (*self.scatter.shape[:2], -1)
        shift = before.basis.on_rows(centre - before.centre).reshape(shape)
        both = (before.gradient + after.gradient).reshape(shape)
        if self.scatter.ndim == 2:
            return Squares(after, self.weight, self.scatter - np.vecdot(shift, both))
        gain = shift @ both.mT
        return Squares(after, self.weight, self.scatter - (gain + gain.mT) / 2)

    def moments(self, zeros: Floats) -> Moments:
        """As the statistics of noise whose means are these zeros (K, D), and are to stay so."""
        return Moments(zeros, self.weight, zeros, self.scatter)

    def __add__(self, other: "Squares") -> "Squares":
        other = other.about(self.quadratic.centre, self.quadratic.basis)
        quadratic = self.quadratic + other.quadratic
        return Squares(quadratic, self.weight + other.weight, self.scatter + other.scatter)

    def __mul__(self, factor: float) -> "Squares":
        return Squares(self.quadratic * factor, self.weight * factor, self.scatter * factor)

    __rmul__ = __mul__


class Location(Fitted):
    """The plain family, with means of zero, describes the noise and updates its other blocks.

    With `lags`, the terms go on with the row before, then the one before that, and so on.
    """

    @property
    @abstractmethod
    def noise(self) -> Any:
        """The distribution of the residuals in each state."""

    @abstractmethod
    def _noise_statistics(self, statistics: Any) -> Any:
        """The statistics of the residuals from the present coefficients, as `noise` takes them."""

    def _of_noise(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in named.items() if name != "means"}

    def _check_others(self) -> None:
        noise = self.noise
        noise.__post_init__()
        self.__dict__.update(self._of_noise(noise.parameters()))

    def own_spaces(self) -> dict[str, Space]:
        return super().own_spaces() | self._of_noise(self.noise.own_spaces())

    def own_magnitudes(self) -> dict[str, Floats]:
        return super().own_magnitudes() | self._of_noise(self.noise.own_magnitudes())

    def shared(self) -> tuple[str, ...]:
        return self.noise.shared()

    def _sizes(self) -> Floats:
        if not self.lags:
            return self.design.sizes
        deviations = np.tile(self._notable().max(axis=0), self.lags)
        return np.append(self.design.sizes, np.hypot(self.typical[-len(deviations) :], deviations))

    def _with_noise(self, coefficients: Floats, statistics: Any, context: Context) -> Self:
        """The second half of the M-step: the noise, given new coefficients."""
        moved = self.evolve(coefficients=coefficients)
        noise = self.noise.maximize(moved._noise_statistics(statistics), context)
        return moved.evolve(**self._of_noise(noise.parameters()))

    def moved_far(self, previous: Self) -> bool:
        terms = self.typical, self.design.sizes
        return _moved_far(self.coefficients, previous.coefficients, *terms, self._notable())

    def floored(self, statistics: Any, context: Context) -> Array:
        return self.noise.floored(self._noise_statistics(statistics), context)

    def deviations(self) -> Floats:
        return self.noise.deviations()

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        limits = self.noise.at_limits(self._noise_statistics(statistics), context)
        held = np.broadcast_to(limits["means"][:, :, None], self.coefficients.shape)
        return {"coefficients": held} | self._of_noise(limits)

    def _plain(self, states: Ints, predictors: Floats) -> Any:
        return self.noise.take(states).evolve(means=predictors)

    @property
    def feedback(self) -> Floats:
        """The lags' coefficients, (K, D, lags, D): [k, i, l, j] is on column j, l + 1 rows back."""
        own = self.coefficients[:, :, len(self.design.terms) :]
        return own.reshape(*own.shape[:2], self.lags, self.n_features)

    def sample_given(self, states: Ints, rng: np.random.Generator, data: Data) -> Array:
        """A new sequence is drawn as if the rows before it had been `typical`."""
        if not self.lags:
            return super().sample_given(states, rng, data)
        missing, drawn = is_missing(data.values), np.ones(len(states), bool)
        if is_imitated := not missing.all():
            drawn = modelled_rows(missing, data.offsets, self.lags)
        x = self.noise.sample(states, rng)
        coefficients = self.coefficients[states, :, : len(self.design.terms)]
        x += np.einsum("ndp,np->nd", coefficients, self.design.matrix(data, drawn))
        if is_imitated:
            x[~drawn] = np.where(missing, np.nan, np.asarray(data.values))[~drawn]
        before = self.typical[len(self.design.terms) :].reshape(self.lags, -1).copy()
        _autoregress(self.feedback.copy(), states, drawn, data.offsets, before, x)
        return x


@brief_kernel
def _moved_far(new: Floats, old: Floats, typical: Floats, sizes: Floats, notable: Floats) -> bool:
    """Whether new coefficients (K, D, P) move a typical row's mean by 100 times `notable` (K, D).

    `sizes` are those of the formula's terms. A lag varies by its column's largest `notable`.
    """
    n_states, size, count = new.shape
    for k in range(n_states):
        for d in range(size):
            at_typical = around = 0.0
            for p in range(count):
                change, variance = new[k, d, p] - old[k, d, p], 0.0
                if p < len(sizes):
                    variance = abs(sizes[p] ** 2 - typical[p] ** 2)
                else:
                    for state in range(n_states):
                        variance = max(variance, notable[state, (p - len(sizes)) % size] ** 2)
                at_typical += change * typical[p]
                around += change**2 * variance
            if at_typical**2 + around > 1e4 * notable[k, d] ** 2:
                return True
    return False


@kernel
def _autoregress(
    feedback: Floats, states: Ints, drawn: Any, offsets: Ints, before: Floats, x: Floats
) -> None:
    """Add to each `drawn` row of x (N, D), in order, what the rows before it contribute.

    `feedback` is (K, D, lags, D). `before` (lags, D) stands in for rows before a sequence's first.
    """
    size, lags = x.shape[1], feedback.shape[2]
    for sequence in range(len(offsets) - 1):
        first = offsets[sequence]
        for t in range(first, offsets[sequence + 1]):
            if not drawn[t]:
                continue
            for lag in range(lags):
                row = x[t - 1 - lag] if t - 1 - lag >= first else before[lag]
                for i in range(size):
                    for j in range(size):
                        x[t, i] += feedback[states[t], i, lag, j] * row[j]
