"""Columns of different families, independent given the state."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from emlab.arguments import whole
from emlab.compute.arrays import scratch
from emlab.family import (
    Array,
    BadValueError,
    Bundle,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Nested,
    Raw,
    draw_of,
    family,
    template_of,
)

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
_FEW_VALUES = 7  # A column with no more than these holds codes, such as ratings.
_MOST_CODES = 12  # So does one with up to these, if none of its values is rare.
_DRAWN = ("gaussian", "poisson", "categorical")


@dataclass(frozen=True, eq=False)
class Independent(Nested):
    """`parts` are emissions with the same states, each for the next of the data's columns.

    The blocks are named like "parts[0].means".
    """

    parts: Sequence[Emission]

    name = "independent"

    def __post_init__(self) -> None:
        example = "such as [Gaussian(means, covariances), Categorical(probabilities)]"
        if not isinstance(self.parts, list | tuple) or not self.parts:
            raise ValueError(f"parts must be a list of one or more emissions, {example}")
        flat: list[Emission] = []
        for i, part in enumerate(self.parts):
            if not isinstance(part, Emission):
                raise ValueError(f"parts[{i}] is {part!r}; give emissions, {example}")
            if part.n_states != self.n_states:
                raise ValueError(
                    f"parts[{i}] has {part.n_states} states but parts[0] has {self.n_states}; "
                    "give every part the same states"
                )
            flat += part.parts if isinstance(part, Independent) else [part]
        self.__dict__["parts"] = tuple(flat)

    def factors(self) -> list[tuple[str, Any]]:
        return [(f"parts[{i}].", part) for i, part in enumerate(self.parts)]

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        return {"parts": tuple(factors)}

    @property
    def n_states(self) -> int:
        return self.parts[0].n_states

    @property
    def n_features(self) -> int:
        return sum(part.n_features for part in self.parts)

    @property
    def options(self) -> dict[str, Any]:
        parts = [{"emission": p.name, "n_features": p.n_features} | p.options for p in self.parts]
        return {"parts": parts}

    @classmethod
    def template(cls, raw: Raw, n_states: int, parts: Any = None) -> Self:
        """`parts` has for each a family's name, or a dict of "emission", "n_features" and options.

        By default a column of measurements is Gaussian, and one of text or codes is categorical.
        """
        if parts is None:
            columns = (_columns(raw, slice(d, d + 1)) for d in range(raw.shape[1]))
            parts = list(map(_default_part, columns))
        return cls(
            tuple(
                _placed(
                    partial(template_of, name=name, n_states=n_states, options=options), raw, span
                )
                for name, span, options in _plans(parts, raw.shape[1])
            )
        )

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        parts: Any = None,
    ) -> Self:
        """By default the columns are Gaussian, Poisson and categorical in turn."""
        if parts is None:
            parts = [_DRAWN[d % len(_DRAWN)] for d in range(n_features)]
        plans = _plans(parts, n_features)
        each = separation / math.sqrt(len(plans))
        return cls(
            tuple(
                draw_of(name, rng, n_states, span.stop - span.start, each, options=options)
                for name, span, options in plans
            )
        )

    def encode(self, raw: Raw) -> Encoded:
        def encoded_by(part: Emission, own: Raw) -> tuple[Array, bool, float, bool]:
            values, missing, highest, _ = part.encode(own)
            return values, missing, highest, values is own

        found = (_placed(partial(encoded_by, part), raw, span) for part, span in self.spans())
        values, missing, highest, unchanged = zip(*found, strict=True)
        is_ready = all(unchanged) and isinstance(raw, np.ndarray) and raw.flags.c_contiguous
        return Encoded(raw if is_ready else np.hstack(values), any(missing), max(highest))

    def _own_data(self, columns: Floats, data: Encoded) -> list[tuple[Floats, Encoded]]:
        """Each part's share of the arguments of `features`."""
        shares = []
        for own, encoded in zip(self.inner_columns(columns), self.inner_data(data), strict=True):
            missing = data.missing and bool(np.isnan(own).any())
            shares.append((own, encoded._replace(missing=missing)))
        return shares

    def features(self, columns: Floats, data: Encoded) -> list[Any]:
        both = zip(self.parts, self._own_data(columns, data), strict=True)
        return [part.features(*own) for part, own in both]

    def log_density(self, features: list[Any], out: Floats) -> None:
        self.evaluate(features, out)

    def evaluate(self, features: list[Any], out: Floats) -> list[Any]:
        evaluated = [self.parts[0].evaluate(features[0], out)]
        # A mixture among the parts may have parts itself, which use this buffer too. That is safe,
        # because the mixture has finished with them before it writes its own result.
        term = scratch("part", *out.shape)
        for part, own in zip(self.parts[1:], features[1:], strict=True):
            evaluated.append(part.evaluate(own, term))
            out += term
        return evaluated

    def statistics(self, features: list[Any], gamma: Floats) -> Bundle:
        both = zip(self.parts, features, strict=True)
        return Bundle([part.statistics(own, gamma) for part, own in both])

    def maximize(self, statistics: Bundle, context: Context) -> Self:
        return self.evolve(parts=tuple(self.ask("maximize", statistics, context)))

    @property
    def needs_first_guess(self) -> bool:
        return any(part.needs_first_guess for part in self.parts)

    def first_guess(self, columns: Floats, data: Encoded, gamma: Floats, context: Context) -> Self:
        rows = zip(self.parts, self._own_data(columns, data), self.contexts(context), strict=True)
        guesses = (part.first_guess(*own, gamma, within) for part, own, within in rows)
        return self.evolve(parts=tuple(guesses))

    def floored(self, statistics: Bundle, context: Context) -> Array:
        return np.any(self.ask("floored", statistics, context), axis=0)

    def take(self, states: Ints) -> Self:
        return self.evolve(parts=tuple(part.take(states) for part in self.parts))

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        """(N, D), of objects if any part has labels."""
        return np.column_stack([part.sample(states, rng) for part in self.parts])

    def marginal(self, column: int) -> Any:
        part, own = [(part, d) for part in self.parts for d in range(part.n_features)][column]
        return part.marginal(own)

    def mean(self) -> Floats:
        return np.hstack([part.mean() for part in self.parts])

    def variance(self) -> Floats:
        return np.hstack([part.variance() for part in self.parts])

    def coordinates(self, values: Array) -> Floats:
        return np.hstack([part.coordinates(values[:, span]) for part, span in self.spans()])


def _default_part(column: Raw) -> str | dict[str, Any]:
    """The family for one column. On a few repeated values, Gaussians would shrink to spikes."""
    if not isinstance(column, np.ndarray):
        return "categorical"
    values, counts = np.unique(column[column == column], return_counts=True)
    if not 0 < 2 * len(values) <= counts.sum() or not np.isfinite(values).all():
        return "gaussian"
    # Rounded measurements and counts thin out towards their ends, where new values will turn up.
    if len(values) > (_MOST_CODES if counts.min() >= 3 else _FEW_VALUES):
        return "gaussian"
    if np.isin(values, range(_MOST_CODES + 1)).all():
        return "categorical"
    labels = [int(value) if value % 1 == 0 else value for value in values.tolist()]
    return {"emission": "categorical", "labels": labels}


def _slices(widths: Sequence[int]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise(accumulate(widths, initial=0))]


def _plans(parts: Any, n_features: int) -> list[tuple[str, slice, dict[str, Any]]]:
    """The option `parts` as each one's family, columns and options."""
    if not isinstance(parts, list | tuple) or not all(isinstance(p, str | dict) for p in parts):
        raise ValueError(
            "parts must be a list with a family's name or a dict for each part, such as "
            '["poisson", {"emission": "gaussian", "n_features": 2}]'
        )
    names, widths = [], []
    options = [{"emission": part} if isinstance(part, str) else dict(part) for part in parts]
    for i, own in enumerate(options):
        try:
            names.append(family(own.pop("emission", None)).name)
            widths.append(whole("n_features", own.pop("n_features", 1), 1, 10**6))
        except ValueError as error:
            raise ValueError(f"parts[{i}]: {error}") from None
    if sum(widths) != n_features:
        raise ValueError(
            f"parts cover {sum(widths)} column(s) but there are {n_features}; name a family for "
            'each column, or give a part several with {"emission": ..., "n_features": ...}'
        )
    return list(zip(names, _slices(widths), options, strict=True))


def _columns(raw: Raw, span: slice) -> Raw:
    """Some columns, as an array if they hold only numbers."""
    if isinstance(raw, np.ndarray):
        return np.ascontiguousarray(raw[:, span])
    from pandas.api.types import infer_dtype

    columns = [raw.iloc[:, d] for d in range(span.start, span.stop)]
    if any(infer_dtype(column.dropna()) not in _NUMERIC for column in columns):
        return raw.iloc[:, span]
    return np.column_stack([column.to_numpy(np.float64, na_value=np.nan) for column in columns])


def _placed(function: Callable[[Raw], Any], raw: Raw, span: slice) -> Any:
    """function(some columns), with a bad value's column counted from the first of all."""
    try:
        return function(_columns(raw, span))
    except BadValueError as error:
        raise error.moved(column=span.start + error.column) from None
