"""What the check finds, and the exit status that follows from it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal[
    "wrong score",
    "wrong posterior",
    "wrong path",
    "lowers Q",
    "short of Q's maximum",
    "lowers the likelihood",
    "lowers the ELBO",
    "short of the best ELBO",
    "loses a zero",
    "changes its input",
    "no valid answer",  # it raised, or returned something of the wrong kind
    "changed",  # from a baseline, or from the value on record
]

Status = Literal[
    "agrees",
    "differs",
    "known",  # it differs only in ways that are on record for this version
    "gone",  # it agrees, though a weakness is on record
    "unsupported",
    "unavailable",  # not installed, and not asked for
    "error",  # asked for, but could not be checked
]


@dataclass(frozen=True)
class Difference:
    # log_likelihood, posterior, viterbi, update (any one of them), zeros, trace (the scores that it
    # reports while fitting), loop (many updates in one call) or input
    quantity: str
    verdict: Verdict
    detail: str  # where, and by how much
    error: float | None = None  # on the scale of the tolerance; None if there is no such number
    tolerance: float | None = None
    hint: str = ""  # a likely cause, where a test of it succeeded
    step: int | None = None  # the first update that differed, from 1

    def __str__(self) -> str:
        return f"{self.quantity}: {self.verdict}. {self.detail} {self.hint}".strip()


@dataclass(frozen=True)
class Result:
    """One backend on one case."""

    backend: str
    version: str | None
    tier: str  # "core", "hard", "defaults" or "baseline"; empty if it is about the whole backend
    case: str
    status: Status
    compared: tuple[str, ...] = ()  # quantities
    differences: tuple[Difference, ...] = ()  # in the order of comparison
    note: str = ""  # the reason for the status, or what is on record
    reproducer: str | None = None  # a file for `emlab check --replay`
    seconds: float = 0.0

    def explanation(self) -> str:
        """The first difference in full, and the names of those that may only follow from it."""
        shown = len(self.differences) if self.tier == "baseline" else 1
        parts = [str(difference) for difference in self.differences[:shown]]
        if later := [f"{d.quantity} ({d.verdict})" for d in self.differences[shown:]]:
            parts.append(f"Also: {', '.join(later)}.")
        return " ".join([*parts, self.note]).strip()


@dataclass(frozen=True)
class Outcome:
    """A whole run of the check."""

    results: list[Result]
    seed: int | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        """0 for agreement, 1 for a difference, 2 if something asked for could not be checked."""
        counts = Counter(result.status for result in self.results)
        if counts["error"]:
            return 2
        if counts["differs"]:
            return 1
        return 0 if any(result.compared for result in self.results) else 2
