"""Findings about the run itself: what failed, what is missing, and how runs differ."""

from collections.abc import Iterator

from emlab.report.page.document import Finding
from emlab.report.page.text import count, listing, without_locations
from emlab.report.study.analysis import Analysis
from emlab.report.study.contrasts import TIME
from emlab.report.study.data import Study

STATUSES = {
    "failed": "failed",
    "wrong": "gave a wrong answer",
    "timeout": "timed out",
    "crashed": "crashed",
    "out_of_memory": "ran out of memory",
    "unsupported": "unsupported",
    "unavailable": "not installed",
}


def incomplete(study: Study) -> Iterator[Finding]:
    for run in study.runs:
        if run.n_stored < run.info.n_planned:
            subject = f"The run “{run.name}”" if len(study.runs) > 1 else "The run"
            yield Finding(
                f"{subject} is incomplete.",
                f"It holds {run.n_stored:,} of {count(run.info.n_planned, 'planned trial')}. "
                "Repeat its command to resume it.",
                warning=True,
            )


def gaps(study: Study) -> Iterator[Finding]:
    trials = study.trials
    attempted = trials[trials.attempted]
    failures = attempted[~attempted.ok]
    if len(failures):
        parts = [
            f"Of {(attempted.backend == backend).sum():,} by {backend}, "
            + listing(f"{n:,} {STATUSES[s]}" for s, n in rows.status.value_counts().items())
            + "."
            for backend, rows in failures.groupby("backend", sort=False)
        ]
        claim = (
            f"{len(failures):,} of {count(len(attempted), 'attempted trial')} have no valid result."
        )
        yield Finding(claim, " ".join(parts), warning=True)
    for backend, rows in trials[trials.status == "unavailable"].groupby("backend", sort=False):
        remedy = study.entrants[backend].info.remedy
        remedy = f"To install it: {remedy}" if remedy else rows.message.iloc[0]
        yield Finding(f"{backend} is not installed.", without_locations(remedy), warning=True)
    declined = trials[trials.status == "unsupported"]
    if len(declined):
        parts = [f"{n:,} for {b}" for b, n in declined.backend.value_counts(sort=False).items()]
        reasons = declined.message.unique()
        reason = reasons[0] if len(reasons) == 1 else "The report gives the reasons under Failures."
        yield Finding(
            "Not every backend supports every scenario.",
            f"Trials not attempted: {listing(parts)}. {without_locations(reason).rstrip('.')}.",
        )
    if trials.machine.nunique() > 1:
        yield Finding(
            f"The trials ran on {trials.machine.nunique()} kinds of machine.",
            "Ratios of times use only the pairs from one kind.",
            warning=True,
        )


def changes(analysis: Analysis) -> Iterator[Finding]:
    """Each later run of a backend against its first."""
    entrants = analysis.study.entrants
    first: dict[str, str] = {}
    for label, entrant in entrants.items():
        before = first.setdefault(entrant.info.name, label)
        for contest in analysis.contests if before != label else []:
            contrasts = [c for m in contest.measures if (c := contest.between(m, label, before))]
            if not contrasts:
                continue
            versions = dict.fromkeys(entrants[name].info.version for name in (before, label))
            figures = [
                f"{c.measure.heading_for(contest.fits)}: {c} ({c.verdict})."
                for c in contrasts
                if c.clear or c.measure is TIME
            ]
            moved = any(c.clear for c in contrasts)
            yield Finding(
                f"{label} {'differs' if moved else 'shows no clear change'} from {before}.",
                f"Version {' → '.join(map(str, versions))}, "
                f"{count(contrasts[0].pairs, 'paired fit')}. {' '.join(figures)}".strip(),
                contest.title if len(analysis.contests) > 1 else "",
                any(c.loser == label for c in contrasts),
            )
