"""A chain's probabilities against a covariate, with pointwise confidence bands."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from emlab.compute.arrays import Floats
from emlab.dynamics import Logit
from emlab.dynamics.driven import governed_rows
from emlab.fitting.fit import Fit
from emlab.models import Model
from emlab.palette import GREY
from emlab.plot import canvas
from emlab.plot.sweep import Sweep, covariates_of, said

_DASHES = ("-", "--", ":", "-.")
_RUG = 300  # The most ticks that show where the data lie.

Line = tuple[str, int, int]  # A legend's entry, the state whose colour it has, and its dashes.


def transition_curves(
    fit: Fit[Any],
    covariate: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    moves: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The probability of each move between states against a covariate, by default the first.

    Other covariates stay at their median or commonest category, or as the dict `at` says.
    `moves` lists the pairs (origin, target) to draw. level=None leaves out the bands.
    """
    logit, sweep = _sweep(fit, ("transition",), covariate, at)
    origins, targets = _moves(logit, moves)
    lines = [
        (f"{i} to {j}", i, int((origins[:n] == i).sum()))
        for n, (i, j) in enumerate(zip(origins.tolist(), targets.tolist(), strict=True))
    ]

    def chosen(model: Model) -> Floats:
        return model.transition_at(sweep.frame)[:, origins, targets]

    return _probabilities(fit, sweep, chosen, lines, level, ax, "transition probability")


def long_run_curves(
    fit: Fit[Any],
    covariate: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each state's long-run share if the covariates stayed as they are. See `transition_curves`."""
    sweep = _sweep(fit, ("transition",), covariate, at)[1]

    def shares(model: Model) -> Floats:
        return model.long_run_at(sweep.frame)

    return _probabilities(fit, sweep, shares, state_lines(fit), level, ax, "long-run share")


def membership_curves(
    fit: Fit[Any],
    covariate: str | None = None,
    at: Any = None,
    level: float | None = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """A mixture's weights, or an HMM's start, against a covariate. See `transition_curves`."""
    sweep = _sweep(fit, ("weights", "start"), covariate, at)[1]
    name = "start probability" if fit.model.is_chain else "membership probability"

    def starts(model: Model) -> Floats:
        return model.start_at(sweep.frame)

    return _probabilities(fit, sweep, starts, state_lines(fit), level, ax, name)


def check_fit(fit: Any) -> None:
    if not (isinstance(fit, Fit) and isinstance(fit.model, Model)):
        raise ValueError("fit must be what fit_hmm, fit_mixture or run_em returned, not its model")


def state_lines(fit: Fit[Any]) -> list[Line]:
    return [(f"state {k}", k, 0) for k in range(fit.model.n_states)]


def _sweep(fit: Any, blocks: tuple[str, ...], covariate: Any, at: Any) -> tuple[Logit, Sweep]:
    """The logit that stands for one of these blocks, and a sweep of the rows that it governs."""
    check_fit(fit)
    data = fit.data.counted().data
    for name in blocks:
        if isinstance(logit := getattr(fit.model, name, None), Logit):
            needed = np.ones(len(data), bool) if name == "weights" else governed_rows(name, data)
            columns = covariates_of(logit.design, data, needed)
            return logit, Sweep.of(columns, logit.design.categories, covariate, at)
    if "transition" in blocks and not fit.model.is_chain:
        raise ValueError("a mixture has no transitions; use membership_curves")
    option = blocks[-1] if fit.model.is_chain else "membership"
    raise ValueError(f'this fit has no covariates on its {option}; fit with {option}="~ x"')


def _moves(logit: Logit, moves: Any) -> Any:
    """Origins and targets: by default of every possible change of state."""
    size = logit.n_states
    if moves is None:
        changes = logit.allowed & ~np.eye(size, dtype=bool)
        return np.nonzero(changes if changes.any() else logit.allowed)
    pairs = np.array(moves, dtype=object)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not np.isin(pairs, range(size)).all():
        raise ValueError(
            f"moves is {moves!r}; list pairs of states from 0 to {size - 1}, such as [(0, 1)]"
        )
    return pairs.astype(np.int64).T


def _probabilities(
    fit: Fit[Any],
    sweep: Sweep,
    function: Callable[[Model], Floats],
    lines: list[Line],
    level: float | None,
    ax: Axes | None,
    name: str,
) -> Axes:
    ax = curves(fit, sweep, function, lines, level, (0, 1), ax)
    rug(ax, sweep)
    top = min(ax.get_ylim()[1], 1.02)
    ax.set_ylim(-0.03 * top, top)
    return canvas.label(ax, sweep.covariate, name)


def rug(ax: Axes, sweep: Sweep) -> None:
    """Ticks along the bottom that show where the data lie."""
    if not sweep.is_discrete:
        ticks = np.sort(sweep.observed)[canvas.evenly(len(sweep.observed), _RUG)]
        look: Any = {"color": GREY, "alpha": 0.4, "markersize": 5}
        ax.plot(ticks, np.zeros(len(ticks)), "|", transform=ax.get_xaxis_transform(), **look)


def curves(
    fit: Fit[Any],
    sweep: Sweep,
    function: Callable[[Model], Floats],
    lines: list[Line],
    level: float | None,
    limits: tuple[float, float],
    ax: Axes | None,
) -> Axes:
    """Draw function(model), (points, lines), within bands. Categories get points with bars."""
    values, remarks = function(fit.maximum), [f"at {sweep.held}"] if sweep.held else []
    lower = upper = np.full(values.shape, np.nan)
    if level is not None:
        with warnings.catch_warnings():  # What they would say is written on the plot.
            warnings.simplefilter("ignore", RuntimeWarning)
            table = fit.interval(function, level, limits=limits)
        lower, upper = (table[end].to_numpy().reshape(values.shape) for end in ("lower", "upper"))
        remarks.append(_about_bands(level, set(table["flag"])))
    ax, grid = canvas.axes(ax), sweep.frame[sweep.covariate].to_numpy()
    for n, (name, state, dashes) in enumerate(lines):
        colour = canvas.colour(state)
        if sweep.is_discrete:
            places = np.arange(len(grid)) + 0.5 * ((n + 0.5) / len(lines) - 0.5)
            ax.vlines(places, lower[:, n], upper[:, n], color=colour, linewidth=1.2)
            ax.plot(places, values[:, n], canvas.marker(n), color=colour, label=name)
        else:
            ax.fill_between(grid, lower[:, n], upper[:, n], color=colour, alpha=0.18, linewidth=0)
            ax.plot(grid, values[:, n], _DASHES[dashes % len(_DASHES)], color=colour, label=name)
    if sweep.is_discrete:
        ax.set_xticks(range(len(grid)), [said(value) for value in grid], parse_math=False)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    if remarks:
        canvas.remark(ax, "; ".join(remarks))
    canvas.legend(ax)
    return ax


def _about_bands(level: float, flags: set[str]) -> str:
    text = f"{100 * level:g}% pointwise intervals"
    if "conditional" in flags:
        text += ", given the entries at a bound"
    if lacking := sorted(flags - {"", "conditional", "fixed"}):
        text += f", none where {' or '.join(lacking)}"
    return text
