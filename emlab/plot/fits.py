"""The transition matrix, the course of a fit, and the choice of its size."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from emlab.diagnostics.criteria import elbo
from emlab.diagnostics.own import audit as own
from emlab.driver.problem import ModelProblem
from emlab.driver.run import Run
from emlab.dynamics import Logit
from emlab.fitting.fit import Fit
from emlab.fitting.selection import Selection
from emlab.models import HMM
from emlab.palette import INK
from emlab.plot import canvas

_WRITTEN = 10  # The most states whose probabilities are written in their cells.
_BOUNDS = 50  # The most updates whose ELBO is drawn; by then it lies on the trace.
_WORK = 16 * 10**6  # Rows times states times updates that the ELBO may cost.


def transitions(model: HMM, ax: Axes | None = None, at: Any = None) -> Axes:
    """The transition matrix, with a row for each origin, `at` a dict of any covariates' values."""
    if not isinstance(model, HMM):
        raise ValueError("model must be an HMM, such as fit.model; a mixture has no transitions")
    if isinstance(model.transition, Logit) and at is None:
        raise ValueError(
            "this model's transitions depend on covariates; give their values as a dict in `at`, "
            "or use transition_curves"
        )
    if not isinstance(at := {} if at is None else at, Mapping) or any(map(np.ndim, at.values())):
        raise ValueError("at must be a dict with one value for each covariate")
    if model.ends is None:
        matrix = model.transition_at(pd.DataFrame(dict(at), [0]))[0]
    else:
        matrix = np.column_stack([model.transition, model.ends])
    ax, size = canvas.axes(ax, 4.4, 4.0), model.n_states
    shades = LinearSegmentedColormap.from_list("probability", ["white", canvas.colour(0)])
    if size > _WRITTEN:
        image = ax.imshow(matrix, shades, vmin=0)
        ax.figure.colorbar(image, ax=ax, label="probability", shrink=0.8)
    else:
        down, across = (np.arange(count + 1) - 0.5 for count in matrix.shape)
        ax.pcolormesh(across, down, matrix, cmap=shades, vmin=0, vmax=1, ec=canvas.PALE)
        ax.set(aspect="equal", ylim=(size - 0.5, -0.5))
        for (i, j), p in np.ndenumerate(matrix):
            look: Any = {"color": "white" if p > 0.7 else INK, "size": 10 if size < 6 else 6.5}
            ax.text(j, i, _probability(p), ha="center", va="center", **look)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(_WRITTEN + 1, integer=True, min_n_ticks=1))
    if model.ends is not None:
        ticks = canvas.evenly(size + 1, _WRITTEN + 1).tolist()
        ax.set_xticks(ticks, [*map(str, ticks[:-1]), "end"])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return canvas.label(ax, "to state", "from state")


def _probability(p: float) -> str:
    """Only what is exactly 0 or 1 is written so."""
    if p in (0, 1):
        return f"{p:g}"
    return "<.001" if p < 0.0005 else ">.999" if p >= 0.9995 else f"{p:.3f}".lstrip("0")


def trace(fit: Fit[Any], ax: Axes | None = None) -> Axes:
    """The log-likelihood after each update, and the ELBO that each early update reached."""
    if not isinstance(fit, Fit):
        raise ValueError("fit must be what run_em, fit_hmm or fit_mixture returned")
    ax, size = canvas.axes(ax), len(fit.history)
    shown = np.union1d(np.arange(min(size, canvas.BINS)), canvas.evenly(size, canvas.BINS))
    look: Any = {"color": canvas.colour(0), "marker": "o" if size <= 60 else "", "markersize": 3}
    if hasattr(fit, "elbo"):  # Variational Bayes climbs only this.
        ax.plot(shown, fit.objective[shown], label="ELBO", **look)
    else:
        ax.plot(shown, fit.history[shown], label="log-likelihood", **look)
        if (fit.objective != fit.history).any():
            ax.plot(
                shown, fit.objective[shown], ":", color=canvas.colour(2), label="with log-prior"
            )
        if bounds := _bounds(fit):
            look = {"color": canvas.colour(1), "markerfacecolor": "none", "markersize": 5}
            ax.plot(range(1, len(bounds) + 1), bounds, "s", label="ELBO", **look)
    if size > 200:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=-0.3)
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    ax.legend(loc="lower right", frameon=False, fontsize="small")
    return canvas.label(ax, "update", "nats")


def _bounds(fit: Fit[Any]) -> list[float]:
    """From the kept models, or else from the first updates made again."""
    count, bound = min(fit.n_iter, _BOUNDS), own.elbo
    if isinstance(fit.problem, ModelProblem):
        count = min(count, max(3, _WORK // (len(fit.data) * fit.model.n_states)))
        bound = elbo
    elif not hasattr(fit.model, "q"):
        return []
    models = fit.models[: count + 1]
    if not models:
        run = Run(replace(fit.problem), *fit.origin, keep_models=True).advance(count, None)
        same = np.isclose(run.history, fit.history[: len(run.history)], rtol=1e-9, atol=1e-9)
        models = tuple(run.models[: same.cumprod().sum()])
    return [bound(model, successor, fit.problem.data) for model, successor in pairwise(models)]


def selection(selection: Selection, ax: Axes | None = None, criterion: str | None = None) -> Axes:
    """Each criterion's excess over its own best, against the number of states.

    With several covariance types there is a line for each, of one `criterion`, by default BIC.
    A fit that was set aside is no candidate, so it has no point. Where all with so many states
    were, there is a shaded band.
    """
    if not isinstance(selection, Selection):
        raise ValueError("selection must be what select_states returned")
    losses = selection.losses().mask(selection.table["set_aside"], axis=0)
    excess, has_types = losses - losses.min(), losses.index.nlevels > 1
    if criterion is not None or has_types:
        selection.best(criterion := criterion or "bic")  # It refuses one that is not there.
        excess = excess[[criterion]]
    excess = excess.rename(columns=lambda n: "−2 × held-out" if n == "held_out" else n.upper())
    what = f"{excess.columns[0]}: " if has_types else ""
    if has_types:
        excess = excess.iloc[:, 0].unstack(sort=False)
    ax = canvas.axes(ax)
    for i, (name, line) in enumerate(excess.items()):
        look: Any = {"color": canvas.colour(i), "marker": canvas.marker(i), "mfc": "none"}
        ax.plot(line.index, line, label=name, **look)
    for i, n in enumerate(excess.index[excess.isna().all(axis=1)]):
        text = "set aside for spikes" if i == 0 else "_nolegend_"
        ax.axvspan(n - 0.5, n + 0.5, color=INK, alpha=0.08, linewidth=0, label=text)
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.set_ylim(bottom=-1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    canvas.legend(ax)
    return canvas.label(ax, "number of states", f"{what}excess over the best")
