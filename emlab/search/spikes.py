"""The score by which fits are compared, which an unbounded likelihood cannot fool.

A state that shrinks onto a few points, or onto values that are equal only because they were
rounded, gains as much likelihood as the floors allow. But a recorded value stands for an interval,
and no state can give an interval a probability above one. So the score is the likelihood with each
state's density, in each column, capped at one over the interval's width. That width is the data's
resolution or, for a state with too few rows to estimate a width, an ordinary state's deviation.

A far outlier, a stuck sensor and a true point mass gain from where or when they occur, which the
cap leaves alone. A narrow state also pays for what it may have gained by `chance`. If none does,
and no density reaches its cap, the score is the likelihood itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emlab.chain.segments import Segment
from emlab.compute.arrays import Array, Floats, aligned
from emlab.compute.cached import cached
from emlab.data.resolution import Resolution
from emlab.driver.problem import ModelProblem, Point
from emlab.emissions.mixture import MixtureEmission
from emlab.family import Emission, Nested, log_or_never
from emlab.models import Model, Prepared
from emlab.parameters.context import Context
from emlab.search import chance

_COLLAPSED = 1e-4  # A deviation below this share of the column's local spread is next to none.
_NOTABLE = 1.0  # Nats that its caps must take from a state for it to be called a spike.


def penalised_objective(problem: ModelProblem, point: Point) -> float:
    """The objective less the discount for spikes, and so never above the objective."""
    return point.objective - Caps(problem, point.model, point.statistics.dynamics.visits).discount()


def has_spikes(problem: ModelProblem, point: Point) -> bool:
    """Whether spikes gain a notable part of the objective."""
    return point.objective - penalised_objective(problem, point) > _NOTABLE


@dataclass(frozen=True, eq=False)
class Caps:
    """The caps on the densities of a model that was fitted to a problem."""

    problem: ModelProblem
    model: Model
    visits: Floats  # (K,), from the model's E-step.
    whole: Prepared | None = None  # All the data, if the problem has only a part of them.

    def discount(self) -> float:
        """The nats of the fit's log-likelihood that do not count.

        They are what the caps take, and as much again up to log n. That is BIC's price for a place
        and a width: without it, a spike on a stray point would beat a proper optimum by a little.
        A state that is held at the data's resolution would otherwise be a spike, and pays in full.
        To that is added what narrow states pay for `chance`.
        """
        data, by_chance = self.problem.data, float(self._by_chance.sum())
        if (capped := self._capped_log_likelihood()) is None:
            return by_chance
        taken = max(self.model.score(data) - capped, 0.0)
        price = math.log(self._rows.sum(axis=0).max(initial=1.0))
        return by_chance + taken + (price if self._is_held() else min(taken, price))

    @cached
    def _by_chance(self) -> Floats:
        """(K,): what each state pays for a narrowness that may be chance."""
        emission = self.model.emission
        if not chance.narrow_columns(emission).any():
            return np.zeros(emission.n_states)
        unit = chance.row_weight(self.problem.data)
        sums = self._sum(partial(chance.row_sums, emission)) / unit
        return unit * chance.discounts(emission, sums, self._rows)

    def _sum(self, use: Callable[[Prepared, Floats], Floats]) -> Floats:
        """use(rows, their weighted posteriors), summed over the chunks if there are any."""
        data = self.problem.data
        if data.chunks is None:
            return use(data, self._gamma)
        return data.chunks.posterior_sum(self.model, use)

    def _capped_log_likelihood(self) -> float | None:
        """None if no density reaches its cap."""
        data = self.problem.data
        if data.chunks is not None:
            caps = self._for_chunks()
            if caps is None or not any(data.chunks.in_pieces(caps._has_cuts)):
                return None
            return data.chunks.score_in_logs(self.model, caps.log_density)
        if (cuts := self._cuts(data)) is None:
            return None
        lattice = self.model.lattice(data)
        return replace(lattice, log_density=lattice.log_density - cuts).log_likelihood

    def _for_chunks(self) -> "Caps | None":
        """These caps with all that they need to judge rows elsewhere; None if none is narrow."""
        self._cuts(self.problem.data.chunks.witnesses)  # It looks up what narrow states need.
        if not self._resolutions:
            return None
        no_rows: Any = None
        caps = Caps(
            ModelProblem(no_rows, Context(self.problem.context.scale)), self.model, self.visits
        )
        vars(caps).update(_rows=self._rows, _resolutions=self._resolutions)
        return caps

    def _has_cuts(self, first: int, rows: Prepared) -> bool:
        return self._cuts(rows) is not None

    def _losses(self, rows: Prepared, gamma: Floats) -> Floats:
        """(K,): the nats that the caps take from each state in these rows."""
        cuts = self._cuts(rows)
        return np.zeros(gamma.shape[1]) if cuts is None else (gamma * cuts).sum(axis=0)

    def _is_held(self) -> bool:
        """Whether a state rests on a floor that was raised to the data's resolution."""
        context, emission = self.problem.context, self.model.emission
        if not context.scale.least_deviation.any():
            return False
        return bool(emission.floored(self.model.expect(self.problem.data).emission, context).any())

    def spikes(self) -> tuple[int, ...]:
        """The states whose own rows lose notably to the caps, or that pay notably for chance."""
        caps = self if self.problem.data.chunks is None else self._for_chunks()
        losses = self._by_chance + (self._sum(caps._losses) if caps else 0.0)
        return tuple(np.flatnonzero(losses > _NOTABLE).tolist())

    def log_density(self, data: Prepared) -> Floats:
        """The capped log-densities (N, K) of any part of the whole data."""
        log_density, cuts = data.log_density(self.model.emission), self._cuts(data)
        return log_density if cuts is None else log_density - cuts

    @cached
    def _gamma(self) -> Floats:
        """The posteriors (N, K) of the fitted rows, times their weights."""
        data = self.problem.data
        gamma = self.model.smooth(data.counted())
        if data.weights is None:
            return gamma
        weights, weighted = data.by_row(data.weights), np.zeros((len(data), gamma.shape[1]))
        weighted[weights > 0] = gamma * weights[weights > 0, None]
        return weighted

    @cached
    def _rows(self) -> Floats:
        """(K, D): how many values of each column each state was fitted to."""
        data = self.problem.data
        if not np.isnan(self._values(data if data.chunks is None else data.chunks.witnesses)).any():
            rows = self.visits[:, None].repeat(self.model.emission.n_features, axis=1)
        else:
            rows = self._sum(partial(_values_by_state, self.model.emission))
        return rows / chance.row_weight(data)

    def _values(self, data: Prepared) -> Array:
        """The observations (N, D) that have a density, with NaN for those on a point mass."""
        return self.model.emission.without_masses(data.values)

    def _cuts(self, data: Prepared) -> Floats | None:
        """By how much each log-density (N, K) of the data exceeds its cap; None if none does."""
        return self._within(self.model.emission, data, np.eye(self.model.n_states), 0)

    def _within(
        self, emission: Emission, data: Prepared, shares: Floats, first: int
    ) -> Floats | None:
        """`_cuts` for an emission inside the model's, whose columns begin at column `first`.

        Its state j has shares[j, k] of the rows of the model's state k.
        """
        if isinstance(emission, MixtureEmission):
            return self._of_mixture(emission, data, shares, first)
        if not isinstance(emission, Nested):
            return self._of_family(emission, data, shares, first)
        each = (self._within(part, data, shares, first + s.start) for part, s in emission.spans())
        found = [cuts for cuts in each if cuts is not None]
        return np.sum(found, axis=0) if found else None

    def _of_mixture(
        self, emission: MixtureEmission, data: Prepared, shares: Floats, first: int
    ) -> Floats | None:
        """Each component is capped like a state, before they are mixed."""
        components, mixing = emission.components, emission.mixing
        shares = shares.repeat(emission.n_components, axis=0) * mixing.reshape(-1, 1)
        if (cuts := self._within(components, data, shares, first)) is None:
            return None
        joint = self._log_density(components, data, first, components.n_features)
        joint = np.maximum(joint + log_or_never(mixing).ravel(), -1e300)
        plain, capped = (
            np.logaddexp.reduce(terms.reshape(-1, *mixing.shape), axis=2)
            for terms in (joint, joint - cuts)
        )
        return plain - capped

    def _of_family(
        self, emission: Emission, data: Prepared, shares: Floats, first: int
    ) -> Floats | None:
        if (deviations := emission.deviations()) is None:
            return None
        scale, columns = self.problem.context.scale, slice(first, first + emission.n_features)
        collapsed = deviations < _COLLAPSED * scale.local_spread[columns]
        least = _least_widths(emission, deviations, collapsed, shares @ self._rows[:, columns])
        # A density is at most about one over its deviation, so most fits need no look at the rows.
        narrow = collapsed | (deviations < np.maximum(least, scale.coarsest_step[columns]))
        if not narrow.any():
            return None
        least_deviation = scale.least_deviation[columns]
        cuts = np.zeros((len(data), emission.n_states))
        n_known, known = 0, np.zeros(cuts.shape)
        for d in np.flatnonzero(narrow.any(axis=0)).tolist():
            # The density of a column given those before it is a ratio of two joint densities.
            before = known if n_known == d else self._log_density(emission, data, first, d)
            n_known, known = d + 1, self._log_density(emission, data, first, d + 1)
            values = self._values(data)[:, first + d]
            widths = np.maximum(self._resolution(first + d).at(values)[:, None], least[:, d])
            with np.errstate(divide="ignore", invalid="ignore"):
                log_probability = known - before + np.log(widths)
            seen = ~np.isnan(values)[:, None]
            over = (log_probability > 0) & seen
            cuts[over] += log_probability[over]
            if least_deviation[d]:
                cuts += seen * _aliasing(deviations[:, d] / least_deviation[d])
        return cuts if cuts.any() else None

    def _log_density(self, emission: Emission, data: Prepared, first: int, count: int) -> Floats:
        """(N, K): that of the emission's first `count` columns, with the others missing."""
        values = self._values(data)[:, first : first + emission.n_features].astype(
            np.float64, order="C"
        )
        values[:, count:] = np.nan
        inputs = self.model.emission.inputs_of(first, data.encoded.inputs)
        missing = bool(np.isnan(values).any())
        encoded = data.encoded._replace(values=values, missing=missing, inputs=inputs)
        if inputs is not None:
            values = np.hstack([values, inputs.rows])
        segment = Segment.of(0, 0, len(values), len(values))
        columns = segment.pack(values, aligned(values.shape[1], segment.width))
        packed = aligned(emission.n_states, segment.width)
        emission.log_density(emission.features(columns, encoded), packed)
        out = np.empty((len(values), emission.n_states))
        segment.unpack(packed, out)
        return out

    @cached
    def _resolutions(self) -> dict[int, Resolution]:
        return {}

    def _resolution(self, column: int) -> Resolution:
        if column not in self._resolutions:
            recorded = self.problem.data if self.whole is None else self.whole
            spread = self.problem.context.scale.spread[column]
            self._resolutions[column] = recorded.resolution(column, spread).in_brief()
        return self._resolutions[column]


def _values_by_state(emission: Emission, data: Prepared, gamma: Floats) -> Floats:
    return gamma.T @ ~np.isnan(emission.without_masses(data.values))


def _aliasing(deviations: Floats) -> Floats:
    """The nats that a row gains in a state held at half a step, given deviations in those units.

    Summed over a grid, so narrow a normal density exceeds one, by the second term of Poisson's
    summation formula. Below 0.4 steps the cap stops that excess from growing.
    """
    excess = 2 * np.exp(-0.5 * (np.pi * deviations.clip(0.8, 2.0)) ** 2)
    return np.where(deviations < 1.001, np.log1p(excess), 0.0)


def _least_widths(emission: Emission, deviations: Floats, collapsed: Array, rows: Floats) -> Floats:
    """(K, D): an ordinary deviation where a state has too few `rows` for its own, else zero.

    The ordinary deviation is that of the median row's state, among those that have not collapsed.
    """
    few = rows < chance.fewest_rows(emission)
    if not few.any():
        return np.zeros(deviations.shape)
    order, columns = deviations.argsort(axis=0), np.arange(emission.n_features)
    ranks = (rows * ~collapsed)[order, columns].cumsum(axis=0)
    median = order[(ranks >= ranks[-1] / 2).argmax(axis=0), columns]
    return few * deviations[median, columns]
