"""What emlab asks of an implementation of EM, and what it derives from the few parts given.

Everything crosses this boundary in emlab's terms: immutable models, and observations `x` that are
concatenated, shaped as `model.sample` returns them, and split by the integer array `lengths`.
A model that has formulas or lags comes with the keyword `covariates`, and no other does.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import inspect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from emlab.backends.extensions import EXTENSIONS, extensions_of, plain_name, reads_covariates
from emlab.backends.values import Call, Covariates, FitSettings, Fitted, Step

if TYPE_CHECKING:
    from emlab.models import Model

Mode = Literal["matched", "default"]

# Each operation, and the method that a plain backend writes to offer it.
METHODS = {
    "log_likelihood": "log_likelihood",  # (model, x, lengths) -> float, summed over sequences
    "posterior": "posterior",  # (model, x, lengths) -> (N, K)
    "viterbi": "viterbi",  # (model, x, lengths) -> (N,)
    "em": "em_step",  # (model, x, lengths) -> the model after one maximum-likelihood update
    "sample": "sample",  # (model, lengths, seed) -> x
    "fit": "fit",  # (template, x, lengths, seed) -> Fitted, from the library's own start
}


class Unsupported(Exception):
    """A backend turns a job down. The message says why."""


class Backend:
    """One implementation. A subclass writes any of the methods that `METHODS` lists.

    An adapter for a library with objects of its own overrides `prepare` and `steps` instead, and
    names its `operations`. The constructor's arguments are the backend's options in a config,
    checked against their annotations. Nothing heavy may be imported before `load` or first use.
    """

    name: ClassVar[str] = ""  # the class's own name unless given
    package: ClassVar[str | None] = None  # the distribution whose version is recorded
    modules: ClassVar[tuple[str, ...]] = ()  # what it imports; all present means installed
    operations: ClassVar[tuple[str, ...]] = ()
    models: ClassVar[tuple[str, ...]] = ("hmm", "mixture")
    # "poisson", "gaussian", or more narrowly "gaussian/diag". None stands for every family.
    families: ClassVar[tuple[str, ...] | None] = None
    missing_values: ClassVar[bool] = False
    extensions: ClassVar[tuple[str, ...]] = ()  # those of `EXTENSIONS` that it takes
    # False for an estimator that is not EM, which is not held to EM's guarantees.
    is_em: ClassVar[bool] = True
    # Whether it obeys `fit_settings.stationary`. A method that takes `stationary` says so itself.
    stationary_chains: ClassVar[bool] = False

    fit_settings = FitSettings()  # those of the trial in hand; see `using`

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        written = {operation for operation, method in METHODS.items() if hasattr(cls, method)}
        cls.operations = tuple(o for o in METHODS if o in written or o in cls.operations)
        if unknown := [name for name in cls.extensions if name not in EXTENSIONS]:
            raise ValueError(
                f"{cls.name}'s extensions hold {unknown[0]!r}; list any of {tuple(EXTENSIONS)}"
            )
        if "rng" in _parameters(cls, "em_step") and "is_em" not in vars(cls):
            cls.is_em = False  # EM draws no random numbers

    @contextmanager
    def using(self, settings: FitSettings) -> Iterator[None]:
        """Make these the `fit_settings` for the length of a trial."""
        vars(self)["fit_settings"] = settings  # a backend may be a frozen dataclass
        try:
            yield
        finally:
            del vars(self)["fit_settings"]

    def fit_operation(self, mode: Mode) -> str:
        """The operation that fits in this mode. Matched mode steps a backend wherever it can."""
        whole_fit = "em" not in self.operations and "start" in _parameters(self, "fit")
        return "fit" if mode == "default" or whole_fit else "em"

    def fits_stationary(self, operation: str) -> bool:
        """Whether this operation can tie a chain's start to its transitions."""
        return self.stationary_chains or "stationary" in _parameters(self, METHODS[operation])

    def variational(self) -> Backend:
        """The backend that runs the library's variational Bayes; see `backends.variational`."""
        raise Unsupported(f"{self.name} does not offer variational Bayes")

    def has_converged(self, models: Sequence[Model]) -> bool | None:
        """Its own stopping rule, given the start and each update. None defers to the study's."""
        return None

    def final_estimate(self, models: Sequence[Model]) -> Model:
        """What a run of updates yields. A stochastic estimator may average them."""
        return models[-1]

    def installed(self) -> bool:
        try:
            return all(importlib.util.find_spec(m.partition(".")[0]) for m in self.modules)
        except ImportError:  # an import hook that bars the library
            return False

    def remedy(self) -> str:
        """The command that installs the library."""
        return f"pip install {self.package or ' '.join(self.modules)}"

    def version(self) -> str | None:
        """The library's version, found without importing it; None if it is not installed."""
        if not self.installed():
            return None
        try:
            return importlib.metadata.version(self.package) if self.package else "unversioned"
        except importlib.metadata.PackageNotFoundError:
            return "unversioned"

    def described(self) -> Backend:
        """Itself, with the attributes that say what it supports filled in."""
        return self

    def load(self) -> None:
        """Import the library, so that the time this takes can be reported apart."""
        for module in self.modules:
            importlib.import_module(module)

    def precision(self, mode: Mode = "matched") -> str:
        return "float64"

    def device(self) -> str:
        """The kind of processor that does the arithmetic. It is asked after `load`."""
        return "cpu"

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        """What the adapter changes, and what else a reader must know to compare its figures."""
        return []

    def own_model_adjustments(self, mode: Mode = "matched") -> list[str]:
        """The same, for a study that has only users' own models."""
        return self.adjustments(mode)

    def routes(self) -> dict[str, Backend]:
        """Its separate code paths by label, each of which `emlab check` examines."""
        return {self.name: self}

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        """Hold the library to `n` threads."""
        from threadpoolctl import threadpool_limits

        self.load()  # only pools that are already loaded can be limited
        with threadpool_limits(n):
            yield

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        """Why this job cannot be done, or None if it can. Without data, judges the model alone."""
        if operation not in self.operations:
            what = "a default fit" if operation == "fit" else f"the operation {operation}"
            return f"{self.name} does not offer {what}"
        if hasattr(model, "e_step"):  # a user's own model, which goes by its class's name
            name = type(model).__name__
            return None if name in self.models else f"{self.name} has no {name} among its `models`"
        if model.kind not in self.models:
            return f"{self.name} has no {'HMMs' if model.is_chain else 'mixture models'}"
        if reason := _unknown_extension(self, operation, model):
            return reason
        family = family_of(model.emission)
        if self.families is not None and not any(
            f"{family}/".startswith(f"{offered}/") for offered in self.families
        ):
            return f"{self.name} has no {family} emission"
        if x is not None and not self.missing_values and np.isnan(x).any():
            return f"{self.name} does not handle missing values"
        return None

    def prepare(
        self,
        operation: str,
        model: Model,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int = 1,
        seed: int = 0,
        covariates: Covariates | None = None,
    ) -> Call:
        """An operation that is ready to run, any number of times. See `METHODS` for the answers.

        "em" is exactly `n_iter` matched updates from `model`, and answers with the last model.
        "fit" takes only its shape from `model`, unless the start is shared. "sample" ignores `x`.
        """
        method = partial(getattr(self, METHODS[operation]), **as_keyword(covariates))
        if operation == "em":
            wanted = self._wanted("em_step")

            def iterate() -> Model:
                current = model
                for _ in range(n_iter):
                    current = _as_step(method(current, x, lengths, **wanted)).model
                return current

            return Call(iterate, reset=lambda: wanted.update(self._wanted("em_step")))
        if operation == "sample":
            return Call(lambda: method(model, lengths, seed))
        if operation == "fit":
            wanted = self._wanted("fit", model)
            return Call(
                lambda: method(model, x, lengths, seed, **wanted),
                read=lambda fitted: fitted if isinstance(fitted, Fitted) else Fitted(fitted),
                reset=lambda: wanted.update(self._wanted("fit", model)),
            )
        return Call(lambda: method(model, x, lengths))

    def _wanted(self, method: str, model: Model | None = None) -> dict[str, Any]:
        """The settings that a method names after its usual arguments. `rng` starts afresh."""
        settings = self.fit_settings
        offered: dict[str, Any] = {
            # A stream apart from the one that drew the start.
            "rng": np.random.default_rng([settings.seed, 1]),
            "stationary": settings.stationary,
        }
        usual = 3
        if method == "fit":
            usual, offered["start"] = 4, None
            if settings.shared_start:  # In default mode a fit keeps its own limits.
                offered |= {"start": model, "tol": settings.tol, "max_iter": settings.max_iter}
        return {
            name: offered[name] for name in _parameters(self, method)[usual:] if name in offered
        }

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        """Matched updates from `model`, without end: the caller applies the stopping rule.

        Raises ValueError if the library arrives at parameters that are no model, such as NaN.
        """
        scores = "log_likelihood" in self.operations
        # A plain `em_step` is called directly, so that its random stream runs on between updates.
        wanted, more = self._wanted("em_step"), as_keyword(covariates)
        plain = type(self).prepare is Backend.prepare or "rng" in wanted
        while True:
            score = None
            if scores:
                score = self.prepare("log_likelihood", model, x, lengths, **more).answer()
            if plain:
                step = _as_step(getattr(self, METHODS["em"])(model, x, lengths, **wanted, **more))
            else:
                step = Step(self.prepare("em", model, x, lengths, **more).answer())
            model = step.model
            yield step if score is None else replace(step, reported=score)

    def trace(
        self,
        model: Model,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int,
        covariates: Covariates | None = None,
    ) -> list[Step]:
        """The first `n_iter` of `steps`."""
        return list(
            itertools.islice(self.steps(model, x, lengths, **as_keyword(covariates)), n_iter)
        )


def refusal(
    backend: Backend, operation: str, model: Model, x: np.ndarray, lengths: np.ndarray
) -> str | None:
    """`backend.declines`, which is asked only about the kinds of model that the backend knows.

    A subclass's own version need not call the one here, and may take a `Logit` for an array.
    """
    unknown = _unknown_extension(backend, operation, model)
    return unknown or backend.declines(operation, model, x, lengths)


def _unknown_extension(backend: Backend, operation: str, model: Model) -> str | None:
    for name in extensions_of(model):
        if name not in backend.described().extensions:
            return f"{backend.name} does not take {EXTENSIONS[name]}"
    if not reads_covariates(model) or operation not in backend.operations:
        return None
    # A subclass inherits `extensions`, and may have replaced a method by one that knows none.
    methods = ["prepare", *["steps"] * (operation == "em")]
    if type(backend).prepare is Backend.prepare:
        methods.append(METHODS[operation])
    for method in methods:
        if "covariates" not in _parameters(backend, method):
            return f"{backend.name}'s method {method} has no parameter `covariates`"
    return None


def as_keyword(covariates: Covariates | None) -> dict[str, Any]:
    """The keyword that passes on any covariates, or none for a method that may not have it."""
    return {} if covariates is None else {"covariates": covariates}


def _parameters(backend: Any, method: str) -> list[str]:
    """The names of a method's parameters; none if the backend lacks it."""
    found = getattr(backend, method, None)
    return list(inspect.signature(found).parameters) if callable(found) else []


def _as_step(result: Any) -> Step:
    return result if isinstance(result, Step) else Step(result)


def family_of(emission: Any) -> str:
    """A family as `Backend.families` names it: "poisson", "gaussian/tied", "mixture/poisson".

    A regression goes by its plain family.
    """
    name = plain_name(emission.name)
    if name == "mixture":
        return f"mixture/{family_of(emission.components)}"
    if name == "gaussian":
        return f"gaussian/{emission.covariance_type}"
    return name
