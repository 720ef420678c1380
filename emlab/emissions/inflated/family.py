"""A column of another family with point masses at zero or one, and how it is fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Numbers, aligned, scratch
from emlab.compute.lanes import LANES
from emlab.data.values import numbers
from emlab.emissions.inflated import kernels
from emlab.emissions.inflated.distribution import WithMasses, points_of, without_points
from emlab.family import (
    Array,
    Bundle,
    Context,
    Emission,
    Encoded,
    Floats,
    Raw,
    draw_of,
    log_or_never,
    template_of,
)

# In the first three a zero has a probability of its own already. The others are no single family.
_WITHOUT_MASS = ("bernoulli", "categorical", "multinomial", "independent", "inflated")
_FEWEST_ROWS = 5  # More than two for each of a centre and a spread.


class _Features(NamedTuple):
    inner: Any  # The base's features.
    codes: Array  # (n,): the column of `shares` that each value falls under; one more for a gap.
    zeros: Array  # Where a count is zero. The first stands for all, unless the base has inputs.
    from_base: Floats | None = None  # (K, LANES): P(the base drew it | state, code), once known.
    zeros_from_base: Floats | None = None  # (K, zeros): the same, if it differs between zeros.


@dataclass(frozen=True, eq=False)
class Inflated(WithMasses):
    """State k emits exactly zero with probability shares[k, 0], or else draws from `base`.

    `shares` has a column for each point mass, zero before one, and a last column for the base.
    Its prior is pseudocounts. The other blocks are named like "base.rates". A base of counts can
    draw a zero too, so a zero's origin is then a hidden variable.
    """

    shares: Floats
    base: Emission
    zero_mass: bool = True
    one_mass: bool = False

    name = "inflated"
    fixed_features = 1

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(
            self, shares: Numbers, base: Emission, zero_mass: bool = True, one_mass: bool = False
        ) -> None: ...

    def __post_init__(self) -> None:
        if not isinstance(self.base, Emission) or self.base.n_features != 1:
            raise ValueError(
                "base must be an emission of one column, such as Gamma(shapes, rates); for "
                "several columns use Independent, with an Inflated part for each"
            )
        plain = self.base.unmixed()
        _check_masses(plain.regression_of or plain.name, self.zero_mass, self.one_mass)
        if self.base.lags:
            raise ValueError(
                "lags do not go with a point mass, since a row's mean is then not linear in the "
                "rows before it; add the earlier value as a covariate, and name it in regression"
            )
        why = ", with a column for each point mass and a last one for the base"
        self.check_block("shares", self.base.n_states, len(self.points) + 1, why=why)

    @property
    def options(self) -> dict[str, Any]:
        own = {"base": self.base.name, "zero_mass": self.zero_mass, "one_mass": self.one_mass}
        return own | self.base.options

    @classmethod
    def template(
        cls,
        raw: Raw,
        n_states: int,
        base: str = "gamma",
        zero_mass: bool = True,
        one_mass: bool = False,
        **options: Any,
    ) -> Self:
        _check_masses(options.get("components", base), zero_mass, one_mass)
        points = points_of(zero_mass, one_mass)
        inner = template_of(without_points(numbers(raw), points), base, n_states, options)
        shares = np.full((n_states, len(points) + 1), 1 / (len(points) + 1))
        return cls(shares, inner, zero_mass, one_mass)

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        base: str = "gamma",
        zero_mass: bool = True,
        one_mass: bool = False,
        **options: Any,
    ) -> Self:
        inner = draw_of(base, rng, n_states, n_features, separation, options=options)
        masses = rng.uniform(0.05, 0.2, (n_states, len(points_of(zero_mass, one_mass))))
        return cls(np.column_stack([masses, 1 - masses.sum(axis=1)]), inner, zero_mass, one_mass)

    def encode(self, raw: Raw) -> Encoded:
        values = numbers(raw)
        inner = self.base.encode(without_points(values, self.points))
        return Encoded(values, bool(np.isnan(values).any()), max(inner.largest, *self.points))

    def contexts(self, context: Context) -> list[Context]:
        return [context.inner("base.", without=self.points)]

    def _codes(self, column: Array) -> Array:
        codes = np.isnan(column) + np.int32(len(self.points))
        for code, point in enumerate(self.points):
            codes[column == point] = code
        return codes

    def _for_base(self, columns: Floats, data: Encoded) -> tuple[Floats, Encoded]:
        """The arguments of `features` as the base sees them."""
        data = self.inner_data(data)[0]
        if self._of_counts:
            return columns, data
        own = aligned(*columns.shape)
        own[0], own[1:] = self.without_masses(columns[0]), columns[1:]
        return own, data._replace(missing=True)

    def features(self, columns: Floats, data: Encoded) -> _Features:
        codes = self._codes(columns[0])
        zeros = np.flatnonzero(codes == 0) if self._of_counts else codes[:0]
        return _Features(self.base.features(*self._for_base(columns, data)), codes, zeros)

    def log_density(self, features: _Features, out: Floats) -> None:
        self.evaluate(features, out)

    def evaluate(self, features: _Features, out: Floats) -> _Features:
        inner, n_points = self.base.evaluate(features.inner, out), len(self.points)
        log_shares, from_base = self._log_shares(), np.zeros((self.n_states, LANES))
        from_base[:, n_points] = 1.0
        features, zeros = features._replace(inner=inner, from_base=from_base), features.zeros
        if len(zeros) and self.base.n_inputs:
            of_zeros, drawn = _either_way(log_shares, out[:, zeros])
            kernels.add_shares(log_shares, features.codes[None], n_points, out)
            out[:, zeros] = of_zeros
            return features._replace(zeros_from_base=drawn)
        if len(zeros):
            log_shares[:, :1], from_base[:, :1] = _either_way(log_shares, out[:, zeros[:1]])
        kernels.add_shares(log_shares, features.codes[None], n_points, out)
        return features

    def _log_shares(self) -> Floats:
        """A new table (K, LANES), with a column for each code."""
        log_shares = np.zeros((self.n_states, LANES))
        log_shares[:, : self.shares.shape[1]] = log_or_never(self.shares)
        return log_shares

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        points, log_share = self.points, log_or_never(self.shares[:, -1:]).repeat(LANES, axis=1)
        of_any = super().bound_density(columns, data, out)
        with np.errstate(divide="ignore"):  # The columns may hold a point now.
            of_base = self.base.bound_density(columns, data, out)

        def fill() -> None:
            if columns.item(0) in points:
                of_any()
            else:
                of_base()
                np.add(out, log_share, out)

        return fill

    def statistics(self, features: _Features, gamma: Floats) -> Bundle:
        """The weight of each column of `shares`, and the base's statistics."""
        weights, counts = scratch("of base", *gamma.shape), np.empty(self.shares.shape)
        if features.from_base is None:
            features = self.evaluate(features, weights)
        kernels.share_out(gamma, features.from_base, features.codes[None], weights, counts)
        if features.zeros_from_base is not None:
            at_zeros = gamma[:, features.zeros]
            weights[:, features.zeros] = drawn = at_zeros * features.zeros_from_base
            counts[:, 0] = (at_zeros - drawn).sum(axis=1)
            counts[:, -1] += drawn.sum(axis=1)
        return Bundle((counts, self.base.statistics(features.inner, weights)))

    def inner_statistics(self, statistics: Bundle) -> Sequence[Any]:
        return statistics[1:]

    def maximize(self, statistics: Bundle, context: Context) -> Self:
        shares = context.probabilities("shares", statistics[0], self.shares)
        base = self.ask("maximize", statistics, context)[0]
        if (starved := self._starved(statistics, context)).any():
            before, after = self.base.parameters(), base.parameters()
            kept = {
                name: np.where(marked, before[name], after[name])
                for name, marked in self._entries_of(starved).items()
            }
            base = base.with_parameters(kept, check=False)
        return self.evolve(shares=shares, base=base)

    def _starved(self, statistics: Bundle, context: Context) -> Array:
        """Which states (K,) have too few rows off the masses to give their base a width.

        A state of nearly all zeros collapses onto whichever other row it holds most of. So where
        a search has raised the floors to avoid a spike, such a state's base stays as it is.
        """
        if not context.scale.least_deviation.any() or self._of_counts:
            return np.zeros(self.n_states, bool)
        counts = statistics[0]
        row = min(1.0, counts.sum() / context.scale.n_rows)  # Weights may be fractions.
        return counts[:, -1] < _FEWEST_ROWS * row

    def _entries_of(self, states: Array) -> dict[str, Array]:
        """For each of the base's blocks, which entries belong to the marked states (K,)."""
        return {
            name: states.repeat(block.size // len(states)).reshape(block.shape)
            for name, block in self.base.parameters().items()
            if name not in self.base.shared()
        }

    def at_limits(self, statistics: Bundle, context: Context) -> dict[str, Array]:
        limits = super().at_limits(statistics, context)
        for name, marked in self._entries_of(self._starved(statistics, context)).items():
            limits[f"base.{name}"] = marked | limits.get(f"base.{name}", False)
        return limits

    @property
    def needs_first_guess(self) -> bool:
        """How a template shares out the zeros of counts has nothing to do with the data."""
        return self._of_counts or self.base.needs_first_guess

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        """Half of the zeros among counts are put down to the base."""
        from_base = np.zeros((self.n_states, LANES))
        from_base[:, 0], from_base[:, len(self.points)] = 0.5 * self._of_counts, 1.0
        weights, counts = aligned(*gamma.shape), np.empty(self.shares.shape)
        kernels.share_out(gamma, from_base, self._codes(columns[0])[None], weights, counts)
        own = self._for_base(columns, data)
        return self.evolve(
            shares=context.probabilities("shares", counts, self.shares),
            base=self.base.first_guess(*own, weights, *self.contexts(context)),
        )

    def floored(self, statistics: Bundle, context: Context) -> Array:
        return self.ask("floored", statistics, context)[0]

    def gradient(self, statistics: Bundle, context: Context) -> dict[str, Floats] | None:
        if (inner := super().gradient(statistics, context)) is None:
            return None
        own = context.probability_gradient("shares", statistics[0], self.shares)
        return inner | {"shares": own}

    def unused(self, values: Array) -> dict[str, Array]:
        never = [not (values == point).any() for point in self.points]
        return super().unused(values) | {"shares": np.array([*never, False])}


def _either_way(log_shares: Floats, of_base: Floats) -> tuple[Floats, Floats]:
    """For zero counts, given their log-densities (K, n) in the base: the whole, and its share."""
    drawn = log_shares[:, 1:2] + of_base
    whole = np.logaddexp(log_shares[:, :1], drawn)
    return whole, np.exp(drawn - np.maximum(whole, -1e300))


def _check_masses(base: str, zero_mass: Any, one_mass: Any) -> None:
    if not (isinstance(zero_mass, bool) and isinstance(one_mass, bool) and (zero_mass or one_mass)):
        raise ValueError("zero_mass and one_mass must each be True or False, and one of them True")
    if base in _WITHOUT_MASS:
        raise ValueError(
            f"the {base} family takes no point mass; give one only to columns of measurements "
            "or counts, such as gamma or poisson"
        )
    if one_mass and base != "beta":
        raise ValueError(f"a mass at one applies to the beta family, not to {base}; leave it out")
