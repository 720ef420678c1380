"""The emissions that describe one column, where a family is made of other families."""

from typing import Any

from emlab.family.base import Emission
from emlab.family.nested import Nested


def layers_of(emission: Emission, column: int) -> list[tuple[Any, int]]:
    """From the outermost emission in, each with the place that the column has in it."""
    layers = [(emission, column)]
    if isinstance(emission, Nested):
        inner, span = next(pair for pair in emission.spans() if column < pair[1].stop)
        layers += layers_of(inner, column - span.start)
    return layers


def innermost(emission: Emission) -> list[Any]:
    """For each column, the plain family or the regression that describes it."""
    return [layers_of(emission, column)[-1][0] for column in range(emission.n_features)]
