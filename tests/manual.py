"""The manual's pages and their blocks of code."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    lines_above: int


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    text = read(page)
    return [
        Block(found[1], found[2], text.count("\n", 0, found.start(2)))
        for found in FENCED.finditer(text)
        if found[1] in languages
    ]
