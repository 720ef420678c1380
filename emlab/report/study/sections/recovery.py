"""How close the estimates come to the truth."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from emlab.palette import GREY, INK, Look
from emlab.report.page.document import Cell, Element, Paragraph, Picture, Section, Table
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, number, percent, percent_plus_minus, plus_minus
from emlab.report.study.analysis import Analysis
from emlab.report.study.arrays import Parameters
from emlab.report.study.charts import Point, Scale, draw_points, with_error
from emlab.report.study.comparison import Curve, Guide, Quantity, compare, guide
from emlab.report.study.performance import Performance, by_cell
from emlab.report.study.sweeps import SIZE
from emlab.report.study.tables import backend_cell, scenario_table
from emlab.study.recovery import START_BLOCKS
from emlab.study.statistics import Estimate

_MAX_POINTS = 32
_MAX_SCATTER = 150
_BIAS_NOTE = (
    "The largest of many biases is bound to look large beside its error; "
    "tables/parameters.csv has the bias and the RMSE of every parameter."
)


def _expected_slope(axis: str, curve: list[tuple[float, Performance]]) -> Curve:
    """A guide line of slope −1/2. Its height is arbitrary, so it is put below the errors."""
    if axis != SIZE:
        return []
    heights = [min(p.rmse.value, p.supervised_rmse.value) * math.sqrt(x) for x, p in curve]
    height = 0.7 * min((h for h in heights if h > 0), default=math.nan)
    return [(x, Point(height / math.sqrt(x))) for x, _ in (curve[0], curve[-1])]


_ERROR = Quantity(
    "error",
    "Parameter error",
    "Root mean square error over the finished fits, ± one Monte Carlo standard error.",
    Scale("RMSE", log=True),
    lambda p: with_error(p.rmse),
    {
        "supervised estimate": guide(Look(GREY, line="--"), lambda p: p.supervised_rmse.value),
        "Cramér–Rao bound": guide(Look(INK), lambda p: p.cramer_rao),
        "slope −1/2": Guide(Look(GREY, line=":"), _expected_slope),
    },
)


def recovery(analysis: Analysis) -> Section:
    study = analysis.study
    recovered = [p for p in analysis.performances if p.rmse.draws]
    if not recovered and not any(p.accuracy.draws for p in analysis.performances):
        return Section("Recovery", [])
    error = _ERROR
    if any(p.supervised_rmse.draws for p in recovered):
        caption = f"{error.caption} The supervised estimate is told the true states."
        error = replace(error, caption=caption)
    elements: list[Element] = [
        Paragraph(_introduction(analysis, recovered)),
        *compare(analysis, error),
        _slopes(analysis),
        *_against_truth(analysis, [p for p in recovered if not p.shows_the_cap]),
        scenario_table(
            study,
            "Error, bias and decoding accuracy",
            [p for p in analysis.performances if p.rmse.draws or p.accuracy.draws],
            {
                "Finished": lambda p: f"{p.finished} of {p.attempted}",
                "RMSE": lambda p: plus_minus(p.rmse),
                "Supervised RMSE": lambda p: plus_minus(p.supervised_rmse),
                "Cramér–Rao bound": lambda p: number(p.cramer_rao),
                "Largest bias": partial(_largest_bias, analysis),
                "States decoded": _accuracy,
            },
            _BIAS_NOTE if analysis.arrays.parameters else "",
        ),
        _blocks(analysis, recovered),
    ]
    return Section("Recovery", elements)


def _introduction(analysis: Analysis, recovered: list[Performance]) -> str:
    if not recovered:
        return (
            "No fit has true parameters of its shape to be measured against, so this is only the "
            "share of the true states that it decodes."
        )
    text = "A fit's error is the root mean square distance of its parameters from the true ones."
    fits = analysis.study.fits
    models = set(fits.model[fits.parameter_error.notna()])
    if models & {"hmm", "mixture"}:
        text += " States are matched first."
    if "hmm" in models:
        text += " Start probabilities are left out, since longer sequences say no more of them."
    if any("coefficients" in block for p in recovered for block in p.block_rmse):
        text += (
            " Coefficients are compared on the scale of their link. A logit's reference, which is "
            "always zero, does not count, and a term that the states share counts once."
        )
    if models - {"hmm", "mixture"}:
        text += " A model of your own is compared entry by entry, as its parameters() gives them."
    if any(parameters.redrawn for parameters in analysis.arrays.parameters.values()):
        text += " Where each replicate has a truth of its own, errors and biases average over them."
    if any(p.capped for p in recovered):
        text += " Where a table marks fits as capped, the error reflects their start and the cap."
    return text


def _accuracy(p: Performance) -> Cell | str:
    if not p.accuracy.draws:
        return MISSING
    note = f"true model {percent(p.true_accuracy.value)}" if p.true_accuracy.draws else ""
    return Cell(percent_plus_minus(p.accuracy), note)


def _largest_bias(analysis: Analysis, p: Performance) -> Cell | str:
    parameters = analysis.arrays.parameters.get((p.cell, p.backend))
    if parameters is None:
        return MISSING
    sizes = np.abs([bias.value for bias in parameters.bias])
    sizes[np.isin(parameters.blocks, START_BLOCKS)] = 0
    largest = int(np.nan_to_num(sizes).argmax())
    return Cell(plus_minus(parameters.bias[largest]), parameters.names[largest])


def _slopes(analysis: Analysis) -> Table:
    return tabulate(
        "Slope of error against data size",
        analysis.slopes,
        {
            "Scenario": lambda s: s.sweep.title,
            "Backend": lambda s: backend_cell(analysis.study, s.backend),
            "Slope": lambda s: plus_minus(s.estimate),
            "Expected": lambda s: "−0.5",
            "Verdict": lambda s: (
                Cell("departs", tone="bad")
                if s.departs
                else "consistent"
                if s.consistent
                else "too few replicates"
            ),
        },
        "Least squares of log RMSE on log observations. Fits stuck at a local optimum flatten the "
        "slope, and poor fits at the smallest sizes steepen it. Sizes with capped fits are "
        "left out.",
        labels=2,
    )


def _blocks(analysis: Analysis, recovered: list[Performance]) -> Table:
    def cell(block: str, p: Performance) -> Cell | str:
        if block not in p.block_rmse:
            return MISSING
        yardstick: Estimate | None = p.supervised_block_rmse.get(block)
        return Cell(plus_minus(p.block_rmse[block]), number(yardstick.value) if yardstick else "")

    names = dict.fromkeys(block for p in recovered for block in p.block_rmse)
    columns = {block: partial(cell, block) for block in names}
    is_supervised = any(p.supervised_block_rmse for p in recovered)
    note = "The supervised estimate's RMSE follows each figure." if is_supervised else ""
    return scenario_table(analysis.study, "RMSE of each block", recovered, columns, note, True)


def _against_truth(analysis: Analysis, recovered: list[Performance]) -> list[Picture]:
    """A panel per block, at one grid point of each scenario and mode: its last with most data."""
    chosen: dict[tuple[str, str], list[Performance]] = {}
    for group in sorted(by_cell(recovered).values(), key=lambda g: g[0].n_observations):
        chosen[group[0].scenario, group[0].mode] = group
    stored = analysis.arrays.parameters
    looks = analysis.study.legend(p.backend for p in recovered)
    panels, redrawn = [], False
    for group in sorted(chosen.values(), key=lambda g: g[0].index[0]):
        cell = group[0].cell
        series = {p.backend: stored[cell, p.backend] for p in group if (cell, p.backend) in stored}
        redrawn |= any(parameters.redrawn for parameters in series.values())
        names = dict.fromkeys(block for s in series.values() for block in s.blocks)
        panels += [
            Panel(f"{cell}: {block}", partial(_draw_block, series, block, looks))
            for block in names
            if block not in START_BLOCKS
        ]
    caption = (
        "Each parameter's mean estimate, with the central 90% of the replicates, at one grid point "
        f"of each scenario (at most {_MAX_POINTS} parameters a block). Unbiased "
        "estimates lie on the diagonal, and markers nest where backends agree."
    )
    if redrawn:
        caption += (
            " Where each replicate has its own truth, a point is one estimate (at most "
            f"{_MAX_SCATTER} a backend)."
        )
    title = "Estimate against truth"
    return [small_multiples("estimates", title, caption, panels, looks)] if panels else []


def _block_points(parameters: Parameters, block: str) -> tuple[list[float], list[Point]]:
    """True values, and what was estimated for each."""
    columns = np.flatnonzero(parameters.blocks == block)
    columns = columns[:: math.ceil(len(columns) / _MAX_POINTS)]
    truth, estimates = parameters.truth[:, columns], parameters.estimates[:, columns]
    if parameters.redrawn:
        shown = slice(_MAX_SCATTER)
        return truth.ravel()[shown].tolist(), list(map(Point, estimates.ravel()[shown]))
    means, ends = estimates.mean(axis=0), np.quantile(estimates, [0.05, 0.95], axis=0)
    return truth[0].tolist(), [Point(*values) for values in zip(means, *ends, strict=True)]


def _draw_block(
    series: dict[str, Parameters], block: str, looks: dict[str, Look], axes: Axes
) -> None:
    everything: list[Point] = []
    for rank, (backend, parameters) in enumerate(series.items()):
        truth, points = _block_points(parameters, block)
        size = 2.8 + 3.6 * (len(series) - 1 - rank) / max(1, len(series) - 1)
        draw_points(axes, truth, points, looks[backend], linestyle="", ms=size, fillstyle="none")
        everything += [*points, *map(Point, truth)]
    Scale("truth").apply(axes, "x", everything)
    Scale("estimate").apply(axes, "y", everything)
    axes.plot(axes.get_xlim(), axes.get_xlim(), color=GREY, linewidth=0.5, zorder=1)
