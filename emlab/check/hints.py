"""Likely causes of a difference. Each is offered only if a test of it succeeds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln

from emlab.backends import Backend
from emlab.check.case import Case
from emlab.check.misreadings import misreadings
from emlab.check.tolerance import TOLERANCES, Blocks, block_errors
from emlab.models import Model
from emlab.referee.lattice import Lattice

_JOINED = "It is right for the sequences joined end to end: a boundary is being crossed."
_FLOAT32 = "The values are float32 numbers: single precision is in use somewhere."


def _first(tests: dict[str, Callable[[], Any]]) -> str:
    for hint, test in tests.items():
        try:
            if test():
                return hint
        except Exception:  # an explanation that cannot be tried is not the explanation
            continue
    return ""


def _close(a: Any, b: Any) -> bool:
    return bool(np.abs(np.subtract(a, b)).max() <= 1e-8 * np.abs(b).max())


def _is_float32(values: Any) -> bool:
    values = np.asarray(values, dtype=np.float64)
    inexact = (values != np.round(values, 3)).any()  # 0, 1 and 0.5 are no evidence
    return bool(inexact and np.array_equal(values, values.astype(np.float32)))


def _misread(case: Case, model: Model, fits: Callable[[Lattice], Any]) -> dict[str, Any]:
    """A test for each way of misreading the covariates, of whether it `fits` their answer."""
    made = misreadings(case, model).items()
    return {hint: lambda make=make: fits(make()) for hint, make in made}


def for_score(case: Case, theirs: float, right: float) -> str:
    def scores(rows: np.ndarray) -> bool:
        return _close(theirs, case.of_rows([rows]).lattice().log_likelihood)

    def best_path() -> float:
        lattice = case.lattice()
        return lattice.path_score(lattice.best_path())

    if not np.isfinite(theirs):
        return "Look for an underflow, or for 0 times the log of 0."
    return _first(
        {
            _FLOAT32: lambda: _is_float32(theirs),
            "It is the mean per observation.": lambda: _close(theirs * len(case.x), right),
            "It is the mean per sequence.": lambda: _close(theirs * len(case.lengths), right),
            "It has the wrong sign.": lambda: _close(-theirs, right),
            "It leaves out the Poisson density's log x!.": lambda: _close(
                theirs - gammaln(case.x + 1).sum(), right
            ),
            "It leaves out the normal density's log(2π) / 2.": lambda: _close(
                theirs - case.x.size * np.log(2 * np.pi) / 2, right
            ),
            "It is the score of one sequence alone.": lambda: any(map(scores, case.sequences)),
            "It is the score of the best path alone.": lambda: _close(theirs, best_path()),
            _JOINED: lambda: len(case.lengths) > 1 and scores(np.arange(len(case.x))),
            **_misread(case, case.model, lambda lattice: _close(theirs, lattice.log_likelihood)),
        }
    )


def for_posterior(case: Case, theirs: np.ndarray) -> str:
    return _first(
        {
            _FLOAT32: lambda: _is_float32(theirs),
            "These are the logarithms of the probabilities.": lambda: _close(
                np.exp(theirs), case.lattice().gamma
            ),
            "Its rows do not sum to 1.": lambda: (abs(theirs.sum(axis=1) - 1) > 1e-4).any(),
            "These are the filtered probabilities: the backward pass has no effect.": lambda: (
                _close(theirs, case.lattice().filtered)
            ),
            _JOINED: lambda: _close(theirs, case.joined().lattice().gamma),
            **_misread(case, case.model, lambda lattice: _close(theirs, lattice.gamma)),
        }
    )


def for_path(case: Case, path: np.ndarray, best: np.ndarray) -> str:
    def pointwise() -> bool:
        return (path == case.lattice().gamma.argmax(axis=1)).all()

    def backwards() -> bool:
        return (np.concatenate([part[::-1] for part in case.split(path)]) == best).all()

    return _first(
        {
            "It is the argmax of each posterior, not the best path.": pointwise,
            "It is the best path backwards.": backwards,
            _JOINED: lambda: (path == case.joined().lattice().best_path()).all(),
            **_misread(case, case.model, lambda lattice: (path == lattice.best_path()).all()),
        }
    )


def for_update(backend: Backend, case: Case, before: Model, given: Blocks, wanted: Blocks) -> str:
    errors = block_errors(given, wanted)
    wrong = [block for block in errors if errors[block] > TOLERANCES[case.tier].parameter]
    block = max(wrong, key=errors.__getitem__)
    old = before.parameters()
    excess = given[block] - wanted[block]

    def error_on(sequences: list[np.ndarray]) -> float:
        other = case.of_rows(sequences)
        right = other.lattice(before).updated().blocks()
        again = backend.prepare("em", before, other.x, other.lengths, **other.keywords).answer()
        return block_errors(again.parameters(), right)[block]

    def is_update_of(lattice: Lattice) -> bool:
        updated = lattice.updated().blocks()
        return max(block_errors(given, {name: updated[name] for name in wanted}).values()) < 1e-8

    def stale_means() -> bool:
        shift = wanted["means"] - old["means"]
        scatters = [shift[:, :, None] * shift[:, None, :], shift**2, (shift**2).mean(axis=1)]
        return any(s.shape == excess.shape and np.allclose(s, excess, rtol=1e-5) for s in scatters)

    def transposed() -> bool:
        """Each row of the transposed counts is a column of the right ones, up to its sum."""
        gamma = case.lattice(before).gamma
        leaving = np.delete(gamma, np.cumsum(case.lengths) - 1, axis=0).sum(axis=0)
        counts = (leaving[:, None] * wanted["transition"]).T
        return _close(given["transition"], counts / counts.sum(axis=1, keepdims=True))

    def start_from_all_rows() -> bool:
        return _close(given["start"], case.lattice(before).gamma.mean(axis=0))

    def from_hard_states() -> bool:
        lattice = case.lattice(before)
        for states in lattice.best_path(), lattice.gamma.argmax(axis=1):
            weights = np.eye(before.n_states)[states]
            hard = lattice.model.emission.maximize(lattice.data.x, weights).blocks()
            if _close(given[block], hard[block]):
                return True
        return False

    def uniform(values: np.ndarray) -> bool:
        values = values[np.abs(values) > 1e-3 * np.abs(values).max()]
        return values.size > 1 and np.ptp(values) < 1e-4 * np.abs(values).max()

    def fades() -> bool:
        """Four copies of the data have the same estimate, and leave a prior a quarter the say."""
        ratio = error_on(case.sequences * 4) / errors[block]
        return 0.2 < ratio < 0.35

    def right_on_one() -> bool:
        longest = max(case.sequences, key=len)
        return len(case.lengths) > 1 and error_on([longest]) < errors[block] / 1e3

    return _first(
        {
            _FLOAT32: lambda: _is_float32(given[block]),
            f"It leaves {block} as it was.": lambda: _close(given[block], old[block]),
            "The covariances are taken about the previous means, not the new ones.": stale_means,
            "The transition counts are transposed.": transposed,
            "The start averages the posteriors of all rows, not of each sequence's first.": (
                start_from_all_rows
            ),
            "Each row counts for one state alone, where EM weighs it by its posterior.": (
                from_hard_states
            ),
            _JOINED: lambda: is_update_of(case.joined().lattice(before)),
            **_misread(case, before, is_update_of),
            "It is right on a single sequence, so look at how several are combined.": right_on_one,
            "The error fades as the data are repeated: look for a prior or a pseudocount.": fades,
            f"The same amount, {excess.flat[abs(excess).argmax()]:.3g}, is added throughout.": (
                lambda: uniform(excess)
            ),
            "Every entry is off by the same factor.": lambda: uniform(excess / wanted[block]),
            "The posteriors it needs for pairs of states, ξ, are the place to look.": lambda: (
                wrong == ["transition"]
            ),
        }
    )


def for_limit(case: Case, settled: Model) -> str:
    """For updates that have come to rest where the referee's would not."""

    def stands_still(lattice: Lattice) -> bool:
        errors = block_errors(lattice.updated().blocks(), settled.parameters())
        return max(errors.values()) < TOLERANCES["hard"].parameter

    return _first(_misread(case, settled, stands_still))
