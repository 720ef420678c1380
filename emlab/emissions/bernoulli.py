"""Independent yes-or-no columns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.compute.arrays import Numbers
from emlab.family import (
    UNIT,
    Array,
    Context,
    Encoded,
    Floats,
    Ints,
    Raw,
    Space,
    encode_numbers,
    log_or_never,
    ratio,
    spaced_points,
)
from emlab.family.coded import CountFamily

_NEARLY_ONE = 1 - 2.0**-53


@dataclass(frozen=True, eq=False)
class Bernoulli(CountFamily):
    """Zeros and ones, with the `probabilities` (K, D) of a one. A probability may be 0 or 1.

    The prior on `probabilities` is (total, weight): as if `total` of `weight` more observations
    had been ones.
    """

    probabilities: Floats

    name = "bernoulli"
    n_sufficient = 2  # x and 1 − x, since the log-odds of a certain one would be +inf.

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, probabilities: Numbers) -> None: ...

    def own_spaces(self) -> dict[str, Space]:
        return {"probabilities": UNIT}

    @property
    def priors(self) -> tuple[str, ...]:
        return ("probabilities",)

    @classmethod
    def draw(
        cls, rng: np.random.Generator, n_states: int, n_features: int, separation: float
    ) -> Self:
        points = spaced_points(rng, n_states, n_features, separation)
        points -= points.mean(axis=0)
        # This puts ½ at `points` of the state's own standard deviations from its mean.
        return cls((1 + points / np.hypot(points, 1)) / 2)

    def encode(self, raw: Raw) -> Encoded:
        rule = (
            "values must be 0 or 1, or False or True, and other codes need the categorical family"
        )
        return encode_numbers(raw, rule, lambda value: (value >= 0) & (value <= 1), whole=True)

    def sufficient(self, x: Floats, out: Floats) -> None:
        out[0] = x
        np.subtract(1.0, x, out=out[1])

    def natural(self) -> tuple[list[Floats], Floats]:
        ones = self.probabilities
        return [log_or_never(ones), log_or_never(1 - ones)], np.zeros(ones.shape)

    def maximize(self, statistics: Floats, context: Context) -> Self:
        ones, zeros = statistics[0], statistics[1]
        if "probabilities" in context.prior:
            more_ones, more_zeros = self._pseudocounts(context)
            ones, zeros = ones + more_ones, zeros + more_zeros
        updated = ratio(ones, ones + zeros, self.probabilities)
        # Rounding up to 1 would make impossible, for good, a zero that has some weight.
        np.minimum(updated, _NEARLY_ONE, out=updated, where=zeros > 0)
        return self.evolve(probabilities=updated)

    def _pseudocounts(self, context: Context) -> tuple[Floats, Floats]:
        """The prior's ones and zeros. Like any pseudocounts, they leave a certainty alone."""
        total, weight = context.prior.get("probabilities", (0.0, 0.0))
        if np.any(total > weight):
            raise ValueError(
                "prior on probabilities has a total above its weight; give (ones, observations)"
            )
        return total * (self.probabilities > 0), (weight - total) * (self.probabilities < 1)

    def gradient(self, statistics: Floats, context: Context) -> dict[str, Floats]:
        ones, zeros = map(np.add, statistics[:2], self._pseudocounts(context))
        chances = np.maximum([self.probabilities, 1 - self.probabilities], 1e-250)
        return {"probabilities": ones / chances[0] - zeros / chances[1]}

    def log_prior(self, context: Context) -> float:
        chances = np.maximum([self.probabilities, 1 - self.probabilities], 1e-300)
        return float(np.vdot(self._pseudocounts(context), np.log(chances)))

    def unused(self, values: Array) -> dict[str, Array]:
        return {"probabilities": ~((values == 0).any(axis=0) & (values == 1).any(axis=0))}

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        chances = self.probabilities.take(states, axis=0)
        return (rng.random(chances.shape) < chances).astype(np.int64)

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Binomial(1, self.probabilities[:, column])

    def mean(self) -> Floats:
        return self.probabilities

    def variance(self) -> Floats:
        return self.probabilities * (1 - self.probabilities)

    def coordinates(self, values: Array) -> Floats:
        return 2.0 * values
