"""A model's parameters as one vector of entries, and which of those are free to move."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.diagnostics.layout import Layout
from emlab.driver.problem import ModelProblem
from emlab.models import Model
from emlab.models.inference import Expectations
from emlab.parameters.spaces import SIMPLEX, UNIT, Space


@dataclass(frozen=True, eq=False)
class Entries:
    """Every entry of every block of `model`, end to end in C order: E in all."""

    model: Model

    @cached_property
    def blocks(self) -> dict[str, Floats]:
        """The model's parameters."""
        return self.model.parameters()

    @cached_property
    def spaces(self) -> dict[str, Space]:
        """Their spaces."""
        return self.model.spaces()

    @cached_property
    def values(self) -> Floats:
        """(E,)."""
        return self.join(self.blocks)

    def names(self) -> list[str]:
        """Such as 'transition[0,1]'."""
        return self._layout.names()

    def place(self, entry: int) -> tuple[str, tuple[int, ...]]:
        """An entry's block, and its index there."""
        blocks = self.split(np.arange(len(self.values)) == entry)
        name = next(name for name, marked in blocks.items() if marked.any())
        return name, tuple(np.argwhere(blocks[name])[0])

    def join(self, blocks: Mapping[str, Array | bool]) -> Array:
        """One vector from blocks, each broadcast to its shape. An absent one is False, or zero."""
        return self._layout.join(blocks)

    def split(self, vector: Array) -> dict[str, Array]:
        """Views of a vector (E,), shaped like the blocks."""
        return self._layout.split(vector)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.blocks)

    def by_space(self, of: Callable[[Space, Floats], Any]) -> Array:
        """One vector from of(space, block) for each block."""
        return self.join({name: of(self.spaces[name], b) for name, b in self.blocks.items()})

    def of_states(self, marked: Array) -> Array:
        """Which entries describe the marked states (K,): their emissions and the ways out."""
        emission = self.model.emission
        names = {*self.model.dynamics.by_origin, *emission.spaces()} - {*emission.shared()}
        rows = {
            name: np.repeat(marked, block.size // len(marked)).reshape(block.shape)
            for name, block in self.blocks.items()
            if name in names
        }
        return self.join(rows) & ~self.shared

    @cached_property
    def room(self) -> Floats:
        """How far each entry is from a bound that it can reach; inf if it has none."""
        return self.by_space(lambda space, block: space.room(block))

    def unused(self, problem: ModelProblem) -> Array:
        """Which entries belong to symbols that never occur in the data."""
        return self.join(self.model.emission.unused(problem.data.counted().values))

    def unestimable(self, problem: ModelProblem) -> Array:
        """Which entries no fit could estimate: the `unused`, and those that the form sets."""
        return self.unused(problem) | self.join(self.model.fixed_entries())

    @cached_property
    def are_probabilities(self) -> Array:
        """Which entries lie between 0 and 1."""
        return self.by_space(lambda space, _: space in (SIMPLEX, UNIT))

    def ceilings(self, fixed: Array) -> Floats:
        """The most that each entry can be: for a probability, what its row's fixed ones leave."""
        taken = {
            name: (self.blocks[name] * marked).sum(axis=-1, keepdims=True) * ~marked
            for name, marked in self.split(fixed).items()
            if self.spaces[name] is SIMPLEX
        }
        return np.where(self.are_probabilities, 1.0 - self.join(taken), np.inf)

    def inwards(self, held: Array, share: float) -> Model:
        """The model with its probabilities, unless held, moved this share of the way to even."""
        blocks = {}
        for name, moves in self.split(self.are_probabilities & ~held).items():
            if moves.any():
                space, block = self.spaces[name], self.blocks[name]
                even = space.from_real(np.zeros(block.shape))
                moved = block + share * (even - block) * moves
                blocks[name] = space.holding(space.inside(moved, moved), block, ~moves)
        return self.model.with_parameters(blocks, check=False)

    def fixed(self, problem: ModelProblem, initial: Model | None) -> Array:
        """Which entries are not estimated: the `unestimable`, frozen, and zeros of `initial`."""
        frozen = problem.context.held | dict.fromkeys(problem.context.frozen, True)
        fixed = self.join(frozen) | self.unestimable(problem)
        if initial is not None:
            fixed |= (self.room == 0) & (Entries(initial).values == self.values)
        return fixed

    def separated(self, problem: ModelProblem, expected: Expectations) -> Array:
        """Which entries have their optimum at infinity."""
        marked = self.model.dynamics.separated(expected.dynamics, problem.context)
        marked = marked | self.model.emission.separated(expected.emission, problem.context)
        return self.join(marked) & ~self.fixed(problem, None)

    @cached_property
    def shared(self) -> Array:
        """Which entries are one parameter for all states, with a copy in each."""
        return self.join(self.model.shared_entries())

    def free(self, held: Array) -> Array:
        """One entry for each free parameter, given those that are held.

        A row of probabilities loses its largest entry, a matrix its upper triangle, a
        stationary chain its start, and a shared entry all its copies but state 0's.
        """
        copies = self.shared.copy()
        for block in self.split(copies).values():
            block[0] = False
        free = {
            name: self.spaces[name].free(self.blocks[name], movable)
            for name, movable in self.split(~held).items()
            if name not in self.model.dynamics.derived
        }
        return self.join(free) & ~copies

    @cached_property
    def scales(self) -> Floats:
        """A notable change in each entry, in its own units, and no more than its room."""
        sizes = {name: np.where(block != 0, abs(block), 1.0) for name, block in self.blocks.items()}
        scales = self.join(sizes | self.model.magnitudes())
        return np.minimum(scales, self.by_space(lambda space, block: space.longest_step(block)))

    def directions(self, held: Array, free: Array) -> Floats:
        """For each free entry, a move of about its scale that keeps every constraint.

        (P, L), with a column for each entry that is not held: a sparse model has few.
        """
        out = np.empty((free.sum(), (~held).sum()))
        for row, (name, index, move) in zip(out, self._moves(held, free), strict=True):
            self.split(whole := np.zeros(len(free)))[name][index] = move
            row[:] = whole[~held]
        return out

    def _moves(self, held: Array, free: Array) -> Iterator[tuple[str, tuple[Any, ...], Array]]:
        movable, scales = self.split(~held), self.split(self.scales)
        shared = self.split(self.shared)
        for name, own in self.split(free).items():
            space, block = self.spaces[name], self.blocks[name]
            for index in map(tuple, np.argwhere(own)):
                part, change = space.move(block, index, movable[name], scales[name][index])
                yield name, (slice(None), *part[1:]) if shared[name][index] else part, change

    def moved(self, step: Floats) -> Model:
        """The model with `step` (E,) added to its entries."""
        return self.model.with_parameters(self.split(self.values + step), check=False)

    def along(self, step: Floats) -> Model:
        """`moved` to first order, on a path that bends to stay in the spaces all the way."""
        steps = self.split(step)
        blocks = {n: self.spaces[n].along(b, steps[n]) for n, b in self.blocks.items()}
        return self.model.with_parameters(blocks, check=False)

    def nudged(self, marked: Array, fixed: Array) -> Model:
        """The model with the marked entries moved a little, even off a boundary.

        The amounts are uneven, so that they do not cancel in a function of several entries.
        """
        amounts = self.split(marked * np.random.default_rng(0).uniform(1e-3, 2e-3, len(marked)))
        blocks = {}
        for name, held in self.split(fixed).items():
            space, block = self.spaces[name], self.blocks[name]
            blocks[name] = space.holding(space.nudged(block, amounts[name]), block, held)
        return self.model.with_parameters(blocks, check=False)
