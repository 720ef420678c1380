"""hmmlearn as a contestant: matched to plain maximum likelihood, or as its users call it."""

import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.backends.conversion import check_arguments, listed
from emlab.backends.hmmlearn.objects import (
    CLASSES,
    as_columns,
    class_for,
    construct,
    from_hmmlearn,
    has_converged,
    load_parameters,
    quiet,
    unsafe,
)
from emlab.backends.hmmlearn.options import Options
from emlab.backends.plain import METHODS
from emlab.backends.support import family_of
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.models import Model

# Constructor arguments that belong to the scenario or the adapter, not to a config's `arguments`.
_RESERVED = {"n_components", "n_features", "n_mix", "n_trials", "covariance_type", "algorithm"}
_RESERVED |= {"implementation", "random_state", "init_params", "verbose"}


@functools.cache
def _exact_gmmhmm() -> Any:
    from hmmlearn.hmm import GMMHMM

    class ExactGMMHMM(GMMHMM):
        def _init(self, X: np.ndarray, lengths: Any = None) -> None:
            """Every parameter is given, so skip the k-means that GMMHMM would run and discard."""

        def _do_mstep(self, stats: Any) -> None:
            """GMMHMM takes the scatter about the previous means. Move it to the new ones."""
            previous = self.means_.copy()
            super()._do_mstep(stats)
            shift = self.means_ - previous
            if self.covariance_type == "full":
                self.covars_ -= shift[..., :, None] * shift[..., None, :]
            else:
                diagonal = self.covariance_type == "diag"
                self.covars_ -= shift**2 if diagonal else (shift**2).mean(axis=-1)

    return ExactGMMHMM


@dataclass(frozen=True)
class Hmmlearn(Options, Backend):
    name = package = "hmmlearn"
    modules = ("hmmlearn.hmm",)
    operations = tuple(METHODS)
    models = ("hmm",)
    families = (
        *("categorical", "multinomial", "poisson", "gaussian"),
        *(f"mixture/gaussian/{kind}" for kind in ("full", "diag", "spherical")),
    )

    def __post_init__(self) -> None:
        if self.arguments and self.installed():
            from hmmlearn import hmm

            signatures = [inspect.signature(getattr(hmm, name)) for name in CLASSES.values()]
            accepted = {key for signature in signatures for key in signature.parameters}
            check_arguments(self.name, self.arguments, accepted - _RESERVED)

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return self.implementation_and_restarts(mode) + listed(self.arguments)
        return [
            *self.implementation_and_restarts(mode),
            'init_params="" and tol=-inf: it starts where the others do, and runs as long.',
            "The covariance priors are made flat; GaussianHMM's default adds 0.01 to the scatter.",
            "GMMHMM's covariances are centred on the new means instead of the previous ones, and "
            "the k-means that it would discard is skipped.",
            *listed(self.arguments),
        ]

    def variational(self) -> Backend:
        from emlab.backends.variational.hmmlearn import HmmlearnVariational

        return HmmlearnVariational(self)

    def routes(self) -> dict[str, Backend]:
        if self.implementation:
            return {self.name: self}
        return {self.name: self, f"{self.name} (log)": replace(self, implementation="log")}

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := unsafe(lengths):
            return reason
        if operation == "sample" and model.emission.options.get("totals_vary"):
            return "hmmlearn samples a multinomial only with a fixed number of trials"
        return super().declines(operation, model, x, lengths)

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
        if operation == "sample":
            source, state = self._matched(model, x, 1), np.random.RandomState()
            return Call(
                lambda: [source.sample(n, state)[0] for n in lengths],
                lambda parts: np.concatenate(parts).reshape(-1, *x.shape[1:]),
                lambda: state.seed(seed % 2**32),
            )
        data = as_columns(model, x)
        if operation == "fit":
            return self._default_fit(model, data, lengths, seed)
        target = self._matched(model, x, n_iter)
        methods: dict[str, tuple[Any, Any]] = {
            "log_likelihood": (target.score, float),
            "posterior": (target.predict_proba, np.asarray),
            "viterbi": (target.predict, np.asarray),
            "em": (target.fit, from_hmmlearn),
        }
        method, read = methods[operation]
        reload = functools.partial(load_parameters, target, model)
        return Call(
            lambda: self.with_fallback(target, reload, lambda: method(data, lengths)),
            read,
            reload,
            quiet,
        )

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        target, data = self._matched(model, x, 1), as_columns(model, x)
        while True:
            reload = functools.partial(load_parameters, target, model)
            with quiet():
                self.with_fallback(target, reload, lambda: target.fit(data, lengths))
            model = from_hmmlearn(target)
            yield Step(model, float(target.monitor_.history[-1]))

    def _own_arguments(self, model: Model) -> dict[str, Any]:
        """Those of the config that this family's class takes."""
        accepted = inspect.signature(class_for(model)).parameters if self.arguments else ()
        return {key: value for key, value in self.arguments.items() if key in accepted}

    def _matched(self, model: Model, x: np.ndarray, n_iter: int) -> Any:
        settings: dict[str, Any] = {"implementation": self.implementation or "scaling"}
        if model.emission.name == "gaussian":
            settings["covars_prior"] = 0.0
        elif family_of(model.emission) == "mixture/gaussian/spherical":
            settings["covars_prior"] = -(model.emission.n_features + 2) / 2
        elif model.emission.options.get("totals_vary"):
            settings["n_trials"] = x.sum(axis=1).astype(np.int64)
        settings |= self._own_arguments(model) | {"n_iter": n_iter, "tol": -np.inf}
        cls = _exact_gmmhmm() if model.emission.name == "mixture" else class_for(model)
        with quiet():
            return load_parameters(construct(cls, model, init_params="", **settings), model)

    def _default_fit(self, shape: Model, data: np.ndarray, lengths: np.ndarray, seed: int) -> Call:
        settings = self._own_arguments(shape)
        if self.implementation:
            settings["implementation"] = self.implementation

        def fit(seed: int, **more: Any) -> Any:
            unfitted = construct(class_for(shape), shape, random_state=seed, **settings | more)
            return unfitted.fit(data, lengths)

        def best() -> Any:
            return self.best_of(seed, fit, lambda fitted: fitted.score(data, lengths))

        def traced(winner: Any) -> Fitted:
            its_seed, fitted = winner
            final, history = from_hmmlearn(fitted), list(fitted.monitor_.history)
            with quiet():  # the same start again, then an iteration at a time
                replay = fit(its_seed, n_iter=0)
                models = [from_hmmlearn(replay)]
                replay.set_params(n_iter=1, init_params="")
                models += [from_hmmlearn(replay.fit(data, lengths)) for _ in history[1:]]
            return Fitted(final, len(history), has_converged(fitted), [*models, final], history)

        return Call(best, traced, scope=quiet)
