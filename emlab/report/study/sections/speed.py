"""A benchmark, shape by shape."""

from collections.abc import Callable, Iterator
from functools import partial

from emlab.palette import GREY, Look
from emlab.report.page.document import Cell, Element, Paragraph, Picture, Section, Table
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, duration, size
from emlab.report.study.analysis import Analysis
from emlab.report.study.charts import Point, Scale, dot_chart, tick
from emlab.report.study.data import Study
from emlab.report.study.ratios import OPERATIONS, Ratio, Timing, threads_label
from emlab.report.study.sections.runtime import start_up
from emlab.report.study.speed_summary import by_native_backend, ratio_cell


def speed(analysis: Analysis) -> Section:
    study, timings = analysis.study, analysis.timings
    if not timings:
        return Section("Speed", [])
    elements: list[Element] = [
        Paragraph(
            "Each time is the median of repeated calls after a warm-up, and counts only if the "
            "referee confirms the answer. Two times are within noise if the quartile ranges of "
            "their repeats overlap, or if they differ by less than 5%."
        )
    ]
    for i, (ours, ratios) in enumerate(by_native_backend(analysis.ratios).items()):
        elements += [_losses(ours, ratios), _unrivalled(ours, timings, ratios)]
        for operation in OPERATIONS:
            if shapes := [ratio for ratio in ratios if ratio.ours.operation == operation]:
                if any(ratio.value > 0 for ratio in shapes):
                    name = f"speed-{operation}" + (f"-{i + 1}" if i else "")
                    elements.append(_chart(name, study.entrants[ours].look, shapes))
                elements.append(_by_shape(ours, shapes))
    measured = [timing for timing in timings if timing.peak_memory >= 0]
    note = "Bytes added to the process's resident set during the call."
    elements += [
        _by_backend(study, "Peak memory", measured, lambda t: size(t.peak_memory), note),
        _by_backend(study, "Every backend's time", timings, _time, folded=bool(analysis.ratios)),
    ]
    if not study.fits.ok.any():
        elements.append(start_up(study))
    return Section("Speed", elements)


def _time(timing: Timing) -> str:
    if timing.status == "ok":
        return duration(timing.seconds.median)
    return timing.status.replace("_", " ")


def _losses(ours: str, ratios: list[Ratio]) -> Table:
    return tabulate(
        f"Where {ours} loses",
        [ratio for ratio in ratios if ratio.lost],
        {
            "Shape": lambda r: r.ours.shape,
            "Operation": lambda r: OPERATIONS[r.ours.operation],
            "Threads": lambda r: r.ours.threads,
            f"Time of {ours}": lambda r: _time(r.ours),
            "Peer": lambda r: Cell(_time(r.peer), r.peer.backend),
            "Ratio": lambda r: Cell(ratio_cell(r).text, tone="bad"),
        },
        labels=3,
        folded=False,
    )


def _unrivalled(ours: str, timings: list[Timing], ratios: list[Ratio]) -> Table:
    """Our timings that have no peer's to be divided by, and so are in no mean."""
    compared = {(r.ours.shape, r.ours.operation) for r in ratios}
    alone: dict[str, dict[str, None]] = {}
    for t in timings:
        if t.backend == ours and (t.shape, t.operation) not in compared:
            alone.setdefault(t.shape, {})[OPERATIONS[t.operation]] = None
    return tabulate(
        f"Where {ours} has no peer",
        alone,
        {"Shape": str, "Operations": lambda shape: ", ".join(alone[shape])},
        "No peer has a verified time to compare with, so these are in no mean.",
        labels=2,
    )


def _rows(ratios: list[Ratio]) -> dict[str, dict[str, Ratio]]:
    """By shape, then by thread setting."""
    rows: dict[str, dict[str, Ratio]] = {}
    for ratio in ratios:
        rows.setdefault(ratio.ours.shape, {})[threads_label(ratio.ours.threads)] = ratio
    return rows


def _chart(name: str, look: Look, ratios: list[Ratio]) -> Picture:
    settings = list(dict.fromkeys(threads_label(ratio.ours.threads) for ratio in ratios))
    looks = {
        setting: Look(look.colour if setting == settings[-1] else GREY, "soD^v"[i % 5], "")
        for i, setting in enumerate(settings)
    }
    rows = {
        shape: {setting: Point(ratio.value) for setting, ratio in row.items()}
        for shape, row in _rows(ratios).items()
    }
    ours = ratios[0].ours
    scale = Scale("peer's time ÷ ours", log=True, format=lambda v: f"{tick(v)}×", reference=1)
    title = f"{OPERATIONS[ours.operation]}: speed of {ours.backend} against the fastest peer"
    return dot_chart(name, title, "A dot left of the line at 1× is a loss.", rows, looks, scale)


def _by_shape(ours: str, ratios: list[Ratio]) -> Table:
    rows = _rows(ratios)

    def columns(setting: str) -> Iterator[tuple[str, Callable[[str], Cell | str]]]:
        def cell(show: Callable[[Ratio], Cell | str], shape: str) -> Cell | str:
            return show(rows[shape][setting]) if setting in rows[shape] else MISSING

        yield f"{ours}, {setting}", partial(cell, lambda r: _time(r.ours))
        yield f"Peer, {setting}", partial(cell, lambda r: Cell(_time(r.peer), r.peer.backend))
        yield f"Ratio, {setting}", partial(cell, ratio_cell)

    settings = dict.fromkeys(setting for row in rows.values() for setting in row)
    return tabulate(
        f"{OPERATIONS[ratios[0].ours.operation]}, by shape",
        rows,
        {"Shape": str, **dict(column for setting in settings for column in columns(setting))},
    )


def _by_backend(
    study: Study,
    title: str,
    timings: list[Timing],
    show: Callable[[Timing], str],
    note: str = "",
    folded: bool | None = None,
) -> Table:
    rows: dict[tuple[str, str, str], dict[str, str]] = {}
    for t in timings:
        rows.setdefault((t.shape, OPERATIONS[t.operation], t.threads), {})[t.backend] = show(t)
    columns: dict[str, Callable[[tuple[str, str, str]], str]] = {
        "Shape": lambda row: row[0],
        "Operation": lambda row: row[1],
        "Threads": lambda row: row[2],
    }
    for backend in study.entrants:
        # The space keeps a backend called "Shape" from replacing that column.
        columns[f"{backend} "] = partial(lambda b, row: rows[row].get(b, MISSING), backend)
    return tabulate(title, rows, columns, note, labels=3, folded=folded)
