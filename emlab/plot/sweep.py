"""A covariate run through its range, while the others stay at typical values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emlab.compute.arrays import Array
from emlab.data import Data
from emlab.data.design import Design
from emlab.data.formulas.covariates import Covariates
from emlab.models.covariates import rows_to_come

_POINTS = 60


@dataclass(frozen=True)
class Sweep:
    """`frame` has a row for each point of a curve, and a column for each covariate."""

    covariate: str
    frame: pd.DataFrame
    observed: Array  # The covariate's values in the data.
    is_discrete: bool  # Whether nothing lies between its values, which are then all in `frame`.

    @classmethod
    def of(
        cls, columns: dict[str, Array], categories: dict[str, Any], covariate: str | None, at: Any
    ) -> "Sweep":
        """From each covariate's values in the data, and the levels of those that are categories.

        `at` overrides the typical values of the other covariates.
        """
        covariate = _chosen(list(columns), covariate)
        at = {} if at is None else at
        others = [name for name in columns if name != covariate]
        if not isinstance(at, Mapping) or at.keys() - set(others) or any(map(np.ndim, at.values())):
            raise ValueError(
                f"at is {at!r}; give a dict with one value for any of the other covariates, which "
                f"are {others}"
            )
        observed, levels = columns[covariate], categories.get(covariate)
        if levels is None and len(distinct := np.unique(observed)) <= 2:
            levels = tuple(distinct.tolist())
        grid = np.linspace(observed.min(), observed.max(), _POINTS) if levels is None else levels
        typical = {name: _typical(columns[name], name in categories) for name in others}
        frame = pd.DataFrame({covariate: list(grid)} | typical | dict(at))
        return cls(covariate, frame, observed, levels is not None)

    @property
    def rows(self) -> Data:
        """The points as data with covariates, and nothing observed."""
        return rows_to_come(np.array([0, len(self.frame)]), self.frame)

    @property
    def held(self) -> str:
        """The other covariates' values in words; empty if there are none."""
        others = self.frame.drop(columns=self.covariate).iloc[:1].to_dict("list")
        return ", ".join(f"{name} = {said(values[0])}" for name, values in others.items())


def covariates_of(design: Design, data: Data, needed: Array) -> dict[str, Array]:
    """Each covariate in the needed rows, as the design reads it: as numbers, or as its levels."""
    rows, columns = Covariates(data, np.flatnonzero(needed)), {}
    for name in design.variables:
        if (levels := design.categories.get(name)) is None:
            columns[name] = rows.numbers(name)
        else:
            columns[name] = np.array(levels, dtype=object)[rows.codes(name, levels)]
    return columns


def said(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _chosen(variables: Sequence[str], covariate: str | None) -> str:
    if not variables:
        raise ValueError("the formula reads no covariate, so there is none to plot against")
    if covariate is None:
        return variables[0]
    if covariate not in variables:
        raise ValueError(f"covariate is {covariate!r}; choose one of {', '.join(variables)}")
    return covariate


def _typical(values: Array, is_category: bool) -> Any:
    """The commonest category, or the median. That is a value that occurs, so 0 or 1 stays so."""
    if is_category:
        return pd.Series(values).value_counts().index[0]
    return float(np.quantile(values, 0.5, method="lower"))
