"""scikit-learn's BayesianGaussianMixture."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emlab.backends.base import Mode
from emlab.backends.conversion import listed, without_warnings
from emlab.backends.scikit_learn.objects import precision_factors, replayed
from emlab.backends.values import Call, Covariates, Fitted
from emlab.backends.variational.belief import Belief, VariationalBackend, by_state
from emlab.referee.variational import Variational


def _construct(belief: Belief, **arguments: Any) -> Any:
    """An estimator with the belief's prior, which is the same for every component."""
    from sklearn.mixture import BayesianGaussianMixture

    (means, beta), (scatter, dof) = belief.prior["means"], belief.prior["covariances"]
    kind = belief.covariance_types[""]
    return BayesianGaussianMixture(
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
    target.degrees_of_freedom_ = dof.item() if target.covariance_type == "tied" else by_state(dof)
    target.covariances_ = np.array(emission.covariances)
    target.precisions_cholesky_ = precision_factors(emission)
    target.converged_, target.lower_bound_ = False, -np.inf


def _read(belief: Belief, fitted: Any) -> Belief:
    return belief.with_posterior(Variational.of_scikit_learn(fitted).posterior)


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
            "With a tied covariance it counts the prior once for each component. The referee's "
            "bound counts it once, so its fits fall short of the best bound.",
        ]
        if mode == "matched":
            own.append(
                "reg_covar=0, tol=0 and a warm start, so that it starts where the others do and "
                "runs as long. Its time includes the extra E-step that ends each fit."
            )
        return super().adjustments(mode) + own + listed(self.arguments)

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
