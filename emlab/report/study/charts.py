"""The two charts that most sections share: curves along a grid axis, and dots by scenario."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from emlab.escaping import one_line
from emlab.palette import GREY, INK, Look
from emlab.report.page.document import Picture
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.text import shorten
from emlab.study.statistics import Estimate

MAX_PANELS = 24
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Point:
    """A value, and the ends of its bar."""

    value: float
    lower: float = math.nan
    upper: float = math.nan


def with_error(estimate: Estimate) -> Point:
    return Point(estimate.value, estimate.value - estimate.error, estimate.value + estimate.error)


def tick(value: float) -> str:
    """As in 1e−6, 0.02, 400, 25k and 3M."""
    if abs(value) >= 1e12 or 0 < abs(value) < 1e-3:
        mantissa, _, exponent = f"{value:.3e}".partition("e")
        return f"{float(mantissa):g}e{int(exponent)}".replace("-", "−")
    scale, suffix = next(
        ((s, name) for s, name in _PREFIXES if abs(value) >= s and value % (s / 10) == 0), (1, "")
    )
    return f"{value / scale:.7g}{suffix}".replace("-", "−")


@dataclass(frozen=True)
class Scale:
    """How a quantity is laid along an axis."""

    label: str
    log: bool = False
    format: Callable[[float], str] = tick
    share: bool = False  # runs from 0 to 1
    reference: float | None = None  # marked by a line

    def limits(self, points: Iterable[Point]) -> tuple[float, float]:
        """A range that holds the points, their bars and the reference, with a margin."""
        if self.share:
            return -0.04, 1.04
        ends = [v for p in points for v in (p.value, p.lower, p.upper)]
        values = np.array([*ends, self.reference], dtype=float)
        values = np.log(values[values > 0]) if self.log else values
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
        margin = max(0.07 * (high - low), 0.15 if self.log else 0.002 * abs(high)) or 0.5
        low, high = low - margin, high + margin
        return (math.exp(low), math.exp(high)) if self.log else (low, high)

    def apply(self, axes: Axes, which: str, points: Iterable[Point]) -> None:
        low, high = self.limits(points)
        axis: Axis = getattr(axes, f"{which}axis")
        if self.log:
            axes.set(**{f"{which}scale": "log"})
        axes.set(**{f"{which}lim": (low, high), f"{which}label": self.label})
        linear = MaxNLocator(5, steps=[1, 2, 5, 10])
        axis.set_major_locator(FixedLocator(_log_ticks(low, high)) if self.log else linear)
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: self.format(value)))
        if self.reference is not None:
            line = axes.axvline if which == "x" else axes.axhline
            line(self.reference, color=GREY, linewidth=0.7)


def percent_tick(share: float) -> str:
    return f"{100 * share:.4g}%"


def seconds_tick(seconds: float) -> str:
    units = ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
    scale, unit = next((u for u in units if seconds >= 0.999 * u[0]), units[-1])
    return f"{seconds / scale:.4g} {unit}"


def _log_ticks(low: float, high: float) -> list[float]:
    """The finest of the usual sets of round numbers that has no more than five in the range."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in (
        (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8),
        (1, 1.5, 2, 3, 5, 7),
        (1, 2, 5),
        (1, 3),
        (1,),
    ):
        ticks = [t for d in decades for s in steps if low <= (t := s * 10.0**d) <= high]
        if len(ticks) <= 5:
            return ticks
    stride = math.ceil(len(ticks) / 5)
    return [t for t in ticks if round(math.log10(t)) % stride == 0]


def draw_points(
    axes: Axes,
    at: Sequence[float],
    points: Sequence[Point],
    look: Look,
    across: bool = False,
    shift: float = 0.0,
    **style: Any,
) -> None:
    """Values upwards, or `across`, moved `shift` points to the right so that equal ones show."""
    place = offset_copy(axes.transData, cast(Figure, axes.figure), x=shift, units="points")
    step = -1 if across else 1
    # All the bars are one broken line, which is much smaller on disk than a line each.
    ends = [v for p in points for v in (p.lower, p.upper, math.nan)]
    if np.isfinite(ends).any():
        axes.plot(
            *[np.repeat(at, 3), np.array(ends)][::step], color=look.colour, lw=0.7, transform=place
        )
    style = {"color": look.colour, "marker": look.marker, "linestyle": look.line} | style
    axes.plot(*[at, [p.value for p in points]][::step], transform=place, **style)


def draw_curves(
    axes: Axes,
    curves: Mapping[str, Sequence[tuple[float, Point]]],
    looks: Mapping[str, Look],
    x: Scale,
    y: Scale,
) -> None:
    """Series without a marker are reference lines."""
    places = sorted({at for curve in curves.values() for at, _ in curve})
    x.apply(axes, "x", map(Point, places))
    y.apply(axes, "y", [point for curve in curves.values() for _, point in curve])
    if _room_for_ticks(axes, places):
        axes.set_xticks(places)
    marked = [name for name in curves if looks[name].marker]
    gap = min(2.8, 11 / len(marked))
    for name, curve in curves.items():
        at, points = [at for at, _ in curve], [point for _, point in curve]
        if name in marked:
            shift = gap * (marked.index(name) - (len(marked) - 1) / 2)
            draw_points(axes, at, points, looks[name], shift=shift)
        else:
            draw_points(axes, at, points, looks[name], linewidth=0.8, zorder=1.8)


def _room_for_ticks(axes: Axes, places: list[float]) -> bool:
    """Whether the grid's own values are far enough apart to serve as the ticks."""
    shares = (axes.transScale + axes.transLimits).transform([(at, 1) for at in places])[:, 0]
    return bool(np.diff(shares).min(initial=1) > 0.035 * max(len(tick(at)) for at in places))


def dot_chart(
    name: str,
    title: str,
    caption: str,
    rows: Mapping[str, Mapping[str, Point]],
    looks: Mapping[str, Look],
    scale: Scale,
) -> Picture:
    """A labelled row per key and a dot per series, dealt into panels that share one scale."""
    labels = list(rows)
    per_panel = min(8, math.ceil(len(labels) / 3))
    if len(labels) > per_panel * MAX_PANELS:
        labels = labels[: per_panel * MAX_PANELS]
        caption += f" The first {len(labels)} of {len(rows):,} rows are shown."
    everything = [point for label in labels for point in rows[label].values()]
    label_lines = 1 + any(len(label) > 46 for label in labels)
    label_height = 2 + 8 * label_lines
    row_height = label_height + 4 + 4.5 * len(looks)

    def draw(shown: list[str], axes: Axes) -> None:
        scale.apply(axes, "x", everything)
        axes.set(ylim=(per_panel * row_height, 0), yticks=[])
        axes.spines["left"].set_visible(False)
        for i in range(0, len(shown), 2):
            axes.axhspan(i * row_height, (i + 1) * row_height, color="#f3f5f8", lw=0, zorder=0)
        for i, label in enumerate(shown):
            text = shorten(one_line(label), 46 * label_lines)
            text = "\n".join(filter(None, [text[:46], text[46:]]))
            place = axes.get_yaxis_transform()
            axes.text(
                0, i * row_height + label_height - 1, text, transform=place, color=INK, size=6
            )
        for rank, (series, look) in enumerate(looks.items()):
            found = [(i, rows[r][series]) for i, r in enumerate(shown) if series in rows[r]]
            heights = [i * row_height + label_height + 3.5 + 4.5 * rank for i, _ in found]
            points = [point for _, point in found]
            draw_points(axes, heights, points, look, across=True, linestyle="")

    panels = [
        Panel("", partial(draw, labels[i : i + per_panel]))
        for i in range(0, len(labels), per_panel)
    ]
    height = per_panel * row_height
    return small_multiples(name, title, caption, panels, looks, MAX_PANELS, height, left=10)
