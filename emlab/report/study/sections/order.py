"""The choice of the number of states: the section, and its finding."""

from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from emlab.palette import GREY, Look
from emlab.report.page.document import Cell, Finding, Paragraph, Picture, Section, Table
from emlab.report.page.figures import Panel, small_multiples
from emlab.report.page.tables import Columns, tabulate
from emlab.report.page.text import MISSING, count, listing, percent, percent_plus_minus, span
from emlab.report.study.analysis import Analysis, Contest
from emlab.report.study.charts import MAX_PANELS, Point, Scale, draw_curves, percent_tick
from emlab.report.study.data import Study, file_caveat
from emlab.report.study.order import CRITERIA, Choices
from emlab.report.study.tables import backend_cell
from emlab.study.statistics import wilson_interval

_DOUBTS = {
    "failed": "a failed fit",
    "collapsed": "a collapsed fit",
    "capped": "a capped fit",
    "below_the_best": "a fit short of the best",
}

_Row = tuple[Choices, str]  # and a criterion


def order(analysis: Analysis) -> Section:
    study, choices = analysis.study, analysis.choices
    if not choices:
        return Section("Number of states", [])
    introduction = Paragraph(
        "On each data set, a criterion chooses the number of states at which it is lowest, among "
        "one backend's fits. A failed or collapsed fit is no candidate, and the choice falls to "
        "the others. A fit that is capped or stops short of the best stays a candidate, with a "
        "criterion that is too high. So these shares describe a criterion and a backend together."
    )
    elements = (
        introduction,
        _chart(study, choices),
        _shares(study, choices),
        _doubts(study, choices),
    )
    return Section("Number of states", elements)


def _shares(study: Study, choices: list[Choices]) -> Table:
    def share(states: int, row: _Row) -> Cell | str:
        c, criterion = row
        if states not in c.candidates:
            return MISSING
        tone = "good" if states == c.true_states else ""
        return Cell(percent_plus_minus(c.share(criterion, states)), tone=tone)

    def no_choice(row: _Row) -> str:
        return percent(row[0].no_choice(row[1]) / row[0].data_sets) if undecided else MISSING

    rows = [(c, criterion) for c in choices for criterion in CRITERIA]
    undecided = any(c.no_choice(criterion) for c, criterion in rows)
    sizes = sorted({states for c in choices for states in c.candidates})
    columns: Columns[_Row] = {
        "Scenario": lambda row: row[0].title,
        "Backend": lambda row: backend_cell(study, row[0].backend),
        "Criterion": lambda row: row[1].upper(),
        **{count(states, "state"): partial(share, states) for states in sizes},
        "No choice": no_choice,
    }
    sizes_of_studies = listing((f"{n:,}" for n in sorted({c.data_sets for c in choices})), 99)
    note = (
        f"Shares of {sizes_of_studies.replace(' and ', ' or ')} data sets, "
        "± one Monte Carlo standard error."
    )
    if any(c.true_states in c.candidates for c in choices):
        note += " Bold marks the true number of states."
    note += file_caveat(pd.concat([c.rows for c in choices]))
    if doubts := _in_words(choices):
        note += f" {doubts}"
    title = "How often each criterion chooses each number of states"
    return tabulate(title, rows, columns, note, labels=3, folded=len(rows) > 45, name="order")


def _doubts(study: Study, choices: list[Choices]) -> Table:
    columns: Columns[Choices] = {
        "Scenario": lambda c: c.title,
        "Backend": lambda c: backend_cell(study, c.backend),
        "Data sets": lambda c: f"{c.data_sets:,}",
        **{
            f"With {words}": partial(lambda kind, c: f"{c.doubts[kind]:,}", kind)
            for kind, words in _DOUBTS.items()
        },
    }
    rows = choices if _in_words(choices) else []
    return tabulate("Fits that can sway a choice", rows, columns, labels=2, name="order-doubts")


def _in_words(choices: list[Choices]) -> str:
    """A sentence on the fits that can sway these choices; empty if there are none."""
    totals = {words: sum(c.doubts[kind] for c in choices) for kind, words in _DOUBTS.items()}
    parts = [f"{n:,} had {words}" for words, n in totals.items() if n]
    everything = count(sum(c.data_sets for c in choices), "selection")
    return f"Of {everything} by each criterion, {listing(parts)}." if parts else ""


def _chart(study: Study, choices: list[Choices]) -> Picture:
    looks = study.legend(c.backend for c in choices)

    def draw(group: list[Choices], criterion: str, axes: Axes) -> None:
        curves: dict[str, list[tuple[float, Point]]] = {}
        for c in group:
            shares = {states: c.share(criterion, states).value for states in c.candidates}
            curves[c.backend] = [
                (states, Point(share, *wilson_interval(share, c.data_sets)))
                for states, share in shares.items()
            ]
        y = Scale("chosen", format=percent_tick, share=True)
        draw_curves(axes, curves, looks, Scale("number of states"), y)
        if group[0].true_states is not None:
            axes.axvline(group[0].true_states, color=GREY, linewidth=0.8, linestyle="--")

    groups: dict[str, list[Choices]] = {}
    for c in choices:
        groups.setdefault(c.title, []).append(c)
    panels = [
        Panel(f"{criterion.upper()}: {title}", partial(draw, group, criterion))
        for title, group in groups.items()
        for criterion in CRITERIA
    ]
    known = any(c.true_states in c.candidates for c in choices)
    legend = looks | ({"true number": Look(GREY, line="--")} if known else {})
    caption = "The share of data sets, with Wilson's 95% interval."
    title = "The number of states that each criterion chooses"
    return small_multiples("order", title, caption, panels, legend, MAX_PANELS)


def order_finding(analysis: Analysis, contest: Contest) -> Finding | None:
    """How often the criteria are right or, where no candidate is the truth, what they prefer."""
    choices = [c for c in analysis.choices if set(c.rows.cell) <= contest.cells]
    if not choices:
        return None
    judged = [c for c in choices if c.true_states in c.candidates]
    choices = judged or choices
    # The claim is of one backend, since a range over all would only show the worst of them.
    baseline = analysis.study.baseline(pd.concat([c.rows for c in choices]))
    claim, evidence = (_how_often_right if judged else _favourites)(baseline, choices)
    return Finding(claim, f"{evidence} {_in_words(choices)}".strip())


def _how_often_right(baseline: str, choices: list[Choices]) -> tuple[str, str]:
    right = {
        (criterion, i): c.share(criterion, c.true_states or 0)
        for criterion in CRITERIA
        for i, c in enumerate(choices)
    }
    spans = []
    for criterion in CRITERIA:
        shares = [right[criterion, i].value for i, c in enumerate(choices) if c.backend == baseline]
        spans.append(f"by {criterion.upper()} in {span(shares, percent)}")
    criterion, i = min(right, key=lambda key: right[key].value)
    lowest, c = right[criterion, i], choices[i]
    evidence = (
        f"The lowest share with any backend is {percent_plus_minus(lowest)} of "
        f"{count(c.data_sets, 'data set')}, by {criterion.upper()} with {c.backend} at “{c.title}”."
    )
    if lowest.value == 1:
        evidence = (
            f"That rests on as few as {count(min(c.data_sets for c in choices), 'data set')}."
        )
    claim = f"With {baseline}, the true number of states is chosen {listing(spans)} of data sets."
    return claim, evidence


def _favourites(baseline: str, choices: list[Choices]) -> tuple[str, str]:
    ours = {c.title: c for c in choices if c.backend == baseline}
    evidence = "The true number is unknown, or is not among those fitted."
    if len({_most_chosen([c]) for c in ours.values()}) > 1:
        evidence += " The choice differs between the scenarios."
    for c in choices:
        if c.title in ours and _most_chosen([c]) != _most_chosen([ours[c.title]]):
            evidence += f" Backends disagree: {c.backend} has {_most_chosen([c])} at “{c.title}”."
            break
    chosen = _most_chosen(list(ours.values()))
    return f"With {baseline}, the number of states most often chosen is {chosen}.", evidence


def _most_chosen(choices: list[Choices]) -> str:
    """As in "3 by AIC, 2 or 3 by BIC and 2 by ICL"."""
    parts = []
    for criterion in CRITERIA:
        modes = sorted({int(n) for c in choices for n in c.chosen[criterion].mode()})
        parts.append(f"{' or '.join(map(str, modes)) or 'none'} by {criterion.upper()}")
    return listing(parts)
