"""Findings about where the fits stopped: below the best, at the cap, or on a collapsed state."""

import pandas as pd

from emlab.report.page.document import Finding
from emlab.report.page.text import count, listing, number
from emlab.report.study.analysis import Contest
from emlab.report.study.data import Study, objective_of


def meaning_of_best(study: Study) -> str:
    """What the best known log-likelihood is in this study, for a note or a paragraph."""
    if study.fits.alone.all():
        return (
            "Nothing shows whether these fits are at the optimum. Each problem has one, and there "
            "was no search, or it found no fit without a collapsed state."
        )
    fits = study.fits[study.fits.ok]
    own = (
        "the log-likelihood is the model's own, with no test for a collapse, and “the best” is the "
        "highest that any backend found, or EM from the truth"
    )
    if len(fits) and fits.own_model.all():
        return f"For a model of your own {own}; a fit {study.nearness} has reached it."
    return _best_of_built_in(study, fits[~fits.own_model]) + (
        f" For a model of your own {own}." if fits.own_model.any() else ""
    )


def _best_of_built_in(study: Study, fits: pd.DataFrame) -> str:
    unsearched = fits.problem[~fits.searched].nunique()
    objective = objective_of(study.fits, "log-likelihood")
    if unsearched and not fits.searched.any():
        return (
            f"“The best” is only the highest {objective} of these fits and of any truth. There "
            "was no search, or it found no fit without a collapsed state, so ending "
            f"{study.nearness} of the best shows agreement, and not that the optimum was found."
        )
    text = (
        f"“The best” is the highest {objective} without a collapsed state that any backend or a "
        f"separate search with emlab's engine found; a fit {study.nearness} has reached it."
    )
    if fits.variational.any():
        text += (
            " The ELBO is the referee's bound for a variational fit, under one prior for all: "
            "emlab's default for those data."
        )
    if unsearched:
        text += (
            f" For {unsearched:,} of {count(fits.problem.nunique(), 'problem')}, reaching it shows "
            "only agreement: there was no search, or it found no fit without a collapsed state."
        )
    return text


def unchecked(study: Study) -> Finding | None:
    """For results of format 1, which have no search and no test for a collapsed state."""
    finished = study.fits[study.fits.ok & ~study.fits.own_model]
    if not (n := finished.collapsed.isna().sum()):
        return None
    return Finding(
        "Without a search, “reached the best” shows only agreement.",
        f"{n:,} of {count(len(finished), 'finished fit')} were stored with no search for the "
        "optimum and no test for a collapsed state. Run the study again to have both.",
        warning=True,
    )


def below_the_best(study: Study, contest: Contest) -> Finding | None:
    """Backends that agree with each other can all be stuck."""
    fits = contest.fits
    # In default mode the cap is the library's own, so stopping at it is a way to stop short.
    withheld = fits.withheld & (contest.mode == "matched")
    ended = fits[fits.ok & ~withheld & ~fits.has_collapsed & fits.best.notna()]
    short = ended[~ended.reached]
    if short.empty:
        return None
    gaps = short.best - short.objective
    widest = short.loc[gaps.idxmax()]
    best = f"the best known {objective_of(short)}"
    claim = f"{len(short):,} of {count(len(ended), 'fit')} stop short of {best}."
    evidence = (
        f"They do not end {study.nearness} of it: {_by_backend(short, ended)}. The widest gap is "
        f"{number(gaps.max())} nats, by {widest.backend} at “{widest.cell}”."
    )
    if withheld.any():
        evidence += " Grid points with capped fits are not counted."
    if fits.has_collapsed.any():
        evidence += " Collapsed fits are not counted."
    if others := study.not_em(short):
        evidence += f" Not being EM, {listing(others)} may have another aim."
    return Finding(claim, evidence, warning=True)


def collapses(contest: Contest) -> Finding | None:
    finished = contest.fits[contest.fits.ok]
    rows = finished[finished.has_collapsed]
    if rows.empty:
        return None
    return Finding(
        f"{len(rows):,} of {count(len(finished), 'finished fit')} collapsed a state onto a point.",
        f"That is {_by_backend(rows, finished)}, at {_where(rows)}. Such a likelihood has no "
        "bound, so it neither sets the best nor reaches it.",
        warning=True,
    )


def caps(contest: Contest) -> Finding | None:
    finished = contest.fits[contest.fits.ok]
    rows = finished[finished.cut_short]
    if rows.empty:
        return None
    consequence = (
        "Their errors reflect the start and the cap, so those grid points give no finding on "
        "that backend's error, coverage or likelihood. Raise max_iter."
        if contest.mode == "matched"
        else "The cap is the library's own, so it counts in reaching the best and in the time; "
        "those grid points give no finding on that backend's error, coverage or prediction."
    )
    causes = {"max_iter": "the iteration cap", "decreased": "their first fall"}
    cause = " or ".join(causes[reason] for reason in rows.stop_reason.unique())
    return Finding(
        f"{len(rows):,} of {count(len(finished), 'finished fit')} stopped at {cause}.",
        f"That is {_by_backend(rows, finished)}, at {_where(rows)}. {consequence}",
        warning=True,
    )


def _by_backend(rows: pd.DataFrame, among: pd.DataFrame) -> str:
    totals = among.backend.value_counts()
    counts = rows.backend.value_counts(sort=False)
    return listing(f"{n:,} of {totals[backend]:,} by {backend}" for backend, n in counts.items())


def _where(rows: pd.DataFrame) -> str:
    return listing((f"“{cell}”" for cell in rows.cell.unique()), 3)
