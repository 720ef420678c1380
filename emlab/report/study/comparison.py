"""One measure for every backend and grid point, in whichever charts suit the study's grid."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from emlab.palette import Look
from emlab.report.page.document import Picture
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.text import slug
from emlab.report.study.analysis import Analysis
from emlab.report.study.charts import MAX_PANELS, Point, Scale, dot_chart, draw_curves
from emlab.report.study.performance import Performance, by_cell
from emlab.report.study.sweeps import SIZE, Sweep

Curve = list[tuple[float, Point]]


@dataclass(frozen=True)
class Guide:
    """A line that the backends are held against, from the longest curve's (x, performance)."""

    look: Look
    curve: Callable[[str, list[tuple[float, Performance]]], Curve]  # given the axis too


@dataclass(frozen=True)
class Quantity:
    name: str  # of its figures' files
    title: str
    caption: str
    scale: Scale
    point: Callable[[Performance], Point]
    guides: Mapping[str, Guide] = field(default_factory=dict)
    when_capped: bool = False  # whether it is drawn where the study's cap cut fits short

    def at(self, performance: Performance) -> Point:
        hidden = performance.shows_the_cap and not self.when_capped
        return Point(math.nan) if hidden else self.point(performance)

    def known(self, performance: Performance) -> bool:
        return self.shows(self.at(performance))

    def shows(self, point: Point) -> bool:
        return (0 if self.scale.log else float("-inf")) < point.value < float("inf")


def compare(analysis: Analysis, quantity: Quantity) -> list[Picture]:
    """Curves along each numeric axis, then dots for the grid points on no curve of the grid's."""
    if not quantity.when_capped and any(p.shows_the_cap for p in analysis.performances):
        caption = f"{quantity.caption} Points with fits that stopped at max_iter are left out."
        quantity = replace(quantity, caption=caption)
    sweeps = _with_values(analysis.sweeps, quantity)
    pictures = [
        _curves(analysis, quantity, axis, [sweep for sweep in group if sweep.axis == axis])
        for group in (sweeps, _with_values(analysis.option_sweeps, quantity))
        for axis in dict.fromkeys(sweep.axis for sweep in group)
    ]
    drawn = {cell for sweep in sweeps for cell in sweep.cells}
    rest = [p for p in analysis.performances if p.cell not in drawn and quantity.known(p)]
    return [*pictures, _dots(analysis, quantity, rest)] if rest else pictures


def _with_values(sweeps: list[Sweep], quantity: Quantity) -> list[Sweep]:
    """The sweeps that make a line, without the backends that have nothing to show."""
    kept = []
    for sweep in sweeps:
        counts = {b: sum(quantity.known(p) for _, p in curve) for b, curve in sweep.curves.items()}
        if max(counts.values()) > 1:
            kept.append(replace(sweep, curves={b: c for b, c in sweep.curves.items() if counts[b]}))
    return kept


def _curves(analysis: Analysis, quantity: Quantity, axis: str, sweeps: list[Sweep]) -> Picture:
    # A curve along a backend's option has the look of its first variant.
    firsts = {c[0][1].backend: label for sweep in sweeps for label, c in sweep.curves.items()}
    looks = {firsts[backend]: look for backend, look in analysis.study.legend(firsts).items()}
    panels = []
    for sweep in sweeps:
        curves = {b: [(x, quantity.at(p)) for x, p in c] for b, c in sweep.curves.items()}
        longest = max(sweep.curves.values(), key=lambda c: sum(quantity.known(p) for _, p in c))
        for label, guide in quantity.guides.items():
            curve = guide.curve(axis, longest)
            if any(quantity.shows(point) for _, point in curve):
                curves[label], looks[label] = curve, guide.look
        places = [x for x, _ in longest]
        x = Scale(
            "observations" if axis == SIZE else axis,
            log=axis == SIZE or 0 < 10 * min(places) <= max(places),
        )
        draw = partial(draw_curves, curves=curves, looks=looks, x=x, y=quantity.scale)
        panels.append(Panel(sweep.title, draw))
    name = f"{quantity.name}-by-{slug(axis) or 'axis'}"
    title = f"{quantity.title} against {axis}"
    caption = quantity.caption
    if any(len(sweep.curves) > 1 for sweep in sweeps):
        caption += " Backends are shifted sideways a little."
    return small_multiples(name, title, caption, panels, looks, MAX_PANELS)


def _dots(analysis: Analysis, quantity: Quantity, performances: list[Performance]) -> Picture:
    looks = analysis.study.legend(p.backend for p in performances)
    rows = {}
    for cell, group in by_cell(performances).items():
        rows[cell] = {p.backend: quantity.point(p) for p in group}
        for label, guide in quantity.guides.items():
            for _, point in guide.curve("", [(0, group[0])]):
                if quantity.shows(point):
                    marker = "|" if guide.look.line == "--" else "x"
                    rows[cell][label], looks[label] = point, Look(guide.look.colour, marker, "")
    title = f"{quantity.title} by scenario"
    return dot_chart(quantity.name, title, quantity.caption, rows, looks, quantity.scale)


def guide(look: Look, value: Callable[[Performance], float]) -> Guide:
    return Guide(look, lambda _, curve: [(x, Point(value(p))) for x, p in curve])
