"""A model's parameters as one vector of entries, and which of those are free to move."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from emlab.compute.arrays import Array, Floats
from emlab.emissions.parameters import Kind
from emlab.fitting.problem import ModelProblem
from emlab.models import Model

BOUNDED = (Kind.SIMPLEX, Kind.UNIT, Kind.NON_NEGATIVE)  # Kinds that can reach their bound.


@dataclass(frozen=True, eq=False)
class Entries:
    """Every entry of every block of `model`, end to end in C order: E in all."""

    model: Model

    @cached_property
    def blocks(self) -> dict[str, Floats]:
        """The model's parameters."""
        return self.model.parameters()

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """Their kinds."""
        return self.model.kinds()

    @cached_property
    def values(self) -> Floats:
        """(E,)."""
        return self.join(self.blocks)

    def names(self) -> list[str]:
        """Such as 'transition[0,1]'."""
        return [
            f"{name}[{','.join(map(str, index))}]"
            for name, block in self.blocks.items()
            for index in np.ndindex(block.shape)
        ]

    def join(self, blocks: Mapping[str, Array | bool]) -> Array:
        """One vector from blocks, each broadcast to its shape. An absent one is False, or zero."""
        out = np.zeros(
            sum(b.size for b in self.blocks.values()), np.result_type(bool, *blocks.values())
        )
        for name, view in self.split(out).items():
            view[...] = blocks.get(name, False)
        return out

    def split(self, vector: Array) -> dict[str, Array]:
        """Views of a vector (E,), shaped like the blocks."""
        views, begin = {}, 0
        for name, block in self.blocks.items():
            views[name] = vector[begin : begin + block.size].reshape(block.shape)
            begin += block.size
        return views

    def of_kind(self, *kinds: Kind) -> Array:
        """Which entries are of one of these kinds."""
        return self.join({name: kind in kinds for name, kind in self.kinds.items()})

    def of_states(self, marked: Array) -> Array:
        """Which entries describe the marked states (K,): their emissions and the ways out."""
        names = {"transition", *self.model.emission.kinds()} - {*self.model.emission.shared()}
        rows = {
            name: np.repeat(marked, block.size // len(marked)).reshape(block.shape)
            for name, block in self.blocks.items()
            if name in names
        }
        return self.join(rows)

    @cached_property
    def room(self) -> Floats:
        """How far each entry is from a bound that it can reach; inf if it has none."""
        upper = np.where(self.of_kind(Kind.UNIT), 1 - self.values, np.inf)
        return np.where(self.of_kind(*BOUNDED), np.minimum(self.values, upper), np.inf)

    def fixed(self, problem: ModelProblem, initial: Model | None) -> Array:
        """Which entries are not estimated: frozen blocks, and the zeros that `initial` also had."""
        fixed = self.join(dict.fromkeys(problem.setting.frozen, True))
        if initial is not None:
            fixed |= (self.room == 0) & (Entries(initial).values == self.values)
        return fixed

    def free(self, held: Array, stationary: bool) -> Array:
        """One entry for each free parameter, given those that are held.

        A row of probabilities loses its largest entry, a matrix its upper triangle, and a
        stationary chain its start.
        """
        free = ~held
        for name, own in self.split(free).items():
            if stationary and name == "start":
                own[:] = False
            elif self.kinds[name] is Kind.SIMPLEX:
                np.put_along_axis(own, self._largest(name, own), False, axis=-1)
            elif self.kinds[name] is Kind.COVARIANCE:
                own &= np.tri(own.shape[-1], dtype=bool)
        return free

    def _largest(self, name: str, among: Array) -> Array:
        return np.where(among, self.blocks[name], -1.0).argmax(axis=-1, keepdims=True)

    @cached_property
    def scales(self) -> Floats:
        """A notable change in each entry, in its own units, and no more than its room."""
        sizes = {name: np.where(block != 0, abs(block), 1.0) for name, block in self.blocks.items()}
        scales = self.join(sizes | self.model.magnitudes())
        return np.minimum(scales, np.where(self.of_kind(Kind.POSITIVE), self.values, self.room))

    def directions(self, held: Array, free: Array) -> Floats:
        """For each free entry, a move of about its scale that keeps every constraint.

        (P, L), with a column for each entry that is not held: a sparse model has few.
        """
        out = np.empty((free.sum(), (~held).sum()))
        for row, (name, index, move) in zip(out, self._moves(held, free), strict=True):
            self.split(whole := np.zeros(len(free)))[name][index] = move
            row[:] = whole[~held]
        return out

    def _moves(self, held: Array, free: Array) -> Iterator[tuple[str, tuple[int, ...], Array]]:
        movable, scales = self.split(~held), self.split(self.scales)
        for name, own in self.split(free).items():
            block, kind = self.blocks[name], self.kinds[name]
            largest = self._largest(name, movable[name])
            for index in map(tuple, np.argwhere(own)):
                if kind is Kind.SIMPLEX:
                    move: Floats = np.zeros(block.shape[-1])
                    move[index[-1]], move[largest[index[:-1]]] = block[index], -block[index]
                    yield name, index[:-1], move
                elif kind is Kind.COVARIANCE:
                    # Along the Cholesky factor, so that strong correlations cost no precision.
                    matrix, kept = block[index[:-2]], movable[name][index[:-2]].diagonal()
                    factor = np.linalg.cholesky(
                        np.where(np.outer(kept, kept), matrix, np.diag(~kept))
                    )
                    move = np.outer(factor[:, index[-2]], factor[:, index[-1]])
                    yield name, index[:-2], (move + move.T) / 2
                else:
                    yield name, index, scales[name][index]

    def moved(self, step: Floats) -> Model:
        """The model with `step` (E,) added to its entries."""
        return self.model.with_parameters(self.split(self.values + step), check=False)
