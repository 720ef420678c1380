"""Named blocks of parameters: the kinds there are, their checks, and the objects that hold them."""

from dataclasses import replace
from enum import Enum
from typing import Any, ClassVar, Self

import numpy as np

from emlab.compute.arrays import Array, Floats, smallest
from emlab.compute.jit import kernel

NO_WEIGHT = 1e-100  # A state with less has no say in an M-step.
SUM_TOLERANCE = 1e-5  # Six typed decimals, or float32, are close enough to be renormalised.


class Kind(Enum):
    """The space that a block lives in. The value completes 'each entry must be ...'."""

    SIMPLEX = "a probability, and each row must sum to 1"
    UNIT = "between 0 and 1"
    NON_NEGATIVE = "zero or more"
    POSITIVE = "above zero"
    REAL = "a finite number"
    COVARIANCE = "finite, in a symmetric positive definite matrix"


def place(name: str, index: Any) -> str:
    """Such as 'transition[0, 1]'."""
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def as_numbers(name: str, value: Any) -> Floats:
    """A private float64 copy of an argument."""
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be numbers, in rows of equal length") from None


def checked(
    name: str, value: Any, kind: Kind, shape: tuple[int | str, ...], why: str = ""
) -> Floats:
    """A read-only copy of a block. In `shape`, a string names an axis of any positive size.

    Trailing axes of size one may be left out, so one-dimensional data needs no extra brackets.
    `why` ends the message about a wrong shape.
    """
    array = as_numbers(name, value)
    given = array.shape
    if kind is not Kind.SIMPLEX and 0 < array.ndim < len(shape):
        array = array.reshape(given + (1,) * (len(shape) - array.ndim))
    if array.ndim != len(shape) or not all(
        size > 0 if isinstance(wanted, str) else size == wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise ValueError(f"{name} has shape {given}; give it shape ({wanted}){why}")
    if (bad := _outside(array, kind)).any():
        index = tuple(np.argwhere(bad)[0])
        raise ValueError(f"{place(name, index)} is {array[index]:g}; it must be {kind.value}")
    if kind is Kind.SIMPLEX:
        array = _summing_to_one(name, array)
    elif kind is Kind.COVARIANCE:
        array = _positive_definite(name, array)
    array.flags.writeable = False
    return array


def _outside(array: Floats, kind: Kind) -> Array:
    bad = ~np.isfinite(array)
    if kind is Kind.POSITIVE:
        return bad | (array <= 0)
    if kind is Kind.UNIT:
        return bad | (array < 0) | (array > 1)
    return bad | (array < 0) if kind in (Kind.SIMPLEX, Kind.NON_NEGATIVE) else bad


def _summing_to_one(name: str, array: Floats) -> Floats:
    sums = array.sum(axis=-1, keepdims=True)
    if (bad := abs(sums - 1) > SUM_TOLERANCE).any():
        index = tuple(np.argwhere(bad)[0])
        raise ValueError(
            f"{place(name, index[:-1])} sums to {sums[index]:.10g}; "
            "probabilities must sum to 1, so correct an entry or divide by the sum"
        )
    return np.where(abs(sums - 1) > 1e-13, array / sums, array)


def _positive_definite(name: str, array: Floats) -> Floats:
    for index in np.ndindex(array.shape[:-2]):
        matrix = array[index]
        sd = np.sqrt(abs(matrix.diagonal()))
        if (abs(matrix - matrix.T) > SUM_TOLERANCE * np.outer(sd, sd)).any():
            raise ValueError(f"{place(name, index)} is not symmetric; make it equal its transpose")
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"{place(name, index)} is not positive definite; "
                "variances must be above zero and correlations strictly between -1 and 1"
            ) from None
    return (array + array.swapaxes(-1, -2)) / 2


def normalised(counts: Floats, fallback: Floats) -> Floats:
    """Each row divided by its sum. A row with no counts keeps its value in `fallback`."""
    out = fallback.copy()
    _normalise_rows(counts.ravel(), counts.shape[-1], out.ravel())
    return out


@kernel
def _normalise_rows(counts: Floats, size: int, out: Floats) -> None:
    for begin in range(0, len(counts), size):
        total = 0.0
        for i in range(begin, begin + size):
            total += counts[i]
        for i in range(begin, begin + size * (total > NO_WEIGHT)):
            out[i] = counts[i] / total


def ratio(total: Floats, weight: Floats, fallback: Floats | float) -> Floats:
    """total / weight, or `fallback` where there is no weight to speak of."""
    if smallest(weight) > NO_WEIGHT:
        return total / weight
    return np.where(weight > NO_WEIGHT, total / np.maximum(weight, NO_WEIGHT), fallback)


class Parameterised:
    """A frozen dataclass with named blocks of parameters, and perhaps parts that have their own."""

    __match_args__: ClassVar[tuple[str, ...]]  # The fields' names, which @dataclass fills in.

    def own_kinds(self) -> dict[str, Kind]:
        """The fields that are blocks of parameters."""
        raise NotImplementedError

    def parts_by_prefix(self) -> dict[str, "Parameterised"]:
        """Nested holders, under the prefix that their blocks' names take."""
        return {}

    def part_fields(self, parts: list[Any]) -> dict[str, Any]:
        """The fields that hold these replacements for `parts_by_prefix`."""
        return {}

    def own_magnitudes(self) -> dict[str, Floats]:
        """For blocks that have units, an amount by which a change in each entry is notable."""
        return {}

    def _gather(self, own: dict[str, Any], method: str) -> dict[str, Any]:
        for prefix, part in self.parts_by_prefix().items():
            own = own | {prefix + name: value for name, value in getattr(part, method)().items()}
        return own

    def kinds(self) -> dict[str, Kind]:
        """The kind of every block, by name."""
        return self._gather(self.own_kinds(), "kinds")

    def parameters(self) -> dict[str, Floats]:
        """Every block, by name."""
        return self._gather({name: getattr(self, name) for name in self.own_kinds()}, "parameters")

    def magnitudes(self) -> dict[str, Floats]:
        """`own_magnitudes`, with those of the parts."""
        return self._gather(self.own_magnitudes(), "magnitudes")

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """A copy with these blocks replaced."""
        if check and (unknown := blocks.keys() - self.kinds().keys()):
            raise ValueError(f"{min(unknown)} is not one of the blocks {', '.join(self.kinds())}")
        changes = {name: blocks[name] for name in self.own_kinds() if name in blocks}
        parts = [
            part.with_parameters(
                {name: blocks[prefix + name] for name in part.kinds() if prefix + name in blocks},
                check,
            )
            for prefix, part in self.parts_by_prefix().items()
        ]
        changes |= self.part_fields(parts)
        return replace(self, **changes) if check else self.evolve(**changes)  # type: ignore[type-var]

    def evolve(self, **changes: Any) -> Self:
        """A copy with fields replaced and nothing checked, for values that an M-step has made."""
        new = object.__new__(type(self))
        own, entries = self.__dict__, new.__dict__
        for name in self.__match_args__:
            entries[name] = own[name]
        for name, value in changes.items():
            if type(value) is np.ndarray:
                value.setflags(write=False)
            entries[name] = value
        return new

    def _check(self, name: str, *shape: int | str, why: str = "") -> Floats:
        """Replace a constructor argument by its checked copy, and return that."""
        self.__dict__[name] = checked(name, getattr(self, name), self.own_kinds()[name], shape, why)
        return self.__dict__[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)

    def __eq__(self, other: object) -> bool:
        def same(a: Any, b: Any) -> bool:
            return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b

        return type(self) is type(other) and all(
            same(getattr(self, name), getattr(other, name))
            for name in self.__match_args__
            if name != "columns"
        )

    def __hash__(self) -> int:
        return hash(tuple(block.shape for block in self.parameters().values()))
