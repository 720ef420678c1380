"""Weaknesses that are on record for a version of a library, and so do not fail a run."""

import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError, field_validator

from emlab.check.result import Difference
from emlab.study.errors import StudyError

Quantity = Literal[
    "log_likelihood", "posterior", "viterbi", "update", "zeros", "trace", "loop", "input"
]

_ADVICE = {"string_type": "Write it in quotes", "list_type": "Write it as a list, in [brackets]"}


def is_older(version: str | None, than: str) -> bool:
    """Whether `version` is known to precede the other."""
    try:
        return Version(version or "") < Version(than)
    except InvalidVersion:
        return False


class Weakness(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    backend: str  # as the check's table names it; * is a wildcard, here and in `case`
    case: str
    quantities: list[Quantity]
    reason: str
    since: str | None = None  # a version seen with it; older ones may have it too
    fixed: str | None = None  # the first version without it, in which it fails the run again
    limit: NonNegativeFloat | None = None  # an error larger than this is a new weakness
    sometimes: bool = False  # it depends on the data, so its absence is no news

    @field_validator("since", "fixed")
    @classmethod
    def _is_a_version(cls, text: str) -> str:
        Version(text)
        return text

    def applies(self, backend: str, version: str | None, case: str) -> bool:
        if not (fnmatchcase(backend, self.backend) and fnmatchcase(case, self.case)):
            return False
        return self.fixed is None or is_older(version, self.fixed)

    def is_expected(self, version: str | None) -> bool:
        """Whether it would be news if this version did not show it."""
        return not self.sometimes and not (self.since and is_older(version, self.since))

    def covers(self, difference: Difference) -> bool:
        error = difference.error
        small = self.limit is None or (error is not None and error <= self.limit)
        return small and difference.quantity in self.quantities

    def __str__(self) -> str:
        return f"Known{f' since {self.since}' if self.since else ''}: {self.reason}"


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    weakness: list[Weakness] = []


def load_weaknesses(more: Iterable[Path] = ()) -> Sequence[Weakness]:
    """emlab's own record, after those of the files in `more`."""
    found = []
    for path in [*more, Path(__file__).with_name("known.toml")]:
        try:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            found += _File.model_validate(content).weakness
        except ValidationError as error:
            first = error.errors()[0]
            place = " ".join(str(p + 1 if isinstance(p, int) else p) for p in first["loc"])
            reason = _ADVICE.get(first["type"], first["msg"].removeprefix("Value error, "))
            if first["loc"] == ("weakness",):
                reason = "Begin each with [[weakness]], in two pairs of brackets"
            raise StudyError(f"{path}: {place}: {reason}.") from None
        except (ValueError, RecursionError) as error:
            raise StudyError(f"{path} is not TOML in UTF-8: {error}.") from None
    return found
