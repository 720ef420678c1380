"""The sequences' bounds, from a column of labels that is seen a part at a time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emlab.compute.arrays import Array, Ints


class Runs(NamedTuple):
    """The stretches of one part in which the label stays the same."""

    labels: Array
    lengths: Ints


def runs_in(column: Any) -> Runs:
    """Those of a Series."""
    if column.isna().any():
        raise ValueError(f"column {column.name!r} is empty in some rows; fill in every row")
    firsts = np.flatnonzero(np.diff(pd.factorize(column)[0], prepend=-1))
    return Runs(column.iloc[firsts].to_numpy(), np.diff(firsts, append=len(column)))


def offsets_of_runs(parts: Iterable[Runs], name: str) -> Ints:
    """The bounds of the sequences, each of which must have its rows together."""
    labels, lengths = [], []
    for part in parts:
        _refuse_repeats(part.labels, name)  # At once, or interleaved rows would fill the memory.
        labels.append(part.labels)
        lengths.append(part.lengths)
    every, bounds = np.concatenate(labels), np.append(0, np.cumsum(np.concatenate(lengths)))
    begins = np.append(True, every[1:] != every[:-1])
    _refuse_repeats(every[begins], name)
    return bounds[np.append(begins, True)]


def _refuse_repeats(labels: Array, name: str) -> None:
    if (again := pd.Index(labels).duplicated()).any():
        raise ValueError(
            f"column {name!r} comes back to {labels[again].tolist()[0]!r} after other sequences; "
            "in data that are read in chunks each sequence's rows must be together, so sort them "
            "by that column, keeping their order within it"
        )
