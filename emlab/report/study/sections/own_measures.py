"""The config's `metrics` and the backends' extra values: the section, and its findings.

Nothing says whether more or less of such a measure is better, so neither does the report.
"""

import math
from collections.abc import Iterator
from functools import partial

from emlab.escaping import one_line
from emlab.report.page.document import Cell, Element, Finding, Paragraph, Section
from emlab.report.page.text import MISSING, count, from_to, listing, plus_minus, shorten, slug
from emlab.report.study.analysis import Analysis, Contest
from emlab.report.study.charts import Point, Scale, with_error
from emlab.report.study.comparison import Quantity, compare
from emlab.report.study.contrasts import Measure, left_out
from emlab.report.study.data import file_caveat
from emlab.report.study.performance import Performance
from emlab.report.study.tables import scenario_table

_MAX_FINDINGS = 5
_MAX_LABEL = 30  # characters that an axis has room for


def own_measures(analysis: Analysis) -> Section:
    rows = [p for p in analysis.performances if p.metrics]
    names = [n for n in analysis.study.metric_names if any(n in p.metrics for p in rows)]
    if not names:
        return Section("Own measures", [])
    elements: list[Element] = [
        Paragraph(
            "These come from the study's own metrics, or from what a backend returned. The referee "
            "has not checked them, and does not know whether more or less is better."
        )
    ]
    for name in names:
        caption = "The mean over the finished fits, ± one Monte Carlo standard error."
        scale = Scale(shorten(one_line(name), _MAX_LABEL))
        quantity = Quantity(slug(f"measure {name}"), name, caption, scale, partial(_point, name))
        elements += compare(analysis, quantity)
    table = scenario_table(
        analysis.study,
        "Own measures",
        rows,
        # The space keeps a measure called "Backend" from replacing that column.
        {f"{name} ": partial(_mean, name) for name in names},
        "Means over the finished fits, ± one Monte Carlo standard error. Where some fits gave no "
        "value, the number that did is shown.",
    )
    return Section("Own measures", [*elements, table])


def _point(name: str, p: Performance) -> Point:
    return with_error(p.metrics[name]) if name in p.metrics else Point(math.nan)


def _mean(name: str, p: Performance) -> Cell | str:
    if name not in p.metrics:
        return MISSING
    mean = p.metrics[name]
    note = f"{mean.draws} of {p.attempted}" if mean.draws < p.attempted else ""
    return Cell(plus_minus(mean), note)


def own_findings(analysis: Analysis, contest: Contest) -> Iterator[Finding]:
    """For each of the first few measures, how the backends differ, or else how large it is."""
    for measure in contest.own_measures[:_MAX_FINDINGS]:
        if finding := _differences(contest, measure) or _level(analysis, contest, measure.heading):
            yield finding


def _differences(contest: Contest, measure: Measure) -> Finding | None:
    contrasts = contest.overall[measure]
    if not contrasts:
        return None
    name = measure.heading
    below: dict[str, list[str]] = {}
    for c in (c for c in contrasts if c.clear):
        higher, lower = (c.backend, c.other) if c.estimate.value > 0 else (c.other, c.backend)
        below.setdefault(higher, []).append(lower)
    claim = f"No clear difference in {name}."
    if below:
        parts = (f"for {backend} than for {listing(others)}" for backend, others in below.items())
        claim = f"{name} is higher {'; '.join(parts)}."
    elif all(c.too_few for c in contrasts):
        claim = f"Too few replicates to tell a difference in {name}."
    # Only some backends may give this measure, and the baseline need not be among them.
    compared = {backend for c in contrasts for backend in (c.backend, c.other)}
    anchor = next(b for b in [contest.baseline, *contest.backends] if b in compared)
    others = filter(None, (contest.between(measure, b, anchor) for b in contest.backends))
    figures = (f"{c.backend} {c} ({count(c.pairs, 'pair')})" for c in others)
    caveats = left_out(contest.fits, measure) + file_caveat(contest.fits)
    return Finding(claim, f"Difference from {anchor}: {listing(figures)}.{caveats}")


def _level(analysis: Analysis, contest: Contest, name: str) -> Finding | None:
    given = [p for p in analysis.performances if p.cell in contest.cells and name in p.metrics]
    rows = [p for p in given if not p.capped and not math.isnan(p.metrics[name].value)]
    if not rows:
        return None
    rows.sort(key=lambda p: p.metrics[name].value)
    ends = [rows[0], rows[-1]] if len(rows) > 1 else rows
    span = from_to(plus_minus(rows[0].metrics[name]), plus_minus(rows[-1].metrics[name]))
    places = ", and ".join(f"{p.backend} at “{p.cell}”" for p in ends)
    evidence = f"That is {places}."
    if any(p.capped for p in given):
        evidence += " Grid points with capped fits are not counted."
    return Finding(f"The mean of {name} is {span}.", evidence)
