"""Named blocks of parameters, laid end to end in one vector of entries."""

from collections.abc import Mapping

import numpy as np

from emlab.compute.arrays import Array


class Layout:
    """Where each block lies among the `size` entries. Within a block they are in C order."""

    def __init__(self, blocks: Mapping[str, Array]) -> None:
        self.size = 0
        self._places: list[tuple[str, slice, tuple[int, ...]]] = []
        for name, block in blocks.items():
            self._places.append((name, slice(self.size, self.size + block.size), block.shape))
            self.size += block.size

    def names(self) -> list[str]:
        """Such as 'transition[0,1]', or 'rate' for a block that is one number."""
        return [
            f"{name}[{','.join(map(str, index))}]" if index else name
            for name, _, shape in self._places
            for index in np.ndindex(shape)
        ]

    def split(self, vector: Array) -> dict[str, Array]:
        """Views of a vector, shaped like the blocks."""
        return {name: vector[span].reshape(shape) for name, span, shape in self._places}

    def join(self, blocks: Mapping[str, Array | bool]) -> Array:
        """One vector from blocks, each broadcast to its shape. An absent one is False, or zero."""
        vector = np.zeros(self.size, np.result_type(bool, *blocks.values()))
        for name, span, shape in self._places:
            if name in blocks:
                vector[span].reshape(shape)[...] = blocks[name]
        return vector
