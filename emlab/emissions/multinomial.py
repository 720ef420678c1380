"""Counts of how a number of trials fell among the columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from emlab.compute.arrays import Numbers, aligned, largest
from emlab.compute.jit import kernel
from emlab.compute.lanes import LANES, anywhere, load, splat, store, where
from emlab.compute.products import weighted_sums
from emlab.compute.special import deviance, factorial_rest, minus_log_factorials
from emlab.data.sheet import shortened
from emlab.family import (
    SIMPLEX,
    Array,
    BadValueError,
    Context,
    Encoded,
    Floats,
    Ints,
    LinearFamily,
    Raw,
    Space,
    Terms,
    encode_counts,
    log_or_never,
    spaced_points,
)

MAX_TRIALS = 2**53

_LARGE = 1e4  # Beyond this many trials, x log p and the factorials cancel to worse than 1e-11.


class _Counts(NamedTuple):
    terms: Terms  # With zero for a missing count.
    columns: Floats
    trials: Floats  # (2, n): all of a row's trials, and those that fell in its missing columns
    plain: bool  # Whether the matrix product is right: few trials, and no row partly missing.


@dataclass(frozen=True, eq=False)
class Multinomial(LinearFamily):
    """Rows of counts that add up to `n_trials`, with `probabilities` (K, D).

    If `totals_vary`, each row's own total is taken as given, and `n_trials` serves only to sample
    and to forecast. The prior on `probabilities` is pseudocounts.
    """

    probabilities: Floats
    n_trials: int
    totals_vary: bool = False

    name = "multinomial"
    independent_columns = False

    if TYPE_CHECKING:  # The constructor takes lists too.

        def __init__(
            self, probabilities: Numbers, n_trials: int, totals_vary: bool = False
        ) -> None: ...

    def __post_init__(self) -> None:
        self.check_block("probabilities", "states", "features")
        trials: Any = self.n_trials
        is_number = isinstance(trials, Real)
        if not (is_number and 1 <= trials <= MAX_TRIALS and trials % 1 == 0):
            raise ValueError(
                f"n_trials is {shortened(repr(trials))}; give one whole number from 1 to 2**53, "
                "and totals_vary=True if the rows have different totals"
            )
        if not isinstance(self.totals_vary, bool | np.bool_):
            raise ValueError(f"totals_vary is {self.totals_vary!r}; give True or False")
        self.__dict__.update(n_trials=int(self.n_trials), totals_vary=bool(self.totals_vary))

    def own_spaces(self) -> dict[str, Space]:
        return {"probabilities": SIMPLEX}

    @property
    def options(self) -> dict[str, Any]:
        return {"n_trials": self.n_trials} | ({"totals_vary": True} if self.totals_vary else {})

    @property
    def priors(self) -> tuple[str, ...]:
        return ("probabilities",)

    @classmethod
    def template(
        cls, raw: Raw, n_states: int, n_trials: int | None = None, totals_vary: bool = False
    ) -> Self:
        """Without `n_trials`, the complete rows say what it is and whether it varies."""
        if raw.shape[1] < 2:
            raise ValueError(
                "the data have 1 column; a multinomial needs a column of counts for each outcome, "
                "and a column of symbols needs a categorical emission"
            )
        if n_trials is None:
            totals = encode_counts(raw).values.sum(axis=1, dtype=np.float64)
            if not len(totals := totals[totals == totals]):
                raise ValueError("n_trials is missing, and x has no complete row to show it")
            n_trials = max(int(np.median(totals)), 1)
            totals_vary = totals_vary or bool((totals != n_trials).any())
        return cls(np.full((n_states, raw.shape[1]), 1 / raw.shape[1]), n_trials, totals_vary)

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        n_states: int,
        n_features: int,
        separation: float,
        n_trials: int = 20,
        totals_vary: bool = False,
    ) -> Self:
        """The states are as near to `separation` apart as so many trials allow."""
        if n_features < 2:
            raise ValueError("features must be 2 or more for a multinomial emission")
        blank = cls(np.full((n_states, n_features), 1 / n_features), n_trials, totals_vary)
        points = spaced_points(rng, n_states, n_features - 1, 1.0)
        logits = np.pad(points - points.mean(axis=0), ((0, 0), (0, 1)))
        pairs, candidates = np.triu_indices(n_states, 1), []
        for reach in np.geomspace(1e-4, 4.0, 80) / max(abs(logits).max(), 0.5):
            odds = np.exp(reach * logits)
            odds /= odds.sum(axis=1, keepdims=True)
            # On the scale 2 sqrt(x), a count's standard deviation is about one.
            closest = (np.sqrt(odds) @ np.sqrt(odds).T)[pairs].max(initial=0.0)
            candidates.append((abs(8 * n_trials * (1 - closest) - separation**2), odds))
        return blank.with_parameters({"probabilities": min(candidates, key=lambda c: c[0])[1]})

    def encode(self, raw: Raw) -> Encoded:
        data = encode_counts(raw)
        values = data.values
        if not data.missing and (self.totals_vary or _all_add_up(values, self.n_trials)):
            return data
        gaps = np.einsum("td->t", values != values, dtype=np.int64) if data.missing else 0
        totals = np.einsum("td->t", np.fmax(values, 0.0) if data.missing else values)
        if self.totals_vary:
            if np.any(partial := (gaps > 0) & (gaps < self.n_features)):
                row = int(np.argmax(partial))
                rule = "where totals vary, a missing count leaves its row's total unknown"
                advice = "write NaN for the whole row, or give n_trials if every row has the same"
                raise BadValueError(row, int(np.isnan(values[row]).argmax()), np.nan, rule, advice)
        elif (bad := (totals > self.n_trials) | ((totals < self.n_trials) & (gaps == 0))).any():
            row = int(bad.argmax())
            rule = f"its row adds up to {totals[row]:.0f} but n_trials is {self.n_trials}"
            advice = "correct the row, or set totals_vary=True"
            column = int(np.nanargmax(values[row]))
            raise BadValueError(row, column, values[row, column], rule, advice)
        return data

    def features(self, columns: Floats, data: Encoded) -> _Counts:  # type: ignore[override]
        size, width = columns.shape
        rows, trials = aligned(size + 2, width), aligned(2, width)
        partial = _count(columns, 0.0 if self.totals_vary else float(self.n_trials), rows, trials)
        plain = not partial and largest(trials[0]) < _LARGE
        if plain:
            minus_log_factorials(trials[:1], rows[size])
            minus_log_factorials(rows[:size], rows[-1])
            rows[-1] -= rows[size]
            rows[size] = 1.0
        return _Counts(Terms(rows, False), columns, trials, plain)

    def natural(self) -> tuple[list[Floats], Floats]:
        return [log_or_never(self.probabilities)], np.zeros(self.probabilities.shape)

    def log_density(self, features: _Counts, out: Floats) -> None:  # type: ignore[override]
        if features.plain:
            super().log_density(features.terms, out)
        else:
            _deviance_form(features.columns, features.trials, self.probabilities, out)

    def bound_density(self, columns: Floats, data: Encoded, out: Floats) -> Callable[[], object]:
        counts, trials = aligned(*columns.shape), aligned(2, LANES)

        def fill() -> None:
            _count(columns, 0.0, counts, trials)
            _deviance_form(columns, trials, self.probabilities, out)

        return fill

    def row_check(self) -> Callable[[tuple[Any, ...]], bool]:
        fewest, most = (0, MAX_TRIALS) if self.totals_vary else (self.n_trials, self.n_trials)

        def is_valid(row: tuple[Any, ...]) -> bool:
            if not (fewest <= (total := sum(row)) <= most and min(row) >= 0):
                return False
            return type(total) is int or total == sum(map(math.floor, row))

        return is_valid

    def statistics(self, features: _Counts, gamma: Floats) -> Floats:  # type: ignore[override]
        """The expected counts (K, D). A row's missing columns share its unseen trials."""
        counts = weighted_sums(gamma, features.terms.rows[: self.n_features])
        if not features.plain and largest(unseen := features.trials[1]) > 0:
            absent = np.isnan(features.columns).astype(np.float64)
            lumped = np.einsum("kd,dc->kc", self.probabilities, absent)
            shares = gamma * unseen / np.maximum(lumped, 1e-280)
            counts += self.probabilities * weighted_sums(shares, absent)
        return counts

    def maximize(self, statistics: Floats, context: Context) -> Self:
        updated = context.probabilities("probabilities", statistics, self.probabilities)
        return self.evolve(probabilities=updated)

    def gradient(self, statistics: Floats, context: Context) -> dict[str, Floats]:
        gradient = context.probability_gradient("probabilities", statistics, self.probabilities)
        return {"probabilities": gradient}

    def unused(self, values: Array) -> dict[str, Array]:
        # The trials that a partly missing row does not show may have fallen in its gaps.
        gaps = np.isnan(values)
        short = (np.nansum(values, axis=1) < self.n_trials) & ~gaps.all(axis=1)
        return {"probabilities": ~((values > 0).any(axis=0) | gaps[short].any(axis=0))}

    def log_prior(self, context: Context) -> float:
        return context.log_dirichlet("probabilities", self.probabilities)

    def sample(self, states: Ints, rng: np.random.Generator) -> Array:
        return rng.multinomial(self.n_trials, self.probabilities.take(states, axis=0))

    def marginal(self, column: int) -> Any:
        from emlab.family import marginals

        return marginals.Binomial(self.n_trials, self.probabilities[:, column])

    def mean(self) -> Floats:
        return self.n_trials * self.probabilities

    def variance(self) -> Floats:
        return self.mean() * (1 - self.probabilities)

    def given(self, values: Array) -> list[tuple[Ints, Self]]:
        if not self.totals_vary or not len(values):
            return super().given(values)
        totals = np.nan_to_num(values.sum(axis=1), nan=self.n_trials)
        order = totals.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(totals[order])) + 1)
        return [(rows, self.evolve(n_trials=int(totals[rows[0]]))) for rows in groups]

    def coordinates(self, values: Array) -> Floats:
        if self.totals_vary:
            totals = values.sum(axis=1, keepdims=True)
            values = values * (self.n_trials / np.where(totals > 0, totals, np.nan))
        return 2 * np.sqrt(values + 0.375)


@kernel
def _all_add_up(values: Array, n_trials: int) -> bool:
    """Whether each row of (N, D) has this total."""
    all_do = True
    for t in range(len(values)):
        row_total = values[t, 0]
        for d in range(1, values.shape[1]):
            row_total += values[t, d]
        all_do &= row_total == n_trials
    return all_do


@kernel
def _count(x: Floats, n_trials: float, counts: Floats, trials: Floats) -> bool:
    """Fill `counts` and `trials`, in which a missing row has none. Is any row partly missing?"""
    partial = False
    for c in range(0, x.shape[1], LANES):
        seen = observed = splat(0.0)
        for d in range(len(x)):
            count = load(x, d, c)
            observed += where(count == count, 1.0, 0.0)
            count = where(count == count, count, 0.0)
            seen += count
            store(counts, d, c, count)
        every = where(observed * n_trials > 0.0, n_trials, seen)
        store(trials, 0, c, every)
        store(trials, 1, c, every - seen)
        partial |= anywhere(every > seen)
    return partial


@kernel
def _deviance_form(x: Floats, trials: Floats, probabilities: Floats, out: Floats) -> None:
    """The density as Poisson counts given their total, with the missing columns taken as one."""
    for c in range(0, x.shape[1], LANES):
        every, unseen = load(trials, 0, c), load(trials, 1, c)
        base = factorial_rest(every) - factorial_rest(unseen)
        for d in range(len(x)):
            base -= factorial_rest(load(x, d, c))
        for k in range(len(out)):
            value, lumped = base, splat(0.0)
            for d in range(len(x)):
                count, mean = load(x, d, c), every * probabilities[k, d]
                value -= where(count == count, deviance(count, mean, count - mean), 0.0)
                lumped += where(count == count, 0.0, mean)
            store(out, k, c, value - deviance(unseen, lumped, unseen - lumped))
