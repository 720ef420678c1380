"""The report's conclusions about whole fits, as sentences computed from the trials."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

from emlab.report.page.document import Finding
from emlab.report.page.text import count, listing, number
from emlab.report.study import optima, steps, trends
from emlab.report.study.analysis import Analysis, Contest
from emlab.report.study.contrasts import (
    ERROR,
    HELDOUT,
    LIKELIHOOD,
    REACHED,
    TIME,
    Measure,
    left_out,
)
from emlab.report.study.data import Study, file_caveat, objective_of
from emlab.report.study.sections.order import order_finding
from emlab.report.study.sections.own_measures import own_findings

_FEW = 5  # replicates; below this, Student's interval is several times the normal one


@dataclass(frozen=True)
class _Wording:
    leads: str
    beats: str
    topic: str
    quantity: str


_WORDING = {
    REACHED: _Wording(
        "reaches the best known {objective} most often",
        "reaches the best known {objective} more often than",
        "reaching the best known {objective}",
        "Difference in percentage points from",
    ),
    ERROR: _Wording(
        "recovers the parameters best",
        "recovers the parameters better than",
        "parameter recovery",
        "Error relative to",
    ),
    HELDOUT: _Wording(
        "predicts held-out data best",
        "predicts held-out data better than",
        "held-out likelihood",
        "Difference in nats per observation from",
    ),
    TIME: _Wording("is the fastest", "is faster than", "speed", "Time per fit relative to"),
}


def _wording(contest: Contest, measure: Measure) -> _Wording:
    objective = objective_of(contest.fits)
    return _Wording(*(text.format(objective=objective) for text in astuple(_WORDING[measure])))


def fit_findings(analysis: Analysis) -> list[Finding]:
    found: list[Finding] = []
    for contest in analysis.contests:
        fits = contest.fits
        agreement = _agreement(contest)
        quality = [REACHED, ERROR if fits.parameter_error.notna().any() else HELDOUT]
        distinct = [contest.baseline] if agreement else contest.backends
        items = [
            agreement,
            *(_verdict(contest, m) for m in ([TIME] if agreement else [*quality, TIME])),
            *_losses(analysis.study, contest),
            *own_findings(analysis, contest),
            order_finding(analysis, contest),
            optima.below_the_best(analysis.study, contest),
            optima.collapses(contest),
            optima.caps(contest),
            trends.coverage(contest),
            trends.efficiency(analysis, contest),
            *steps.falls(analysis.study, contest),
            *steps.inexact_updates(contest),
            trends.yardstick(contest, distinct),
            trends.slopes(analysis, contest),
            *trends.effects(analysis, contest),
        ]
        tag = contest.title if len(analysis.contests) > 1 else ""
        found += [replace(item, tag=tag) for item in items if item]
    return [*found, *filter(None, [optima.unchecked(analysis.study)])]


def _agreement(contest: Contest) -> Finding | None:
    """If the backends all end in the same place, there is no quality to rank."""
    by_problem = contest.fits.groupby(["cell", "replicate"]).objective
    compared = contest.fits.backend[by_problem.transform("count") > 1]
    if compared.nunique() < len(contest.backends):
        return None
    ends = by_problem.agg(["min", "max", "count"])
    shared = ends[ends["count"] > 1]
    gap = (shared["max"] - shared["min"]).max()
    ranked = any(c.winner for m in (REACHED, ERROR, HELDOUT) for c in contest.overall[m])
    if ranked or not contest.fits.ok.all() or not gap <= LIKELIHOOD.negligible:
        return None
    names = listing(contest.backends)
    scores = objective_of(contest.fits, "log-likelihoods", "ELBOs")
    subject = f"{count(len(shared), 'shared problem')}, the final {scores} of {names}"
    if (shared["count"] < len(contest.backends)).any():
        problems = count(len(shared), "problem")
        subject = f"{problems} that two or more of {names} ran, their final {scores}"
    return Finding(
        "The backends arrive at the same fits.",
        f"On {subject} differ by at most {number(gap, 2)} nats.",
    )


def _verdict(contest: Contest, measure: Measure) -> Finding | None:
    contrasts, words = contest.overall[measure], _wording(contest, measure)
    if not contrasts:
        return None
    wins = {b: [c.loser for c in contrasts if c.winner == b and c.loser] for b in contest.backends}
    # A backend that ran few of the scenarios meets few of the others, so it cannot anchor this.
    met = {b: sum(b in (c.backend, c.other) for c in contrasts) for b in wins}
    subject = max(wins, key=lambda backend: (met[backend], len(wins[backend])))
    others = [c for b in contest.backends if (c := contest.between(measure, b, subject))]
    claims = [f"{b} {words.beats} {listing(lost)}" for b, lost in wins.items() if lost]
    if contest.leader(measure) and len(contrasts) > 1:
        claims = [f"{subject} {words.leads}"]
    elif any(c.winner for c in others):
        involved = [subject, *(c.backend for c in others if c.loser == subject)]
        claims = [f"{b} {words.beats} {listing(wins[b])}" for b in involved if wins[b]]
    claim = "; ".join(claims or [f"No clear difference in {words.topic}"]) + "."
    is_undecidable = not claims and any(c.too_few for c in contrasts)
    if is_undecidable:
        claim = f"Too few replicates to tell a difference in {words.topic}."
    figures = [
        f"{c.backend} {c} ({count(c.pairs, 'pair')}"
        + (f", {c.verdict})" if c.too_few or (claims and not c.winner) else ")")
        for c in others
    ]
    evidence = f"{words.quantity} {subject}: {listing(figures)}."
    draws = min((c.estimate.draws for c in others if not c.winner), default=0)
    if all(c.estimate.draws < 2 for c in others) and not claims:
        evidence += " One replicate cannot tell a difference from noise."
    elif draws > 1 and (draws < _FEW or is_undecidable):
        evidence += f" With {draws} replicates, even a large difference can be within noise."
    if measure is TIME and contest.mode == "default" and contest.fits.cut_short.any():
        evidence += " That includes fits that stopped at their library's cap."
    evidence += left_out(contest.fits, measure)
    if measure is HELDOUT:
        evidence += file_caveat(contest.fits)
    return Finding(claim, evidence)


def _losses(study: Study, contest: Contest) -> Iterator[Finding]:
    """An average can hide the scenarios in which emlab's own engine is beaten."""
    ours = contest.baseline
    if study.entrants[ours].info.library != "native" or contest.fits.cell.nunique() < 2:
        return
    for measure in _WORDING:
        words = _wording(contest, measure)
        lost = {
            (cell, backend): contrast
            for (cell, backend), contrast in contest.per_cell[measure].items()
            if contrast.loser == ours and study.entrants[backend].info.library != "native"
        }
        if lost:
            (cell, backend), worst = max(lost.items(), key=lambda i: abs(i[1].estimate.value))
            n_lost, n_cells = len({cell for cell, _ in lost}), contest.fits.cell.nunique()
            yield Finding(
                f"{ours} loses on {words.topic} at {n_lost} of {n_cells} grid points.",
                f"The widest gap is at “{cell}”. {words.quantity} {ours}: {backend} {worst}.",
                warning=True,
            )
