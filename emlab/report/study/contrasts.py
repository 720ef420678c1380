"""Paired comparisons of backends on the same data, and the rule for calling one better."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from emlab.report.page.text import count, listing, number, plus_minus, times
from emlab.report.study.data import METRIC, objective_of
from emlab.study import statistics
from emlab.study.statistics import Estimate


@dataclass(frozen=True)
class Measure:
    column: str
    heading: str
    scale: str  # "rate", "difference" or "ratio"
    better: int  # +1 if more is better, −1 if less is, 0 if that is unknown
    negligible: float  # libraries can differ by rounding, consistently, and it means nothing

    def heading_for(self, fits: pd.DataFrame) -> str:
        if self is LIKELIHOOD:
            return f"{objective_of(fits, 'Log-likelihood')}, nats"
        return self.heading


REACHED = Measure("reached", "Reached the best, points", "rate", +1, 0.0)
LIKELIHOOD = Measure("sound_objective", "Log-likelihood, nats", "difference", +1, 0.01)
HELDOUT = Measure("heldout", "Held-out, nats per observation", "difference", +1, 1e-4)
ERROR = Measure("parameter_error", "Parameter error, ratio", "ratio", -1, math.log(1.01))
TIME = Measure("seconds", "Time per fit, ratio", "ratio", -1, math.log(1.05))
MEASURES = (REACHED, LIKELIHOOD, HELDOUT, ERROR, TIME)

_ROUNDING = 1e-6  # of a user's measure, whose units are unknown: as a share of its size
_LAST_DIGITS = 1e-12  # A smaller share is float64's rounding, and is shown as no difference at all.


def own_measure(name: str) -> Measure:
    return Measure(METRIC + name, name, "difference", 0, 0.0)


@dataclass(frozen=True)
class Contrast:
    """`backend` minus `other`, or the logarithm of their ratio."""

    measure: Measure
    backend: str
    other: str
    estimate: Estimate
    pairs: int
    clear: bool  # the difference is beyond noise, and not negligible
    too_few: bool  # it is not negligible, but no result on so few pairs could pass the test

    @property
    def winner(self) -> str | None:
        """None unless the difference is clear, and it is known which way is better."""
        if not (self.clear and self.measure.better):
            return None
        return self.backend if self.estimate.value * self.measure.better > 0 else self.other

    @property
    def verdict(self) -> str:
        """On `backend`."""
        if not self.clear:
            return "too few to tell" if self.too_few else "no clear difference"
        if not self.measure.better:
            return "higher" if self.estimate.value > 0 else "lower"
        return "better" if self.winner == self.backend else "worse"

    @property
    def loser(self) -> str | None:
        return self.winner and (self.other if self.winner == self.backend else self.backend)

    def seen_from(self, backend: str) -> "Contrast":
        if backend == self.backend:
            return self
        flipped = Estimate(-self.estimate.value, self.estimate.error, self.estimate.draws)
        return replace(self, backend=backend, other=self.backend, estimate=flipped)

    def __str__(self) -> str:
        value, error, draws = self.estimate.value, self.estimate.error, self.estimate.draws
        if self.measure.scale == "ratio":
            ratio = math.exp(value)
            shown = ratio * error >= 0.0005
            return times(ratio) + (f" ± {number(ratio * error, 2)}" if shown else "")
        unit = 100 if self.measure.scale == "rate" else 1
        text = plus_minus(Estimate(unit * value, unit * error, draws))
        return f"+{text}" if value > 0 else text


def all_pairs(fits: pd.DataFrame, backends: Sequence[str], measure: Measure) -> list[Contrast]:
    """Each later backend against each earlier one, over all the grid points that they share."""
    if not _has_pairs(fits, measure):
        return []
    table = _side_by_side(fits, measure)
    present = [backend for backend in backends if backend in table.values]
    family = [(b, a, table.pairs(b, a)[0]) for a, b in combinations(present, 2)]
    return list(_contrasts(measure, [member for member in family if len(member[2])]))


def per_cell(
    fits: pd.DataFrame, baseline: str, measure: Measure
) -> dict[tuple[str, str], Contrast]:
    """Each backend against the baseline at each grid point, by (cell, backend)."""
    if not _has_pairs(fits, measure):
        return {}
    table = _side_by_side(fits, measure)
    if baseline not in table.values:
        return {}
    found = {}
    for backend in (backend for backend in table.values if backend != baseline):
        pairs, cells = table.pairs(backend, baseline)
        for cell, rows in pd.Series(cells).groupby(cells).indices.items():
            found[cell, backend] = backend, baseline, pairs[rows]
    return dict(zip(found, _contrasts(measure, list(found.values())), strict=True))


def _is_withheld(fits: pd.DataFrame, measure: Measure) -> pd.Series:
    """The fits whose value of this measure would show the cap more than the backend."""
    if measure is TIME:
        return pd.Series(False, fits.index)
    if measure is REACHED:  # To miss the best at a library's own cap is that library's result.
        return fits.withheld & (fits["mode"] == "matched")
    return fits.withheld


def left_out(fits: pd.DataFrame, measure: Measure) -> str:
    """A sentence to follow a comparison that lacks some grid points, which may be the hard ones."""
    withheld = fits[_is_withheld(fits, measure) & fits[measure.column].notna()]
    if withheld.empty:
        return ""
    return (
        f" It leaves out {listing(withheld.backend.unique())} at "
        f"{count(withheld.cell.nunique(), 'grid point')} with capped fits."
    )


def _has_pairs(fits: pd.DataFrame, measure: Measure) -> bool:
    return fits.backend[fits[measure.column].notna()].nunique() > 1


@dataclass(frozen=True)
class _SideBySide:
    """One measure of several backends. Every array has an entry for each grid point's replicate."""

    values: dict[str, np.ndarray]  # by backend; NaN where it has none
    cells: np.ndarray
    replicates: np.ndarray
    data_sets: np.ndarray  # numbered by scenario and replicate

    def pairs(self, backend: str, other: str) -> tuple[np.ndarray, np.ndarray]:
        """A row per pair, holding its difference, size, replicate and data set; and its cell."""
        difference = self.values[backend] - self.values[other]
        columns = [difference, abs(self.values[other]), self.replicates, self.data_sets]
        is_pair = ~np.isnan(difference)
        return np.column_stack(columns)[is_pair], self.cells[is_pair]


def _side_by_side(fits: pd.DataFrame, measure: Measure) -> _SideBySide:
    """With only the values that may be compared.

    Times pair up on the same machine only. In matched mode the cap is the study's doing, so a
    capped fit's time pairs up only with another capped one, which made as many updates.
    """
    values = fits[measure.column].astype(float)
    if measure.scale != "rate":
        values = values.where(fits.ok)
    if measure.scale == "ratio":
        values = np.log(values.where(values > 0))
    matched = fits["mode"] == "matched"
    rows = fits[["scenario", "cell", "replicate", "backend"]].assign(machine="", updates=0.0)
    if measure is TIME:
        updates = fits.n_iter.where(matched & fits.cut_short, 0.0)
        rows = rows.assign(machine=fits.machine.fillna(""), updates=updates)
    values = values.mask(_is_withheld(fits, measure))
    index = ["scenario", "cell", "replicate", "machine", "updates"]
    rows = rows.assign(value=values)[np.isfinite(values)]
    wide = rows.pivot(index=index, columns="backend", values="value")
    places = wide.index.to_frame(index=False)
    return _SideBySide(
        {backend: wide[backend].to_numpy() for backend in wide},
        places.cell.to_numpy(),
        places.replicate.to_numpy(),
        places.groupby(["scenario", "replicate"]).ngroup().to_numpy(),
    )


def _contrasts(measure: Measure, family: list[tuple[str, str, np.ndarray]]) -> Iterator[Contrast]:
    """Bonferroni's correction keeps the chance of any false winner in the family at 5%."""
    for backend, other, pairs in family:
        level = statistics.LEVEL / len(family)
        values, sizes, replicates, data_sets = pairs.T
        values = np.where(abs(values) < _LAST_DIGITS * sizes, 0.0, values)
        estimate = statistics.mean(values, replicates)
        if measure.scale == "rate":
            # Student's test would call three wins out of three certain, as they do not vary.
            clear = statistics.sign_test(values, data_sets) < level
            clean_sweep = np.ones(len(values))
            enough = statistics.sign_test(clean_sweep, data_sets) < level
        else:
            clear = estimate.differs_from(0, level)
            enough = estimate.draws > 1
        negligible = measure.negligible if measure.better else _ROUNDING * sizes.mean()
        matters = bool(abs(estimate.value) > negligible)
        too_few = matters and not enough
        yield Contrast(measure, backend, other, estimate, len(values), clear and matters, too_few)
