"""Grid points that differ along one numeric axis only, and so make a curve."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from emlab.report.study.data import Study, cell_without, grid_point
from emlab.report.study.performance import Performance
from emlab.study import statistics
from emlab.study.statistics import Estimate

SIZE = "data size"  # The space keeps it apart from any option that a user names.
# Below this many replicates, the Monte Carlo error of a slope or of a coverage is itself too
# uncertain to judge by.
MIN_REPLICATES = 10
_SLOPE_MARGIN = 0.25  # a slope is consistent with −1/2 only if −1/4 and −3/4 are ruled out
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_VARIANT = re.compile(r"(.+?) \((\w+=.*)\)( \[.*\])?")  # its name, its options, and perhaps its run

_Found = dict[tuple[str, str, str], dict[str, list[tuple[float, Performance]]]]


@dataclass(frozen=True)
class Sweep:
    title: str  # the cells' name, without the axis
    axis: str  # SIZE, or a key of the config such as "separation"
    curves: Mapping[str, list[tuple[float, Performance]]]  # by backend, along the axis

    @property
    def cells(self) -> set[str]:
        return {p.cell for curve in self.curves.values() for _, p in curve}


def find_sweeps(performances: list[Performance]) -> list[Sweep]:
    """Data size is the length of the sequences or, where that is fixed, their number."""
    found: _Found = {}
    for performance in performances:
        point = grid_point(performance.scenario, performance.cell)
        size_key = "length" if "length" in point else "sequences"
        for key, value in point.items():
            if _NUMBER.fullmatch(value):
                axis, x = (SIZE, performance.n_observations) if key == size_key else (key, value)
                title = cell_without(performance.scenario, performance.cell, key)
                curves = found.setdefault((title, axis, performance.mode), {})
                curves.setdefault(performance.backend, []).append((float(x), performance))
    return _with_a_curve(found)


def find_option_sweeps(study: Study, performances: list[Performance]) -> list[Sweep]:
    """Along a backend's options. Each variant is a backend, named as in "sem (draws=5, burn=2)".

    A curve joins the variants that differ in one option, and has their name without it.
    """
    found: _Found = {}
    axes = {name.removeprefix("backend_") for name in study.axis_names} | set(study.axis_names)
    for performance in performances:
        if not (variant := _VARIANT.fullmatch(performance.backend)):
            continue
        name, options, run = variant.groups("")
        point = grid_point("", f", {options}")
        for key, value in point.items():
            if key in axes and _NUMBER.fullmatch(value):
                others = ", ".join(f"{k}={v}" for k, v in point.items() if k != key)
                label = name + (others and f" ({others})") + run
                curves = found.setdefault((performance.cell, key, performance.mode), {})
                curves.setdefault(label, []).append((float(value), performance))
    return _with_a_curve(found)


def _with_a_curve(found: _Found) -> list[Sweep]:
    return [
        Sweep(title, axis, {b: sorted(points, key=lambda p: p[0]) for b, points in curves.items()})
        for (title, axis, _mode), curves in found.items()
        if any(len(points) > 1 for points in curves.values())
    ]


@dataclass(frozen=True)
class Slope:
    """Of log RMSE on log data size."""

    sweep: Sweep
    backend: str
    estimate: Estimate
    replicates: int  # at the data size with the fewest
    level: float  # of the test for a departure, corrected for the number of slopes

    @property
    def departs(self) -> bool:
        """From −1/2, beyond noise."""
        return self.replicates >= MIN_REPLICATES and self.estimate.differs_from(-0.5, self.level)

    @property
    def consistent(self) -> bool:
        """With −1/2. Failing to find a departure is not enough: a vague estimate fits anything."""
        lower, upper = self.estimate.interval()
        precise = lower > -0.5 - _SLOPE_MARGIN and upper < -0.5 + _SLOPE_MARGIN
        return self.replicates >= MIN_REPLICATES and precise and not self.departs


def error_slopes(study: Study, sweeps: list[Sweep]) -> list[Slope]:
    """Over the data sizes at which no fit of the backend was capped."""
    trials = study.trials
    errors = trials.parameter_error.where(trials.ok & ~trials.withheld).to_numpy()
    replicates = trials.replicate.to_numpy()
    found = []
    for sweep in (s for s in sweeps if s.axis == SIZE):
        for backend, points in sweep.curves.items():
            index = np.concatenate([p.index for _, p in points])
            sizes = np.concatenate([np.full(p.attempted, x) for x, p in points])
            known = np.isfinite(errors[index])
            index = index[known]
            slope = statistics.error_slope(sizes[known], errors[index], replicates[index])
            if slope.draws:
                fewest = np.unique(sizes[known], return_counts=True)[1].min()
                found.append((sweep, backend, slope, int(fewest)))
    return [Slope(*fields, level=statistics.LEVEL / len(found)) for fields in found]
