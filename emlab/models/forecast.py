"""The distribution of states and observations that are still to come."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.compute.cached import cached
from emlab.data import Data
from emlab.emissions.independent import Independent
from emlab.emissions.regression.location import Location
from emlab.family import Emission, Encoded, Nested
from emlab.family.blend import mixed_moments
from emlab.family.quantiles import blended_quantile
from emlab.glm import Regressors
from emlab.models.autoregression import Autoregressive
from emlab.models.covariates import each_transition, probabilities_at
from emlab.models.prepared import Prepared


@dataclass(frozen=True, eq=False)
class Blended:
    """Columns that are, at each step, a mixture over the states with the weights (steps, K)."""

    states: Floats
    emission: Emission
    inputs: Regressors | None = None  # A row for each step.

    @cached
    def _components(self) -> Emission:
        """The K states' distributions; with inputs, K for each step in turn."""
        return self.emission if self.inputs is None else self.emission.at_each(self.inputs)

    def _by_step(self, values: Floats) -> Floats:
        """An array with a row for each component, so that it broadcasts to (steps, K, ...)."""
        return values.reshape(-1, self.states.shape[1], *values.shape[1:])

    def _average(self, values: Floats) -> Floats:
        if self.inputs is None:
            return self.states @ values  # It needs no (steps, K, D) array.
        return np.einsum("tk,tkd->td", self.states, self._by_step(values))

    def _moments(self) -> tuple[Floats, Floats]:
        own = self._components
        means, variances = self._by_step(own.mean()), self._by_step(own.variance())
        return mixed_moments(self.states, means, variances, own.angles())

    def mean(self) -> Floats:
        if self.emission.angles().any():
            return self._moments()[0]
        return self._average(self._components.mean())

    def variance(self) -> Floats:
        return self._moments()[1]

    def probabilities(self) -> Floats:
        own = self._components
        parts: Any = own.parts if isinstance(own, Independent) else [own]
        return np.hstack([self._average(part.probabilities) for part in parts])

    def quantiles(self, levels: list[float]) -> Floats:
        columns = [self._components.marginal(d) for d in range(self.emission.n_features)]
        found = [[blended_quantile(self.states, column, q) for column in columns] for q in levels]
        return np.array(found).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class Forecast:
    """`states` (steps, K), and the observations, at each step a mixture with those weights.

    A categorical observation counts as its symbol's number; `probabilities` has the symbols' own.
    An angle has a circular mean and variance, and its quantiles count from −π.
    """

    states: Floats
    emission: Emission
    parts: tuple[Blended | Autoregressive, ...] = ()  # For an emission with inputs, its columns.

    @cached
    def _parts(self) -> tuple[Any, ...]:
        return self.parts or (Blended(self.states, self.emission),)

    @property
    def mean(self) -> Floats:
        """(steps, D)."""
        return np.hstack([part.mean() for part in self._parts])

    @property
    def variance(self) -> Floats:
        """(steps, D)."""
        return np.hstack([part.variance() for part in self._parts])

    @property
    def probabilities(self) -> Floats:
        """For an emission that has `probabilities`, those at each step, (steps, symbols).

        With several columns of symbols, each column's follow those of the one before.
        """
        return np.hstack([part.probabilities() for part in self._parts])

    def quantile(self, q: Any) -> Floats:
        """The smallest value whose probability of not being exceeded reaches q, column by column.

        (steps, D) for one q, and (len(q), steps, D) for several.
        """
        levels = np.ravel(q).tolist()
        for level in levels:
            if not 0 < level < 1:
                raise ValueError(f"q is {level!r}; give a probability strictly between 0 and 1")
        found = np.concatenate([part.quantiles(levels) for part in self._parts], axis=2)
        return found.reshape(*np.shape(q), *found.shape[1:])


def forecast(model: Any, prepared: Prepared, future: Data) -> Forecast:
    """The forecast of the rows of `future`, which has their covariates, after the last sequence."""
    states, emission = _states_to_come(model, prepared, future), model.emission
    if not emission.n_inputs:
        return Forecast(states, emission)
    spans = [(emission, slice(None))]
    if emission.lags and isinstance(emission, Nested):
        spans = emission.spans()
    parts: list[Blended | Autoregressive] = []
    for part, span in spans:
        if isinstance(part, Location) and part.lags:
            moves = partial(each_transition, model.dynamics, future, model.n_states)
            last = _last_rows(prepared, part, span)
            parts.append(Autoregressive(part, states[0], moves, part.design.matrix(future), last))
        else:
            nothing = Encoded(np.zeros((len(future), part.n_features)), False, 0.0)
            parts.append(Blended(states, part, part.with_inputs(future, nothing).inputs))
    return Forecast(states, emission, tuple(parts))


def _states_to_come(model: Any, prepared: Prepared, future: Data) -> Floats:
    """The states' probabilities (steps, K) in rows that follow the last sequence."""
    if not model.is_chain:
        return probabilities_at(model.dynamics, "start", future)
    states = np.empty((len(future), model.n_states))
    moves = each_transition(model.dynamics, future, model.n_states)
    may_end = model.chain(prepared).ends is not None
    latest = model.filtered(prepared)[-1] if prepared.data.lengths[-1:].any() else None
    for step, matrix in enumerate(moves):
        if latest is None:
            latest = probabilities_at(model.dynamics, "start", future.take([0]))[0]
        else:
            latest = latest @ matrix
        if may_end:  # A forecast is of the steps that there will be.
            if not latest.any():
                raise ValueError(f"the sequence must end before step {step + 1} ahead")
            latest = latest / latest.sum()
        states[step] = latest
    return states


def _last_rows(prepared: Prepared, part: Location, span: slice) -> Floats:
    """(lags, D): the last row of these columns, then the one before, and so on."""
    data = prepared.data if prepared.data.whole is None else prepared.data.whole
    if data.lengths[-1:].sum() < part.lags:
        raise ValueError(f"a forecast with lags={part.lags} needs as many rows to go on from")
    rows = np.arange(len(data) - 1, len(data) - 1 - part.lags, -1)
    values = prepared.emission.encode(data.take(rows).values).values[:, span].astype(np.float64)
    if (gaps := np.isnan(values).any(axis=1)).any():
        raise ValueError(
            f"x is missing at {data.place(rows[gaps.argmax()])}, which a forecast with "
            f"lags={part.lags} goes on from; end x before that row, and forecast more steps"
        )
    return values
