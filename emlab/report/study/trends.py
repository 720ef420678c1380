"""Findings about the estimator itself: what its error depends on, and whether intervals cover.

None of them rests on a grid point at which a fit of the backend was capped.
"""

from collections.abc import Iterator

import pandas as pd

from emlab.report.page.document import Finding
from emlab.report.page.text import (
    count,
    from_to,
    listing,
    number,
    percent_plus_minus,
    plus_minus,
    span,
    times,
)
from emlab.report.study.analysis import Analysis, Contest
from emlab.report.study.sweeps import MIN_REPLICATES, SIZE
from emlab.study import statistics

_MAX_AXES = 3


def _like_for_like(rows: pd.DataFrame, contest: Contest) -> pd.DataFrame:
    """The rows of the backends that cover the same data sets as the one that covers most.

    Figures pooled over different data sets would differ by the data and not by the backends.
    """
    data_set = rows.groupby(["cell", "replicate"]).ngroup()
    covered = {backend: set(data_set[rows.backend == backend]) for backend in contest.backends}
    widest = max([contest.baseline, *contest.backends], key=lambda backend: len(covered[backend]))
    return rows[rows.backend.isin([b for b in covered if covered[b] == covered[widest]])]


def yardstick(contest: Contest, backends: list[str]) -> Finding | None:
    fits = contest.settled[contest.settled.backend.isin(backends)]
    rows = _like_for_like(fits[(fits.parameter_error > 0) & (fits.supervised_error > 0)], contest)
    if rows.empty:
        return None
    ratio = rows.parameter_error / rows.supervised_error
    ratios = ratio.groupby(rows.backend, sort=False)
    means = ratios.agg(statistics.geometric_mean)
    figures = [f"{b} {times(means[b])} ({count(n, 'fit')})" for b, n in ratios.size().items()]
    evidence = f"Geometric mean relative to that supervised estimate: {listing(figures)}."
    if rows.cell.nunique() > 1:
        each = ratio.groupby([rows.cell, rows.backend]).agg(statistics.geometric_mean)
        evidence += f" Single grid points range from {times(each.min())} to {times(each.max())}."
    return Finding(
        f"Errors are {span(means, times)} those of an estimate that is told the true states.",
        evidence,
    )


def slopes(analysis: Analysis, contest: Contest) -> Finding | None:
    curves = [
        s for s in analysis.slopes if s.sweep.cells <= contest.cells and s.estimate.error >= 0
    ]
    if not curves:
        return None
    departing = [s for s in curves if s.departs]
    consistent = [s for s in curves if s.consistent]
    ordered = sorted(departing or curves, key=lambda s: s.estimate.value)
    low, high = ordered[0], ordered[-1]
    slope = from_to(plus_minus(low.estimate), plus_minus(high.estimate))
    evidence = f"The slope of log RMSE on log size is {slope}"
    if not departing:
        evidence += f", on {count(len(curves), 'curve')}."
        if len(consistent) == len(curves):
            claim = "Error against data size is consistent with the expected slope of −1/2."
            return Finding(claim, evidence)
        evidence += (
            f" A verdict needs {MIN_REPLICATES} replicates and a 95% interval between −3/4 and "
            f"−1/4, which {len(consistent) or 'none'} of them can show."
        )
        claim = "There are too few replicates to tell how the error falls with data size."
        return Finding(claim, evidence)
    names = dict.fromkeys(f"“{s.sweep.title}”" for s in departing)
    return Finding(
        f"Error departs from the expected slope of −1/2 on {len(departing)} of "
        f"{count(len(curves), 'curve')}.",
        f"{evidence} there, for {listing(dict.fromkeys(s.backend for s in departing))} "
        f"at {listing(names, 2)}.",
    )


def coverage(contest: Contest) -> Finding | None:
    """Judged at each grid point as well as overall, since too high and too low would cancel."""
    rows = contest.settled[contest.settled.n_intervals > 0]
    if rows.empty:
        return None
    alike = _like_for_like(rows, contest)
    pooled = {backend: _held(own) for backend, own in alike.groupby("backend", sort=False)}
    single = {name: _held(own) for name, own in rows.groupby(["backend", "cell"], sort=False)}
    tests = [*pooled.items(), *((backend, share) for (backend, _), share in single.items())]
    level = statistics.LEVEL / (len(tests) if rows.cell.nunique() > 1 else len(pooled))
    judged = [(b, e) for b, e in tests if e.draws >= MIN_REPLICATES and e.error > 0]
    off = list(dict.fromkeys(b for b, estimate in judged if estimate.differs_from(0.95, level)))
    claim = "Coverage of the 95% intervals is within Monte Carlo error of 95%."
    if off:
        claim = f"Coverage of the 95% intervals is off its mark for {listing(off)}."
    elif not all(e.draws >= MIN_REPLICATES and e.error > 0 for e in pooled.values()):
        claim = "There are too few replicates to judge the 95% intervals."
    totals = alike.groupby("backend").n_intervals.sum()
    figures = [f"{b} {percent_plus_minus(e)} of {int(totals[b]):,}" for b, e in pooled.items()]
    evidence = f"Intervals that hold the truth: {listing(figures)}."
    if rows.cell.nunique() > 1:
        (backend, cell), lowest = min(single.items(), key=lambda item: item[1].value)
        evidence += f" The lowest is {percent_plus_minus(lowest)}, by {backend} at “{cell}”."
    return Finding(claim, evidence, warning=bool(off))


def _held(rows: pd.DataFrame) -> statistics.Estimate:
    """The share of these fits' intervals that hold the truth, with a replicate as one draw."""
    intervals = rows.n_intervals.groupby(rows.replicate).sum()
    held = (rows.coverage * rows.n_intervals).groupby(rows.replicate).sum()
    return statistics.weighted_mean(held / intervals, intervals)


def efficiency(analysis: Analysis, contest: Contest) -> Finding | None:
    ours = (
        p
        for p in analysis.performances
        if p.cell in contest.cells and p.backend == contest.baseline
    )
    bounded = sorted(
        (p for p in ours if p.cramer_rao > 0 and not p.capped),
        key=lambda p: p.rmse.value / p.cramer_rao,
    )
    if not bounded:
        return None
    ratios = [p.rmse.value / p.cramer_rao for p in bounded]
    worst = bounded[-1]
    evidence = (
        f"That is for {contest.baseline} at {count(len(bounded), 'grid point')}. The highest is at "
        f"“{worst.cell}”: {plus_minus(worst.rmse)} against {number(worst.cramer_rao)}."
    )
    if ratios[0] < 1:
        evidence += " A ratio under 1× is Monte Carlo error or bias."
    return Finding(f"Error is {span(ratios, times)} the Cramér–Rao bound.", evidence)


def effects(analysis: Analysis, contest: Contest) -> Iterator[Finding]:
    """For each axis other than data size, the baseline's curve whose ends differ the most."""
    ends: dict[str, list] = {}
    for sweep in (s for s in analysis.sweeps if s.cells <= contest.cells and s.axis != SIZE):
        points = sweep.curves.get(contest.baseline, [])
        curve = [(x, p) for x, p in points if p.rmse.value > 0 and not p.capped]
        if len(curve) > 1:
            low, high = sorted((curve[0][1].rmse.value, curve[-1][1].rmse.value))
            ends.setdefault(sweep.axis, []).append((high / low, sweep.title, curve[0], curve[-1]))
    for axis, curves in list(ends.items())[:_MAX_AXES]:
        _, title, (x0, first), (x1, last) = max(curves, key=lambda curve: curve[0])
        evidence = (
            f"That is the RMSE of {contest.baseline} at “{title}”: {plus_minus(first.rmse)}, then "
            f"{plus_minus(last.rmse)}."
        )
        if len(curves) > 1:
            evidence += f" It is the largest change of {len(curves)} curves."
        yield Finding(
            f"Error is {number(first.rmse.value)} at {axis}={x0:g}, and "
            f"{number(last.rmse.value)} at {axis}={x1:g}.",
            evidence,
        )
