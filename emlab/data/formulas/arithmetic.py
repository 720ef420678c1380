"""The value of an expression in each row, with formulaic's scalings, polynomials and splines."""

import contextlib
import functools
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.data.formulas.covariates import Covariates
from emlab.data.formulas.grammar import BASES, ROW_WISE, Call, Column, Constant, Node, columns_in

MAX_DEGREE = 20
MAX_DF = 100

# What each call learned from the data, by its text: means, knots and so on, as plain JSON.
Learned = dict[str, Any]


def value_of(node: Node, rows: Covariates, learned: Learned) -> Floats:
    """Finite numbers, (n,) or for a basis (n, columns). A call not yet in `learned` is added."""
    with np.errstate(all="ignore"):
        return _finite(node, rows, learned)


def _finite(node: Node, rows: Covariates, learned: Learned) -> Floats:
    values = _value(node, rows, learned)
    if np.ndim(values) == 0:
        values = np.full(len(rows), values)
    if isinstance(node, Call) and not np.isfinite(values).all():
        at = int(np.argwhere(~np.isfinite(values))[0, 0])
        raise _error(node, rows, at, f"{node.text} is not a finite number there")
    return values


def _error(call: Call, rows: Covariates, at: int, problem: str) -> ValueError:
    names = columns_in(call)
    return rows.error(names[0], at, problem) if names else ValueError(problem)


def _value(node: Node, rows: Covariates, learned: Learned) -> Any:
    """An array, or one number for all rows. It is NaN wherever anything in it is undefined."""
    match node:
        case Column(name):
            return rows.numbers(name)
        case Constant(number):
            return np.float64(number)
        case Call(function, (Column(name), Constant(str() as label))):
            same = rows.equals(name, label)
            return same if function == "equal" else 1 - same
        case Call("where", (condition, *branches)):  # The branch not taken need not be finite.
            chosen = _finite(condition, rows, learned) != 0
            return np.where(chosen, *(_value(branch, rows, learned) for branch in branches))
        case Call(function, arguments) if function in ROW_WISE:
            values = [_value(argument, rows, learned) for argument in arguments]
            undefined = functools.reduce(np.logical_or, map(np.isnan, values))
            return np.where(undefined, np.nan, getattr(np, function)(*values))
    x = _finite(node.arguments[0], rows, learned)
    if node.text not in learned:
        learned[node.text] = _learn(node, x)
    _check_range(node, x, rows, learned[node.text])
    return _formulaic(node, x, _with_arrays(learned[node.text]))


def needs_data(call: Call) -> bool:
    """Whether a scaling or a basis learns anything that its options do not give."""
    given = call.options
    if call.function == "poly":
        return not given.get("raw")
    if call.function in ("bs", "cr", "cc"):
        placed = all(
            given.get(name) is not None for name in ("knots", "lower_bound", "upper_bound")
        )
        return not placed or given.get("constraints") is not None
    amounts = given.get("center", True), given.get("scale", given.get("rescale", True))
    return any(amount is True for amount in amounts)


def check_options(call: Call) -> None:
    """Refuse options of a scaling or a basis that are of the wrong kind, or too large."""

    def is_number(value: Any) -> bool:
        return isinstance(value, int | float) and abs(value) < 1e300

    for name, value in call.options.items():
        if name in ("degree", "df"):
            most = MAX_DEGREE if name == "degree" else MAX_DF
            least = 0 if (call.function, name) == ("bs", "degree") else 1
            suits = type(value) is int and least <= value <= most
            wanted = f"a whole number from {least} to {most}"
        elif name == "knots":
            suits = isinstance(value, list) and len(value) <= MAX_DF and all(map(is_number, value))
            suits, wanted = suits and value == sorted(value), f"a rising list of up to {MAX_DF}"
        elif name == "extrapolation":
            suits = value in ("raise", "clip", "extend", "zero")
            wanted = "'raise', 'clip', 'extend' or 'zero'"
        elif name == "constraints":
            suits, wanted = value in ("center", None), "'center'"
        else:
            suits, wanted = is_number(value), "a number, True or False"
        if not suits:
            raise ValueError(f"in {call.text[:200]}, {name} must be {wanted}")


def _learn(call: Call, x: Floats) -> dict[str, Any]:
    state: dict[str, Any] = {}
    if needs_data(call):
        least = call.options.get("degree", 1) + 1 if call.function == "poly" else 2
        if (distinct := len(np.unique(x))) < least:
            raise ValueError(
                f"{call.text} needs at least {least} different values, and the rows that the "
                f"model uses have {distinct}"
            )
    try:
        _formulaic(call, x, state)
    except ValueError as error:
        if "lower_bound" in state and "upper_bound" in state and "beyond" in str(error):
            return state  # `_check_range` names the row.
        raise ValueError(f"{call.text} cannot be built: {error}") from None
    return {name: _plain(value) for name, value in state.items()}


def _plain(value: Any) -> Any:
    """An entry of formulaic's state as JSON. Its dicts are keyed 0, 1, 2 and so on."""
    if isinstance(value, dict):
        value = [value[key] for key in range(len(value))]
    return np.asarray(value).tolist()


def _check_range(call: Call, x: Floats, rows: Covariates, state: dict[str, Any]) -> None:
    default = "raise" if call.function == "bs" else "extend"
    if call.options.get("extrapolation", default) != "raise":
        return
    low, high = state["lower_bound"], state["upper_bound"]
    if (outside := (x < low) | (x > high)).any():
        problem = (
            f"{call.text} reaches only from {low:g} to {high:g}. To go beyond, fit with a wider "
            "lower_bound and upper_bound, with extrapolation='clip', or with cr(), which "
            "continues in a straight line"
        )
        raise _error(call, rows, int(outside.argmax()), problem)


def width_of(call: Call, learned: Learned) -> int:
    """How many columns a call makes. What it learned may come from a file, so that is checked."""
    state = learned[call.text]
    longest = 2 * (MAX_DF + MAX_DEGREE)
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        if all(np.size(value) <= longest for value in state.values()):
            arrays = _with_arrays(state)
            trial = _formulaic(call, np.array([state.get("lower_bound", 0.0)], float), arrays)
            is_whole = arrays.keys() == state.keys()  # Or it had to learn something anew.
            if is_whole and (call.function in BASES or trial.size == 1):
                return int(trial.size)
    raise LookupError(call.text)


def _with_arrays(state: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(v, float) if isinstance(v, list) else v for name, v in state.items()}


def _formulaic(call: Call, x: Floats, state: dict[str, Any]) -> Floats:
    """A scaling (n,) or a basis (n, columns) of x. What `state` lacks is learned, and added."""
    from formulaic.transforms import TRANSFORMS

    result = TRANSFORMS[call.function](x, **call.options, _state=state)
    result = getattr(result, "__wrapped__", result)
    return np.column_stack(list(result.values())) if isinstance(result, dict) else result
