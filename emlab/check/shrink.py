"""Cut a failing case down, so that the saved input is small enough to read."""

from collections.abc import Iterator
from dataclasses import replace

from emlab.backends import Backend
from emlab.check.case import Case
from emlab.check.compare import compare
from emlab.check.result import Difference


def shrink(backend: Backend, case: Case, difference: Difference) -> tuple[Case, Difference]:
    """A smaller case that fails in the same way, and how it fails.

    An update keeps all its data, since on less the estimate could cease to exist.
    """
    if difference.quantity not in ("log_likelihood", "posterior", "viterbi"):
        return replace(case, n_steps=difference.step or case.n_steps), difference
    case = replace(case, n_steps=0)
    while True:
        for smaller in _halves(case):
            kind = difference.quantity, difference.verdict
            same = [
                d for d in compare(backend, smaller).differences if (d.quantity, d.verdict) == kind
            ]
            if same:
                case, difference = smaller, same[0]
                break
        else:
            return case, difference


def _halves(case: Case) -> Iterator[Case]:
    """The case with either half of its sequences, and with each sequence cut in half."""
    parts = case.sequences
    middle, shortest = len(parts) // 2, case.model.emission.lags + 2
    for kept in (parts[:middle], parts[middle:], [p[: max(shortest, len(p) // 2)] for p in parts]):
        if 0 < sum(map(len, kept)) < len(case.x):
            yield case.of_rows(kept)
