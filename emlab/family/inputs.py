"""What a density reads beside the observations: covariates, and the rows that came before."""

from typing import Any, NamedTuple

import numpy as np

from emlab.compute.arrays import Array, Floats, Ints
from emlab.data.dataset import Data
from emlab.data.design import Design
from emlab.data.values import Raw
from emlab.glm import Regressors


def is_missing(raw: Raw) -> Array:
    """Which of the observations (N, D) are missing, whether they are numbers or text."""
    return raw != raw if isinstance(raw, np.ndarray) else raw.isna().to_numpy()


def earlier_rows(values: Array, offsets: Ints, lags: int, out: Floats | None = None) -> Floats:
    """(N, lags D): the row before each, then the one before that, and so on.

    They are NaN where the sequence had not begun. `out` must be stored column by column.
    """
    n_rows, size = values.shape
    if out is None:
        out = np.empty((n_rows, lags * size), order="F")  # As a design matrix is stored.
    earlier = out.T.reshape(lags, size, n_rows)
    for lag in range(1, lags + 1):
        earlier[lag - 1, :, lag:] = values[:-lag].T
        earlier[lag - 1][:, _opening_rows(offsets, lag)] = np.nan
    return out


def _opening_rows(offsets: Ints, count: int) -> Ints:
    """The first `count` rows of each sequence."""
    rows = offsets[:-1, None] + np.arange(count)
    return rows[rows < offsets[1:, None]]


def modelled_rows(missing: Array, offsets: Ints, lags: int) -> Array:
    """Which rows (N,) have a density: those with a value, and with `lags` whole rows before."""
    by_column = np.ascontiguousarray(missing.T)  # NumPy is slow along a short axis.
    modelled, is_whole = np.asarray(~by_column.all(axis=0)), np.asarray(~by_column.any(axis=0))
    for lag in range(1, lags + 1):
        modelled[lag:] &= is_whole[:-lag]
    modelled[_opening_rows(offsets, lags)] = False
    return modelled


class Learnt(NamedTuple):
    """A design, with the data that it was learnt from."""

    design: Design
    data: Data
    needed: Array  # (N,): the rows that have a density


class Unlearnt(NamedTuple):
    """A formula on its way to the family, or the part of one, whose observations it explains."""

    formula: Any
    data: Data

    def learnt(self, raw: Raw, lags: int) -> Learnt:
        """Its design, from the rows in which these observations need one."""
        needed = modelled_rows(is_missing(raw), self.data.offsets, lags)
        if lags and not needed.any():
            raise ValueError(
                f"lags is {lags}, but no observed row has {lags} whole rows before it in its "
                "sequence; give fewer lags, or longer sequences"
            )
        if isinstance(self.formula, Design):
            return Learnt(self.formula, self.data, needed)
        return Learnt(Design.of(self.formula, self.data, needed), self.data, needed)


class Bases(NamedTuple):
    """The bases of several emissions whose regressors stand side by side; None for no inputs."""

    each: tuple[Any, ...]

    def refuse_dependent(self, formula_of: str) -> None:
        """Raise if the data cannot tell the coefficients of any one's terms apart."""
        for basis in filter(None, self.each):
            basis.refuse_dependent(formula_of)


def side_by_side(each: list[Regressors | None]) -> Regressors:
    """The inputs of the emissions inside another, as that one's."""
    rows = np.hstack([inputs.rows for inputs in each if inputs is not None])
    bases: Any = Bases(tuple(None if inputs is None else inputs.basis for inputs in each))
    return Regressors(rows, bases)
