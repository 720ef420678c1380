"""The house style for figures, and their way into a page and into files."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from emlab.escaping import one_line
from emlab.palette import COLOURS, GREY, INK, Look
from emlab.report.page import svg
from emlab.report.page.document import Picture
from emlab.report.page.text import shorten

# In points. Three panels side by side fill the width of a journal's page.
PANEL_WIDTH = 174
_COLUMNS = 3
_TITLE_CHARACTERS = 38

_STYLE = {
    "font.size": 6.5,
    "text.color": INK,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.titlesize": 7,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.titley": 1.0,
    "axes.labelcolor": GREY,
    "axes.labelpad": 2,
    "axes.edgecolor": "#b8bec8",
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "grid.linewidth": 0.5,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "xtick.major.pad": 0,
    "ytick.major.pad": -1,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.7,
    "lines.solid_capstyle": "butt",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw inside this, so that a user's matplotlibrc has no say in a report."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # A page draws names in the reader's own fonts, whatever Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def picture(name: str, title: str, caption: str, figure: Figure, with_pdf: bool = True) -> Picture:
    """Any figure, in one piece. Make it inside `house_style()`, about 7 inches wide.

    A PDF takes longer than the drawing, so a page that links to none should do without.
    """
    root, pdf = _save(name, figure, with_pdf)
    file = svg.as_file(root)
    return Picture(name, title, caption, file, pdf, [svg.as_inline(root, title)], is_whole=True)


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]


def small_multiples(
    name: str,
    title: str,
    caption: str,
    panels: Sequence[Panel],
    legend: Mapping[str, Look],
    limit: int = 12,
    height: float = 100,
    left: float = 36,
    with_pdf: bool = True,
) -> Picture:
    """A grid of the first `limit` panels, each with axes `height` points tall.

    The files hold the grid. A page gets the panels one by one, so that a phone can stack them.
    """
    if len(panels) > limit:
        caption += f" The first {limit} of {len(panels):,} panels are shown."
        panels = panels[:limit]
    titles = [_wrap(panel.title) for panel in panels]
    top, bottom, right = 6 + 9 * max(map(len, titles)), 26, 10
    panel_height = top + height + bottom
    columns = 2 if len(panels) == 4 else min(_COLUMNS, len(panels))
    labels = [shorten(one_line(label), _TITLE_CHARACTERS) for label in legend]
    width = columns * PANEL_WIDTH
    per_row = max(1, int(width / (36 + 3.8 * max(map(len, labels), default=0))))
    legend_height = 6 + 10 * math.ceil(len(labels) / per_row)
    total = legend_height + math.ceil(len(panels) / columns) * panel_height

    boxes: list[svg.Box] = []
    with house_style():
        figure = Figure(figsize=(width / 72, total / 72))
        for i, (panel, lines) in enumerate(zip(panels, titles, strict=True)):
            x, y = i % columns * PANEL_WIDTH, legend_height + i // columns * panel_height
            boxes.append((x, y, PANEL_WIDTH, panel_height))
            corner = (x + left) / width, 1 - (y + top + height) / total
            axes = figure.add_axes((*corner, (PANEL_WIDTH - left - right) / width, height / total))
            axes.set_gid(f"panel-{i}")
            axes.set_title("\n".join(lines), x=(6 - left) / (PANEL_WIDTH - left - right))
            # Fixed places for the labels spare Matplotlib from measuring every tick.
            axes.xaxis.set_label_coords(0.5, -13 / height)
            axes.yaxis.set_label_coords((11 - left) / (PANEL_WIDTH - left - right), 0.5)
            panel.draw(axes)
        if legend:
            keys = [
                Line2D([], [], color=look.colour, marker=look.marker, linestyle=look.line)
                for look in legend.values()
            ]
            figure.legend(keys, labels, loc="upper left", ncols=per_row, borderaxespad=0.2)
    root, pdf = _save(name, figure, with_pdf)
    inline = svg.as_panels(root, boxes, [" ".join([title, *lines]) for lines in titles])
    return Picture(name, title, caption, svg.as_file(root), pdf, inline, legend)


def _wrap(title: str) -> list[str]:
    lines = textwrap.wrap(shorten(one_line(title), 3 * _TITLE_CHARACTERS - 20), _TITLE_CHARACTERS)
    return lines[:3]


def _save(name: str, figure: Figure, with_pdf: bool) -> tuple[Element, bytes]:
    """The figure as SVG and PDF. With no date and no random ids, a rebuild gives the same bytes."""
    text, pdf = io.StringIO(), io.BytesIO()
    with house_style(), mpl.rc_context({"svg.hashsalt": name}):
        figure.savefig(text, format="svg", dpi=200)
        if with_pdf:
            figure.savefig(pdf, format="pdf", dpi=200, metadata={"CreationDate": None})
    return svg.compact(text.getvalue()), pdf.getvalue()
