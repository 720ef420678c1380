"""The table at the top of a report: a row per backend, a table per mode."""

import pandas as pd

from emlab.report.analysis import Contest
from emlab.report.contrasts import ERROR, HELDOUT, REACHED, TIME, Measure, leader
from emlab.report.data import MODES, Study
from emlab.report.document import Cell, Table
from emlab.report.tables import Columns, backend_cell, tabulate
from emlab.report.text import MISSING, duration, number, percent, percent_plus_minus
from emlab.study.statistics import rate


def scorecard_note(study: Study) -> str:
    cells = study.fits.groupby(["mode", "backend"]).cell.agg(frozenset)
    uneven = bool((cells.groupby("mode").nunique() > 1).any())
    return (
        f"“The best” is the best known log-likelihood, {study.nearness}. Failed fits count against "
        "every rate. A ratio is the geometric mean of pairs on the same data, ± is one Monte Carlo "
        "standard error, and bold marks a lead over all others that is beyond noise."
    ) + " The backends ran different scenarios, so only the ratios compare like with like." * uneven


def scorecard(study: Study, contest: Contest, note: str = "", narrow: bool = False) -> Table:
    trials = study.trials
    planned = trials[(trials.operation == "fit") & (trials["mode"] == contest.mode)]
    fits = {b: contest.fits[contest.fits.backend == b] for b in study.backends(planned)}

    def tone(measure: Measure, backend: str) -> str:
        return "good" if leader(contest.overall[measure]) == backend else ""

    def name(backend: str) -> Cell:
        return backend_cell(study, backend, study.entrants[backend].info.version or "")

    def finished(backend: str) -> Cell:
        statuses, rows = planned.status[planned.backend == backend], fits[backend]
        if rows.empty:
            return Cell("not installed" if (statuses == "unavailable").any() else "unsupported")
        skipped = len(statuses) - len(rows)
        note = f"{skipped:,} more unsupported" if skipped else ""
        return Cell(
            f"{rows.ok.sum():,} of {len(rows):,}", note, tone="" if rows.ok.all() else "bad"
        )

    def reached(backend: str) -> Cell | str:
        rows = fits[backend]
        if rows.empty:
            return MISSING
        share = rate(rows.reached, rows.replicate)
        return Cell(percent_plus_minus(share), _out_of(rows.reached), tone=tone(REACHED, backend))

    def monotone(backend: str) -> Cell | str:
        rows = fits[backend]
        if rows.monotone.isna().all():
            return Cell("no trace") if rows.ok.any() else MISSING
        judged = rows[rows.monotone.notna() | ~rows.ok]
        never = judged.monotone.fillna(False) & judged.ok
        return Cell(percent(never.mean()), _out_of(never))

    def median(measure: Measure, backend: str) -> Cell | str:
        rows = fits[backend]
        values = rows[measure.column][rows.ok].dropna()
        if values.empty:
            return MISSING
        text = duration(values.median()) if measure is TIME else number(values.median())
        contrast = contest.between(measure, backend, contest.baseline)
        note = f"{contrast} vs {contest.baseline}" if contrast else ""
        if narrow:  # the baseline is named once, in its own row
            compared = backend == contest.baseline and contest.overall[measure]
            note = "baseline" if compared else str(contrast or "")
        return Cell(text, note, tone=tone(measure, backend))

    columns: Columns[str] = {
        "Backend": name,
        "Finished": finished,
        "Reached the best": reached,
        "Median parameter error": lambda b: median(ERROR, b),
        "Median held-out log-likelihood per observation": lambda b: (
            median(HELDOUT, b) if contest.fits.parameter_error.isna().all() else MISSING
        ),
        "Likelihood never fell": monotone,
        "Median time per fit": lambda b: median(TIME, b),
    }
    title = f"{contest.mode.capitalize()} mode: {MODES[contest.mode]}"
    return tabulate(title, fits, columns, note, folded=False)


def _out_of(successes: pd.Series) -> str:
    return f"{successes.sum():,} of {len(successes):,}"
