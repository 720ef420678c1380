"""A user's model as a vector of numbers, and the directions in which that vector is estimated."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from emlab.arguments import as_numbers
from emlab.compute.arrays import Floats
from emlab.diagnostics.layout import Layout

MAX_PARAMETERS = 500
BEND = 4e-4  # Nats. A step that bends the log-likelihood by this is 0.02 of a standard error.

_NUDGE = 1e-6  # As a share of an entry's size.
_LEVEL = 1e-3  # A slope below this, in nats for each standard error, is rounding.


class NoParameters(ValueError):
    """The model's parameters cannot be read and set."""


def parameters_of(model: Any) -> dict[str, Floats]:
    """`model.parameters()`, or else those arguments of its constructor that hold floats."""
    if not callable(getattr(model, "parameters", None)):
        blocks = {name: value for name, value in _arguments(model).items() if _holds_floats(value)}
    elif not isinstance(blocks := model.parameters(), Mapping):
        raise ValueError("parameters() must return a dict of numbers or arrays")
    if not blocks:
        raise _no_parameters(model)
    return {name: as_numbers(f"parameter {name!r}", block) for name, block in blocks.items()}


def _arguments(model: Any) -> dict[str, Any]:
    """The arguments that would build the model again, from its attributes of the same names."""
    names = inspect.signature(type(model)).parameters
    if not all(hasattr(model, name) for name in names):
        raise _no_parameters(model)
    return {name: getattr(model, name) for name in names}


def _holds_floats(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_holds_floats(item) for item in value)
    return (
        isinstance(value, float | np.floating | np.ndarray) and np.asarray(value).dtype.kind == "f"
    )


def _no_parameters(model: Any) -> NoParameters:
    return NoParameters(
        f"{type(model).__name__} needs parameters(), which gives a dict of numbers or arrays, and "
        "with_parameters(dict), which gives the model with those values"
    )


class Vector:
    """The E entries of a model's blocks of parameters, laid end to end."""

    def __init__(self, model: Any) -> None:
        self.model, self.blocks = model, parameters_of(model)
        self._layout = Layout(self.blocks)
        self.values = self._layout.join(self.blocks)
        if not hasattr(model, "with_parameters") and self.blocks.keys() - _arguments(model).keys():
            raise _no_parameters(model)

    def names(self) -> list[str]:
        """Such as 'rate' and 'loadings[0,1]'."""
        return self._layout.names()

    def split(self, values: Any) -> dict[str, Any]:
        """A vector (E,) as blocks, of which one without axes is a plain number."""
        return {name: block[()] for name, block in self._layout.split(values).items()}

    def moved(self, change: Floats) -> Any:
        """The model with `change` (E,) added to its entries."""
        blocks = self.split(self.values + change)
        if hasattr(self.model, "with_parameters"):
            return self.model.with_parameters(blocks)
        return type(self.model)(**_arguments(self.model) | blocks)

    def surface(self, function: Callable[[Any], float]) -> Callable[[Floats], float]:
        """A function of the model as one of a change to it: −∞ outside the parameter space."""

        def height(change: Floats) -> float:
            try:
                with np.errstate(all="ignore"):
                    value = float(function(self.moved(change)))
            except (ValueError, ArithmeticError):
                return -math.inf
            return value if math.isfinite(value) else -math.inf

        return height

    def likelihood(self, x: Any) -> Callable[[Floats], float]:
        """The `surface` of the log-likelihood."""
        return self.surface(lambda model: model.e_step(x)[1])


def free_directions(vector: Vector, x: Any) -> Floats:
    """A change (E,) for each of the P free parameters, (P, E), of about that parameter's size.

    Rows of probabilities keep their sums, symmetric matrices stay so, and constants do not move.
    """
    places = vector.split(np.arange(len(vector.values)))
    likelihood, after = vector.likelihood(x), _after_update(vector.model, x)
    unmoved, updated = after == vector.values, vector.split(after)
    directions = []
    for name, block in vector.blocks.items():
        moves = _moves(block, np.asarray(updated[name]), np.asarray(places[name]))
        carried = _carried_over(vector, x, moves) & unmoved
        for entries, amounts in moves:
            if carried[entries].any():
                continue
            direction = np.zeros(len(vector.values))
            direction[entries] = amounts
            if not (unmoved[entries].all() and _is_held(likelihood, direction)):
                directions.append(direction)
            if len(directions) > MAX_PARAMETERS:
                raise NoParameters(
                    f"the model has over {MAX_PARAMETERS} free parameters, which is the limit "
                    "for a model of your own"
                )
    return np.reshape(directions, (-1, len(vector.values)))


Move = tuple[list[int], list[float]]  # Some entries, and what is added to each.


def _moves(block: Floats, updated: Floats, places: Any) -> list[Move]:
    """The ways in which a block can change. `places` has its entries' positions in the vector.

    Means of 0 and 1 sum to one by chance, so a constraint must hold in the `updated` block too.
    """
    moves: list[Move] = []
    if _is_probabilities(block) and _is_probabilities(updated):
        size = block.shape[-1]
        for row, at in zip(block.reshape(-1, size), places.reshape(-1, size), strict=True):
            top = row.argmax()  # The largest entry pays for a change to any other.
            amounts = np.where(row > 0, row, row[top])
            moves += [
                ([at[i], at[top]], [amounts[i], -amounts[i]]) for i in range(size) if i != top
            ]
        return moves
    mirror = places.swapaxes(-1, -2) if _is_symmetric(block) and _is_symmetric(updated) else places
    for value, at, opposite in zip(block.flat, places.flat, mirror.flat, strict=True):
        if at <= opposite:
            moves.append(([at, opposite], [abs(value) or 1.0] * 2))
    return moves


def _is_probabilities(block: Floats) -> bool:
    if block.ndim == 0 or block.shape[-1] < 2:
        return False
    return bool((block >= 0).all() and (abs(block.sum(axis=-1) - 1) < 1e-10).all())


def _is_symmetric(block: Floats) -> bool:
    if block.ndim < 2 or block.shape[-1] != block.shape[-2]:
        return False
    return bool(abs(block - block.swapaxes(-1, -2)).max() <= 1e-10 * abs(block).max())


def _after_update(model: Any, x: Any) -> Floats:
    return Vector(model.m_step(model.e_step(x)[0])).values


def _carried_over(vector: Vector, x: Any, moves: list[Move]) -> Any:
    """Which entries (E,) the M-step hands on as it got them, even after a nudge: the constants."""
    nudge = np.zeros(len(vector.values))
    for entries, amounts in moves:
        nudge[entries] -= _NUDGE * np.array(amounts)
    if vector.likelihood(x)(nudge) == -math.inf:
        return np.zeros(len(nudge), bool)
    return _after_update(vector.moved(nudge), x) == vector.values + nudge


def _is_held(likelihood: Callable[[Floats], float], direction: Floats) -> bool:
    """Whether a parameter that the M-step left alone is a constant, and not simply at its best.

    It is if the model refuses any other value, or if another value would be more likely.
    """
    if max(likelihood(_NUDGE * direction), likelihood(-_NUDGE * direction)) == -math.inf:
        return True
    step = calibrated(likelihood, direction)
    if step is None:
        return False
    return abs(likelihood(step) - likelihood(-step)) / 2 > _LEVEL * math.sqrt(BEND)


def calibrated(height: Callable[[Floats], float], direction: Floats) -> Floats | None:
    """The multiple of `direction` over which a surface bends by about BEND, whatever its units.

    Where the surface is flat it is a long step. None means that the space ends sooner.
    """
    centre, size, limit = height(0 * direction), 1e-3, math.inf
    for _ in range(40):
        bend = abs(height(size * direction) + height(-size * direction) - 2 * centre)
        if not math.isfinite(bend):
            size, limit = size / 10, size
            continue
        if BEND / 4 < bend < 4 * BEND:
            break
        size *= min(math.sqrt(BEND / bend), 100.0) if bend else 100.0
        if size >= limit:
            return None
    return size * direction if math.isfinite(bend) else None
