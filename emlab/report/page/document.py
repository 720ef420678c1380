"""What a page says, apart from how HTML, Markdown or a terminal shows it.

Every string here is plain text. The renderers escape it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from emlab.palette import Look


@dataclass(frozen=True)
class Finding:
    """A conclusion in a few words, and the figures that support it."""

    claim: str
    evidence: str = ""
    tag: str = ""  # what it applies to, such as "default mode"
    warning: bool = False


@dataclass(frozen=True)
class Cell:
    """A table cell that needs more than a string."""

    text: str
    note: str = ""  # in small print, under the text
    look: Look | None = None  # a backend's marker, before the text
    tone: str = ""  # "good" or "bad"; bold where there is no colour


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    note: str = ""
    labels: int = 1  # this many columns hold words and are set flush left; the rest hold numbers
    folded: bool = False  # on a screen, shown on request
    name: str = ""  # of its LaTeX file, where the title would make a poor one

    @property
    def cells(self) -> list[list[Cell]]:
        return [[c if isinstance(c, Cell) else Cell(c) for c in row] for row in self.rows]


@dataclass(frozen=True)
class Picture:
    """A figure, as `emlab.report.page.figures` makes it."""

    name: str  # of its files
    title: str
    caption: str
    svg: str
    pdf: bytes
    panels: Sequence[str]  # <svg> elements, which a page lays out to suit its width
    legend: Mapping[str, Look] = field(default_factory=dict)
    is_whole: bool = False  # It is one drawing of a page's width, and not small panels.


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Findings:
    items: Sequence[Finding]


@dataclass(frozen=True)
class Listing:
    """Text shown exactly as it is, such as a config."""

    title: str
    text: str
    language: str = ""


Element = Paragraph | Bullets | Findings | Table | Picture | Listing


@dataclass(frozen=True)
class Section:
    title: str
    elements: Sequence[Element]


@dataclass(frozen=True)
class Document:
    title: str
    description: str
    facts: Sequence[str]  # a line under the title, such as "120 trials"
    sections: Sequence[Section]

    @property
    def introduction(self) -> list[str]:
        """The description's paragraphs, which blank lines part."""
        return [part.strip() for part in re.split(r"\n\s*\n", self.description) if part.strip()]

    @property
    def pictures(self) -> list[Picture]:
        return [b for s in self.sections for b in s.elements if isinstance(b, Picture)]

    @property
    def tables(self) -> list[Table]:
        return [b for s in self.sections for b in s.elements if isinstance(b, Table)]
