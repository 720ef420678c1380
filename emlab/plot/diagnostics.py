"""Pseudo-residuals against what a right model would give: independent standard normals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import betaincinv, ndtri

from emlab.compute.arrays import Floats, Ints
from emlab.data import Data, as_data
from emlab.palette import GREY, INK
from emlab.plot import canvas
from emlab.plot.observations import column_of

_LAGS = 30
_Z = 1.96  # Guides hold 95%.
_DOTS: Any = {"color": canvas.colour(0), "markersize": 3, "markeredgewidth": 0}


def residuals(
    values: Any, kind: str = "qq", column: Any = 0, lengths: Any = None, ax: Axes | None = None
) -> Axes:
    """One column of `fit.residuals()` as "qq", "acf", "histogram" or "series", with 95% guides.

    `lengths` may be the `Data` that the residuals are of, whose sequences may be interleaved.
    Then `column` may be a name.
    """
    if kind not in ("qq", "acf", "histogram", "series"):
        raise ValueError(f"kind is {kind!r}; choose 'qq', 'acf', 'histogram' or 'series'")
    data = _in_sequences(values, lengths) if hasattr(values, "__len__") else None
    if data is None or not isinstance(data.values, np.ndarray):
        raise ValueError("values must be numbers, such as fit.residuals()")
    scores = data.values[:, column_of(values, data, column)[0]].astype(float)
    if not len(seen := scores[np.isfinite(scores)]):
        raise ValueError(f"values has no residuals in column {column!r}; choose another")
    ax = canvas.axes(ax, 4.6, 3.6)
    if kind == "acf":
        return _autocorrelation(ax, scores - seen.mean(), data.offsets)
    if kind == "series":
        return _series(ax, scores)
    return _quantiles(ax, seen) if kind == "qq" else _histogram(ax, seen)


def _in_sequences(values: Any, lengths: Any) -> Data:
    if not isinstance(lengths, Data):
        return as_data(values, lengths)
    data = as_data(values, lengths.lengths)
    names = lengths.columns if len(lengths.columns or ()) == data.values.shape[1] else None
    return data.evolve(values=lengths.in_sequence_order(data.values), columns=data.columns or names)


def _quantiles(ax: Axes, scores: Floats) -> Axes:
    """Of many, the ranks shown are evenly spaced in the normal quantile, which keeps the tails."""
    size = len(scores)
    expected, ranks = ndtri((np.arange(size) + 0.5) / size), np.arange(size)
    if size > canvas.BINS:
        ranks = np.unique(
            expected.searchsorted(np.linspace(expected[0], expected[-1], canvas.BINS))
        )
    band = ndtri(betaincinv(ranks + 1, size - ranks, np.array([[0.025], [0.975]])))
    ax.fill_between(expected[ranks], band[0], band[1], color=canvas.PALE, linewidth=0)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    ax.plot(expected[ranks], np.sort(scores)[ranks], "o", **_DOTS)
    return canvas.label(ax, "normal quantile", "pseudo-residual")


def _autocorrelation(ax: Axes, centred: Floats, offsets: Ints) -> Axes:
    """Pairs that span two sequences, or lack a value, are left out."""
    sizes, seen = np.diff(offsets), np.isfinite(centred)
    step = np.arange(len(centred)) - np.repeat(offsets[:-1], sizes)
    filled = np.where(seen, centred, 0.0)
    lags = np.arange(1, min(_LAGS, max(sizes.max() // 4, 1)) + 1)
    pairs, products = np.zeros((2, len(lags)))
    for lag in lags:
        paired = (step[lag:] >= lag) & seen[lag:] & seen[:-lag]
        pairs[lag - 1] = np.count_nonzero(paired)
        products[lag - 1] = (filled[lag:] * paired) @ filled[:-lag]
    pairs[pairs == 0] = np.nan
    correlations = products / pairs / (filled @ filled / seen.sum() or np.nan)
    guide = _Z / np.sqrt(pairs)
    ax.fill_between(lags, -guide, guide, color=canvas.PALE, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.vlines(lags, 0, correlations, color=canvas.colour(0), linewidth=1)
    ax.plot(lags, correlations, "o", **_DOTS)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return canvas.label(ax, "lag", "autocorrelation of pseudo-residuals")


def _histogram(ax: Axes, scores: Floats) -> Axes:
    reach = float(np.clip(abs(scores).max(), 3.5, 6))
    counts, edges = np.histogram(
        scores, int(np.clip(2 * len(scores) ** 0.5, 8, 60)), (-reach, reach)
    )
    ax.stairs(counts / len(scores) / np.diff(edges), edges, fill=True, color=canvas.PALE)
    grid = np.linspace(-reach, reach, 200)
    ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color=INK, linewidth=1)
    if outside := len(scores) - counts.sum():
        canvas.remark(ax, f"{outside:,} beyond ±{reach:g} not shown")
    return canvas.label(ax, "pseudo-residual", "density")


def _series(ax: Axes, scores: Floats) -> Axes:
    if len(scores) > canvas.POINTS:
        canvas.envelope(ax, np.arange(len(scores)), scores)
    rows = canvas.evenly(len(scores), canvas.POINTS)
    ax.plot(rows, scores[rows], "o", **_DOTS)
    for level in -_Z, 0, _Z:
        ax.axhline(level, color=GREY, linewidth=0.8, linestyle="--" if level else "-")
    return canvas.label(ax, "row", "pseudo-residual")
