"""The tables and keys of a study's config. docs/config.md describes each."""

import inspect
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from emlab.family import family
from emlab.family.registry import MAX_LAGS
from emlab.models import HMM, Mixture, Model
from emlab.study.covariates import CovariateTables
from emlab.study.encoding import plain
from emlab.study.table import ConfigTable, Name
from emlab.study.variants import Variant, Word, as_variant

MAX_STATES = 1024
MAX_FEATURES = 1024
FORMULA_AXES = ("transition", "start_formula", "membership", "regression", "lags")
SHAPE_AXES = ("states", "emission", "covariance_type")
FORMULA_KEYS = (*FORMULA_AXES, "shared", "structure", "ends")


def listed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice. Remove one; `replicates` repeats a trial.")
    return values


def _thread_count(value: Any) -> Any:
    if value != "all" and not (type(value) is int and value > 0):
        raise ValueError(f'{value!r} is no thread count. Write a whole number from 1, or "all".')
    return value


def _no_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is no count. Write a whole number.")
    return value


def _no_formula(value: Any) -> Any:
    if isinstance(value, str) and "~" in value:
        raise ValueError("it says where a fit begins. Write the start's formula as start_formula.")
    return value


def _as_structure(value: Any) -> Any:
    value = plain(value)
    is_mask = isinstance(value, list) and all(
        isinstance(row, list) and all(entry in (0, 1) for entry in row) for row in value
    )
    if not (is_mask or value is None or isinstance(value, str)):
        raise ValueError('write "left_to_right", or a row of 0s and 1s for each state.')
    return value


T = TypeVar("T")
# One value or a list of them. A list is an axis of the grid.
Axis = Annotated[list[T], Field(min_length=1), BeforeValidator(listed), AfterValidator(_distinct)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_switch)]
States = Annotated[int, Field(ge=1, le=MAX_STATES), BeforeValidator(_no_switch)]
Share = Annotated[float, Field(ge=0, lt=1)]
Deviations = Annotated[float, Field(gt=0, le=1_000_000)]
Threads = Annotated[int | str, BeforeValidator(_thread_count)]
CovarianceType = Literal["full", "diag", "spherical", "tied"]
Kind = Literal["hmm", "mixture"]
Start = Annotated[Literal["perturbed", "truth", "random", "data"], BeforeValidator(_no_formula)]
Tolerance = Annotated[
    Annotated[float, Field(ge=0)] | None, BeforeValidator(lambda v: None if v is False else v)
]
# What Python may fill with functions and models. The results keep only their names and numbers.
Stored = PlainSerializer(plain)


class Formulas(ConfigTable):
    """The keys that give covariates to a random truth, or to a fit."""

    transition: Axis[str] | None = None
    start_formula: Axis[str] | None = None
    membership: Axis[str] | None = None
    regression: Axis[str] | None = None
    lags: Axis[Annotated[int, Field(ge=0, le=MAX_LAGS), BeforeValidator(_no_switch)]] | None = None
    shared: Annotated[list[str], BeforeValidator(listed)] | None = None


class FitTable(Formulas):
    """What is fitted, and how. A shape left unset is the truth's."""

    mode: Axis[Literal["matched", "default"]] = ["matched"]
    method: Axis[Literal["em", "variational"]] = ["em"]
    start: Axis[Start] | None = None
    max_iter: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    tol: Axis[Tolerance] = [1e-6]
    stationary: Axis[bool] = [False]
    structure: Annotated[str | list[list[bool]] | None, BeforeValidator(_as_structure)] = None
    ends: bool = False
    model: Kind | None = None
    states: Axis[States] | None = None
    emission: Axis[str] | None = None
    covariance_type: Axis[CovarianceType] | None = None
    options: dict[str, Any] = {}
    audit: bool = True
    intervals: bool = False
    search: bool = True

    @property
    def has_formulas(self) -> bool:
        return any(getattr(self, key) not in (None, False) for key in FORMULA_KEYS)


class Timing(ConfigTable):
    """Makes a scenario a benchmark: operations are timed and verified in place of a fit."""

    operations: Axis[Literal["em", "log_likelihood", "posterior", "viterbi", "sample"]] = ["em"]
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 5
    seconds: Annotated[float, Field(ge=0)] = 0.5
    memory: bool = False


class Random(Formulas):
    """True parameters drawn from the seed."""

    model: Kind = "hmm"
    emission: Axis[str]
    covariance_type: Axis[CovarianceType] | None = None
    states: Axis[States]
    features: Axis[Annotated[int, Field(ge=1, le=MAX_FEATURES)]] = [1]
    separation: Axis[Deviations] = [3.0]
    stay: Axis[Share] = [0.8]
    band: Axis[Count] | None = None
    effect: Axis[Annotated[float, Field(ge=0, le=10)]] | None = None
    ends: Axis[Annotated[float, Field(ge=1e-6, le=0.5)]] | None = None
    redraw: bool = False
    options: dict[str, Any] = {}


class DataTable(ConfigTable):
    """A user's own file, in place of a known truth."""

    path: Word
    columns: Axis[str]
    sequence: str | None = None
    heldout: Share = 0.2
    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: Annotated[list[str], BeforeValidator(listed)] = []
    blank_rows: Literal["skip", "missing"] | None = None
    header: bool | None = None
    worksheet: str | None = None


def _as_table(truth: Any) -> Any:
    if isinstance(truth, Model):
        for part, usual in (truth, (HMM, Mixture)), (truth.emission, [family(truth.emission.name)]):
            if type(part) not in usual:
                raise ValueError(
                    f"{type(part).__name__} is a subclass, and only a truth's parameters would be "
                    "used. To draw data with its methods, call them in a `generator`."
                )
        return truth.to_dict()
    if hasattr(truth, "e_step"):
        return {"model": truth}
    return truth.to_dict() if hasattr(truth, "to_dict") else truth


def _as_generator(given: Any) -> Any:
    return {"function": given} if isinstance(given, str) or callable(given) else given


class Entry(Variant):
    """An entry of `backends`, which stands for a variant at each point of its `axes`."""

    axes: dict[str, Any] = {}


def _as_entry(given: Any) -> Any:
    """In Python, a backend's class can stand for its `module:Class`."""
    if inspect.isclass(given):
        given = {"library": given}
    if isinstance(given, Mapping) and inspect.isclass(cls := given.get("library")):
        given = {"name": getattr(cls, "name", cls.__name__), **given, "library": plain(cls)}
    return as_variant(given)


class Scenario(ConfigTable):
    """A source of data. `fit`, `timing`, `backends` and `threads` override the study's."""

    # It is part of the seed, so the two ways to store an accent must not give different data.
    name: Annotated[Name, AfterValidator(lambda name: unicodedata.normalize("NFC", name))]
    sequences: Axis[Count] = [1]
    length: Axis[Count] | None = None
    ragged: Axis[bool] = [False]
    missing: Axis[Share] = [0.0]
    outliers: Axis[Share] = [0.0]
    outlier_size: Deviations = 10.0
    covariates: CovariateTables = {}
    truth: Annotated[dict[str, Any] | None, BeforeValidator(_as_table), Stored] = None
    random: Random | None = None
    data: DataTable | None = None
    generator: Annotated[dict[str, Any] | None, BeforeValidator(_as_generator), Stored] = None
    fit: dict[str, Any] = {}
    timing: dict[str, Any] | None = None
    backends: Axis[str] | None = None
    threads: Axis[Threads] | None = None

    @property
    def ends_by_itself(self) -> bool:
        """Whether the truth decides how long its sequences are."""
        has_ends = (self.random and self.random.ends) or "ends" in (self.truth or {})
        return bool(has_ends) and self.generator is None and not self.has_own_model

    @property
    def has_own_model(self) -> bool:
        """Whether the truth is a latent-variable model of the user's."""
        return "model" in (self.truth or {}) and "emission" not in (self.truth or {})


class Study(ConfigTable):
    title: str = "Untitled study"
    description: str = ""
    seed: Annotated[int, Field(ge=0)] = 0
    replicates: Count = 1
    backends: Annotated[
        list[Annotated[Entry, BeforeValidator(_as_entry)]],
        Field(min_length=1),
        BeforeValidator(listed),
    ] = [Entry(name=name, library=name) for name in ("native", "hmmlearn", "pomegranate")]
    metrics: Annotated[list[Any], BeforeValidator(listed), Stored] = []
    threads: Axis[Threads] = [1]
    timeout: Annotated[float, Field(gt=0, le=1e6)] = 600.0
    fit: FitTable = FitTable()
    timing: Timing | None = None
    scenario: Annotated[list[Scenario], Field(min_length=1), BeforeValidator(listed)]
