"""Everything computed from a study, once, for the page, the Markdown and the terminal alike."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from emlab.report.study import contrasts
from emlab.report.study.arrays import Arrays, read_arrays
from emlab.report.study.contrasts import MEASURES, REACHED, Contrast, Measure
from emlab.report.study.data import Study
from emlab.report.study.order import Choices, find_choices
from emlab.report.study.performance import Performance, summarise
from emlab.report.study.ratios import Ratio, Timing, read_timings, speed_ratios
from emlab.report.study.sweeps import Slope, Sweep, error_slopes, find_option_sweeps, find_sweeps


@dataclass(frozen=True)
class Contest:
    """The fits of one mode and method. Each answers its own question, so none are pooled."""

    mode: str
    variational: bool
    title: str  # such as "matched mode", or "default mode, variational"
    fits: pd.DataFrame
    backends: list[str]
    baseline: str
    own_measures: list[Measure]

    @property
    def name(self) -> str:
        """For the files of its tables."""
        return f"{self.mode}-variational" if self.variational else self.mode

    @cached_property
    def cells(self) -> set[str]:
        return set(self.fits.cell)

    @property
    def measures(self) -> list[Measure]:
        return [*MEASURES, *self.own_measures]

    @cached_property
    def overall(self) -> dict[Measure, list[Contrast]]:
        return {m: contrasts.all_pairs(self.fits, self.backends, m) for m in self.measures}

    @cached_property
    def per_cell(self) -> dict[Measure, dict[tuple[str, str], Contrast]]:
        return {m: contrasts.per_cell(self.fits, self.baseline, m) for m in self.measures}

    @cached_property
    def settled(self) -> pd.DataFrame:
        """The finished fits at the grid points where no fit of their backend was capped."""
        return self.fits[self.fits.ok & ~self.fits.withheld]

    def leader(self, measure: Measure) -> str | None:
        """The backend that clearly beats every other one that finished a fit, if there is one."""
        wins = Counter(c.winner for c in self.overall[measure] if c.winner)
        n_others = self.fits.backend[self.fits.ok | (measure is REACHED)].nunique() - 1
        return next((backend for backend, n in wins.items() if n == n_others), None)

    @cached_property
    def _by_pair(self) -> dict[tuple[Measure, frozenset[str]], Contrast]:
        everything = (c for contrasts in self.overall.values() for c in contrasts)
        return {(c.measure, frozenset((c.backend, c.other))): c for c in everything}

    def between(self, measure: Measure, backend: str, other: str) -> Contrast | None:
        found = self._by_pair.get((measure, frozenset((backend, other))))
        return found.seen_from(backend) if found else None


def contest_of(study: Study, fits: pd.DataFrame) -> Contest:
    mode, variational = fits["mode"].iloc[0], bool(fits.variational.iloc[0])
    title = f"{mode} mode"
    if study.fits.variational.any():
        title += ", variational" if variational else ", EM"
    own = [
        m for m in map(contrasts.own_measure, study.metric_names) if fits[m.column].notna().any()
    ]
    return Contest(mode, variational, title, fits, study.backends(fits), study.baseline(fits), own)


@dataclass(frozen=True)
class Analysis:
    study: Study

    @cached_property
    def contests(self) -> list[Contest]:
        """Matched mode before default mode, and in each EM before variational Bayes."""
        fits = self.study.fits
        groups = fits.groupby([fits["mode"] == "default", fits.variational])
        return [contest_of(self.study, rows) for _, rows in groups]

    @cached_property
    def performances(self) -> list[Performance]:
        return summarise(self.study) if self.contests else []

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return find_sweeps(self.performances)

    @cached_property
    def option_sweeps(self) -> list[Sweep]:
        return find_option_sweeps(self.study, self.performances)

    @cached_property
    def slopes(self) -> list[Slope]:
        return error_slopes(self.study, self.sweeps)

    @cached_property
    def choices(self) -> list[Choices]:
        return find_choices(self.study)

    @cached_property
    def arrays(self) -> Arrays:
        return read_arrays(self.study)

    @cached_property
    def timings(self) -> list[Timing]:
        return read_timings(self.study)

    @cached_property
    def ratios(self) -> list[Ratio]:
        return speed_ratios(self.timings)
