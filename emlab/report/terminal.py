"""Tables and findings on a terminal."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from emlab.report.document import Block, Cell, Finding, Findings, Table
from emlab.report.text import one_line

_TONES = {"": "", "good": "bold", "bad": "bold yellow"}


def render_terminal(blocks: Iterable[Block]) -> Group:
    """Names go in as `Text`, in which Rich looks for no markup."""
    return Group(*(part for block in blocks for part in _parts(block)))


def _parts(block: Block) -> Iterator[RenderableType]:
    if isinstance(block, Table):
        yield Text(f"\n{one_line(block.title)}", "bold")
        yield _table(block)
        if block.note:
            yield Text(one_line(block.note), "dim")
    elif isinstance(block, Findings):
        bullets = RichTable.grid(padding=(0, 1))
        for finding in block.items:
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
    tag = finding.tag and f"{finding.tag.capitalize()}: "
    return Text.assemble(tag, (one_line(finding.claim), "bold"), " ", one_line(finding.evidence))
