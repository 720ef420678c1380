"""The data as a model sees it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from emlab.arguments import whole
from emlab.compute.arrays import Array, Floats
from emlab.data import Data
from emlab.diagnostics.simulation import all_rows
from emlab.family import Emission
from emlab.family.blend import atoms_of
from emlab.models import Model, Prepared
from emlab.palette import GREY, INK
from emlab.plot import canvas

_STRIP = 0.14  # The share of the height that the posteriors take under the data.
_BARS = 60
_MIXED = 2000  # The most rows whose own densities make up a state's, in a regression.
_NAMED = 30  # The most symbols that get a tick each.


def states(
    model: Model,
    x: Any,
    lengths: Any = None,
    column: Any = 0,
    time: Any = None,
    path: Any = None,
    probabilities: Any = None,
    strip: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """One column coloured by its Viterbi state, over a `strip` of the states' posteriors.

    `path` (N,) and `probabilities` (N, K) are computed unless given. `time` defaults to a pandas
    index; one that does not increase gives way to row numbers.
    """
    steps, data = _observed(model, x, lengths)
    position, name = column_of(x, data.data, column)
    values, (when, clock) = data.values[:, position].astype(float), _time(data, time)
    if path is None:
        path = _at_drawn_rows(steps, model.scored_path(steps)[1])
    else:
        path = _by_row("path", path, data)
    ax, size = canvas.axes(ax, 9.0, 3.4), len(data)
    if size > canvas.POINTS:
        canvas.envelope(ax, when, values)
    elif data.has_neighbours:
        ends = data.offsets[1:-1].clip(0, size - 1)
        line = np.insert(when, ends, when[ends]), np.insert(values, ends, np.nan)
        ax.plot(*line, color=canvas.PALE, linewidth=0.8)
    for k in range(model.n_states):
        rows = np.flatnonzero((path == k) & (values == values))
        rows = rows[canvas.evenly(len(rows), max(len(rows) * canvas.POINTS // size, 50))]
        look: Any = {"color": canvas.colour(k), "markersize": 4 if size <= 300 else 2.2, "mew": 0}
        ax.plot(when[rows], values[rows], canvas.marker(k), label=f"state {k}", **look)
    _name_symbols(ax.yaxis, model.emission, position)
    if strip:
        low, high = ax.get_ylim()
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
        ax.set_ylim(low - (high - low) * _STRIP / (1 - _STRIP), high)
        _stack(
            ax, when, _gamma(model, steps, data, probabilities) * _STRIP, ax.get_xaxis_transform()
        )
        place: Any = {"xycoords": "axes fraction", "va": "center", "fontsize": "small"}
        ax.annotate(" posterior", (1, _STRIP / 2), color=GREY, **place)
    canvas.legend(ax, markerscale=1.5 if size <= 300 else 2.7)
    return _finish_time(ax, data, when, clock, name)


def posterior(
    model: Model,
    x: Any,
    lengths: Any = None,
    time: Any = None,
    probabilities: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The states' posterior probabilities, stacked. Long data are averaged over runs of rows."""
    steps, data = _observed(model, x, lengths)
    (when, clock), gamma = _time(data, time), _gamma(model, steps, data, probabilities)
    ax = canvas.axes(ax, 9.0, 2.2)
    for k, band in enumerate(_stack(ax, when, gamma, ax.transData)):
        band.set_label(f"state {k}")
    if len(data) > canvas.BINS:
        canvas.remark(ax, f"means over runs of about {len(data) / canvas.BINS:,.0f} rows")
    ax.set_ylim(0, 1)
    canvas.legend(ax)
    return _finish_time(ax, data, when, clock, "posterior probability")


def densities(
    model: Model,
    x: Any,
    lengths: Any = None,
    column: Any = 0,
    probabilities: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of one column under each state's density, weighted by its share of the rows.

    In a regression, a state's density is the mean of those of its rows, each given its inputs.
    """
    steps, data = _observed(model, x, lengths)
    position, name = column_of(x, data.data, column)
    values = _at_drawn_rows(steps, steps.values[:, position], np.nan)
    if not (seen := values == values).any():
        raise ValueError(f"column {column!r} has no values; choose another")
    values, gamma = values[seen], _gamma(model, steps, data, probabilities)[seen] / seen.sum()
    marginal, ax = model.emission.marginal(position), canvas.axes(ax)
    edges = _edges(values, discrete := hasattr(marginal, "pmf"))
    on_atom = np.isin(values, atoms := atoms_of(marginal))  # A point mass has no height to draw.
    counts = np.histogram(values[~on_atom], len(edges) - 1, (edges[0], edges[-1]))[0]
    heights = counts / len(values) / np.diff(edges)
    ax.stairs(heights, edges, fill=True, color=canvas.PALE, label="data")
    if discrete:
        grid = (edges[1:] + edges[:-1]) / 2
    else:  # Each state's own quantiles join the grid, or a narrow one would fall through it.
        own = marginal.ppf(np.array([[0.001], [0.02], [0.16], [0.5], [0.84], [0.98], [0.999]]))
        grid = np.union1d(np.linspace(edges[0], edges[-1], 300), own.clip(edges[0], edges[-1]))
        grid = np.setdiff1d(grid, atoms)

    def heights_of(emission: Emission) -> Floats:
        """(grid, states)."""
        if not discrete:
            return emission.marginal(position).pdf(grid[:, None])
        below = emission.marginal(position).cdf(edges[:, None])
        return np.diff(below, axis=0) / np.diff(edges)[:, None]

    if model.emission.inputs_of(position, steps.encoded.inputs) is None:
        groups = model.emission.given(data.values[seen])
        curves: Any = sum(
            heights_of(emission) * gamma[rows].sum(axis=0) for rows, emission in groups
        )
    else:
        inputs = steps.encoded.inputs.take(_at_drawn_rows(steps, np.arange(len(steps)))[seen])
        curves = np.zeros((len(grid), model.n_states))
        for k, weights in enumerate(gamma.T):
            rows, shares = _representative(weights)
            at_rows = model.emission.at(np.full(len(rows), k), inputs.take(rows))
            curves[:, k] = heights_of(at_rows) @ shares
    for k, curve in enumerate(curves.T):
        look: Any = (
            {"marker": canvas.marker(k), "markersize": 3, "linewidth": 1} if discrete else {}
        )
        ax.plot(grid, curve, color=canvas.colour(k), label=f"state {k}", **look)
    ax.plot(grid, curves.sum(axis=1), "--", color=INK, linewidth=1, label="all states")
    tallest = heights.max() or 1.0
    ax.set_ylim(0, 1.05 * np.clip(np.nanmax(curves.sum(axis=1)), tallest, 2 * tallest))
    hidden = {"far value(s)": (~on_atom).sum() - counts.sum()}
    hidden |= {f"value(s) of exactly {atom:g}": (values == atom).sum() for atom in atoms}
    if remarks := [f"{count:,} {what}" for what, count in hidden.items() if count]:
        canvas.remark(ax, f"{' and '.join(remarks)} not shown")
    _name_symbols(ax.xaxis, model.emission, position)
    canvas.legend(ax)
    return canvas.label(ax, name, "probability" if discrete else "density")


def _representative(weights: Floats) -> tuple[Array, Floats]:
    """At most `_MIXED` rows, with weights that stand for those of all."""
    if len(weights) <= _MIXED:
        return np.arange(len(weights)), weights
    shuffled = np.random.default_rng(0).permutation(len(weights))  # Inputs may be periodic.
    sums = weights[shuffled].cumsum()
    rows = shuffled[sums.searchsorted((np.arange(_MIXED) + 0.5) / _MIXED * sums[-1])]
    return rows, np.full(_MIXED, sums[-1] / _MIXED)


def _edges(values: Array, discrete: bool) -> Floats:
    """Equal bins over all but far outliers; for whole numbers, a whole number of them in each."""
    inner = np.quantile(values, [0.01, 0.99], method="nearest")
    reach = 2 * (inner[1] - inner[0]) or np.inf
    near = values[(values >= inner[0] - reach) & (values <= inner[1] + reach)]
    low, high = float(near.min()), float(near.max())
    if discrete:
        width = np.ceil((high - low + 1) / _BARS)
        return low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    pad = 0.0 if high > low else max(0.5, 1e-6 * abs(low))
    return np.linspace(low - pad, high + pad, int(np.clip(1.5 * len(values) ** 0.5, 8, _BARS)) + 1)


def _observed(model: Model, x: Any, lengths: Any) -> tuple[Prepared, Prepared]:
    """Every step, for inference; and the rows that were given, to be drawn."""
    if not isinstance(model, Model):
        raise ValueError("model must be an HMM or a Mixture, such as fit.model")
    if not len(data := model.prepare(x, lengths)):
        raise ValueError("x has no observations; give at least one to plot")
    # Lags leave the first rows out of inference, and hide those after a gap. All are drawn.
    given = all_rows(data).without_absent()
    return data, Prepared.of(given, model.emission, data.has_neighbours)


def _by_row(name: str, value: Any, data: Prepared, *widths: int) -> Array:
    """An argument with an entry for each row as the user gave them, in the data's own order."""
    if (array := np.asarray(value)).shape != (shape := (len(data), *widths)):
        raise ValueError(f"{name} has shape {array.shape}; for this x give shape {shape}")
    return data.data.in_sequence_order(array)


def _at_drawn_rows(steps: Prepared, result: Array, fill: Any = None) -> Array:
    """A result with a row for each step, as one for each row that was given. See `with_leading`."""
    return all_rows(steps).at_given_rows(steps.data.with_leading(result, fill))


def _gamma(model: Model, steps: Prepared, data: Prepared, given: Any) -> Floats:
    if given is None:
        return _at_drawn_rows(steps, model.smooth(steps))
    return _by_row("probabilities", given, data, model.n_states)


def column_of(x: Any, data: Data, column: Any) -> tuple[int, Any]:
    """The position and the name of a column that is given by either."""
    first, size = x[0] if isinstance(x, list | tuple) else x, data.values.shape[1]
    names: list[Any] = ["value"] if size == 1 else [f"column {d}" for d in range(size)]
    if data.columns:
        names = list(data.columns)
    elif isinstance(first, pd.DataFrame):
        names = list(first.columns)
    elif isinstance(first, pd.Series) and first.name is not None and size == 1:
        names = [first.name]
    if isinstance(column, str):
        if column not in names:
            raise ValueError(f"column is {column!r}; give a position, or one of {names}")
        column = names.index(column)
    return whole("column", column, 0, size - 1), names[column]


def _time(data: Prepared, time: Any) -> tuple[Array, Any]:
    """Where each row goes on the horizontal axis, and that axis's name."""
    index = data.data.index
    if time is not None:
        if len(index := pd.Index(time)) != len(data):
            raise ValueError(f"time has {len(index)} entries but x has {len(data)} rows")
        index = data.data.in_sequence_order(index)
    elif (time := data.data.times) is not None:
        index = pd.Index(time)
    if index is not None:
        index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
        if index.dtype.kind in "iufM" and index.is_monotonic_increasing:
            if index.dtype.kind == "M":
                return index.tz_localize(None).to_numpy(), index.name or "time"
            return index.to_numpy(float), index.name or ("row" if time is None else "time")
    return np.arange(len(data), dtype=float), "row"


def _stack(ax: Axes, when: Array, gamma: Floats, transform: Any) -> list[Any]:
    """Bands whose steps fall midway between rows."""
    starts = canvas.bin_starts(len(gamma))
    means = np.add.reduceat(gamma, starts) / np.diff(starts, append=len(gamma))[:, None]
    before = when[np.maximum(starts - 1, 0)]
    edges = np.append(before + (when[starts] - before) / 2, when[-1])
    levels = np.pad(np.vstack([means, means[-1]]).cumsum(axis=1), ((0, 0), (1, 0))).T
    look = {"step": "post", "linewidth": 0, "transform": transform}
    return [
        ax.fill_between(edges, levels[k], levels[k + 1], color=canvas.colour(k), **look)
        for k in range(gamma.shape[1])
    ]


def _finish_time(ax: Axes, data: Prepared, when: Array, clock: Any, name: Any) -> Axes:
    firsts = data.data.offsets[1:-1]
    if data.has_neighbours and len(firsts) < 30:
        for row in firsts[(firsts > 0) & (firsts < len(data))]:
            ax.axvline(when[row], color=GREY, linewidth=0.6, linestyle=":")
    if when.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    ax.margins(x=0.01)
    return canvas.label(ax, clock, name)


def _name_symbols(axis: Any, emission: Emission, column: int) -> None:
    if (labels := emission.labels_of(column)) and len(labels) <= _NAMED:
        axis.set_ticks(range(len(labels)), [str(text) for text in labels], parse_math=False)
    elif hasattr(emission.marginal(column), "pmf"):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
