"""The paired differences behind the findings."""

from collections.abc import Callable, Sequence
from functools import partial

from emlab.report.page.document import Cell, Paragraph, Section, Table
from emlab.report.page.tables import tabulate
from emlab.report.page.text import MISSING, capitalised, count, slug
from emlab.report.study.analysis import Analysis, Contest
from emlab.report.study.contrasts import MEASURES, Contrast, Measure
from emlab.report.study.data import Study, file_caveat, objective_of
from emlab.report.study.tables import backend_cell

_Pair = tuple[str, str]
_NOTE = "A figure is the backend's difference from the other, or ratio to it, on the same data."


def paired(analysis: Analysis) -> Section:
    tables = [
        table
        for contest in analysis.contests
        for measures, kind in ((MEASURES, ""), (contest.own_measures, "own measures"))
        for table in _tables(analysis.study, contest, measures, kind)
        if table.rows
    ]
    introduction = (
        "Backends are compared on the same data sets, which takes most of the noise out. A "
        "difference is called better or worse only if it is significant at 5%, after Bonferroni's "
        "correction for the rows of its column, and too large to be rounding or timer drift. "
        "Failed and collapsed fits count in reaching the best. The other columns need both fits to "
        f"have finished, and the {objective_of(analysis.study.fits, 'log-likelihood')} that "
        "neither collapsed. Where a backend has capped fits at a grid point, only its times are "
        "compared there, and in default mode whether it reached the best."
    )
    if any(contest.own_measures for contest in analysis.contests):
        introduction += (
            " The study's own measures are held to the same test, and called higher or lower."
        )
    return Section("Paired differences", [Paragraph(introduction), *tables] if tables else [])


def _tables(study: Study, contest: Contest, measures: Sequence[Measure], kind: str) -> list[Table]:
    """`kind` tells the tables of these measures from those of others."""

    def heading(measure: Measure) -> str:
        # The space keeps an own measure called "Backend" from replacing that column.
        return measure.heading_for(contest.fits) if measure in MEASURES else f"{measure.heading} "

    def columns(find: Callable[[Measure, _Pair], Contrast | None]) -> dict[str, Callable]:
        return {heading(m): partial(lambda m, row: _cell(find(m, row)), m) for m in measures}

    subject = ", ".join(filter(None, [capitalised(contest.title), kind]))
    note = _NOTE + file_caveat(contest.fits)
    overall = tabulate(
        f"{subject}, over the scenarios that each pair shares",
        dict.fromkeys((c.backend, c.other) for m in measures for c in contest.overall[m]),
        {
            "Backend": lambda row: backend_cell(study, row[0]),
            "Against": lambda row: backend_cell(study, row[1]),
            **columns(lambda measure, row: contest.between(measure, *row)),
        },
        note,
        labels=2,
        name=slug(f"paired {contest.name} {kind}"),
    )
    cells = contest.fits.cell.unique()
    rows = [(cell, backend) for cell in cells for backend in contest.backends]
    by_cell = tabulate(
        f"{subject}, each scenario against {contest.baseline}",
        [row for row in rows if any(row in contest.per_cell[m] for m in measures)],
        {
            "Scenario": lambda row: row[0],
            "Backend": lambda row: backend_cell(study, row[1]),
            **columns(lambda measure, row: contest.per_cell[measure].get(row)),
        },
        note,
        labels=2,
        folded=True,
        name=f"{overall.name}-by-scenario",
    )
    return [overall, by_cell] if len(cells) > 1 else [overall]


def _cell(contrast: Contrast | None) -> Cell | str:
    if contrast is None:
        return MISSING
    pairs = count(contrast.pairs, "pair")
    if not contrast.clear:
        return Cell(str(contrast), pairs)
    verdict = contrast.verdict
    tone = {"better": "good", "worse": "bad"}.get(verdict, "")
    return Cell(str(contrast), f"{verdict}, {pairs}", tone=tone)
