"""The table in which estimates and their intervals come back."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from emlab.compute.arrays import Array, Floats
from emlab.display import ROLES
from emlab.family.naming import dynamics_names, emission_names
from emlab.models import Model


class Estimates(pd.DataFrame):
    """A DataFrame that prints all its columns. pandas would hide the middle ones, the interval."""

    @property
    def _constructor(self) -> Any:
        return Estimates

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", 20, "display.expand_frame_repr", False):
            return super().__repr__()


def estimates(
    index: pd.Index, values: Floats, errors: Floats, bounds: Any, flags: Array, notes: list[str]
) -> pd.DataFrame:
    """A row for each of `index`, whose interval has the ends `bounds` (2, rows)."""
    columns = {"estimate": values, "std_error": errors, "lower": bounds[0], "upper": bounds[1]}
    table = Estimates(columns | {"flag": flags}, index)
    table.attrs["notes"] = notes
    return table


def naming_columns(model: Model) -> dict[str, list[str]]:
    """The state, column, label and term of each entry, as text.

    A role that no entry has is left out, and so is the state if it would stand alone: the index of
    a summary says as much.
    """
    rows = list(_named_entries(model))
    columns = {role: [row[role] for row in rows] for role in ROLES}
    columns = {role: texts for role, texts in columns.items() if any(texts)}
    return columns if len(columns) > 1 else {}


def _named_entries(model: Model) -> Iterator[dict[str, str]]:
    names = dynamics_names(model.dynamics) | emission_names(model.emission, model.columns)
    for name, block in model.parameters().items():
        for index in np.ndindex(block.shape):
            yield names[name].of_entry(index)
