"""Findings about the estimator itself: what its error depends on, and whether intervals cover."""

from collections.abc import Iterator

from emlab.report.analysis import Analysis, Contest
from emlab.report.document import Finding
from emlab.report.sweeps import SIZE
from emlab.report.text import count, listing, number, percent_plus_minus, plus_minus, times
from emlab.study import statistics

_MAX_AXES = 3


def yardstick(contest: Contest, backends: list[str]) -> Finding | None:
    """Only backends that ran the baseline's scenarios, or the figures would not be comparable."""
    cells = contest.fits.groupby("backend").cell.agg(frozenset)
    alike = [backend for backend in backends if cells[backend] == cells[contest.baseline]]
    fits = contest.fits[contest.fits.backend.isin(alike)]
    rows = fits[fits.ok & (fits.parameter_error > 0) & (fits.supervised_error > 0)]
    if rows.empty:
        return None
    ratios = (rows.parameter_error / rows.supervised_error).groupby(rows.backend, sort=False)
    means = ratios.agg(statistics.geometric_mean)
    span = " to ".join(dict.fromkeys(map(times, (means.min(), means.max()))))
    figures = [f"{b} {times(means[b])} ({count(n, 'fit')})" for b, n in ratios.size().items()]
    return Finding(
        f"Errors are {span} those of an estimate that is told the true states.",
        f"Geometric mean relative to that supervised estimate: {listing(figures)}.",
    )


def slopes(analysis: Analysis, mode: str) -> Finding | None:
    curves = [s for s in analysis.slopes if s.sweep.mode == mode and s.estimate.error >= 0]
    if not curves:
        return None
    departing = [s for s in curves if s.departs]
    ordered = sorted(departing or curves, key=lambda s: s.estimate.value)
    low, high = ordered[0], ordered[-1]
    span = dict.fromkeys(plus_minus(s.estimate) for s in (low, high))
    evidence = "The slope of log RMSE on log size is " + "from " * (len(span) > 1)
    evidence += " to ".join(span)
    if not departing:
        claim = "Error against data size is consistent with the expected slope of −1/2."
        if all(s.vague for s in curves):
            claim = "There are too few replicates to tell how the error falls with data size."
        return Finding(claim, f"{evidence}, on {count(len(curves), 'curve')}.")
    names = dict.fromkeys(f"“{s.sweep.title}”" for s in departing)
    return Finding(
        f"Error departs from the expected slope of −1/2 on {len(departing)} of "
        f"{count(len(curves), 'curve')}.",
        f"{evidence} there, for {listing(dict.fromkeys(s.backend for s in departing))} "
        f"at {listing(names, 2)}.",
    )


def coverage(contest: Contest) -> Finding | None:
    rows = contest.fits[contest.fits.ok & (contest.fits.n_intervals > 0)]
    if rows.empty:
        return None
    pooled = {}
    for backend, group in rows.groupby("backend", sort=False):
        intervals = group.n_intervals.groupby(group.replicate).sum()
        held = (group.coverage * group.n_intervals).groupby(group.replicate).sum()
        pooled[backend] = statistics.weighted_mean(held / intervals, intervals), intervals.sum()
    level = statistics.LEVEL / len(pooled)
    off = [b for b, (e, _) in pooled.items() if e.error > 0 and e.differs_from(0.95, level)]
    claim = "Coverage of the 95% intervals is within Monte Carlo error of 95%."
    if off:
        claim = f"Coverage of the 95% intervals is off its mark for {listing(off)}."
    elif not all(estimate.error > 0 for estimate, _ in pooled.values()):
        claim = "There are too few replicates to judge the 95% intervals."
    figures = [f"{b} {percent_plus_minus(e)} of {int(n):,}" for b, (e, n) in pooled.items()]
    return Finding(claim, f"Intervals that hold the truth: {listing(figures)}.", warning=bool(off))


def efficiency(analysis: Analysis, contest: Contest) -> Finding | None:
    ours = (
        p for p in analysis.performances if (p.mode, p.backend) == (contest.mode, contest.baseline)
    )
    bounded = sorted(
        (p for p in ours if p.cramer_rao > 0), key=lambda p: p.rmse.value / p.cramer_rao
    )
    if not bounded:
        return None
    span = dict.fromkeys(times(p.rmse.value / p.cramer_rao) for p in (bounded[0], bounded[-1]))
    worst = bounded[-1]
    return Finding(
        f"Error is {' to '.join(span)} the Cramér–Rao bound.",
        f"That is for {contest.baseline} at {count(len(bounded), 'grid point')}. The highest is at "
        f"“{worst.cell}”: {plus_minus(worst.rmse)} against {number(worst.cramer_rao)}.",
    )


def effects(analysis: Analysis, contest: Contest) -> Iterator[Finding]:
    """For each axis other than data size, the baseline's curve whose ends differ the most."""
    ends: dict[str, list] = {}
    for sweep in (s for s in analysis.sweeps if s.mode == contest.mode and s.axis != SIZE):
        curve = [(x, p) for x, p in sweep.curves.get(contest.baseline, []) if p.rmse.value > 0]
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
