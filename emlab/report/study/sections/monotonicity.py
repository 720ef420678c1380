"""Whether the likelihood ever falls, and what the audit makes of each step."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from emlab.palette import GREY, INK, Line, Look
from emlab.report.page.document import Cell, Element, Paragraph, Picture, Section
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.text import MISSING, listing, number
from emlab.report.study.analysis import Analysis
from emlab.report.study.charts import tick
from emlab.report.study.data import Study, objective_of
from emlab.report.study.performance import Performance
from emlab.report.study.tables import scenario_table

_MAX_CELLS, _MAX_AUDITS, _REPLICATES, _MAX_STEPS = 6, 6, 3, 40
_FLOOR = 1e-6  # nats; the axes are linear below this, so that zero and falls have a place
_FALL = Look(INK, "x", "")
_TERMS: dict[str, tuple[str, Line]] = {
    "gain": ("gain", "-"),
    "q_gain": ("Q gain", "--"),
    "kl": ("KL", ":"),
}


def monotonicity(analysis: Analysis) -> Section:
    study, fits = analysis.study, analysis.study.fits
    others = study.not_em(fits)
    # An estimator that is not EM has its trace drawn too, though its falls are not counted.
    untested = fits.backend.isin(others) & fits.fall_tolerance.notna()
    traced = fits[fits.n_falls.notna() | untested].fillna({"n_falls": 0, "largest_fall": 0.0})
    if traced.empty:
        return Section("Monotonicity", [])
    worst_first = traced.sort_values("largest_fall", ascending=False, kind="stable")

    def fell(p: Performance) -> Cell:
        if p.backend in others:
            return Cell("not EM")
        text = f"{p.fell} of {p.traced}" if p.traced else "no trace"
        return Cell(text, tone="bad" if p.fell else "")

    elements: list[Element] = [
        Paragraph(
            _why_it_climbs(traced)
            + (f" Not being EM, {listing(others)} had no test of this." if others else "")
        ),
        *_traces(study, worst_first),
        *_audits(study, worst_first),
        scenario_table(
            study,
            "Falls and the audit",
            analysis.performances,
            {
                "Fits that fell": fell,
                "Largest fall": lambda p: number(p.largest_fall),
                "Tolerance": lambda p: number(p.fall_tolerance, 2),
                "Lowest Q gain": lambda p: number(p.min_q_gain, 2),
                "Largest Q shortfall": lambda p: number(p.max_q_shortfall, 2),
                "Largest score error": lambda p: number(p.score_error, 2),
                "Precision": lambda p: p.precision or MISSING,
            },
            "In nats; figures within the tolerance are rounding. A negative Q gain is a step that "
            "is not plain EM. A shortfall is a step that misses Q's maximum, where Q has one. A "
            f"score error is a gap between the {objective_of(traced)} that the library reports and "
            "the rescoring.",
        ),
    ]
    return Section("Monotonicity", elements)


def _why_it_climbs(traced: pd.DataFrame) -> str:
    sentences = []
    if not traced.variational.all():
        sentences.append(
            "An EM step cannot lower the likelihood: its gain is the gain in Q plus the KL "
            "divergence between the old and the new posterior, and neither can be negative. "
            f"{_who_scores(traced)} "
            "A prior, a floor on a variance, an extrapolation, a random draw or low precision can "
            "each make a step that is not EM."
        )
    if traced.variational.any():
        sentences.append(
            "A variational update cannot lower the ELBO, which it maximises over the distribution "
            "of the states and then over that of the parameters. The referee computes the whole "
            "bound after every update. Such fits have no Q to audit."
        )
    return " ".join(sentences)


def _who_scores(traced: pd.DataFrame) -> str:
    sentences = []
    if not traced.own_model.all():
        sentences.append(
            "The referee rescores the parameters of every iteration and computes both terms itself."
        )
    if traced.own_model.any():
        sentences.append(
            "A model of your own is scored by its own e_step and, if it has one, its q; the KL is "
            "then what remains of the gain."
        )
    return " ".join(sentences)


def _showcase(worst_first: pd.DataFrame, limit: int) -> list[str]:
    """The cells with the largest falls, one from each scenario before a second from any."""
    cells = worst_first.drop_duplicates("cell")
    turn = cells.groupby(["scenario", "mode", cells.n_falls > 0]).cumcount()
    order = cells.assign(steady=cells.n_falls == 0, turn=turn)
    return list(order.sort_values(["steady", "turn"], kind="stable").cell[:limit])


def _traces(study: Study, worst_first: pd.DataFrame) -> list[Picture]:
    cells = sorted(_showcase(worst_first, _MAX_CELLS), key=list(study.fits.cell.unique()).index)
    shown = worst_first[worst_first.cell.isin(cells)].groupby(["cell", "backend"]).head(_REPLICATES)
    traces = {i: np.array(details.trace, dtype=float) for i, details in study.details(shown)}
    looks = study.legend(shown.backend)

    def draw(cell: str, axes: Axes) -> None:
        rows, gaps = shown[shown.cell == cell], []
        backends = study.backends(rows)
        for rank, backend in enumerate(backends):
            look = looks[backend]
            for row in rows[rows.backend == backend].itertuples():
                gap = traces[row.Index] - row.best
                falls = np.flatnonzero(np.diff(gap) < -row.fall_tolerance)[:_MAX_STEPS] + 1
                steps = np.union1d(_thinned(len(gap)), [*falls, *falls - 1]).astype(int)
                # Backends take turns with the markers, so that equal traces all show.
                stride = max(1, len(steps) // (3 * len(backends)))
                turn = slice(rank * stride, None, stride * len(backends))
                axes.plot(
                    steps,
                    gap[steps],
                    c=look.colour,
                    lw=0.7,
                    marker=look.marker,
                    ms=2.4,
                    markevery=turn,
                )
                if row.n_falls:
                    axes.plot(
                        falls, gap[falls], ls="", marker="x", c=INK, ms=2.2, mew=0.5, zorder=3
                    )
                gaps.append(gap)
        _signed_log_axis(axes, np.concatenate(gaps), "nats from the best known", 1e-3)

    legend = looks | ({"a fall": _FALL} if shown.n_falls.any() else {})
    caption = (
        f"Up to {_REPLICATES} fits a backend at {len(cells)} of {worst_first.cell.nunique()} grid "
        "points, those with the largest falls first. Markers alternate along one line where "
        "backends take the same steps."
    )
    panels = [Panel(cell, partial(draw, cell)) for cell in cells]
    title = f"{objective_of(shown, 'Likelihood')} traces"
    return [small_multiples("traces", title, caption, panels, legend, left=40)]


def _audits(study: Study, worst_first: pd.DataFrame) -> list[Picture]:
    audited = worst_first[worst_first.min_q_gain.notna()]
    if audited.empty:
        return []
    cells = _showcase(audited, _MAX_AUDITS)
    first = audited.drop_duplicates(["cell", "backend"])
    shown = pd.concat([first[first.cell == cell] for cell in cells])
    shown = shown.loc[(shown.n_falls == 0).sort_values(kind="stable").index[:_MAX_AUDITS]]
    audits = {i: details.audit for i, details in study.details(shown)}

    def draw(audit: dict[str, list[float]], colour: str, axes: Axes) -> None:
        terms = {column: np.array(audit[column], dtype=float) for column in _TERMS}
        lowest = np.argsort(terms["gain"])[:5]
        steps = np.union1d(_thinned(len(terms["gain"])), lowest)
        for column, (_, line) in _TERMS.items():
            ink, width = (colour, 1.6) if column == "gain" else (INK, 0.7)
            marker = "." if len(steps) == 1 else ""
            axes.plot(steps + 1, terms[column][steps], ls=line, marker=marker, color=ink, lw=width)
        _signed_log_axis(axes, np.concatenate(list(terms.values())), "nats", _FLOOR)

    panels = [
        Panel(
            f"{row.backend}: {row.cell}, replicate {row.replicate}",
            partial(draw, audits[row.Index], study.entrants[row.backend].look.colour),
        )
        for row in shown.itertuples()
        if audits[row.Index].get("gain")
    ]
    legend = {
        label: Look(GREY if line == "-" else INK, line=line) for label, line in _TERMS.values()
    }
    caption = (
        "The gain, in the backend's colour, is the sum of the other two. A negative Q gain is "
        "a step that plain EM would not take; an accelerated one has it too, while still gaining. "
        "Fits with the largest falls come first."
    )
    title = "Each step's gain, split into Q gain and KL"
    return [small_multiples("audit", title, caption, panels, legend, left=40)] if panels else []


def _thinned(n: int) -> np.ndarray:
    """Every early step, and fewer of the late ones, where little happens."""
    if n <= _MAX_STEPS:
        return np.arange(n)
    return np.unique(np.geomspace(1, n, _MAX_STEPS).round().astype(int)) - 1


def _signed_log_axis(axes: Axes, values: np.ndarray, label: str, floor: float) -> None:
    values = values[np.isfinite(values)]
    low, high = min(3 * values.min(initial=0), -floor), max(3 * values.max(initial=0), floor)
    below, above = (np.arange(np.log10(floor) + 1, np.log10(end)).round() for end in (-low, high))
    stride = max(1, -(-(len(below) + len(above)) // 5))
    ticks = [*-(10.0 ** below[stride - 1 :: stride]), 0, *10.0 ** above[stride - 1 :: stride]]
    axes.set_yscale("symlog", linthresh=floor, linscale=0.5)
    axes.set(ylim=(low, high), yticks=ticks, ylabel=label, xlabel="iteration")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: tick(value)))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.axhline(0, color=GREY, linewidth=0.5, zorder=1)
