"""Tables and findings on a terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from emlab.escaping import one_line
from emlab.report.page.document import Cell, Element, Finding, Findings, Table
from emlab.report.page.text import capitalised

_TONES = {"": "", "good": "bold", "bad": "bold yellow"}


def render_terminal(elements: Iterable[Element]) -> Group:
    """Names go in as `Text`, in which Rich looks for no markup."""
    return Group(*(part for element in elements for part in _parts(element)))


def _parts(element: Element) -> Iterator[RenderableType]:
    if isinstance(element, Table):
        yield Text(f"\n{one_line(element.title)}", "bold")
        yield _table(element)
        if element.note:
            yield Text(one_line(element.note), "dim")
    elif isinstance(element, Findings):
        bullets = RichTable.grid(padding=(0, 1))
        for finding in element.items:
            bullets.add_row("!" if finding.warning else "•", _finding(finding))
        yield Text()
        yield bullets


def _table(table: Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, column in enumerate(table.columns):
        heading = Text(one_line(column))
        shown.add_column(heading, justify="left" if i < table.labels else "right", overflow="fold")
    for row in table.cells:
        shown.add_row(*map(_cell, row))
    return shown


def _cell(cell: Cell) -> Text:
    note = cell.note and f"\n{one_line(cell.note)}"
    return Text.assemble((one_line(cell.text), _TONES[cell.tone]), (note, "dim"))


def _finding(finding: Finding) -> Text:
    tag = finding.tag and f"{capitalised(finding.tag)}: "
    return Text.assemble(tag, (one_line(finding.claim), "bold"), " ", one_line(finding.evidence))
