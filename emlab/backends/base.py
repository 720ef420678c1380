"""What emlab asks of an implementation of EM.

Everything crosses this boundary in emlab's terms: immutable models, and observations `x` that are
concatenated, shaped as `model.sample` returns them, and split by the integer array `lengths`.
A model that has formulas or lags comes with the keyword `covariates`, and no other does.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from emlab.backends import plain
from emlab.backends.extensions import EXTENSIONS
from emlab.backends.plain import METHODS, as_keyword, parameters_of
from emlab.backends.support import undeclared
from emlab.backends.values import Call, Covariates, FitSettings, Step

if TYPE_CHECKING:
    from emlab.models import Model

Mode = Literal["matched", "default"]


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
        for attribute in ("modules", "models", "families", "extensions"):
            if isinstance(text := getattr(cls, attribute), str):
                raise ValueError(f"{cls.name}'s {attribute} must be a tuple: write ({text!r},)")
        if unknown := [name for name in cls.extensions if name not in EXTENSIONS]:
            raise ValueError(
                f"{cls.name}'s extensions hold {unknown[0]!r}; list any of {tuple(EXTENSIONS)}"
            )
        if "rng" in parameters_of(cls, "em_step") and "is_em" not in vars(cls):
            cls.is_em = False  # EM draws no random numbers

    @contextmanager
    def using(self, settings: FitSettings) -> Iterator[None]:
        """Make these the `fit_settings` for the length of a trial."""
        vars(self)["fit_settings"] = settings  # a backend may be a frozen dataclass
        try:
            yield
        finally:
            del vars(self)["fit_settings"]

    def is_plain(self) -> bool:
        """Whether its operations are its plain methods, since it has no `prepare` of its own."""
        return type(self).prepare is Backend.prepare

    def fit_operation(self, mode: Mode) -> str:
        """The operation that fits in this mode. Matched mode steps a backend wherever it can."""
        whole_fit = "em" not in self.operations and "start" in parameters_of(self, "fit")
        return "fit" if mode == "default" or whole_fit else "em"

    def fits_stationary(self, operation: str) -> bool:
        """Whether this operation can tie a chain's start to its transitions."""
        return self.stationary_chains or "stationary" in parameters_of(self, METHODS[operation])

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
        return undeclared(self, operation, model, x)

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
        return plain.call(self, operation, model, x, lengths, n_iter, seed, covariates)

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        """Matched updates from `model`, without end: the caller applies the stopping rule.

        Raises ValueError if the library arrives at parameters that are no model, such as NaN.
        """
        return plain.steps(self, model, x, lengths, covariates)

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
