"""What a space of parameters provides. `spaces.py` has those that there are.

Whatever depends on a block's constraints is a method here: checking it, moving it at random or by
extrapolation, counting its free entries, and giving it an interval or a prior.
"""

from typing import Any

import numpy as np

from emlab.arguments import as_numbers
from emlab.compute.arrays import Array, Floats
from emlab.parameters.priors import paired_prior

Index = tuple[int, ...]

# The variance of the largest observations fits, and a small multiple of a parameter stays finite.
LARGEST_PARAMETER = 1e305
_SMALLER = f"no more than {LARGEST_PARAMETER:g} in size"


def entry_name(name: str, index: Any) -> str:
    """Such as 'transition[0, 1]'."""
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def refuse_entries(name: str, block: Floats, bad: Array, requirement: str) -> None:
    """Raise for the first entry that is marked bad, if any."""
    if bad.any():
        index = tuple(np.argwhere(bad)[0])
        raise ValueError(f"{entry_name(name, index)} is {block[index]:g}; it must be {requirement}")


class Space:
    """Any finite numbers. The other spaces override what their constraints change."""

    name = "real"
    requirement = "a finite number"  # It completes "each entry must be ...".
    has_floor = False  # Whether a family may hold such a block up to bound the likelihood.
    may_omit_axes = True  # Whether trailing axes of size one can be left out.

    def __repr__(self) -> str:
        return self.name.upper()

    def __reduce__(self) -> str:
        """There is one of each space, so it is pickled by its name."""
        return repr(self)

    def checked(self, name: str, value: Any, shape: tuple[int | str, ...], why: str = "") -> Floats:
        """A read-only copy of a block. In `shape`, a string names an axis of any positive size.

        `why` ends the message about a wrong shape.
        """
        array = as_numbers(name, value)
        given = array.shape
        if self.may_omit_axes and 0 < array.ndim < len(shape):
            array = array.reshape(given + (1,) * (len(shape) - array.ndim))
        if array.ndim != len(shape) or not all(
            size > 0 if isinstance(wanted, str) else size == wanted
            for size, wanted in zip(array.shape, shape, strict=True)
        ):
            wanted = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
            raise ValueError(f"{name} has shape {given}; give it shape ({wanted}){why}")
        refuse_entries(name, array, ~np.isfinite(array) | self._outside(array), self.requirement)
        refuse_entries(name, array, abs(array) > LARGEST_PARAMETER, _SMALLER)
        array = self._checked_together(name, array)
        array.flags.writeable = False
        return array

    def _outside(self, array: Floats) -> Any:
        """Which entries are out of bounds."""
        return False

    def _checked_together(self, name: str, array: Floats) -> Floats:
        """Check the constraints between entries, and remove rounding errors from them."""
        return array

    def unit(self, block: Floats) -> Any:
        """The size of a notable change in each entry, where the family does not say."""
        return 1.0

    def from_real(self, numbers: Floats) -> Floats:
        """A block from any real numbers. Zeros give one in the middle of the space."""
        return self.perturbed(self._middle(numbers.shape), numbers, 1.0)

    def _middle(self, shape: Index) -> Floats:
        return np.zeros(shape)

    def perturbed(self, block: Floats, noise: Floats, unit: Any) -> Floats:
        """The block moved by about `noise` times `unit`, within the space."""
        return block + noise * unit

    def inside(self, block: Floats, last: Floats) -> Floats:
        """An extrapolated block, kept within the space. The zeros of `last` stay, and none join."""
        return block

    def holding(self, block: Floats, last: Floats, held: Any) -> Floats:
        """The block with the `held` entries as they are in `last`."""
        return np.where(held, last, block)

    def nearest(self, block: Floats, reference: Floats) -> Floats:
        """Of the ways to write the same block, that whose difference from `reference` is least."""
        return block

    def widened(self, block: Floats) -> Floats:
        """The block moved just off any boundary at which some data would be impossible."""
        return block

    def room(self, block: Floats) -> Any:
        """How far each entry is from a bound that it can reach; inf if it has none."""
        return np.inf

    def longest_step(self, block: Floats) -> Any:
        """How far each entry can move either way."""
        return self.room(block)

    def free(self, block: Floats, movable: Array) -> Array:
        """Of the movable entries, those that the others do not determine."""
        return movable

    def move(self, block: Floats, index: Index, movable: Array, scale: float) -> tuple[Index, Any]:
        """A change of about `scale` in a free entry that keeps every constraint.

        It comes as (part, change), to be added to block[part].
        """
        return index, scale

    def interval(self, block: Floats, reach: Floats) -> Floats:
        """The end of a Wald interval that reaches this far on the block's own scale."""
        return block + reach

    def along(self, block: Floats, change: Floats) -> Floats:
        """block + change to first order, but within the space however large the change is."""
        with np.errstate(all="ignore"):  # An entry on a boundary does not change.
            return np.where(change == 0, block, self.interval(block, change))

    def nudged(self, block: Floats, shares: Floats) -> Floats:
        """Each entry changed by about this small share of itself, or moved off its boundary."""
        return block + shares * np.where(block == 0, 1.0, block)

    def prior(self, label: str, value: Any, shape: Index) -> Any:
        """A user's hyperparameters, checked, as arrays that broadcast against the block."""
        by_state = (shape[0],) + (1,) * max(len(shape) - 1, 1)
        return paired_prior(label, value, shape, by_state, signed=True)

    def prior_of(self, pseudocount: Floats) -> Any:
        """The prior that a bare pseudocount stands for; None unless these are probabilities."""
        return None


REAL = Space()  # pickle looks for each space's name in the module of its class.
