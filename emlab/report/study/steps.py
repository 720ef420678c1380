"""Findings about single steps: whether the likelihood falls, and whether they are EM steps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from emlab.report.page.document import Finding
from emlab.report.page.text import count, listing, number
from emlab.report.study.analysis import Contest
from emlab.report.study.contrasts import LIKELIHOOD
from emlab.report.study.data import Study, objective_of


def falls(study: Study, contest: Contest) -> Iterator[Finding]:
    traced = contest.fits[contest.fits.n_falls.notna()]
    fell = traced[traced.n_falls > 0]
    if len(traced) and fell.empty:
        evidence = f"No step of {count(len(traced), 'traced fit')} falls beyond rounding error."
        others = study.not_em(contest.fits)
        untraced = [b for b in contest.backends if b not in {*traced.backend, *others}]
        if untraced:
            evidence += f" There is no trace from {listing(untraced)}."
        if contest.mode == "default":
            evidence += " Of several starts, only the winner is traced."
        claim = f"The {objective_of(traced)} never falls"
        if others:
            claim += " under EM"
            evidence += f" Not being EM, {listing(others)} made no promise to climb."
        if failed := (~contest.fits.ok).sum():
            claim += " in a fit that finishes"
            evidence += (
                f" A failure is not a fall, and the study has {count(failed, 'failed fit')}."
            )
        yield Finding(f"{claim}.", evidence)
    for backend, rows in fell.groupby("backend", sort=False):
        worst = rows.loc[rows.largest_fall.idxmax()]
        yield Finding(
            f"The {objective_of(rows)} falls in {len(rows):,} of "
            f"{count((traced.backend == backend).sum(), 'traced fit')} by {backend}.",
            f"The largest fall is {number(worst.largest_fall)} nats, at “{worst.cell}”, "
            f"replicate {worst.replicate}. {_lowered_q(rows)}".strip(),
            warning=True,
        )


def inexact_updates(contest: Contest) -> Iterator[Finding]:
    """Steps that miss Q's maximum, which can leave the final fit and monotonicity intact.

    Every backend is held to this alike, emlab's own engine included.
    """
    fits = contest.fits
    audited = fits[fits.max_q_shortfall.notna()]
    short = audited.max_q_shortfall > _threshold(audited)
    exact_exists = (~short).groupby([audited.cell, audited.replicate]).transform("any")
    for backend, rows in audited[short].groupby("backend", sort=False):
        worst = rows.loc[rows.max_q_shortfall.idxmax()]
        sentences = [
            f"In {len(rows):,} of {count((audited.backend == backend).sum(), 'audited fit')} a "
            f"step stops short of Q's maximum, by up to {number(worst.max_q_shortfall)} nats, at "
            f"“{worst.cell}”.",
            _lowered_q(rows) or "None of them lowers Q, so they are generalised EM steps.",
        ]
        if rows.needs_iteration.any():
            sentences.append(
                "Where Q's maximum has no closed form, as for a logit or most regressions, an "
                "update need only raise Q."
            )
        if contest.mode == "default":
            sentences.append("By default a library may use priors, or extrapolate to save steps.")
        if not exact_exists[rows.index].any():
            sentences.append("No backend reaches the maximum on those data.")
        yield Finding(
            f"{backend} does not take the exact EM update.",
            " ".join(sentences),
            # Default mode makes no promise of plain EM, nor does any mode of a Newton step.
            warning=contest.mode == "matched"
            and bool((exact_exists[rows.index] & ~rows.needs_iteration).any()),
        )


def _threshold(rows: pd.DataFrame) -> pd.Series:
    """The nats of Q that are beyond each fit's rounding error, and enough to matter."""
    return np.fmax(rows.fall_tolerance, LIKELIHOOD.negligible)


def _lowered_q(rows: pd.DataFrame) -> str:
    lowered = (rows.min_q_gain < -rows.fall_tolerance).sum()
    if not lowered:
        return ""
    return (
        f"In {lowered:,} of them the audit finds a step that lowers Q, by up to "
        f"{number(-rows.min_q_gain.min())} nats, and so was not an EM step."
    )
