"""What the families that are made of other families have in common."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.dataset import Data
from emlab.data.design import Design
from emlab.data.values import Encoded
from emlab.family.base import Emission
from emlab.family.inputs import side_by_side
from emlab.glm import Regressors
from emlab.parameters.context import Context


class Nested(Emission):
    """An emission whose `factors` are emissions. Its own blocks are rows of probabilities."""

    def spans(self) -> list[tuple[Emission, slice]]:
        """Each inner emission with the columns that it describes."""
        spans, first = [], 0
        for _, inner in self.factors():
            spans.append((inner, slice(first, first + inner.n_features)))
            first += inner.n_features
        return spans

    def contexts(self, context: Context) -> list[Context]:
        """Each inner emission's own."""
        named = zip(self.factors(), self.spans(), strict=True)
        return [context.inner(prefix, span) for (prefix, _), (_, span) in named]

    def inner_statistics(self, statistics: Any) -> Sequence[Any]:
        """Each inner emission's share of this one's statistics."""
        return statistics

    def ask(self, method: str, statistics: Any, context: Context) -> list[Any]:
        """Each inner emission's answer to method(statistics, context), given its own of both."""
        rows = zip(
            self.factors(), self.inner_statistics(statistics), self.contexts(context), strict=True
        )
        return [getattr(inner, method)(own, within) for (_, inner), own, within in rows]

    def _prefixed(self, answers: list[dict[str, Any]]) -> dict[str, Any]:
        named = zip(self.factors(), answers, strict=True)
        return {prefix + name: own[name] for (prefix, _), own in named for name in own}

    @property
    def priors(self) -> tuple[str, ...]:
        names = (prefix + name for prefix, inner in self.factors() for name in inner.priors)
        return (*self.own_spaces(), *names)

    def shared(self) -> tuple[str, ...]:
        return tuple(prefix + name for prefix, inner in self.factors() for name in inner.shared())

    @property
    def is_exact(self) -> bool:
        return all(inner.is_exact for _, inner in self.factors())

    def moved_far(self, previous: Self) -> bool:
        both = zip(self.factors(), previous.factors(), strict=True)
        return any(new.moved_far(old) for (_, new), (_, old) in both)

    def log_prior(self, context: Context) -> float:
        own = sum(context.log_dirichlet(name, getattr(self, name)) for name in self.own_spaces())
        both = zip(self.factors(), self.contexts(context), strict=True)
        return own + sum(inner.log_prior(within) for (_, inner), within in both)

    def gradient(self, statistics: Any, context: Context) -> dict[str, Floats] | None:
        answers = self.ask("gradient", statistics, context)
        return None if None in answers else self._prefixed(answers)

    def unused(self, values: Array) -> dict[str, Array]:
        return self._prefixed([inner.unused(values[:, span]) for inner, span in self.spans()])

    def at_limits(self, statistics: Any, context: Context) -> dict[str, Array]:
        return self._prefixed(self.ask("at_limits", statistics, context))

    def separated(self, statistics: Any, context: Context) -> dict[str, Array]:
        return self._prefixed(self.ask("separated", statistics, context))

    def without_masses(self, values: Array) -> Array:
        return np.hstack([inner.without_masses(values[:, span]) for inner, span in self.spans()])

    def angles(self) -> Array:
        return np.concatenate([inner.angles() for _, inner in self.factors()])

    def implied(self) -> dict[str, Floats]:
        return self._prefixed([inner.implied() for _, inner in self.factors()])

    def given(self, values: Array) -> list[tuple[Ints, Self]]:
        groups: list[tuple[Ints, list[Emission]]] = [(np.arange(len(values)), [])]
        for inner, span in self.spans():
            groups = [
                (rows[within], [*earlier, given])
                for rows, earlier in groups
                for within, given in inner.given(values[rows, span])
            ]
        return [(rows, self.evolve(**self.factor_fields(inners))) for rows, inners in groups]

    def labels_of(self, column: int) -> tuple[Any, ...] | None:
        inner, span = next(pair for pair in self.spans() if column < pair[1].stop)
        return inner.labels_of(column - span.start)

    # Inputs. Those of the inner emissions stand side by side.

    @property
    def lags(self) -> int:
        return max(inner.lags for _, inner in self.factors())

    @property
    def designs(self) -> tuple[Design, ...]:
        return tuple(design for _, inner in self.factors() for design in inner.designs)

    @property
    def n_inputs(self) -> int:
        return sum(inner.n_inputs for _, inner in self.factors())

    def with_inputs(self, data: Data, encoded: Encoded) -> Encoded:
        if not self.n_inputs:
            return encoded
        each = [
            inner.with_inputs(data, encoded._replace(values=encoded.values[:, span]))
            for inner, span in self.spans()
        ]
        return encoded._replace(
            values=np.hstack([own.values for own in each]),
            missing=any(own.missing for own in each),
            inputs=side_by_side([own.inputs for own in each]),
        )

    def inner_inputs(self, inputs: Any) -> list[Regressors | None]:
        """Each inner emission's share of this one's inputs."""
        shares: list[Regressors | None] = []
        first = 0
        for i, (_, inner) in enumerate(self.factors()):
            if count := inner.n_inputs:
                own = inputs.rows[:, first : first + count]
                shares.append(Regressors(own, inputs.basis.each[i]))
                first += count
            else:
                shares.append(None)
        return shares

    def inputs_of(self, column: int, inputs: Regressors | None) -> Regressors | None:
        both = zip(self.spans(), self.inner_inputs(inputs), strict=True)
        (inner, span), own = next(pair for pair in both if column < pair[0][1].stop)
        return inner.inputs_of(column - span.start, own)

    def inner_data(self, data: Encoded) -> list[Encoded]:
        """Each inner emission's share of the observations and the inputs."""
        both = zip(self.spans(), self.inner_inputs(data.inputs), strict=True)
        return [data._replace(values=data.values[:, span], inputs=own) for (_, span), own in both]

    def inner_columns(self, columns: Floats) -> list[Floats]:
        """Each inner emission's share of a segment (D + P, n): its observations, then inputs."""
        shares, first = [], self.n_features
        for inner, span in self.spans():
            own = columns[span]
            if count := inner.n_inputs:
                own = np.concatenate([own, columns[first : first + count]])
                first += count
            shares.append(own)
        return shares

    def coordinates_given(self, data: Encoded) -> Floats:
        if not self.n_inputs:
            return self.coordinates(data.values)
        data = data._replace(values=self.without_masses(data.values))
        both = zip(self.factors(), self.inner_data(data), strict=True)
        return np.hstack([inner.coordinates_given(own) for (_, inner), own in both])

    def at(self, states: Ints, inputs: Regressors | None) -> Emission:
        if not self.n_inputs:
            return self.take(states)
        both = zip(self.factors(), self.inner_inputs(inputs), strict=True)
        inners = [inner.at(states, own) for (_, inner), own in both]
        blocks = {name: getattr(self, name)[states] for name in self.own_spaces()}
        return self.evolve(**blocks, **self.factor_fields(inners))

    def sample_given(self, states: Ints, rng: np.random.Generator, data: Data) -> Array:
        if not self.lags:
            return super().sample_given(states, rng, data)
        columns = data.values if isinstance(data.values, np.ndarray) else data.values.iloc
        return np.column_stack(
            [
                inner.sample_given(states, rng, data.evolve(values=columns[:, span]))
                for inner, span in self.spans()
            ]
        )
