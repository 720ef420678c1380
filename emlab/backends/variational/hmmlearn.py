"""hmmlearn's VariationalGaussianHMM and VariationalCategoricalHMM."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.backends.base import Mode
from emlab.backends.conversion import listed
from emlab.backends.hmmlearn.objects import as_columns, construct, has_converged, quiet, unsafe
from emlab.backends.hmmlearn.options import Options
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.backends.variational.belief import Belief, VariationalBackend, by_state
from emlab.referee.variational import Hyperparameters, Variational

_STEMS = {"start": "startprob", "transition": "transmat", "probabilities": "emissionprob"}
_ARGUMENTS = ("n_iter", "tol", "params")  # those of a config that are not priors
_CONSTANT = "Its own bounds are read with the constant that they omit for each Gaussian value."


@functools.cache
def _class_for(family: str) -> Any:
    from hmmlearn import vhmm

    base: Any = getattr(vhmm, f"Variational{family.title()}HMM")

    class WithGivenPrior(base):
        prior: Hyperparameters
        path: list[Hyperparameters] | None = None  # if a list, it gets each update's posterior

        def _init(self, X: np.ndarray, lengths: Any = None) -> None:
            """Its own start only if it is to be used, since that always runs k-means."""
            if self.init_params:
                super()._init(X, lengths)
            _assign(self, "prior", self.prior)

        def _do_mstep(self, stats: Any) -> None:
            super()._do_mstep(stats)
            if self.path is not None:
                self.path.append(Variational.of_hmmlearn(self).posterior)

    return WithGivenPrior


def _assign(target: Any, side: str, blocks: Hyperparameters) -> None:
    """Set the attributes of the "prior" or the "posterior"."""
    arrays = {stem: np.array(blocks[name]) for name, stem in _STEMS.items() if name in blocks}
    if "means" in blocks:
        (means, beta), (scatter, dof) = blocks["means"], blocks["covariances"]
        is_tied = target.covariance_type == "tied"
        arrays |= {"means": np.array(means), "beta": by_state(beta), "scale": np.array(scatter)}
        arrays["dof"] = dof.item() if is_tied else by_state(dof)
        target.n_features = means.shape[1]
    for stem, array in arrays.items():
        setattr(target, f"{stem}_{side}_", array)


def _load(target: Any, belief: Belief) -> None:
    _assign(target, "posterior", belief.posterior)
    centre = belief.centre.parameters()
    target.startprob_, target.transmat_ = np.array(centre["start"]), np.array(centre["transition"])


def _read(belief: Belief, fitted: Any) -> Belief:
    return belief.with_posterior(Variational.of_hmmlearn(fitted).posterior)


def _whole_bounds(fitted: Any, data: np.ndarray) -> list[float]:
    omitted = data.size * math.log(2 * math.pi) / 2 if hasattr(fitted, "covariance_type") else 0.0
    return [float(bound) - omitted for bound in fitted.monitor_.history]


@dataclass(frozen=True)
class HmmlearnVariational(VariationalBackend):
    options: Options

    name = "hmmlearn"
    operations = ("em", "fit")
    models = ("hmm",)
    families = ("categorical", "gaussian")

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            own = "Its trace begins after its first update: its start need not be a distribution."
        else:
            own = "It starts where the others do, so its k-means is skipped, and runs as long."
        chosen = self.options.implementation_and_restarts(mode)
        return [*super().adjustments(mode), *chosen, own, _CONSTANT, *listed(self._arguments)]

    def declines(
        self,
        operation: str,
        model: Any,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        return super().declines(operation, model, x, lengths) or unsafe(lengths)

    def prepare(
        self,
        operation: str,
        model: Any,
        x: np.ndarray,
        lengths: np.ndarray,
        n_iter: int = 1,
        seed: int = 0,
        covariates: Covariates | None = None,
    ) -> Call:
        data = as_columns(model.shape, x)
        if operation == "fit":
            return self._default_fit(model, data, lengths, seed)
        target = self._matched(model, n_iter)
        return Call(
            lambda: self._updated(target, model, data, lengths),
            functools.partial(_read, model),
            lambda: _load(target, model),
            quiet,
        )

    def steps(
        self, model: Any, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        target, data = self._matched(model, 1), as_columns(model.shape, x)
        _load(target, model)
        while True:
            with quiet():
                model = _read(model, self._updated(target, model, data, lengths))
            yield Step(model, _whole_bounds(target, data)[-1])

    @property
    def _arguments(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.arguments.items() if key in _ARGUMENTS}

    def _unfitted(self, belief: Belief, **settings: Any) -> Any:
        if self.options.implementation:
            settings["implementation"] = self.options.implementation
        cls = _class_for(belief.shape.emission.name)
        target = construct(cls, belief.shape, **self._arguments | settings)
        target.prior = belief.prior
        return target

    def _matched(self, start: Belief, n_iter: int) -> Any:
        settings = {"n_iter": n_iter, "tol": -np.inf, "implementation": "scaling"}
        return self._unfitted(start, init_params="", **settings)

    def _updated(self, target: Any, start: Belief, data: np.ndarray, lengths: np.ndarray) -> Any:
        return self.options.with_fallback(
            target, lambda: _load(target, start), lambda: target.fit(data, lengths)
        )

    def _default_fit(
        self, belief: Belief, data: np.ndarray, lengths: np.ndarray, seed: int
    ) -> Call:
        def fit(seed: int, path: list[Hyperparameters] | None = None) -> Any:
            target = self._unfitted(belief, random_state=seed)
            target.path = path
            return target.fit(data, lengths)

        def traced(winner: Any) -> Fitted:
            its_seed, fitted = winner
            with quiet():
                path = fit(its_seed, []).path
            bounds = _whole_bounds(fitted, data)
            beliefs = [belief.with_posterior(posterior) for posterior in path]
            return Fitted(
                _read(belief, fitted), len(bounds), has_converged(fitted), beliefs, bounds[1:]
            )

        def best() -> Any:
            return self.options.best_of(seed, fit, lambda fitted: fitted.monitor_.history[-1])

        return Call(best, traced, scope=quiet)
