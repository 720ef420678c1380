"""The tables at the top of a report, with a row per backend.

A table pools only data sets that all of its backends attempted. Otherwise a backend that skips the
hard scenarios would show the better median.
"""

from dataclasses import replace

import pandas as pd

from emlab.report.page.document import Cell, Table
from emlab.report.page.tables import Columns, tabulate
from emlab.report.page.text import (
    MISSING,
    capitalised,
    count,
    duration,
    listing,
    number,
    percent,
    percent_plus_minus,
)
from emlab.report.study.analysis import Analysis, Contest, contest_of
from emlab.report.study.contrasts import ERROR, HELDOUT, REACHED, TIME, Measure
from emlab.report.study.data import MODES, Study, file_caveat, objective_of
from emlab.report.study.optima import meaning_of_best
from emlab.report.study.tables import backend_cell
from emlab.study.statistics import rate


def scorecards(analysis: Analysis, narrow: bool = False) -> list[Table]:
    """A table for each mode, each method and each set of backends that met on the same data."""
    study, tables = analysis.study, []
    for contest in analysis.contests:
        parts = _by_entrants(study, contest)
        planned = study.trials[study.trials.operation == "fit"]
        planned = planned[planned["mode"] == contest.mode]
        planned = planned[planned.variational == contest.variational]
        # A backend that ran nothing is listed once, with the reason.
        idle = [backend for backend in study.backends(planned) if backend not in contest.backends]
        for part in parts:
            title = f"{capitalised(contest.title)}: {_terms(study, contest)}"
            if len(parts) > 1:
                title += f", on {_scope(part.fits, contest.fits)}"
            listed = [*part.backends, *(idle if part is parts[0] else [])]
            rows = planned[planned.cell.isin(part.fits.cell) & planned.backend.isin(listed)]
            tables.append(_scorecard(study, part, rows, title, narrow))
    if tables:
        tables[-1] = replace(tables[-1], note=_note(study, len(tables) > len(analysis.contests)))
    return tables


def _terms(study: Study, contest: Contest) -> str:
    """What the backends had in common. A whole fit or a user's class may have its own stop."""
    whole = contest.fits.seconds_per_iteration[contest.fits.ok].isna().any()
    of_users = any(":" in study.entrants[backend].info.library for backend in contest.backends)
    if contest.mode == "matched" and (whole or of_users or study.not_em(contest.fits)):
        return "the same start for all"
    return MODES[contest.mode]


def _by_entrants(study: Study, contest: Contest) -> list[Contest]:
    """The contest, split by which backends attempted a data set; the widest field first."""
    fits = contest.fits
    entered = pd.get_dummies(fits.backend).groupby([fits.cell, fits.replicate]).transform("any")
    groups = [rows for _, rows in fits.groupby([entered[b] for b in entered], sort=False)]
    if len(groups) == 1:
        return [contest]
    groups.sort(key=lambda rows: -rows.backend.nunique())
    return [contest_of(study, rows) for rows in groups]


def _scope(rows: pd.DataFrame, everything: pd.DataFrame) -> str:
    """The scenarios that these rows cover, or the grid points where they cover only some."""
    left_out = everything.drop(rows.index)
    names = rows.scenario.mask(rows.scenario.isin(left_out.scenario), rows.cell)
    return listing(
        f"part of “{name}”" if (left_out.cell == name).any() else f"“{name}”"
        for name in names.unique()
    )


def _note(study: Study, split: bool) -> str:
    best = meaning_of_best(study)
    if not study.fits.alone.all():
        best += " A failed or collapsed fit has not reached it."
    note = (
        f"{best} Medians cover the data on which all finished. A ratio is the geometric mean over "
        "all the data on which its pair finished, ± is one Monte Carlo standard error, and bold "
        "marks a lead over all others beyond noise."
    ) + file_caveat(study.fits)
    return f"{note} Each table covers the data that all of its backends ran." if split else note


def _scorecard(
    study: Study, contest: Contest, planned: pd.DataFrame, title: str, narrow: bool
) -> Table:
    fits = {b: contest.fits[contest.fits.backend == b] for b in study.backends(planned)}
    # Medians leave out for all a data set on which one failed, which may well be a hard one.
    done = contest.fits[contest.fits.ok]
    n_done = done.groupby(["cell", "replicate"]).backend.transform("size")
    shared = done[n_done == done.backend.nunique()]
    n_shared, n_all = (rows.groupby(["cell", "replicate"]).ngroups for rows in (shared, done))
    extent = f", on {n_shared:,} of {count(n_all, 'problem')}" if n_shared < n_all else ""

    def tone(measure: Measure, backend: str) -> str:
        return "good" if contest.leader(measure) == backend else ""

    def name(backend: str) -> Cell:
        return backend_cell(study, backend, study.entrants[backend].info.version or "")

    def finished(backend: str) -> Cell:
        statuses, rows = planned.status[planned.backend == backend], fits[backend]
        if rows.empty:
            return Cell("not installed" if (statuses == "unavailable").any() else "unsupported")
        skipped = (statuses == "unsupported").sum()
        note = f"{skipped:,} more unsupported" if skipped else ""
        return Cell(
            f"{rows.ok.sum():,} of {len(rows):,}", note, tone="" if rows.ok.all() else "bad"
        )

    def reached(backend: str) -> Cell | str:
        rows = fits[backend]
        if rows.empty or rows.alone.all():
            return MISSING
        share = rate(rows.reached, rows.replicate)
        note = _out_of(rows.reached)
        if contest.mode == "matched" and (capped := (rows.cut_short & ~rows.reached).sum()):
            note += f"; {capped:,} more capped"
        return Cell(percent_plus_minus(share), note, tone=tone(REACHED, backend))

    def collapsed(backend: str) -> Cell | str:
        if not contest.fits.has_collapsed.any() or fits[backend].empty:
            return MISSING
        n = fits[backend].has_collapsed.sum()
        return Cell(f"{n:,}", tone="bad" if n else "")

    def monotone(backend: str) -> Cell | str:
        """A fit that failed without a fall counts neither way."""
        rows = fits[backend]
        judged = rows[rows.n_falls.notna() & (rows.ok | (rows.n_falls > 0))]
        if not study.entrants[backend].info.is_em:
            return Cell("not EM")
        if judged.empty:
            return Cell("no trace") if rows.ok.any() else MISSING
        never = judged.n_falls == 0
        return Cell(percent(never.mean()), _out_of(never))

    def median(measure: Measure, backend: str) -> Cell | str:
        rows = shared[shared.backend == backend].dropna(subset=measure.column)
        values = rows[measure.column]
        if values.empty:
            return MISSING
        if measure is not TIME and rows.cut_short.any():
            return Cell("capped", count(rows.cut_short.sum(), "fit"))
        text = duration(values.median()) if measure is TIME else number(values.median())
        contrast = contest.between(measure, backend, contest.baseline)
        note = f"{contrast} vs {contest.baseline}" if contrast else ""
        if narrow:  # the baseline is named once, in its own row
            compared = backend == contest.baseline and contest.overall[measure]
            note = "baseline" if compared else str(contrast or "")
        return Cell(text, note, tone=tone(measure, backend))

    unit = "nats" if narrow else "log-likelihood"  # A terminal would break the longer word.
    columns: Columns[str] = {
        "Backend": name,
        "Finished": finished,
        "Reached the best": reached,
        "Collapsed": collapsed,
        f"Median parameter error{extent}": lambda b: median(ERROR, b),
        f"Median held-out {unit} per observation{extent}": lambda b: (
            median(HELDOUT, b) if contest.fits.parameter_error.isna().all() else MISSING
        ),
        f"{objective_of(contest.fits, 'Likelihood')} never fell": monotone,
        f"Median time per fit{extent}": lambda b: median(TIME, b),
    }
    return tabulate(title, fits, columns, folded=False, name=f"scorecard-{contest.name}")


def _out_of(successes: pd.Series) -> str:
    return f"{successes.sum():,} of {len(successes):,}"
