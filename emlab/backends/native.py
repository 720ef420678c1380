"""emlab's own engine as a contestant, through its public functions, validation included."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

import emlab as em
from emlab.backends.base import Backend, Mode
from emlab.backends.extensions import EXTENSIONS, extensions_of, logits_of, plain_name
from emlab.backends.plain import METHODS
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.driver.run import MAX_ITER, TOL
from emlab.models import Model
from emlab.search.multistart import MAX_STARTS

_FLOORS = (
    "Floors stay on: a standard deviation or a scale is held at 1e-6 of its column's spread (1e-3 "
    "across collinear columns), and gamma and exponential states have like limits. So a state that "
    "collapses onto a point gives a finite likelihood, where a library without floors fails."
)
_GENERALISED = (
    "For Student t, mixture emissions, and partly missing rows of a multinomial or of a full or "
    "tied Gaussian, an update raises Q without reaching its maximum. So does the one Newton step "
    "that updates a logit, or a regression other than the Gaussian."
)
_ACCELERATED = (
    "Accelerated: every second iteration extrapolates and can take several E-steps. It is not an "
    "EM update and can lower Q; it is kept only if the likelihood rises."
)
_SEARCH = (
    f"A search: it tries up to {MAX_STARTS} starts of several kinds, more where states overlap or "
    "optima compete. Long data are searched on an excerpt, or on two. It runs "
    f"the winner until it gains less than {TOL:g} nats, for at most {MAX_ITER:,} iterations. The "
    "time covers the whole search; the trace, the audit and n_iter cover the winning start alone."
)
_OWN_DEFAULT = (
    "One run from the model's own initial(), accelerated if the model has parameters() and "
    "with_parameters()."
)


@dataclass(frozen=True)
class Native(Backend):
    accelerate: bool = False  # in matched mode; the default fit always accelerates

    name = "native"
    package = "emlab"
    operations = tuple(METHODS)
    missing_values = True
    extensions = tuple(EXTENSIONS)
    stationary_chains = True

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [_SEARCH, _ACCELERATED, _FLOORS, _GENERALISED]
        return [*([_ACCELERATED] if self.accelerate else []), _FLOORS, _GENERALISED]

    def own_model_adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [_OWN_DEFAULT, _ACCELERATED]
        return [_ACCELERATED] if self.accelerate else []

    def variational(self) -> Backend:
        from emlab.backends.variational.native import NativeVariational

        return NativeVariational(self.accelerate)

    @contextmanager
    def threads(self, n: int) -> Iterator[None]:
        before = em.get_threads()
        em.set_threads(n)
        try:
            with super().threads(n):
                yield
        finally:
            em.set_threads(before)

    def declines(
        self,
        operation: str,
        model: Model,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if operation == "sample" and "ends" in extensions_of(model):
            return "a chain that ends by itself cannot be sampled at given lengths"
        if isinstance(model, Model):
            return super().declines(operation, model, x, lengths)
        if operation == "fit" and not hasattr(model, "initial"):
            return f"a default fit needs {type(model).__name__} to have a method initial(x, rng)"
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
        stationary, structure = self.fit_settings.stationary, self.fit_settings.structure
        if operation == "sample":
            columns = covariates.columns if covariates and covariates.columns else None
            return Call(lambda: model.sample(lengths, seed, columns), lambda drawn: drawn[0])
        x, lengths = as_arguments(x, lengths, covariates and covariates.columns)

        def traced(fit: Any) -> Fitted:
            again = default_fit(model, x, lengths, seed, stationary, structure, keep_models=True)
            return Fitted(
                fit.maximum, fit.n_iter, fit.converged, list(again.models), list(again.history)
            )

        return {
            "log_likelihood": Call(lambda: model.log_likelihood(x, lengths)),
            "posterior": Call(lambda: model.posterior(x, lengths)),
            "viterbi": Call(lambda: model.decode(x, lengths)),
            "em": Call(lambda: self._run(model, x, lengths, n_iter), lambda fit: fit.model),
            "fit": Call(
                lambda: default_fit(model, x, lengths, seed, stationary, structure), traced
            ),
        }[operation]

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        x, lengths = as_arguments(x, lengths, covariates and covariates.columns)
        # Acceleration carries state between iterations, so a longer trace is a longer run from
        # the same start. Doubling keeps the repeated work in proportion.
        done = 0
        while True:
            n_iter = max(16, 2 * done)
            fit = self._run(model, x, lengths, n_iter, keep_models=True)
            for k in range(done, n_iter):
                yield Step(fit.models[k + 1], float(fit.history[k]))
            done = n_iter

    def _run(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, n_iter: int, **more: Any
    ) -> Any:
        more |= {"accelerate": self.accelerate, "stationary": self.fit_settings.stationary}
        if isinstance(model, Model):  # A user's own model takes its data whole.
            more["lengths"] = lengths
        return em.run_em(model, x, max_iter=n_iter, tol=None, **more)


def as_arguments(x: Any, lengths: Any, covariates: Any) -> tuple[Any, Any]:
    """(x, lengths) as emlab's functions take them: with named covariates, in one `Data`."""
    if covariates is None or not len(covariates.keys()):
        return x, lengths
    return em.Data(x, lengths, covariates=covariates), None


def keywords_of(model: Model) -> dict[str, Any]:
    """What `fit_hmm` or `fit_mixture` needs, beside the family, to fit a model of this shape.

    Each formula comes as the model's `Design`, so that the coefficients keep their meaning.
    """
    designs = {design.formula: design for design in model.emission.designs}

    def with_designs(options: dict[str, Any]) -> dict[str, Any]:
        changes: dict[str, Any] = {
            "emission": plain_name,
            "base": plain_name,
            "regression": designs.__getitem__,
            "parts": lambda parts: list(map(with_designs, parts)),
        }
        return options | {key: changes[key](options[key]) for key in changes if key in options}

    chain = {name: logit.design for name, logit in logits_of(model).items()}
    if "ends" in extensions_of(model):
        chain["ends"] = True
    return with_designs(model.emission.options) | chain


def default_fit(
    shape: Any,
    x: np.ndarray,
    lengths: np.ndarray,
    seed: int,
    stationary: bool = False,
    structure: Any = None,
    **more: Any,
) -> Any:
    """The Fit from `fit_hmm` or `fit_mixture`, for a model of this shape.

    A user's own model is fitted from the start that its method `initial` makes.
    """
    if not isinstance(shape, Model):
        accelerate = hasattr(shape, "parameters") and hasattr(shape, "with_parameters")
        start = shape.initial(x, np.random.default_rng(seed))
        return em.run_em(start, x, accelerate=accelerate, **more)
    settings = {
        "emission": plain_name(shape.emission.name),
        "seed": seed,
        **keywords_of(shape),
        **more,
    }
    if shape.is_chain:
        return em.fit_hmm(
            x,
            shape.n_states,
            lengths=lengths,
            stationary=stationary,
            structure=structure,
            **settings,
        )
    # A mixture's sequences matter only to its lags.
    return em.fit_mixture(
        x, shape.n_states, lengths=lengths if shape.emission.lags else None, **settings
    )
