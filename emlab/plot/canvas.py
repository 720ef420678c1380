"""The look that all the plots share, and the thinning that keeps them small."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from emlab.compute.arrays import Floats, Ints
from emlab.palette import COLOURS, GREY, MARKERS

PALE = "#d5d9df"
POINTS = 2000  # The most markers in a plot.
BINS = 400  # The most steps across one.

_LEGEND = 12  # The most entries.


def axes(ax: Axes | None, width: float = 6.0, height: float = 3.6) -> Axes:
    """The caller's axes, or new ones in a pyplot figure of this size."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(state: int) -> str:
    return COLOURS[state % len(COLOURS)]


def marker(state: int) -> str:
    """Tells states apart in grey print, and where the colours repeat."""
    return MARKERS[state % len(MARKERS)]


def label(ax: Axes, x: Any, y: Any) -> Axes:
    """Name the axes. A dollar sign in a user's column stays a dollar sign."""
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    return ax


def legend(ax: Axes, **style: Any) -> None:
    """To the right of the data, so that it hides none."""
    handles, names = ax.get_legend_handles_labels()
    title = f"first {_LEGEND} of {len(names)}" if len(names) > _LEGEND else None
    place: Any = {
        "loc": "upper left",
        "bbox_to_anchor": (1, 1),
        "frameon": False,
        "fontsize": "small",
    }
    ax.legend(handles[:_LEGEND], names[:_LEGEND], title=title, **place, **style)


def remark(ax: Axes, text: str) -> None:
    """Say, above the plot, what it leaves out."""
    place: Any = {"xycoords": "axes fraction", "ha": "right", "va": "bottom"}
    ax.annotate(text, (1, 1), color=GREY, fontsize="x-small", parse_math=False, **place)


def evenly(size: int, most: int) -> Ints:
    """At most this many of the positions 0 to size − 1, with the first and the last."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.int64)


def bin_starts(size: int) -> Ints:
    """The first rows of at most BINS runs of nearly equal length."""
    return evenly(size + 1, BINS + 1)[:-1]


def envelope(ax: Axes, time: Any, values: Floats) -> None:
    """Shade the range of each run of rows, so that thinning hides no outlier."""
    starts = bin_starts(len(values))
    low, high = (
        np.append(v, v[-1]) for v in (f.reduceat(values, starts) for f in (np.fmin, np.fmax))
    )
    ax.fill_between(time[np.append(starts, -1)], low, high, step="post", color=PALE, linewidth=0.8)
    remark(ax, f"a sample from {len(values):,} rows; grey spans them all")
