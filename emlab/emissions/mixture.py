"""A mixture in each state, of any other family. With Gaussian components this is the GMM-HMM."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints, log_or_never, scratch
from emlab.compute.bayes import responsibilities
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, load, splat, store, total
from emlab.emissions.base import Bundle, Emission
from emlab.emissions.blend import blend
from emlab.emissions.first_guess import split
from emlab.emissions.nesting import Nested, draw_of, positive_count, template_of
from emlab.emissions.parameters import Kind
from emlab.emissions.setting import Setting
from emlab.emissions.values import Encoded, Raw

MAX_COMPONENTS = 8192  # In all states together.

_PREFIX = "components."

# For each scratch buffer of this thread, the emission and the block whose posteriors are in it.
# An E-step asks for a block's statistics just after its densities, and need not find them twice.
_latest = threading.local()


class _Block(NamedTuple):
    inner: Any  # The components' features.
    columns: Floats
    buffer: str  # Differs from that of any mixture inside this one.
    identity: object


@dataclass(frozen=True, eq=False)
class MixtureEmission(Nested):
    """State k emits from state k M + m of `components` with probability mixing[k, m].

    `mixing` is (K, M), and its prior is pseudocounts. The other blocks are named like
    "components.means".
    """

    mixing: Floats
    components: Emission

    name = "mixture"

    # True of a template, whose components are alike. EM would keep them so, and its M-step
    # divides each state's observations among them instead.
    _unsplit = False

    def __post_init__(self) -> None:
        k, m = self._check("mixing", "states", "components").shape
        if not isinstance(self.components, Emission) or isinstance(self.components, type(self)):
            raise ValueError(
                f"components is a {type(self.components).__name__}; give a family other than a "
                "mixture, with its parameters, such as Gaussian(means, covariances)"
            )
        if self.components.n_states != k * m:
            raise ValueError(
                f"components has {self.components.n_states} states but mixing has shape "
                f"({k}, {m}); give it {k * m}, those of state 0 first"
            )

    def own_kinds(self) -> dict[str, Kind]:
        return {"mixing": Kind.SIMPLEX}

    def parts_by_prefix(self) -> dict[str, Any]:
        return {_PREFIX: self.components}

    def part_fields(self, parts: list[Any]) -> dict[str, Any]:
        return {"components": parts[0]}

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
        count = positive_count("n_components", n_components, MAX_COMPONENTS // n_states)
        inner = template_of(components, raw, n_states * count, options)
        return cls(np.full((n_states, count), 1 / count), inner).evolve(_unsplit=True)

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
        count = positive_count("n_components", n_components, MAX_COMPONENTS // n_states)
        inner = draw_of(components, rng, n_states * count, n_features, separation, options=options)
        mixing = rng.dirichlet(np.full(count, 8.0), n_states)
        return cls(mixing, inner.take(inner.mean()[:, 0].argsort(kind="stable")))

    def encode(self, raw: Raw) -> Encoded:
        return self.components.encode(raw)

    def features(self, columns: Floats, data: Encoded) -> _Block:
        depth = max(name.count(_PREFIX) for name in self.kinds())
        return _Block(self.components.features(columns, data), columns, f"mix {depth}", object())

    @cached_property
    def _log_mixing(self) -> Floats:
        return log_or_never(self.mixing)

    def log_density(self, features: _Block, out: Floats) -> None:
        posteriors = scratch(features.buffer, self.mixing.size, out.shape[1])
        vars(_latest).pop(features.buffer, None)
        self.components.log_density(features.inner, posteriors)
        out.fill(1.0)
        responsibilities(self._log_mixing, posteriors, out, out)
        vars(_latest)[features.buffer] = self, features.identity

    def statistics(self, features: _Block, gamma: Floats) -> Any:
        """The weight of each component (K, M), and their statistics; for a template, the block."""
        if self._unsplit:
            return [(features.columns.copy(), gamma.copy())]
        owner, block = vars(_latest).get(features.buffer, (None, None))
        if owner is not self or block is not features.identity:
            self.log_density(features, scratch("mixed", *gamma.shape))
        del vars(_latest)[features.buffer]
        shares = scratch(features.buffer, self.mixing.size, gamma.shape[1])
        counts = np.empty(self.mixing.shape)
        _weigh(gamma, shares, counts)
        return Bundle((counts, self.components.statistics(features.inner, shares)))

    def _split(self, blocks: list[tuple[Floats, Floats]]) -> tuple[Floats, Any]:
        columns, gamma = map(np.hstack, zip(*blocks, strict=True))
        data = Encoded(columns.T, bool(np.isnan(columns).any()), np.fmax(columns, 0.0).max())
        shares = split(self.coordinates(data.values), gamma, self.n_components)
        inner = self.components.statistics(self.components.features(columns, data), shares)
        return shares.sum(axis=1).reshape(self.mixing.shape), inner

    def maximize(self, statistics: Any, setting: Setting) -> Self:
        counts, inner = self._split(statistics) if self._unsplit else statistics
        mixing = setting.probabilities("mixing", counts, self.mixing)
        return self._made_of(mixing, self.components.maximize(inner, setting.part(_PREFIX)))

    def _made_of(self, mixing: Floats, components: Emission) -> Self:
        floored = tuple(sorted({state // self.n_components for state in components.floored}))
        return self.evolve(mixing=mixing, components=components, floored=floored)

    def score(self, statistics: Any, setting: Setting) -> dict[str, Floats]:
        own = {"mixing": setting.probability_score("mixing", statistics[0], self.mixing)}
        return own | self._from_parts("score", setting, statistics[1:])

    def take(self, states: Ints) -> Self:
        rows = np.arange(self.mixing.size).reshape(self.mixing.shape)[states]
        taken = self._made_of(self.mixing[states], self.components.take(rows.ravel()))
        return taken.evolve(_unsplit=True) if self._unsplit else taken

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        cumulative = self.mixing.cumsum(axis=1)
        thresholds = rng.random(len(states)) * cumulative[states, -1]
        chosen = states * self.n_components
        for edges in cumulative.T[:-1]:
            chosen += edges[states] <= thresholds
        return self.components.sample(chosen, rng)

    def marginal(self, column: int) -> Any:
        return blend(self.mixing, self.components.marginal(column))

    def mean(self) -> Floats:
        means = self.components.mean().reshape(*self.mixing.shape, -1)
        return np.einsum("km,kmd->kd", self.mixing, means)

    def variance(self) -> Floats:
        between = (self.components.mean() - self.mean().repeat(self.n_components, axis=0)) ** 2
        spreads = np.where(self.mixing.reshape(-1, 1) > 0, self.components.variance() + between, 0)
        return np.einsum("km,kmd->kd", self.mixing, spreads.reshape(*self.mixing.shape, -1))

    def coordinates(self, values: Array) -> Floats:
        return self.components.coordinates(values)


@kernel
def _weigh(gamma: Floats, shares: Floats, counts: Floats) -> None:
    """Multiply the posteriors within each state (K M, n) by gamma, and sum them into (K, M)."""
    size = counts.shape[1]
    for k in range(len(counts)):
        for m in range(size):
            sums = splat(0.0)
            for c in range(0, gamma.shape[1], LANES):
                share = load(gamma, k, c) * load(shares, k * size + m, c)
                store(shares, k * size + m, c, share)
                sums += share
            counts[k, m] = total(sums)
