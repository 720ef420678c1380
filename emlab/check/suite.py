"""The built-in cases, and the choice among them by tier and by name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from emlab.check.case import Case, Planned
from emlab.check.core import core_cases
from emlab.check.covariates import covariate_cases
from emlab.check.ends import ending_cases
from emlab.check.hard import hard_cases
from emlab.check.variational import variational_cases
from emlab.referee import NoTextbookForm
from emlab.study.errors import StudyError

TIERS = ("core", "hard", "defaults")

Patterns = str | Sequence[str]  # text that a case's name contains, in which * is a wildcard


def suite(seed: int = 0, tiers: Sequence[str] = TIERS, pattern: Patterns = "*") -> list[Case]:
    """The cases of `tiers` whose names contain `pattern`, or any one of several."""
    cases = []
    for name, draw in _planned(seed, listed(tiers)):
        if matches(name, pattern):
            # A user's family that the referee can judge only with one column gets those cases.
            with suppress(NoTextbookForm):
                cases.append(draw())
    return cases


def matches(name: str, pattern: Patterns) -> bool:
    return any(fnmatchcase(name, f"*{text}*") for text in listed(pattern))


def listed(texts: str | Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _planned(seed: int, tiers: Sequence[str]) -> Iterator[Planned]:
    for tier in tiers:
        if tier not in TIERS:
            raise StudyError(f"There is no tier {tier!r}. Choose from {', '.join(TIERS)}.")
    if "core" in tiers:
        yield from core_cases(seed)
        yield from covariate_cases(seed, "core")
        yield from ending_cases(seed)
        yield from variational_cases(seed)
    if "hard" in tiers:
        yield from hard_cases(seed)
        yield from covariate_cases(seed, "hard")
