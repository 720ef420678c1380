"""How long the fits take."""

import math
from functools import partial

import numpy as np

from emlab.report.page.document import Cell, Element, Paragraph, Section, Table
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, duration, listing
from emlab.report.study.analysis import Analysis
from emlab.report.study.charts import Point, Scale, seconds_tick
from emlab.report.study.comparison import Quantity, compare
from emlab.report.study.data import Study
from emlab.report.study.performance import Performance, Spread
from emlab.report.study.tables import backend_cell, scenario_table
from emlab.study import statistics

_TIME = Quantity(
    "time",
    "Time per fit",
    "The median of the finished fits, with a bar between the quartiles.",
    Scale("time per fit", log=True, format=seconds_tick),
    lambda p: Point(p.seconds.median, p.seconds.lower, p.seconds.upper),
    when_capped=True,
)


def runtime(analysis: Analysis) -> Section:
    study = analysis.study
    if not study.fits.ok.any():
        return Section("Runtime", [])
    threads = listing(f"{n:g}" for n in sorted(study.fits.threads.dropna().unique()))
    elements: list[Element] = [
        Paragraph(
            "The clock covers the library's own loop, after a warm-up, and in default mode its "
            "initialisation and all of its starts. Tracing, conversion, scoring and the search for "
            "the best likelihood are outside it." + (threads and f" Threads per fit: {threads}.")
        ),
        *compare(analysis, _TIME),
        scenario_table(
            study,
            "Time and iterations",
            analysis.performances,
            {
                "Per fit": lambda p: _with_quartiles(p.seconds),
                "Per iteration": lambda p: _with_quartiles(p.seconds_per_iteration),
                "Iterations": lambda p: _iterations(p.iterations.median),
                "Converged": lambda p: f"{p.converged} of {p.attempted}",
                f"To {study.nearness} of the best": partial(_time_to_best, analysis),
            },
            "Medians, with quartiles or ± one Monte Carlo standard error. The time to the best is "
            "over all attempted fits, so it is “never” if half of them do not get there. In "
            "default mode it is the whole fit's time; the iterations are those of the winning "
            "start alone, so there is no time per iteration.",
        ),
        start_up(study),
    ]
    return Section("Runtime", elements)


def _iterations(median: float) -> str:
    return MISSING if math.isnan(median) else f"{median:,g}"


def _with_quartiles(seconds: Spread) -> Cell | str:
    if math.isnan(seconds.median):
        return MISSING
    return Cell(duration(seconds.median), f"{duration(seconds.lower)} to {duration(seconds.upper)}")


def _time_to_best(analysis: Analysis, p: Performance) -> Cell:
    seconds = analysis.arrays.seconds_to_best[p.index].to_numpy()
    median = statistics.median(seconds)
    text = duration(median.value)
    if math.isinf(median.value):
        text = "capped" if p.shows_the_cap else "never"
    elif not median.value:
        text = "at the start"
    elif median.error > 0:
        text += f" ± {duration(median.error)}"
    return Cell(text, f"{np.isfinite(seconds).sum()} of {p.attempted} get there")


def start_up(study: Study) -> Table:
    """What a user waits for once, which the other times leave out."""
    trials = study.trials[study.trials.warmup_seconds.notna() | study.trials.import_seconds.notna()]
    rows = {backend: trials[trials.backend == backend] for backend in study.backends(trials)}
    # A median over different grid points would compare the data, and not the backends.
    warmed = trials[trials.warmup_seconds.notna()]
    shared = warmed[warmed.groupby("cell").backend.transform("nunique") == warmed.backend.nunique()]
    medians = shared.groupby("backend").warmup_seconds.median()
    return tabulate(
        "Import and first call",
        rows,
        {
            "Backend": partial(backend_cell, study),
            "Import": lambda b: _import_time(rows[b].import_seconds.max()),
            "Median warm-up call": lambda b: duration(medians.get(b, math.nan)),
            "Longest warm-up call": lambda b: duration(rows[b].warmup_seconds.max()),
        },
        "An import is quicker after another library has loaded what the two share. The median "
        "covers the grid points that every backend ran, and the longest all of a backend's own.",
    )


def _import_time(seconds: float) -> str:
    """A worker has emlab's own engine loaded before any clock starts."""
    return "already loaded" if seconds < 1e-3 else duration(seconds)
