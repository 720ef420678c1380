"""The roles of a DataFrame's columns: observations, sequence, time and covariates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emlab.arguments import did_you_mean
from emlab.compute.arrays import Array, Ints


def split_frame(
    frame: Any, columns: Sequence[str] | str | None, sequence: str | None, time: str | None
) -> tuple[Any, Array | None, Array | None, Any]:
    """The observed columns, each row's sequence as a number, the times, and the other columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise ValueError(
            "columns, sequence and time name the columns of a DataFrame; give one as x"
        )
    roles = [name for name in (sequence, time) if name is not None]
    if columns is None:
        columns = [name for name in frame.columns if name not in roles]
    observed = [columns] if isinstance(columns, str) else list(columns)
    named = observed + roles
    for i, name in enumerate(named):
        if name not in frame.columns:
            known = list(map(str, frame.columns))
            advice = did_you_mean(str(name), known) or f"It has {', '.join(known[:20])}."
            raise ValueError(f"the table has no column {name!r}. {advice}")
        if name in named[:i] or (frame.columns == name).sum() > 1:
            raise ValueError(f"column {name!r} is named twice; give each column one name and role")
    for name in roles:
        if (empty := frame[name].isna()).any():
            raise ValueError(f"column {name!r} is empty in row {empty.argmax()}; fill in every row")
    labels = None if sequence is None else pd.factorize(frame[sequence])[0]
    times = None if time is None else _times(frame[time])
    others = frame.drop(columns=named)
    return frame[observed], labels, times, others if others.shape[1] else None


def _times(column: Any) -> Array:
    """Numbers, durations, or dates in UTC."""
    import pandas as pd

    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "ium":
        return column.to_numpy()
    if column.dtype.kind == "f":
        return column.to_numpy(float)
    if column.dtype.kind == "M" or not len(column):
        return pd.to_datetime(column, utc=True).dt.tz_convert(None).to_numpy()
    from emlab.data.dates import date_readings, likeliest

    if len(readings := likeliest(date_readings(column))) != 1:
        raise ValueError(
            f"column {column.name!r} holds no numbers, and no dates that can be read in just one "
            "way; convert it with pandas.to_datetime"
        )
    return readings[0]


def read_covariates(covariates: Any, n_rows: int) -> Any:
    """A private DataFrame, from one or from a dict of named columns. Rows match by position."""
    import pandas as pd

    if not isinstance(covariates, pd.DataFrame | pd.Series | Mapping):
        raise ValueError("covariates need names; give a DataFrame, or a dict of columns")
    if isinstance(covariates, Mapping):  # pandas would align Series by their labels.
        covariates = {
            name: column.array if isinstance(column, pd.Series) else column
            for name, column in covariates.items()
        }
        if covariates and not any(map(np.ndim, covariates.values())):  # The same in every row.
            return pd.DataFrame(covariates, index=pd.RangeIndex(n_rows))
    frame = pd.DataFrame(covariates, copy=True)
    if len(frame) != n_rows:
        raise ValueError(f"covariates has {len(frame)} rows but x has {n_rows}; make the two agree")
    return frame


def refuse_other_order(covariates: Any, index: Any) -> None:
    """A frame with the observations' labels in another order could be matched in two ways."""
    own = getattr(covariates, "index", None)
    if own is not None and not own.equals(index) and own.is_unique and own.isin(index).all():
        raise ValueError(
            "covariates has the same index as x, but in another order; give "
            "covariates.loc[x.index] to match the rows by label, or covariates.set_axis(x.index) "
            "to match them by position"
        )


def group_rows(labels: Array) -> tuple[Ints, Ints]:
    """The rows sequence by sequence, in order of first appearance, and the sequences' lengths."""
    import pandas as pd

    numbers = pd.factorize(labels)[0]
    return numbers.argsort(kind="stable"), np.bincount(numbers)
