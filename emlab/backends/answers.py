"""Hold what a backend returns to the type and the shape that were asked for.

Whether the numbers are right is for the referee, which may then take their form for granted.
This also runs in other interpreters, where only `require_kind` is given models.
"""

import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.backends.extensions import extensions_of, regressions_of
from emlab.backends.values import Fitted, Step


class WrongAnswer(ValueError):
    """A backend has returned something of another type or shape than its operation has."""


def checked(operation: str, answer: Any, model: Any, x: np.ndarray) -> Any:
    """The answer to an operation on `model` and `x`, with its numbers as floats or arrays."""
    match operation:
        case "log_likelihood":
            return _number(answer, "the log-likelihood, summed over the sequences,")
        case "posterior":
            return _array(answer, "the posterior", (len(x), model.n_states))
        case "viterbi":
            return _path(answer, len(x), model.n_states)
        case "sample":
            return _sample(answer, x)
        case "em":
            return checked_model(answer, model)
    return _checked_fit(answer, model)


def checked_step(step: Any, start: Any) -> Step:
    """One of the updates that a backend's `steps` yields."""
    if not isinstance(step, Step):
        raise WrongAnswer(f"steps gave {_kind(step)}, and should give an emlab.backends.Step")
    checked_model(step.model, start)
    if step.reported is None:
        return step
    return replace(step, reported=_number(step.reported, "the reported log-likelihood"))


def require_kind(found: Any, given: Any) -> Any:
    """`found`, if it is a model of the same kind. This is quick enough for a timed loop."""
    if type(found) is not type(given) and _kind(found) != _kind(given):
        raise WrongAnswer(f"it gave {_kind(found)}, and should give {_kind(given)}")
    return found


def checked_model(found: Any, given: Any) -> Any:
    """`found`, if it could be an estimate of `given`. A user's own model need only be its class."""
    require_kind(found, given)
    if hasattr(given, "e_step"):
        return found
    if hasattr(given, "emission"):  # A `Belief` has only its blocks.
        _require_same_model(found, given)
    blocks = found.parameters()
    for name, wanted in given.parameters().items():
        if name not in blocks:
            raise WrongAnswer(f"its model lacks {name}")
        # An estimator may constrain the covariances more, but a wider model would win unfairly.
        is_narrower = name.endswith("covariances") and blocks[name].size <= wanted.size
        if blocks[name].shape != wanted.shape and not is_narrower:
            raise WrongAnswer(
                f"its model has {name} of shape {blocks[name].shape}, "
                f"where {wanted.shape} was to be fitted"
            )
    return found


def _require_same_model(found: Any, given: Any) -> None:
    theirs, wanted = (f"a {m.n_states}-state {m.emission.name} {m.kind}" for m in (found, given))
    if theirs != wanted:
        raise WrongAnswer(f"it gave {theirs}, where {wanted} was to be fitted")
    if _formulas(found) != _formulas(given):
        raise WrongAnswer(
            "its model has other formulas, lags, shared terms or ends than were to be fitted, or "
            "has learned their scales again. Return the given model's with_parameters(...)"
        )


def _formulas(model: Any) -> tuple[Any, ...]:
    shared = [regression.shared_terms for _, regression, _ in regressions_of(model.emission)]
    return extensions_of(model), model.designs, model.emission.lags, shared


def _kind(value: Any) -> str:
    if value is None:
        return "None"
    if hasattr(value, "is_chain") and hasattr(value, "emission"):
        return "an em.HMM" if value.is_chain else "an em.Mixture"
    name = type(value).__name__
    return f"{'an' if name[0] in 'AEIOUaeiou' else 'a'} {name}"


def _checked_fit(fitted: Any, template: Any) -> Fitted:
    if not isinstance(fitted, Fitted):
        raise WrongAnswer(f"the fit gave {_kind(fitted)}, and should give an emlab.backends.Fitted")
    for name in ("models", "reported"):
        if not np.iterable(values := getattr(fitted, name)):
            raise WrongAnswer(f"the fit's {name} is {_kind(values)}, and should be a list")
    if fitted.n_iter is not None and not _number(fitted.n_iter, "the fit's n_iter") >= 0:
        raise WrongAnswer(f"the fit's n_iter is {fitted.n_iter}, and should be a count")
    if fitted.converged is not None and not isinstance(fitted.converged, int | np.bool_):
        shown = reprlib.repr(fitted.converged)
        raise WrongAnswer(f"the fit's converged is {shown}, and should be True, False or None")
    return replace(
        fitted,
        model=checked_model(fitted.model, template),
        models=[checked_model(model, template) for model in fitted.models],
        reported=[_number(score, "each reported log-likelihood") for score in fitted.reported],
    )


def as_floats(value: Any, expected: str) -> np.ndarray:
    """An array of floats. `expected` says what it should be, if the value is no such thing."""
    try:
        if value is not None:  # which NumPy would take for NaN
            return np.asarray(value, dtype=np.float64)
    except (ValueError, TypeError, OverflowError):
        pass
    size = (
        f" of {len(value)} items that are no array of numbers"
        if isinstance(value, list | tuple)
        else ""
    )
    raise WrongAnswer(f"{expected}, but it is {_kind(value)}{size}")


def _number(value: Any, name: str) -> float:
    array = as_floats(value, f"{name} should be one number")
    if array.size != 1:
        raise WrongAnswer(f"{name} should be one number, but it has the shape {array.shape}")
    return array.item()


def _array(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    expected = f"{name} should be one array of shape {shape}, with the sequences end to end"
    array = as_floats(value, expected)
    if array.shape != shape:
        raise WrongAnswer(f"{expected}, but it has the shape {array.shape}")
    return array


def _path(value: Any, n_rows: int, n_states: int) -> np.ndarray:
    path = _array(value, "the path", (n_rows,))
    if (strays := path[~np.isin(path, range(n_states))]).size:
        raise WrongAnswer(
            f"the path has the state {strays[0]:g}, but they are numbered from 0 to {n_states - 1}"
        )
    return path.astype(np.int64)


def _sample(value: Any, x: np.ndarray) -> np.ndarray:
    """A single column may come with its second axis or without."""
    sample = as_floats(value, f"the sample should be one array of shape {x.shape}")
    if sample.size == x.size and sample.shape[:1] == x.shape[:1]:
        sample = sample.reshape(x.shape)
    return _array(sample, "the sample", x.shape)
