"""dynamax as a contestant: matched to plain maximum likelihood, or as its users call it."""

import functools
import gc
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge

from emlab.backends.base import Backend, Mode
from emlab.backends.cores import allow_cores, confined
from emlab.backends.dynamax.objects import (
    CLASSES,
    REGRESSIONS,
    Compiled,
    compile_hmm,
    inputs_of,
    kind_of,
    read_model,
    sizes_of,
)
from emlab.backends.lags import for_every_row
from emlab.backends.plain import METHODS
from emlab.backends.support import family_of
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.models import Model

_BY_GRADIENT = ("gamma", "gaussian/spherical", "bernoulli_regression", "categorical_regression")
_POOL_SIZE = "PJRT_NPROC"  # the environment variable from which JAX sizes its pool of threads


@contextmanager
def _scope(dtype: str) -> Iterator[None]:
    """The settings of one call. It is confined because JAX's compiler obeys no limit on threads."""
    import jax

    with jax.enable_x64(dtype == "float64"), confined(), warnings.catch_warnings(action="ignore"):
        yield


def _resize_pool(size: str | None) -> None:
    """JAX reads the size as it starts, which importing dynamax has made it do. So restart it."""
    import jax.extend.backend

    if os.environ.get(_POOL_SIZE) == size or jax.default_backend() != "cpu":
        return
    if size is None:
        del os.environ[_POOL_SIZE]
    else:
        os.environ[_POOL_SIZE] = size
    compile_hmm.cache_clear()
    jax.extend.backend.clear_backends()
    gc.collect()  # the old pool's threads end only once its client is collected


def _lacks_regression(operation: str, emission: Any) -> str | None:
    """Why dynamax cannot take this regression, or None if it can."""
    if emission.name not in REGRESSIONS:
        return f"dynamax has no {family_of(emission)} regression"
    if "Intercept" not in emission.design.terms:
        return "dynamax's regressions always have an intercept"
    if emission.name == "bernoulli_regression" and emission.n_features > 1:
        return "dynamax's logistic regression has one column"
    if emission.name == "gaussian_regression":
        kind = emission.covariance_type
        if kind == "tied" or (kind != "full" and emission.n_features > 1):
            return "dynamax's linear regression has a full covariance in each state"
    if operation == "sample" and emission.lags:
        return "dynamax's sampler of autoregressions begins a sequence in another way"
    return None


@dataclass(frozen=True)
class Dynamax(Backend):
    dtype: Literal["float64", "float32"] | None = None  # unset: 64 if matched, 32 in default mode
    num_iters: Annotated[int, Ge(1)] = 50  # in default mode; it has no stopping rule

    name = package = "dynamax"
    modules = ("jax", "dynamax.hidden_markov_model")
    operations = tuple(METHODS)
    models = ("hmm",)
    families = tuple(CLASSES)
    extensions = ("regression", "lags")

    def precision(self, mode: Mode = "matched") -> str:
        return self.dtype or ("float64" if mode == "matched" else "float32")

    def device(self) -> str:
        import jax

        return str(jax.default_backend())

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        before = os.environ.get(_POOL_SIZE)
        # Each thread of JAX's pool calls BLAS, so threads inside BLAS would multiply with them.
        with super().threads(1), allow_cores(n):
            _resize_pool(str(n))
            try:
                yield
            finally:
                _resize_pool(before)

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        threading = [
            "JAX's pool has as many threads as the trial, and BLAS has one inside each.",
            "For mixture emissions with full covariances, the E-step's two evaluations of the "
            "densities run in turn. Run at once, they can deadlock JAX on two threads.",
        ]
        lags = (
            "An autoregression is given each sequence without its first rows, which are only "
            "lags. By itself it would explain them from lags of 0."
        )
        if mode == "default":
            return [
                'initialize(method="kmeans") for Gaussian and gamma states; otherwise its default, '
                "a draw from the prior.",
                f"fit_em runs {self.num_iters} iterations in {self.precision(mode)}, and its time "
                "includes the compilation that every call repeats.",
                "The log prior of covariance matrices, which only fit_em's trace uses, is not "
                "computed. Beside the E-step, it can deadlock JAX on two threads.",
                lags,
                *threading,
            ]
        return [
            f"JAX works in {self.precision()}.",
            "The priors are made flat. Concentrations stay just above 1, since 1 gives NaN.",
            "Its E-step, mapped over the sequences, and its M-step are compiled beforehand as one "
            "loop, since fit_em compiles on every call. So are the other operations.",
            lags,
            *threading,
        ]

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := super().declines(operation, model, x, lengths):
            return reason
        if model.emission.designs and (reason := _lacks_regression(operation, model.emission)):
            return reason
        family = kind_of(model.emission)
        if family == "gamma" and model.emission.n_features > 1:
            return "dynamax's gamma emission has one column"
        if model.emission.options.get("totals_vary"):
            return "dynamax's multinomial has a fixed number of trials"
        if operation == "em" and family in _BY_GRADIENT:
            return f"dynamax's M-step for {family} is gradient descent, not an exact EM update"
        if lengths is not None and np.ptp(lengths) > 0:
            return "dynamax takes only sequences of equal length"
        if lengths is not None and 0 < lengths[0] <= model.emission.lags:
            return "dynamax needs the sequences to be longer than the lags"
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
        import jax

        matched = operation != "fit"
        dtype = self.precision("matched" if matched else "default")
        scope = functools.partial(_scope, dtype)
        with scope():
            compiled = compile_hmm(
                kind_of(model.emission), sizes_of(model.emission), dtype, matched
            )
            key = jax.random.PRNGKey(seed % 2**31)
            if operation == "sample":
                keys = jax.random.split(key, len(lengths))
                inputs = [keys, int(lengths[0]), inputs_of(model, lengths, covariates)]
            else:
                batch = compiled.batch(model, x, lengths, covariates)
                inputs = [batch, n_iter] if operation == "em" else [batch]
            if not matched:
                return self._default_fit(compiled, model, inputs[0], key)
            params = compiled.params(model)

        def by_row(raw: Any) -> np.ndarray:
            joined = np.asarray(raw).reshape(-1, *raw.shape[2:])
            return for_every_row(joined, lengths, model.emission.lags)

        read: dict[str, Callable[[Any], Any]] = {
            "log_likelihood": float,
            "posterior": by_row,
            "viterbi": by_row,
            "sample": lambda raw: np.asarray(raw[1]).reshape(-1, *x.shape[1:]),
            "em": lambda raw: read_model(model, raw[0]),
        }
        function = compiled.operations[operation]
        return Call(
            lambda: jax.block_until_ready(function(params, *inputs)), read[operation], scope=scope
        )

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        while True:
            call = self.prepare("em", model, x, lengths, covariates=covariates)
            _, raw = call.timed()
            model = call.read(raw)
            yield Step(model, float(raw[1]))

    def _default_fit(self, compiled: Compiled, shape: Model, batch: Any, key: Any) -> Call:
        import jax

        scope = functools.partial(_scope, self.precision("default"))
        clustered = shape.emission.name in ("gaussian", "gaussian_regression", "gamma")
        start = {"method": "kmeans", "emissions": batch[0]} if clustered else {}

        def fit() -> Any:
            first, props = compiled.hmm.initialize(key, **start)
            last, _ = compiled.hmm.fit_em(
                first, props, *batch, num_iters=self.num_iters, verbose=False
            )
            return first, jax.block_until_ready(last)

        def traced(raw: Any) -> Fitted:
            final = read_model(shape, raw[1])
            with scope():
                _, stacked = compiled.operations["trace"](raw[0], batch, self.num_iters)
            leaves, tree = jax.tree.flatten(jax.device_get(stacked))
            models = [read_model(shape, tree.unflatten(step)) for step in zip(*leaves, strict=True)]
            # Its own trace adds the log prior, so it is not comparable.
            return Fitted(final, self.num_iters, False, [*models, final])

        return Call(fit, traced, scope=scope)
