"""Prepared data under one emission, as the `Source` of a pass."""

from collections.abc import Sequence
from typing import Any

from emlab.chain.segments import Loaded, Segment, restrict
from emlab.compute.arrays import Floats, scratch
from emlab.compute.densities import exponentiate
from emlab.family import Emission


class Densities:
    """Beside each segment come its features, before and after the emission has evaluated them.

    `data` is a `Prepared`, which imports this file and so cannot be named.
    """

    __slots__ = ("data", "emission", "max_results", "n_rows", "segments")

    def __init__(self, data: Any, emission: Emission) -> None:
        self.data, self.emission = data, emission
        self.segments: Sequence[Segment] = data.segments
        self.n_rows, self.max_results = len(data.encoded.values), data.max_results

    def logs(self, index: int) -> tuple[Loaded, Any]:
        return self._loaded(index, 0.0, None)

    def scaled(self, index: int, floor: float, shift: Floats) -> tuple[Loaded, Any]:
        return self._loaded(index, floor, shift)

    def _loaded(self, index: int, floor: float, shift: Floats | None) -> tuple[Loaded, Any]:
        """Scaled if there is a `shift` to fill, and otherwise in logs."""
        marks, weight, features, states = self.data.laid_out(index)
        b = scratch("density", self.emission.n_states, weight.size)
        if shift is not None and states is None:  # The family may know a shorter way.
            evaluated = self.emission.evaluate_scaled(features, floor, b, shift)
        else:
            evaluated = self.emission.evaluate(features, b)
            if states is not None:
                restrict(b, states)
            if shift is not None:
                exponentiate(b, floor, shift)
        return Loaded(b, marks, weight), (features, evaluated)
