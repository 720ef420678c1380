"""A factor of the model: one term of log P(x, path), with the parameters that only it has."""

from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.parameters.spaces import Space


class Factor:
    """A frozen dataclass with named blocks of parameters, and perhaps factors inside it."""

    __match_args__: ClassVar[tuple[str, ...]]  # The fields' names, which @dataclass fills in.

    def __post_init__(self) -> None:
        """Check the fields."""

    def own_spaces(self) -> dict[str, Space]:
        """The fields that are blocks of parameters, each with its space."""
        return {}

    def own_magnitudes(self) -> dict[str, Floats]:
        """For blocks that have units, an amount by which a change in each entry is notable."""
        return {}

    def own_labels(self) -> dict[str, dict[int, tuple[Any, ...]]]:
        """For blocks with axes that are more than numbered, the names along each such axis."""
        return {}

    def own_fixed(self) -> dict[str, Array]:
        """Masks of the entries that the model's form sets, as a logit's reference is zero."""
        return {}

    def own_shared(self) -> dict[str, Array]:
        """Masks of the entries that are one parameter for all states, along a block's axis 0."""
        return {}

    def factors(self) -> list[tuple[str, Any]]:
        """The factors inside this one, each with the prefix that its blocks' names take."""
        return []

    def factor_fields(self, factors: list[Any]) -> dict[str, Any]:
        """The fields that hold these replacements for `factors`."""
        return {}

    def spaces(self) -> dict[str, Space]:
        """The space of every block, by name."""
        return self._collected("own_spaces")

    def parameters(self) -> dict[str, Floats]:
        """Every block, by name."""
        blocks = {}
        for name in self.own_spaces():
            blocks[name] = getattr(self, name)
        for prefix, factor in self.factors():
            blocks |= _prefixed(prefix, factor.parameters())
        return blocks

    def magnitudes(self) -> dict[str, Floats]:
        """`own_magnitudes`, with those of the factors inside."""
        return self._collected("own_magnitudes")

    def fixed_entries(self) -> dict[str, Array]:
        """`own_fixed`, with those of the factors inside."""
        return self._collected("own_fixed")

    def shared_entries(self) -> dict[str, Array]:
        """`own_shared`, with those of the factors inside."""
        return self._collected("own_shared")

    def _collected(self, method: str) -> dict[str, Any]:
        """What this method says of each block, here and in all the factors inside."""
        answers = getattr(self, method)()
        for prefix, factor in self.factors():
            answers = answers | _prefixed(prefix, factor._collected(method))
        return answers

    def with_parameters(self, blocks: dict[str, Any], check: bool = True) -> Self:
        """A copy with these blocks replaced."""
        if check and (unknown := blocks.keys() - self.spaces().keys()):
            raise ValueError(f"{min(unknown)} is not one of the blocks {', '.join(self.spaces())}")
        factors = []
        for prefix, factor in self.factors():
            inner = blocks  # Unchecked, a factor passes over the names that are not its own.
            if prefix or check:
                inner = {n: blocks[prefix + n] for n in factor.spaces() if prefix + n in blocks}
            factors.append(factor.with_parameters(inner, check))
        own = {name: blocks[name] for name in self.own_spaces() if name in blocks}
        if not check:
            return self.evolve(**own, **self.factor_fields(factors))
        new = self.evolve(**self.factor_fields(factors))
        new.__dict__.update(own)
        new.__post_init__()
        return new

    def written_near(self, other: Self) -> Self:
        """The same factor, with each angle within half a turn of the other's, to be compared."""
        spaces, references = self.spaces(), other.parameters()
        blocks = {n: spaces[n].nearest(b, references[n]) for n, b in self.parameters().items()}
        return self.with_parameters(blocks, check=False)

    def evolve(self, **changes: Any) -> Self:
        """A copy with fields replaced and nothing checked, for values that an M-step has made."""
        new = object.__new__(type(self))
        old_fields, new_fields = self.__dict__, new.__dict__
        for name in self.__match_args__:
            new_fields[name] = old_fields[name]
        for name, value in changes.items():
            if type(value) is np.ndarray:
                # Read-only. To name the argument, as its type asks, would double the time.
                value.setflags(False)  # type: ignore[call-arg]
            new_fields[name] = value
        return new

    def check_block(self, name: str, *shape: int | str, why: str = "") -> Floats:
        """Replace a field by its checked copy, and return that. See `Space.checked`."""
        self.__dict__[name] = self.own_spaces()[name].checked(name, getattr(self, name), shape, why)
        return self.__dict__[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), {name: getattr(self, name) for name in self.__match_args__})

    def __eq__(self, other: object) -> bool:
        def same(a: Any, b: Any) -> bool:
            return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b

        return type(self) is type(other) and all(
            same(getattr(self, f.name), getattr(other, f.name))
            for f in fields(self)  # type: ignore[arg-type]
            if f.compare
        )

    def __hash__(self) -> int:
        return hash(tuple(block.shape for block in self.parameters().values()))


def _prefixed(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in named.items()} if prefix else named


def _rebuilt(cls: type[Factor], values: dict[str, Any]) -> Factor:
    """A factor from a pickle. Checking it also makes its arrays read-only again."""
    factor = object.__new__(cls)
    factor.__dict__.update(values)
    factor.__post_init__()
    return factor
