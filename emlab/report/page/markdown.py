"""A document as Markdown, with its figures as links into figures/."""

import re

from emlab.escaping import markdown as escape
from emlab.report.page.document import (
    Bullets,
    Cell,
    Document,
    Element,
    Finding,
    Findings,
    Listing,
    Paragraph,
    Picture,
    Table,
)
from emlab.report.page.text import capitalised


def render_markdown(document: Document) -> str:
    parts = [f"# {escape(document.title)}", *map(escape, document.introduction)]
    parts.append(escape(" · ".join(document.facts)))
    for section in document.sections:
        parts.append(f"## {escape(section.title)}")
        for element in section.elements:
            parts.extend(_paragraphs(element))
    return "\n\n".join(filter(None, parts)) + "\n"


def _paragraphs(element: Element) -> list[str]:
    match element:
        case Paragraph(text):
            return [escape(text)]
        case Findings(items):
            return ["\n".join(map(_finding, items))]
        case Bullets(title, items):
            return [_heading(title), "\n".join(f"- {escape(item)}" for item in items)]
        case Table():
            return [_heading(element.title), _table(element), escape(element.note)]
        case Picture(name, title, caption):
            return [_heading(title), f"![{escape(title)}](figures/{name}.svg)", escape(caption)]
        case Listing(title, text, language):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return [_heading(title), f"{fence}{language}\n{text.rstrip()}\n{fence}"]


def _heading(title: str) -> str:
    return title and f"### {escape(title)}"


def _finding(finding: Finding) -> str:
    tag = finding.tag and f"*{escape(capitalised(finding.tag))}:* "
    return f"- {tag}**{escape(finding.claim)}** {escape(finding.evidence)}".rstrip()


def _table(table: Table) -> str:
    rule = ["---" if i < table.labels else "---:" for i in range(len(table.columns))]
    rows = [map(escape, table.columns), rule, *(map(_cell, row) for row in table.cells)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    text = f"**{escape(cell.text)}**" if cell.tone else escape(cell.text)
    return f"{text} ({escape(cell.note)})" if cell.note else text
