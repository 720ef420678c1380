"""One symbol from a finite alphabet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from emlab.arguments import whole
from emlab.compute.arrays import Numbers
from emlab.compute.cached import cached
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES
from emlab.data.letter_strings import are_spelt_sequences
from emlab.data.values import numbers, refuse
from emlab.family import (
    SIMPLEX,
    Array,
    Context,
    Emission,
    Encoded,
    Floats,
    Ints,
    Raw,
    Space,
    encode_numbers,
    log_or_never,
)
from emlab.family.coded import look_up, look_up_scaled, tally

MAX_SYMBOLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Categorical(Emission):
    """Symbols with `probabilities` (K, symbols), written 0, 1, 2 ... or else as `labels`.

    The prior on `probabilities` is pseudocounts.
    """

    probabilities: Floats
    labels: Sequence[Any] | None = None

    name = "categorical"
    fixed_features = 1

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(self, probabilities: Numbers, labels: Sequence[Any] | None = None) -> None: ...

    def __post_init__(self) -> None:
        n_symbols = self.check_block("probabilities", "states", "symbols").shape[1]
        if self.labels is not None:
            if not np.iterable(self.labels):
                raise ValueError(
                    f"labels must be a list of {n_symbols} values, one for each symbol"
                )
            labels = tuple(v.item() if isinstance(v, np.generic) else v for v in self.labels)
            if not all(isinstance(v, str | int | float) and v == v for v in labels):
                raise ValueError("labels must be strings or numbers, and none of them missing")
            if not len(labels) == len(set(labels)) == n_symbols:
                raise ValueError(
                    f"labels must be {n_symbols} different values, one for each symbol"
                )
            self.__dict__["labels"] = labels

    def own_spaces(self) -> dict[str, Space]:
        return {"probabilities": SIMPLEX}

    @property
    def n_symbols(self) -> int:
        """The size of the alphabet."""
        return int(self.probabilities.shape[1])

    @property
    def options(self) -> dict[str, Any]:
        return {"n_symbols": self.n_symbols} if self.labels is None else {"labels": self.labels}

    @property
    def priors(self) -> tuple[str, ...]:
        return ("probabilities",)

    @classmethod
    def template(
        cls, raw: Raw, n_states: int, n_symbols: int | None = None, labels: Any = None
    ) -> Self:
        if labels is None and not isinstance(raw, np.ndarray):
            column = raw.iloc[:, 0]
            labels = [_label(v) for v in column.astype("category").cat.categories]
            if column.dtype != "category" and are_spelt_sequences(labels, column.count()):
                raise ValueError(
                    f"x holds strings such as {labels[0][:30]!r}, each of which could be a "
                    "sequence of letters or one symbol; pass [list(text) for text in x] for the "
                    "first, or for the second give labels, or a pandas categorical"
                )
        if labels is not None:
            n_symbols = len(labels)
        elif n_symbols is None:
            n_symbols = int(_encode_codes(raw, MAX_SYMBOLS).largest) + 1
        n_symbols = whole("n_symbols", n_symbols, 1, MAX_SYMBOLS)
        return cls(np.full((n_states, n_symbols), 1 / n_symbols), labels)

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        n_symbols: int | None = None,
    ) -> Self:
        """Each state favours symbols of its own, by odds of e**separation."""
        if n_features != 1:
            raise ValueError("features must be 1 for a categorical emission")
        n_symbols = 2 * n_states if n_symbols is None else n_symbols
        n_symbols = whole("n_symbols", n_symbols, 1, MAX_SYMBOLS)
        period = min(n_states, n_symbols)
        own = np.arange(n_states)[:, None] % period == rng.permutation(n_symbols) % period
        odds = rng.gamma(4.0, size=own.shape) * np.where(own, 1.0, np.exp(-separation))
        return cls(odds / odds.sum(axis=1, keepdims=True))

    def encode(self, raw: Raw) -> Encoded:
        if self.labels is None:
            return _encode_codes(raw, self.n_symbols)
        import pandas as pd

        column = pd.DataFrame(raw).iloc[:, 0]
        found, distinct = pd.factorize(column)
        index = {label: code for code, label in enumerate(self.labels)}
        known = [index.get(_label(value), -1) for value in distinct]
        codes = np.array([*known, np.nan])[found, None]  # pandas numbers a missing value −1.
        if (unknown := codes < 0).any():
            shown = ", ".join(map(repr, self.labels[:12])) + ", ..." * (self.n_symbols > 12)
            refuse(column.to_numpy(object)[:, None], unknown, f"the model's symbols are {shown}")
        return Encoded(codes, bool((found < 0).any()), self.n_symbols - 1)

    def features(self, columns: Floats, data: Encoded) -> Array:
        """The symbols (n,), with one more than the alphabet has for a missing one."""
        codes = np.fmin(columns[0], self.n_symbols) if data.missing else columns[0]
        return codes.astype(np.int32)

    @cached
    def _log_table(self) -> Floats:
        """A column for each symbol, and then columns of zeros, of which the first is for a gap."""
        table = np.zeros((self.n_states, LANES * (self.n_symbols // LANES + 1)))
        table[:, : self.n_symbols] = log_or_never(self.probabilities)
        return table

    def log_density(self, features: Array, out: Floats) -> None:
        look_up(self._log_table, features, out)

    def evaluate_scaled(self, features: Array, floor: float, out: Floats, shift: Floats) -> Array:
        """Each symbol's densities are scaled once, if there are fewer symbols than observations."""
        width = self._log_table.shape[1]
        if width > len(features) // 2:
            return super().evaluate_scaled(features, floor, out, shift)
        table = np.empty((len(out), width))
        self.evaluate(np.arange(width, dtype=np.int32), table)
        look_up_scaled(table, features, floor, out, shift)
        return features

    def statistics(self, features: Array, gamma: Floats) -> Floats:
        """The expected count of each symbol in each state."""
        return tally(features, gamma, self.n_symbols, spare=1)

    def maximize(self, statistics: Floats, context: Context) -> Self:
        updated = context.probabilities("probabilities", statistics, self.probabilities)
        return self.evolve(probabilities=updated)

    def gradient(self, statistics: Floats, context: Context) -> dict[str, Floats]:
        gradient = context.probability_gradient("probabilities", statistics, self.probabilities)
        return {"probabilities": gradient}

    def unused(self, values: Array) -> dict[str, Array]:
        codes = values[values == values].astype(np.intp)
        return {"probabilities": np.bincount(codes, minlength=self.n_symbols) == 0}

    def log_prior(self, context: Context) -> float:
        return context.log_dirichlet("probabilities", self.probabilities)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        codes = np.empty(len(states), np.int64)
        _invert(self.probabilities.cumsum(axis=1), states, rng.random(len(states)), codes)
        return codes if self.labels is None else np.array(self.labels, dtype=object)[codes]

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Codes(self.probabilities)

    def labels_of(self, column: int) -> tuple[Any, ...]:
        return tuple(self.labels or range(self.n_symbols))

    def coordinates(self, values: Array) -> Floats:
        """A corner of a cube for each symbol: its own axis, or in a large alphabet any."""
        corners = np.eye(self.n_symbols) if self.n_symbols <= 64 else None
        if corners is None:
            corners = np.random.default_rng(0).integers(2, size=(self.n_symbols, 64)) / 4
        rows = np.fmin(values[:, 0], self.n_symbols).astype(np.intp)
        return np.vstack([corners, np.full(corners.shape[1], np.nan)])[rows]


def _label(symbol: Any) -> Any:
    """A symbol as a model file can hold it: an interval or a date becomes its text."""
    return symbol if isinstance(symbol, str | int | float | np.number | np.bool_) else str(symbol)


def _encode_codes(raw: Raw, n_symbols: int) -> Encoded:
    rule = f"symbols must be whole numbers from 0 to {n_symbols - 1}"
    advice = (
        "write NaN for a missing one, and for other values use strings or a pandas categorical, "
        "with labels on the model"
    )
    codes = numbers(raw, rule, advice)
    return encode_numbers(codes, rule, lambda code: (code >= 0) & (code < n_symbols), True, advice)


@kernel
def _invert(cumulative: Floats, states: Ints, uniform: Floats, codes: Ints) -> None:
    for t in range(len(states)):
        row = cumulative[states[t]]
        threshold, low, size = uniform[t] * row[-1], 0, len(row)
        while size > 1:
            half = size // 2
            low += half * (row[low + half - 1] <= threshold)
            size -= half
        codes[t] = low
