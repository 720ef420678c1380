"""The pictures of the decoded rows, of the model, and of how well it fits."""

import re
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emlab import plot
from emlab.analysis.decoding import Decoding
from emlab.analysis.diagnosis import Diagnosis
from emlab.analysis.saved import NamedModel
from emlab.data import Data
from emlab.escaping import one_line
from emlab.report.fit.tables import COLUMNS_SHOWN, by_name
from emlab.report.page.document import Picture
from emlab.report.page.figures import Panel, picture, small_multiples
from emlab.report.page.text import shorten

_TRACED_ROWS = 100_000  # The trace's ELBO takes further passes over the data.


def series(decoding: Decoding) -> Picture:
    """The first few columns, coloured by state."""
    model, table, shown = decoding.named.model, decoding.table, _shown(decoding)
    # Sequences that overlap in time are drawn end to end instead.
    time = table.times
    if time is not None and (time[1:] < time[:-1]).any():
        time = None
    figure = Figure(figsize=(7.2, 0.9 + 1.5 * len(shown)), layout="constrained")
    axes = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    decoded = {"time": time, "path": decoding.path, "probabilities": decoding.probabilities}
    for ax, (column, name) in zip(axes, shown, strict=True):
        last = ax is axes[-1]
        plot.states(model, _rows(decoding), column=column, strip=last, ax=ax, **decoded)
        ax.set(xlabel="", ylabel=name)
        name_states(ax, decoding.named)
    for ax in axes[1:]:
        ax.get_legend().remove()  # It would repeat the first.
    clock = "row, sequence by sequence" if len(table.lengths) > 1 else "row"
    axes[-1].set_xlabel(clock if time is None else _label(decoding.source.time or ""))
    likeliest = "path" if model.is_chain else "state"
    caption = (
        f"The data coloured by the most probable {likeliest}, above the states' probabilities."
    )
    if len(table.names) > len(shown):
        caption += f" {len(shown)} of {len(table.names):,} columns are shown."
    return picture("states", "Decoded states", caption, figure, with_pdf=False)


def name_states(ax: Axes, named: NamedModel) -> None:
    """Put the states' own names in a legend, in place of their numbers."""
    legend = ax.get_legend()
    for text in legend.get_texts() if legend else ():
        if re.fullmatch(r"state \d+|\d+ to \d+", text.get_text()):
            text.set_text(_label(by_name(text.get_text(), named)))


def of_model(decoding: Decoding) -> list[Picture]:
    """The transitions and the course of the fit, as far as there are any."""
    model, fit, panels = decoding.named.model, decoding.fit, []
    if model.is_chain and model.n_states > 1:
        varies = "transition" in decoding.prepared.inputs
        title = "Mean transition probabilities" if varies else "Transition probabilities"
        panels.append(Panel(title, lambda ax: _transitions(decoding, ax)))
    if fit and len(decoding.data) <= _TRACED_ROWS:
        panels.append(Panel("Log-likelihood during EM", _drawn(plot.trace, fit)))
    return [_side_by_side("model", "The model", "", panels, left=46)] if panels else []


def _transitions(decoding: Decoding, ax: Axes) -> None:
    _drawn(plot.transitions, decoding.mean_chain)(ax)
    if decoding.named.has_own_names:
        names = [shorten(one_line(name), 9) for name in decoding.named.states]
        ax.set_yticks(range(len(names)), names)
        if getattr(decoding.named.model, "ends", None) is not None:
            names.append("end")
        ax.set_xticks(range(len(names)), names)


def checks(decoding: Decoding, diagnosis: Diagnosis) -> Picture:
    """The first few columns' densities and residuals."""
    model, panels = decoding.named.model, []
    kinds = {"qq": "residuals"}
    if decoding.has_order:
        kinds["acf"] = "residual autocorrelation"
    for column, name in _shown(decoding):
        given = {"column": column, "probabilities": decoding.probabilities}
        draw = _drawn(plot.densities, model, _rows(decoding), **given)
        panels.append(Panel(f"{name}: fitted and observed", draw))
        if np.isfinite(diagnosis.residuals[:, column]).sum() < 3:
            continue
        for kind, title in kinds.items():
            options = {"kind": kind, "column": column, "lengths": diagnosis.lengths}
            draw = _drawn(plot.residuals, diagnosis.residuals, **options)
            panels.append(Panel(f"{name}: {title}", draw))
    where = "its forecast from the rows before it" if model.is_chain else "its fitted distribution"
    caption = (
        "Coloured curves are the states' shares, and the dashed one their sum. "
        f"A pseudo-residual places each value in {where}. If the model is right, they are "
        "independent and standard normal: on the line, and in the band."
    )
    if len(diagnosis.residuals) < len(decoding.data):
        caption += f" They are those of the first {len(diagnosis.residuals):,} rows."
    return _side_by_side("checks", "Does the model fit?", caption, panels, left=42)


def _shown(decoding: Decoding) -> list[tuple[int, str]]:
    """The first few columns that have any value."""
    filled = np.flatnonzero(~np.isnan(decoding.table.x).all(axis=0))[:COLUMNS_SHOWN]
    return [(int(d), _label(decoding.table.names[d])) for d in filled]


def _label(name: str) -> str:
    return shorten(one_line(name), 28)


def _rows(decoding: Decoding) -> Data:
    """The table as the plots take it, with no labels that they might mistake for times."""
    return decoding.data.evolve(index=None, states=None)


def _side_by_side(name: str, title: str, caption: str, panels: list[Panel], left: float) -> Picture:
    return small_multiples(name, title, caption, panels, {}, left=left, with_pdf=False)


def _drawn(function: Callable[..., object], *arguments: object, **options: object) -> Callable:
    def draw(ax: Axes) -> None:
        function(*arguments, ax=ax, **options)
        ax.tick_params(pad=2)
        if function is plot.densities and (legend := ax.get_legend()):
            legend.remove()  # It would lie outside the panel.
        elif options.get("kind") == "acf":
            ax.set_ylabel("correlation")

    return draw
