"""A user's own data process: calling it, and checking what it returns."""

import inspect
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.arguments import as_numbers, did_you_mean
from emlab.data.frames import read_covariates
from emlab.models import Model, model_from_dict
from emlab.study.errors import blamed_on
from emlab.study.own.functions import Function, code_of_options, pickled

_KEYS = ("x", "states", "truth", "covariates")
_METHODS = ("e_step", "m_step")


@dataclass(frozen=True)
class Generator:
    """A function `f(lengths, rng, **options)` at one point of its axes."""

    function: Function
    pickled_options: bytes  # Each call gets a copy, which it is free to change.
    code: str = field(compare=False)  # a digest of the function's code and of the options

    @classmethod
    def of(cls, function: Function, options: dict[str, Any]) -> "Generator":
        code = function.code + code_of_options(options)
        return cls(function, pickled(options), code)

    @property
    def options(self) -> dict[str, Any]:
        with blamed_on(f"Loading the options of {self.function.name}"):
            return pickle.loads(self.pickled_options)

    def draw(
        self, lengths: np.ndarray, rng: np.random.Generator, model: Model | None, frame: Any = None
    ) -> Any:
        """x, states, truth and covariates. `model` and `frame` are the scenario's, or None."""
        options = self.options if model is None else {"model": model, **self.options}
        if frame is not None and "covariates" in inspect.signature(self.function.load()).parameters:
            options["covariates"] = frame.copy()
        self.function.check_call(("lengths", "rng"), options)
        drawn = self.function(lengths.copy(), rng, **options)
        try:
            x, states, truth = _checked(drawn, lengths)
            return x, states, truth, _with_returned(frame, drawn.get("covariates"), len(x))
        except ValueError as error:
            raise self.function.mistake(f"returned {error}") from None


class OwnTruth(Generator):
    """A user's own model, which draws its own data. `function` is its class, or the model."""

    def draw(
        self, lengths: np.ndarray, rng: np.random.Generator, model: Model | None, frame: Any = None
    ) -> Any:
        truth, n = self.function.load(), int(lengths.sum())
        if inspect.isclass(truth):
            options = {name: _as_array(value) for name, value in self.options.items()}
            self.function.check_call((), options)
            truth = self.function(**options)
        elif self.options:
            raise self.function.mistake("is already built. To vary it, give its class")
        if absent := [name for name in (*_METHODS, "sample") if not hasattr(truth, name)]:
            raise self.function.mistake(f"needs the method {absent[0]} to run in a study")
        with blamed_on(f"{self.function}'s sample"):
            drawn = truth.sample(n, rng)
        if not (isinstance(drawn, tuple) and len(drawn) == 2 and _length(drawn[0]) == n):
            raise self.function.mistake("needs sample(n, rng) to return (x, hidden), x of length n")
        return *drawn, truth, None


def is_own_model(truth: Any) -> bool:
    """Whether it is a latent-variable model of the user's, and no HMM or mixture of emlab's."""
    return not isinstance(truth, Model) and all(hasattr(truth, name) for name in _METHODS)


def plain_model(entries: Mapping[str, Any]) -> Model:
    """Every library takes symbols as codes, and what they stand for changes no result."""
    return model_from_dict({key: value for key, value in entries.items() if key != "labels"})


def _as_array(value: Any) -> Any:
    """A config has lists where a model expects arrays of numbers."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    is_numbers = isinstance(value, list) and type(first) in (int, float)
    return np.array(value) if is_numbers else value


def _length(x: Any) -> int | None:
    return len(x) if hasattr(x, "__len__") else None


def _checked(drawn: Any, lengths: np.ndarray) -> tuple[Any, Any, Any]:
    """The messages of its errors follow the words "The generator returned"."""
    if not isinstance(drawn, Mapping):
        raise ValueError(f'a {type(drawn).__name__}. Return a dict, such as {{"x": x}}')
    for key in drawn:
        if key not in _KEYS:
            advice = did_you_mean(str(key), _KEYS)
            raise ValueError(
                f"the key {key!r}. {advice} It may give x, states, truth and covariates"
            )
    x, states, truth = drawn.get("x"), drawn.get("states"), drawn.get("truth")
    if x is None:
        raise ValueError("no x")
    if is_own_model(truth):  # Its data and hidden variables are whatever it takes them to be.
        if _length(x) != lengths.sum():
            raise ValueError(f"an x whose length is not the sum of `lengths`, {lengths.sum()}")
        return x, states, truth

    if truth is not None and not isinstance(truth, Model):
        raise ValueError(
            f"a {type(truth).__name__} as its truth. Give an em.HMM, an em.Mixture or a model "
            "with e_step and m_step, or leave it out"
        )
    x = _rows("x", x, lengths)
    if np.isinf(x).any():
        raise ValueError("an x with an infinite value")
    if truth is not None and x.shape[1] != truth.emission.n_features:
        raise ValueError(
            f"an x with {x.shape[1]} columns, and a truth with {truth.emission.n_features}"
        )
    if states is not None:
        states = _rows("states", states, lengths)
        limit = truth.n_states if truth else lengths.sum() + 1024
        if states.shape[1] > 1 or not np.isin(states, np.arange(limit)).all():
            highest = f" to {limit - 1}" if truth else ""
            raise ValueError(f"states that are not one whole number a row, from 0{highest}")
        states = states[:, 0].astype(np.int64)
    return x, states, truth


def _with_returned(frame: Any, returned: Any, n_rows: int) -> Any:
    """The scenario's covariates, with those that a generator has added or replaced."""
    if returned is None:
        return frame
    try:
        own = read_covariates(returned, n_rows).reset_index(drop=True)
    except ValueError as error:
        raise ValueError(f"covariates that cannot be read: {error}") from None
    return own if frame is None else frame.assign(**own)


def _rows(name: str, value: Any, lengths: np.ndarray) -> np.ndarray:
    """(N, D), from the sequences end to end or from a list with an array for each."""
    try:
        if isinstance(value, list) and list(map(_length, value)) == lengths.tolist():
            value = np.concatenate(value)
        rows = as_numbers(name, value)
    except ValueError as error:
        raise ValueError(f"{name} that cannot be read: {error}") from None
    if rows.ndim not in (1, 2) or len(rows) != lengths.sum():
        raise ValueError(
            f"{name} of shape {rows.shape}. Give the sequences end to end, with a row for each of "
            f"the {lengths.sum()} steps in `lengths`"
        )
    is_whole = np.asarray(value).dtype.kind in "iub"
    return rows.reshape(len(rows), -1).astype(np.int64 if is_whole else np.float64)
