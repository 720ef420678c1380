"""scikit-learn's GaussianMixture."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.backends.conversion import check_arguments, emission_named, listed, without_warnings
from emlab.backends.plain import METHODS
from emlab.backends.scikit_learn.objects import precision_factors, replayed
from emlab.backends.values import Call, Covariates, Fitted
from emlab.models import Mixture, Model


def _construct(shape: Any, **arguments: Any) -> Any:
    from sklearn.mixture import GaussianMixture

    kind = shape.emission.covariance_type
    return GaussianMixture(shape.n_states, covariance_type=kind, **arguments)


def _build(model: Any, **arguments: Any) -> Any:
    """An estimator that scores with `model`'s parameters, and whose `fit` starts from them."""
    emission, factor = model.emission, precision_factors(model.emission)
    has_matrices = emission.covariance_type in ("full", "tied")
    precisions = factor @ factor.swapaxes(-1, -2) if has_matrices else 1 / emission.covariances
    weights, means = np.array(model.weights), np.array(emission.means)
    target = _construct(
        model, weights_init=weights, means_init=means, precisions_init=precisions, **arguments
    )
    target.weights_, target.means_, target.precisions_cholesky_ = weights, means, factor
    target.covariances_ = np.array(emission.covariances)
    return target


def _read(fitted: Any) -> Mixture:
    blocks = fitted.means_, fitted.covariances_, fitted.covariance_type
    return Mixture(fitted.weights_, emission_named("gaussian", *blocks))


@dataclass(frozen=True)
class ScikitLearn(Backend):
    arguments: dict[str, Any] = field(default_factory=dict)  # for the constructor

    name = package = "scikit-learn"
    modules = ("sklearn.mixture",)
    operations = tuple(METHODS)
    models = ("mixture",)
    families = ("gaussian",)

    def __post_init__(self) -> None:
        allowed = ["tol", "reg_covar", "max_iter", "n_init", "init_params"]
        check_arguments(self.name, self.arguments, allowed)

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        matched = [
            "reg_covar=0; the default adds 1e-6 to every variance.",
            "Every starting value is given, so k-means is skipped; tol=0, so that it runs as long "
            "as the others. Its time includes the extra E-step that ends each fit.",
        ]
        return (matched if mode == "matched" else []) + listed(self.arguments)

    def variational(self) -> Backend:
        from emlab.backends.variational.scikit_learn import ScikitLearnVariational

        return ScikitLearnVariational(self.arguments)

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
        seed %= 2**32
        if operation == "fit":
            return self._default_fit(model, np.array(x, dtype=np.float64), seed)
        floor = self.arguments.get("reg_covar", 0.0)
        target = _build(model, reg_covar=floor, tol=0.0, max_iter=n_iter, random_state=seed)
        if operation == "sample":
            return Call(lambda: target.sample(int(lengths.sum())), lambda drawn: drawn[0])
        data = np.array(x, dtype=np.float64)
        methods: dict[str, tuple[Any, Any]] = {
            "log_likelihood": (target.score, lambda mean: mean * len(data)),
            "posterior": (target.predict_proba, np.asarray),
            "viterbi": (target.predict, np.asarray),
            "em": (target.fit, _read),
        }
        method, read = methods[operation]
        return Call(lambda: method(data), read, scope=without_warnings)

    def _default_fit(self, shape: Model, data: np.ndarray, seed: int) -> Call:
        def fit(**more: Any) -> Any:
            return _construct(shape, random_state=seed, **self.arguments | more).fit(data)

        def traced(fitted: Any) -> Fitted:
            path = replayed(fit, fitted, data, _read)
            means = getattr(fitted, "lower_bounds_", []) if path else []
            reported = [mean * len(data) for mean in means]
            return Fitted(_read(fitted), fitted.n_iter_, fitted.converged_, path, reported)

        return Call(fit, traced, scope=without_warnings)
