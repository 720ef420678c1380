"""The values that pass between a backend and whatever runs it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, eq=False)
class Covariates:
    """What a model's formulas read, with a row for each of x.

    `matrices` and `terms` go by the names of the blocks of coefficients, as `model.parameters()`
    has them: "transition.coefficients", "coefficients" and so on. A matrix is (N, P), and its
    product with a row of that block is a linear predictor. A formula's columns are zero in the rows
    that it does not govern. Lags follow them, and are NaN where there is no such earlier value.
    """

    columns: Mapping[str, np.ndarray]  # the covariates themselves, as numbers or as text
    matrices: Mapping[str, np.ndarray]
    terms: Mapping[str, tuple[str, ...]]  # the names of each matrix's columns


@dataclass(frozen=True)
class Step:
    """One update."""

    model: Any  # the parameters after it: a model, or for variational Bayes a `Belief`
    reported: float | None = None  # the library's own log-likelihood, or ELBO, before it
    extras: Mapping[str, float] = field(default_factory=dict)  # the last step's become columns


@dataclass(frozen=True)
class Fitted:
    """The result of a library's whole fit. What the library does not reveal stays empty."""

    model: Any  # an HMM, a Mixture, a `Belief`, or the user's own model where a study has one
    n_iter: int | None = None  # after several starts, this and `models` are the winner's
    converged: bool | None = None
    models: list[Any] = field(default_factory=list)  # the start, then each update's result
    reported: list[float] = field(default_factory=list)  # the library's scores of `models`
    extras: Mapping[str, float] = field(default_factory=dict)  # each becomes a column


@dataclass(frozen=True)
class FitSettings:
    """What a study asks of a fit, beyond its start and its data.

    A backend's `em_step` or `fit` is given `stationary` and `rng`, a random generator, if it has
    parameters of those names. With a shared start, `fit` can also take `tol` and `max_iter`.
    """

    seed: int = 0
    stationary: bool = False  # tie the chain's start to its transitions
    shared_start: bool = False  # the model given to `fit` is the start that all backends get
    tol: float | None = 1e-6
    max_iter: int = 100
    structure: Any = None  # as for `fit_hmm`; the model given to `fit` has its zeros


@dataclass(frozen=True)
class Call:
    """An operation with its input already converted, so that only the library's work is timed."""

    run: Callable[[], Any]  # the library's work, finished when it returns
    read: Callable[[Any], Any] = lambda raw: raw  # the result of `run`, in emlab's terms
    reset: Callable[[], Any] = lambda: None  # called before every `run`, to restore its start
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext  # settings held around both

    def timed(self) -> tuple[float, Any]:
        """Run once. Returns the seconds taken and the raw result, which `read` converts."""
        with self.scope():
            self.reset()
            began = time.perf_counter()
            raw = self.run()
            return time.perf_counter() - began, raw

    def answer(self) -> Any:
        """Run once, and return the result in emlab's terms."""
        return self.read(self.timed()[1])
