"""Models, emissions and fits as text for a terminal and as HTML for a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ROWS, _COLUMNS = 12, 8  # More are left out, with a mark.

ROLES = ("state", "column", "label", "term")


class Axis(NamedTuple):
    """What an axis of a block runs over, which is one of `ROLES`, and the names along it."""

    role: str
    names: Sequence[Any] | None = None  # None if its places are only numbered.

    def heading(self, place: int) -> str:
        """A label is quoted if it is text, so that the symbol '1' differs from the number."""
        if self.names is None:
            return str(place)
        return repr(self.names[place]) if self.role == "label" else str(self.names[place])


class BlockNames(NamedTuple):
    """A block's axes, and the data's column that it describes if no axis runs over the columns."""

    axes: tuple[Axis, ...]
    column: str = ""

    def of_entry(self, index: Sequence[int]) -> dict[str, str]:
        """For each role, the name that it gives this entry; empty if it gives none."""
        found: dict[str, list[str]] = {role: [] for role in ROLES}
        for axis, place in zip(self.axes, index, strict=True):
            if axis.names is not None or axis.role == "state":
                found[axis.role].append(str(place if axis.names is None else axis.names[place]))
        return {
            "state": " to ".join(found["state"]),
            "column": ", ".join(dict.fromkeys(found["column"])) or self.column,
            "label": ", ".join(found["label"]),
            "term": ", ".join(found["term"]),
        }


@dataclass(frozen=True)
class Description:
    """A title, some sentences, and blocks of numbers."""

    title: str
    blocks: dict[str, Floats]
    notes: Sequence[str] = ()
    names: dict[str, BlockNames] = field(default_factory=dict)

    def text(self) -> str:
        """Aligned columns."""
        lines = [self.title, *self.notes]
        for name in self.blocks:
            grid = self._grid(name)
            widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
            lines += ["", self._caption(name)]
            lines += ["  " + "  ".join(map(str.rjust, row, widths)) for row in grid]
        return "\n".join(lines)

    def html(self) -> str:
        """A table for each block, side by side. Every cell is escaped."""

        def cells(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

        def table(name: str) -> str:
            head, *body = self._grid(name)
            rows = "".join(f"<tr>{cells('th', r[:1])}{cells('td', r[1:])}</tr>" for r in body)
            return (
                f"<table><caption>{escape(self._caption(name))}</caption>"
                f"<thead><tr>{cells('th', head)}</tr></thead><tbody>{rows}</tbody></table>"
            )

        notes = "".join(f"<br>{escape(note)}" for note in self.notes)
        return (
            f"<div><p><strong>{escape(self.title)}</strong>{notes}</p>"
            '<div style="display:flex;flex-wrap:wrap;gap:0.5em 2em;align-items:flex-start">'
            f"{''.join(map(table, self.blocks))}</div></div>"
        )

    def _caption(self, name: str) -> str:
        column = self.names[name].column if name in self.names else ""
        return f"{name} ({column})" if column else name

    def _grid(self, name: str) -> list[list[str]]:
        """A heading and rows of cells. The last axis runs across, and the others down."""
        block = self.blocks[name]
        rows = block.reshape(-1, block.shape[-1])
        numbered = (Axis("state"),) * block.ndim
        *down, across = self.names[name].axes if name in self.names else numbered
        comma = ", " if any(axis.names for axis in down) else ","
        more = ["..."] * (rows.shape[1] > _COLUMNS)
        digits = _digits(rows[:, :_COLUMNS])
        grid = [["", *map(across.heading, range(len(digits))), *more]]
        for index, row in zip(np.ndindex(block.shape[:-1]), rows[:_ROWS], strict=False):
            heading = comma.join(map(Axis.heading, down, index))
            grid.append([heading, *map(_number, row, digits), *more])
        return grid + [["..."] * len(grid[0])] * (len(rows) > _ROWS)


def _digits(block: Floats) -> list[int]:
    """For each column four, or more where a common offset would make the states look alike."""
    block = np.where(np.isfinite(block), block, 0.0)  # A moment may be infinite.
    spread, size = np.ptp(block, axis=0), abs(block).max(axis=0)
    alike = size / np.where(spread > 1e-12 * size, spread, np.inf)
    return (3 + np.log10(np.maximum(alike, 10.0)).astype(int)).tolist()


def _number(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def counted(count: int, noun: str) -> str:
    """Such as '1 state' or '2,000 rows'."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Described:
    """Gives `repr` and a notebook's display to a class that can describe itself."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A dataclass writes its own __repr__ unless the class itself defines one.
        if "__repr__" not in vars(cls):
            cls.__repr__ = Described.__repr__  # type: ignore[method-assign]

    def describe(self) -> Description:
        """What to show."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.describe().text()

    def _repr_html_(self) -> str:
        return self.describe().html()
