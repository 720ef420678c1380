"""One backend on one case: each quantity beside the referee's."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emlab.backends import Backend, Unsupported
from emlab.backends.answers import WrongAnswer, checked
from emlab.backends.programs.watch import ProgramFault
from emlab.backends.support import refusal
from emlab.check import hints
from emlab.check.case import Case
from emlab.check.result import Difference
from emlab.check.tolerance import TOLERANCES, score_error
from emlab.check.updates import compare_updates
from emlab.check.variational import compare_variational
from emlab.study.errors import explained


@dataclass(frozen=True)
class Comparison:
    compared: tuple[str, ...]  # the operations that the backend took on
    differences: tuple[Difference, ...]
    declined: str  # its reason for the first one that it did not


def compare(backend: Backend, case: Case) -> Comparison:
    """Try each operation that the backend accepts. Whatever it raises becomes a difference."""
    compared, differences, declined = [], [], []
    for operation, comparison in _comparisons(case).items():
        quantity = "update" if operation == "em" else operation
        # It gets copies, so that writing to its input cannot move the referee's answer.
        lent = replace(case, x=case.x.copy(), lengths=case.lengths.copy())
        try:
            subject = _subject(backend, operation, lent)
            with warnings.catch_warnings(action="ignore"):
                for difference in comparison(subject, case, lent):
                    differences.append(difference)  # one by one, to keep those before an exception
        except Unsupported as reason:
            declined.append(str(reason))
            continue
        except ProgramFault as fault:  # in full, since it ends with what the program wrote
            differences.append(Difference(quantity, "no valid answer", str(fault)))
        except WrongAnswer as wrong:
            detail = " ".join(str(wrong).split())
            differences.append(
                Difference(quantity, "no valid answer", f"{detail[0].upper()}{detail[1:]}.")
            )
        except (Exception, SystemExit) as error:
            if not _refuses_empty_sequence(case, error):
                message = f"{' '.join(explained(error).split()).rstrip('.')}."
                differences.append(Difference(quantity, "no valid answer", message))
        compared.append(quantity)
        if changed := _changed_input(case, lent):
            detail = f"{changed} was written to during {quantity}."
            differences.append(Difference("input", "changes its input", detail))
    return Comparison(tuple(compared), tuple(differences), next(iter(declined), ""))


def is_offered(backend: Backend, case: Case) -> bool:
    """Whether the backend says, without running, that it takes some operation of the case."""
    for operation in _comparisons(case):
        with suppress(Unsupported):
            _subject(backend, operation, case)
            return True
    return False


def _subject(backend: Backend, operation: str, case: Case) -> Backend:
    """The backend, or its variational side. Raises Unsupported if it turns the job down."""
    subject = backend.variational() if case.method == "variational" else backend
    if reason := refusal(subject, operation, case.start, case.x, case.lengths):
        raise Unsupported(reason)
    return subject


def _comparisons(case: Case) -> dict[str, Callable[[Backend, Case, Case], Iterator[Difference]]]:
    """Each operation that has a right answer on this case, and how it is compared."""
    if case.method == "variational":
        return {"em": compare_variational}
    if case.lattice().log_likelihood == -np.inf:
        return {"log_likelihood": _log_likelihood}
    inference = {"log_likelihood": _log_likelihood, "posterior": _posterior, "viterbi": _viterbi}
    return {**inference, **({"em": compare_updates} if case.n_steps else {})}


def _changed_input(case: Case, lent: Case) -> str:
    """What a backend has written to, if anything."""
    same_x = np.array_equal(lent.x, case.x, equal_nan=True)
    if not (same_x and np.array_equal(lent.lengths, case.lengths)):
        return "x or lengths"
    if "covariates" in case.keywords:
        theirs, right = (each.keywords["covariates"].matrices for each in (lent, case))
        if not all(np.array_equal(theirs[block], right[block], equal_nan=True) for block in right):
            return "A matrix of covariates"
    return ""


def _refuses_empty_sequence(case: Case, error: BaseException) -> bool:
    named = re.search("empty|length", str(error), re.IGNORECASE)
    return bool(0 in case.lengths and isinstance(error, ValueError) and named)


def _answer(backend: Backend, operation: str, lent: Case) -> Any:
    call = backend.prepare(operation, lent.model, lent.x, lent.lengths, **lent.keywords)
    return checked(operation, call.answer(), lent.model, lent.x)


def _log_likelihood(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    theirs = _answer(backend, "log_likelihood", lent)
    right = case.lattice().log_likelihood
    error, tolerance = score_error(theirs, right, len(case.x)), TOLERANCES[case.tier].score
    if error > tolerance:
        size = f", a relative error of {error:.1e}" if error < np.inf else ""
        detail = f"It gives {theirs:.13g} for {right:.13g}{size}."
        hint = hints.for_score(case, theirs, right)
        yield Difference("log_likelihood", "wrong score", detail, error, tolerance, hint)


def _posterior(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    theirs = _answer(backend, "posterior", lent)
    right = case.lattice().gamma
    errors = np.nan_to_num(abs(theirs - right), nan=np.inf, posinf=np.inf)
    row, state = np.unravel_index(errors.argmax(), errors.shape)
    error, tolerance = float(errors[row, state]), TOLERANCES[case.tier].posterior
    if error > tolerance:
        detail = (
            f"At row {row}, state {state} has {theirs[row, state]:.10g} for "
            f"{right[row, state]:.10g}, an error of {error:.1e}."
        )
        hint = hints.for_posterior(case, theirs)
        yield Difference("posterior", "wrong posterior", detail, error, tolerance, hint)


def _viterbi(backend: Backend, case: Case, lent: Case) -> Iterator[Difference]:
    path = _answer(backend, "viterbi", lent)
    lattice = case.lattice()
    best = lattice.best_path()
    theirs, right = lattice.path_score(path), lattice.path_score(best)
    error, tolerance = score_error(theirs, right, len(case.x)), TOLERANCES["core"].score
    if error > tolerance:
        detail = (
            f"Its path leaves the best one at row {(path != best).argmax()}, and scores "
            f"{theirs:.10g} for {right:.10g}."
        )
        hint = hints.for_path(case, path, best)
        yield Difference("viterbi", "wrong path", detail, error, tolerance, hint)
