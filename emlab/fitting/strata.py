"""Groups of rows that share one distribution, for a multinomial whose totals vary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emlab.compute.arrays import Array, Ints
from emlab.emissions import Emission
from emlab.emissions.multinomial import Multinomial


def strata(emission: Emission, values: Array) -> list[tuple[Ints, Emission]]:
    """Each group's rows, and the emission given their totals. Any other family has one group."""
    if isinstance(emission, Multinomial) and emission.totals_vary:
        totals = np.nan_to_num(values.sum(axis=1), nan=emission.n_trials)
        order = totals.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(totals[order])) + 1) if len(order) else []
        return [(rows, emission.evolve(n_trials=int(totals[rows[0]]))) for rows in groups]
    found: list[tuple[Ints, list[Emission]]] = [(np.arange(len(values)), [])]
    for part, columns in parts_with_columns(emission):
        found = [
            (rows[within], [*earlier, given])
            for rows, earlier in found
            for within, given in strata(part, values[rows, columns])
        ]
    return [(rows, emission.evolve(**emission.part_fields(parts))) for rows, parts in found]


def parts_with_columns(emission: Emission) -> Iterator[tuple[Any, slice]]:
    """The nested emissions, each with the columns that it describes."""
    begin = 0
    part: Any
    for part in emission.parts_by_prefix().values():
        yield part, slice(begin, begin := begin + part.n_features)
