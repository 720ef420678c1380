"""A mixture in each state, of any other family. With Gaussian components this is the GMM-HMM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emlab.arguments import whole
from emlab.compute.arrays import Numbers, aligned, scratch
from emlab.compute.bayes import responsibilities
from emlab.compute.cached import cached
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, splat, store, total
from emlab.compute.processor import flush_subnormals, restore_subnormals
from emlab.family import (
    SIMPLEX,
    Array,
    Bundle,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Nested,
    Raw,
    Space,
    draw_of,
    log_or_never,
    template_of,
)
from emlab.family.blend import blend, mixed_moments
from emlab.family.first_guess import split_states

MAX_COMPONENTS = 8192  # In all states together.


class _Features(NamedTuple):
    inner: Any  # The components' features.
    posteriors: Floats | None = None  # (K M, n): P(component | state, o), once they are known


@dataclass(frozen=True, eq=False)
class MixtureEmission(Nested):
    """State k emits from state k M + m of `components` with probability mixing[k, m].

    `mixing` is (K, M), and its prior is pseudocounts. The other blocks are named like
    "components.means".
    """

    mixing: Floats
    components: Emission

    name = "mixture"

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, mixing: Numbers, components: Emission) -> None: ...

    def __post_init__(self) -> None:
        k, m = self.check_block("mixing", "states", "components").shape
        if not isinstance(self.components, Emission) or isinstance(self.components, type(self)):
            raise ValueError(
                f"components is a {type(self.components).__name__}; give a family other than a "
                "mixture, with its parameters, such as Gaussian(means, covariances)"
            )
        if self.components.n_inputs:
            raise ValueError(
                "components cannot be regressions; for a mixture of regressions, use Mixture or "
                "fit_mixture with the family itself"
            )
        if self.components.n_states != k * m:
            raise ValueError(
                f"components has {self.components.n_states} states but mixing has shape "
                f"({k}, {m}); give it {k * m}, those of state 0 first"
            )

    def own_spaces(self) -> dict[str, Space]:
        return {"mixing": SIMPLEX}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        return {"mixing": {1: tuple(f"component {m}" for m in range(self.n_components))}}

    def factors(self) -> list[tuple[str, Any]]:
        return [("components.", self.components)]

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        return {"components": factors[0]}

    @property
    def n_features(self) -> int:
        return self.components.n_features

    @property
    def n_components(self) -> int:
        """M, the number in each state."""
        return int(self.mixing.shape[1])

    @property
    def options(self) -> dict[str, Any]:
        own = {"n_components": self.n_components, "components": self.components.name}
        return own | self.components.options

    @classmethod
    def template(
        cls,
        raw: Raw,
        n_states: int,
        n_components: int = 2,
        components: str = "gaussian",
        **options: Any,
    ) -> Self:
        count = whole("n_components", n_components, 1, MAX_COMPONENTS // n_states)
        inner = template_of(raw, components, n_states * count, options)
        return cls(np.full((n_states, count), 1 / count), inner)

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        n_components: int = 2,
        components: str = "gaussian",
        **options: Any,
    ) -> Self:
        """All components are `separation` apart, and each state has neighbouring ones."""
        count = whole("n_components", n_components, 1, MAX_COMPONENTS // n_states)
        inner = draw_of(components, rng, n_states * count, n_features, separation, options=options)
        mixing = rng.dirichlet(np.full(count, 8.0), n_states)
        return cls(mixing, inner.take(inner.mean()[:, 0].argsort(kind="stable")))

    def encode(self, raw: Raw) -> Encoded:
        return self.components.encode(raw)

    def features(self, columns: Floats, data: Encoded) -> _Features:
        return _Features(self.components.features(columns, data))

    @cached
    def _log_mixing(self) -> Floats:
        return log_or_never(self.mixing)

    def log_density(self, features: _Features, out: Floats) -> None:
        self.evaluate(features, out)

    def evaluate(self, features: _Features, out: Floats) -> _Features:
        posteriors = aligned(self.mixing.size, out.shape[1])
        inner = self.components.evaluate(features.inner, posteriors)
        self._mix(posteriors, out)
        return _Features(inner, posteriors)

    def _mix(self, posteriors: Floats, out: Floats) -> None:
        """Turn the components' log-densities into their posteriors, and fill in the states'."""
        out.fill(1.0)
        responsibilities(self._log_mixing, posteriors, out, out)

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        posteriors = aligned(self.mixing.size, out.shape[1])
        of_components = self.components.bound_density(columns, data, posteriors)

        def fill() -> None:
            of_components()
            self._mix(posteriors, out)

        return fill

    def statistics(self, features: _Features, gamma: Floats) -> Bundle:
        """The weight of each component (K, M), and their statistics. It uses up the posteriors."""
        if features.posteriors is None:
            features = self.evaluate(features, scratch("mixed", *gamma.shape))
        shares: Any = features.posteriors
        counts = np.empty(self.mixing.shape)
        _weigh(gamma, shares, counts)
        return Bundle((counts, self.components.statistics(features.inner, shares)))

    def inner_statistics(self, statistics: Bundle) -> Sequence[Any]:
        return statistics[1:]

    def maximize(self, statistics: Bundle, context: Context) -> Self:
        mixing = context.probabilities("mixing", statistics[0], self.mixing)
        return self.evolve(mixing=mixing, components=self.ask("maximize", statistics, context)[0])

    @property
    def needs_first_guess(self) -> bool:
        """A template's components are alike, and EM would keep them so."""
        return True

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        """Each state's observations are divided among its components by k-means."""
        shares = split_states(self.coordinates(columns.T), gamma, self.n_components)
        counts = shares.sum(axis=1).reshape(self.mixing.shape)
        return self.evolve(
            mixing=context.probabilities("mixing", counts, self.mixing),
            components=self.components.first_guess(columns, data, shares, *self.contexts(context)),
        )

    def floored(self, statistics: Bundle, context: Context) -> Array:
        return self.ask("floored", statistics, context)[0].reshape(self.mixing.shape).any(axis=1)

    def gradient(self, statistics: Bundle, context: Context) -> dict[str, Floats] | None:
        if (inner := super().gradient(statistics, context)) is None:
            return None
        return inner | {
            "mixing": context.probability_gradient("mixing", statistics[0], self.mixing)
        }

    def take(self, states: Ints) -> Self:
        rows = np.arange(self.mixing.size).reshape(self.mixing.shape)[states]
        return self.evolve(
            mixing=self.mixing[states], components=self.components.take(rows.ravel())
        )

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        cumulative = self.mixing.cumsum(axis=1)
        thresholds = rng.random(len(states)) * cumulative[states, -1]
        chosen = states * self.n_components
        for edges in cumulative.T[:-1]:
            chosen += edges[states] <= thresholds
        return self.components.sample(chosen, rng)

    def marginal(self, column: int) -> Any:
        return blend(self.mixing, self.components.marginal(column))

    def _moments(self) -> tuple[Floats, Floats]:
        means = self.components.mean().reshape(*self.mixing.shape, -1)
        variances = self.components.variance().reshape(means.shape)
        return mixed_moments(self.mixing, means, variances, self.angles())

    def mean(self) -> Floats:
        return self._moments()[0]

    def variance(self) -> Floats:
        return self._moments()[1]

    def unmixed(self) -> Emission:
        return self.components

    def coordinates(self, values: Array) -> Floats:
        return self.components.coordinates(values)


@kernel
def _weigh(gamma: Floats, shares: Floats, counts: Floats) -> None:
    """Multiply the posteriors within each state (K M, n) by gamma, and sum them into (K, M)."""
    size = counts.shape[1]
    before = flush_subnormals()  # A product of two tiny shares would slow all that follows.
    for k in range(len(counts)):
        for m in range(size):
            sums = splat(0.0)
            for c in range(0, gamma.shape[1], LANES):
                share = load(gamma, k, c) * load(shares, k * size + m, c)
                store(shares, k * size + m, c, share)
                sums += share
            counts[k, m] = total(sums)
    restore_subnormals(before)
