"""Going on with a sequence whose earlier rows came in another batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emlab.compute.arrays import Floats
from emlab.data import Data
from emlab.data.arrays import offsets_of
from emlab.data.clock import runs_backwards
from emlab.dynamics import Markov
from emlab.dynamics.ending import Ending
from emlab.models.prepared import Prepared
from emlab.models.rows import single_row

AnyModel = Any  # A `Model`. That class imports this file for its `stream`, so it cannot be named.

_CLOCK_ROWS = 64  # Enough times to tell the step of their grid.


def read_batch(model: AnyModel, x: Any, lengths: Any = None) -> Data:
    """A batch, which may be a single row, as a `Data` with the model's columns."""
    if lengths is None and (row := single_row(x, model.emission.n_features)) is not None:
        x = np.array([row], object)
    elif (record := _as_record(model, x)) is not None:
        x = _row_of(record, model.columns)
    return model.read(x, lengths)


def _as_record(model: AnyModel, x: Any) -> dict[Any, Any] | None:
    """The cells of one row by name, if x is a dict, or a row of `iterrows` or `itertuples`.

    As in those tuples, the row's label is under "Index".
    """
    if isinstance(x, tuple) and hasattr(x, "_asdict"):
        return x._asdict()
    if isinstance(x, Mapping):
        return None if any(map(np.ndim, x.values())) else dict(x)
    if hasattr(x, "loc") and x.ndim == 1:
        has_names = model.columns and all(name in x.index for name in model.columns)
        if has_names or (not model.columns and len(x) == model.emission.n_features > 1):
            return {"Index": x.name} | x.to_dict()
    return None


def _row_of(record: dict[Any, Any], columns: tuple[str, ...] | None) -> Data:
    """Any cells beside the observed `columns` are covariates."""
    import pandas as pd

    label = None if "Index" in (columns or ()) else record.pop("Index", None)
    row = Data(pd.DataFrame([record], None if label is None else [label]), columns=columns)
    return row.evolve(index=None) if label is None else row


def has_ends(model: AnyModel) -> bool:
    """Whether the model's sequences end by themselves, so that it judges only whole ones."""
    return isinstance(model.dynamics, Ending)


def refuse_ends(model: AnyModel) -> None:
    """For a sequence that is not known to have ended."""
    if has_ends(model):
        raise ValueError(
            "a model with ends needs whole sequences, and cannot follow one that arrives in "
            "pieces; give each sequence at once, or use a model without ends"
        )


def last_rows(data: Data, lags: int) -> Data:
    """As much of the last sequence as the next batch needs: a step, its lags, and some times."""
    is_timed = data.times is not None or data.index is not None
    count = max(lags + 1, _CLOCK_ROWS if is_timed else 0)
    first = data.offsets[data.offsets < len(data)][-1]
    rows = data.take(np.arange(max(first, len(data) - count), len(data)))
    if data.index is not None and data.index.dtype.kind in "iu" and data.clock() is None:
        rows.step = "row"  # They are row numbers, which must not pass for years later on.
    return rows.evolve(weights=None, states=None)


def stacked(parts: Sequence[Data]) -> Data:
    """The parts' sequences end to end, with their covariates and times if all have those."""
    changes: dict[str, Any] = dict.fromkeys(["positions", "origin", "weights", "states"])
    for name in ("values", "covariates", "roles", "times", "index"):
        pieces = [getattr(part, name) for part in parts]
        changes[name] = None if any(piece is None for piece in pieces) else _stacked(name, pieces)
    offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
    return parts[-1].evolve(**changes, offsets=offsets)


def _stacked(name: str, pieces: list[Any]) -> Any:
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    if name == "index":
        return pieces[0].append(pieces[1:])
    import pandas as pd

    if name == "values":  # They are in the model's order, whatever they are called.
        pieces = [pd.DataFrame(piece).set_axis(range(piece.shape[1]), axis=1) for piece in pieces]
    return pd.concat(pieces)


def prepared_after(model: AnyModel, before: Data | None, batch: Data) -> tuple[Data, Prepared, int]:
    """One sequence's batch joined to its `last_rows`: as data, prepared, and its first new step."""
    if before is None:
        return batch, model.prepare(batch), 0
    batch.read_by(model.emission.encode)  # So that an error counts the rows as they were given.
    both = stacked([before, batch])
    both.offsets, both.weights = np.array([0, len(both)]), batch.weights
    both.step = before.step if batch.step is None else batch.step
    if both.times is None and both.index is None and batch.step is None:
        both.step = None
    if both.times is not None and len(runs_backwards(both.times, np.array([len(before)]))):
        raise ValueError("time runs backwards from the rows before to this batch's first")
    if batch.states is not None:
        both.states = np.vstack([np.full((len(before), 1), -1.0), batch.states])
    try:
        prepared = model.prepare(both)
    except ValueError as error:
        error.add_note(f"Steps are counted from {len(before)} row(s) before this batch.")
        raise
    given = prepared.data.at_given_rows(np.arange(len(prepared)))
    return both, prepared, int(given[-len(batch) - 1]) + 1 if len(given) > len(batch) else 0


def starting_from(model: AnyModel, probabilities: Floats) -> AnyModel:
    """The same chain, with this distribution for the first state."""
    dynamics = model.dynamics.untied().evolve(start=probabilities)
    if not dynamics.designs:
        dynamics = Markov(dynamics.start, dynamics.transition)
    return model.evolve(dynamics=dynamics)


def with_any_start(model: AnyModel) -> AnyModel:
    """For rows from inside a sequence, which need not have the covariates that its start reads."""
    if not model.is_chain:
        return model
    return starting_from(model, np.full(model.n_states, 1 / model.n_states))


def with_first_row_hidden(prepared: Prepared) -> Prepared:
    """For a row that has been counted already, and is there only for the move out of it."""
    values = prepared.values.astype(np.float64)
    values[0] = np.nan
    return replace(prepared, encoded=prepared.encoded._replace(values=values, missing=True))
