"""scikit-learn's BayesianGaussianMixture."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from emlab.backends.base import Mode
from emlab.backends.conversion import listed, without_warnings
from emlab.backends.scikit_learn.objects import precision_factors, replayed
from emlab.backends.values import Call, Covariates, Fitted
from emlab.backends.variational.belief import Belief, VariationalBackend, by_state
from emlab.referee.variational import Variational


@cache
def _with_one_tied_prior() -> Any:
    from sklearn.mixture import BayesianGaussianMixture

    class OneTiedPrior(BayesianGaussianMixture):
        """It adds a tied covariance's prior to 1 / K of the evidence, so it gets 1 / K of that too.

        Its S and ν are then 1 / K of the posterior's. The responsibilities depend only on their
        ratio, so its updates become the conjugate ones.
        """

        def _check_parameters(self, *arguments: Any, **named: Any) -> None:
            super()._check_parameters(*arguments, **named)  # which would refuse so small a ν
            self.degrees_of_freedom_prior_ = self.degrees_of_freedom_prior / self.n_components
            self.covariance_prior_ = self.covariance_prior / self.n_components

    return OneTiedPrior


def _construct(belief: Belief, **arguments: Any) -> Any:
    """An estimator with the belief's prior, which is the same for every component."""
    from sklearn.mixture import BayesianGaussianMixture

    (means, beta), (scatter, dof) = belief.prior["means"], belief.prior["covariances"]
    kind = belief.covariance_types[""]
    cls = _with_one_tied_prior() if kind == "tied" else BayesianGaussianMixture
    return cls(
        n_components=len(means),
        covariance_type=kind,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=belief.prior["weights"][0],
        mean_prior=means[0],
        mean_precision_prior=beta.flat[0],
        covariance_prior=scatter if kind == "tied" else scatter[0],
        degrees_of_freedom_prior=dof.flat[0],
        **arguments,
    )


def _load(target: Any, belief: Belief) -> None:
    """Leave `target` as a fit that ended at this posterior would, for a warm start."""
    (means, beta), (_, dof) = belief.posterior["means"], belief.posterior["covariances"]
    emission: Any = belief.centre.emission
    target.weight_concentration_ = np.array(belief.posterior["weights"])
    target.means_, target.mean_precision_ = np.array(means), by_state(beta)
    is_tied = target.covariance_type == "tied"
    target.degrees_of_freedom_ = dof.item() / len(means) if is_tied else by_state(dof)
    target.covariances_ = np.array(emission.covariances)
    target.precisions_cholesky_ = precision_factors(emission)
    target.converged_, target.lower_bound_ = False, -np.inf


def _read(belief: Belief, fitted: Any) -> Belief:
    blocks = Variational.of_scikit_learn(fitted).posterior
    if fitted.covariance_type == "tied":
        blocks["covariances"] = tuple(part * fitted.n_components for part in blocks["covariances"])
    return belief.with_posterior(blocks)


@dataclass(frozen=True)
class ScikitLearnVariational(VariationalBackend):
    arguments: dict[str, Any]  # for the constructor

    name = "scikit-learn"
    operations = ("em", "fit")
    models = ("mixture",)
    families = ("gaussian",)

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        own = [
            "The weights have a Dirichlet distribution; its default is a Dirichlet process.",
            "Its own lower bound leaves out constants, and is not compared with the referee's.",
            "A tied covariance's prior is divided by the number of components, since it counts "
            "that prior once for each.",
        ]
        if mode == "matched":
            own.append(
                "reg_covar=0, tol=0 and a warm start, so that it starts where the others do and "
                "runs as long. Its time includes the extra E-step that ends each fit."
            )
        return super().adjustments(mode) + own + listed(self.arguments)

    def declines(
        self,
        operation: str,
        model: Any,
        x: np.ndarray | None = None,
        lengths: np.ndarray | None = None,
    ) -> str | None:
        if reason := super().declines(operation, model, x, lengths):
            return reason
        # Its ν is 1 / K of the posterior's, and a Wishart needs more than D − 1.
        least = model.shape.n_states * (model.shape.emission.n_features - 1)
        if model.covariance_types[""] == "tied" and x is not None and len(x) < least:
            return f"scikit-learn needs {least} rows to take this prior on a tied covariance"
        return None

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
        data = np.array(x, dtype=np.float64).reshape(len(x), -1)
        if operation == "fit":
            return self._default_fit(model, data, seed % 2**32)
        floor = self.arguments.get("reg_covar", 0.0)
        target = _construct(model, reg_covar=floor, tol=0.0, max_iter=n_iter, warm_start=True)
        return Call(
            lambda: target.fit(data),
            partial(_read, model),
            partial(_load, target, model),
            without_warnings,
        )

    def _default_fit(self, belief: Belief, data: np.ndarray, seed: int) -> Call:
        def fit(**more: Any) -> Any:
            return _construct(belief, random_state=seed, **self.arguments | more).fit(data)

        def traced(fitted: Any) -> Fitted:
            path = replayed(fit, fitted, data, partial(_read, belief))
            return Fitted(_read(belief, fitted), fitted.n_iter_, fitted.converged_, path)

        return Call(fit, traced, scope=without_warnings)
