"""statsmodels as a contestant: matched to plain maximum likelihood, or as its users call it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emlab.backends.base import Backend, Mode
from emlab.backends.conversion import check_arguments, listed, without_warnings
from emlab.backends.extensions import extensions_of, rules_out_moves
from emlab.backends.lags import for_every_row
from emlab.backends.statsmodels.objects import build, own_start, read_model, to_vector
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.models import Model

_ARGUMENTS = ("method", "maxiter", "em_iter", "search_reps", "search_iter", "search_scale")


@dataclass(frozen=True)
class Statsmodels(Backend):
    arguments: dict[str, Any] = field(default_factory=dict)  # for default mode's `fit`

    name = package = "statsmodels"
    modules = ("statsmodels.tsa.regime_switching.markov_regression",)
    operations = ("log_likelihood", "posterior", "em", "fit")
    models = ("hmm",)
    families = ("gaussian",)
    extensions = ("transition", "regression", "lags", "shared")

    def __post_init__(self) -> None:
        check_arguments(self.name, self.arguments, _ARGUMENTS)

    def fits_stationary(self, operation: str) -> bool:
        return operation == "fit"

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        lags = "Lags are regressors of MarkovRegression; MarkovAutoregression is another model."
        if mode == "default":
            return [
                "fit() takes five EM steps and then BFGS, so it has no trace of EM updates. With "
                "covariates on the transitions it takes only BFGS.",
                "It does not estimate the start. That is stationary under the first row's "
                "transitions, which is a narrower model.",
                'cov_type="none", since no other library computes standard errors as it fits.',
                lags,
                *listed(self.arguments),
            ]
        return [
            "Its chain begins two moves before the first row. That row's densities are reweighed "
            "so that it has the model's start, which each update sets to its posterior.",
            "Its update of the transitions counts a move into the first row and divides by the "
            "visits one row too late; both are corrected. The rest of its EM step is its own.",
            "Scores and posteriors take one MarkovRegression for each sequence.",
            lags,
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
        if model.emission.n_features > 1 or model.n_states < 2:
            return "statsmodels takes one column, and two states or more"
        if rules_out_moves(model):
            return "statsmodels' logit cannot rule a move out"
        if operation == "em" and "transition" in extensions_of(model):
            return "statsmodels' EM step leaves transitions with covariates as they are"
        if operation == "em" and "shared" in extensions_of(model):
            return "statsmodels fits shared terms by unweighted least squares, which is not EM"
        if lengths is None:
            return None
        if operation in ("em", "fit") and np.count_nonzero(lengths) > 1:
            return "statsmodels fits one sequence"
        if (lengths[lengths > 0] <= model.emission.lags).any():
            return "statsmodels needs every sequence to be longer than the lags"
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
        targets = build(model, x, lengths, covariates, matched=operation != "fit")
        if operation == "fit":
            return self._default_fit(model, targets[0], seed)
        if operation == "em":
            return _updates(model, targets[0], n_iter)
        vector = to_vector(model, targets[0])
        if operation == "log_likelihood":
            return Call(
                lambda: sum(t.loglike(vector) for t in targets), float, scope=without_warnings
            )

        def joined(results: list[Any]) -> np.ndarray:
            posterior = np.hstack([result.smoothed_marginal_probabilities for result in results]).T
            return for_every_row(posterior, lengths, model.emission.lags)

        return Call(
            lambda: [t.smooth(vector, return_raw=True) for t in targets],
            joined,
            scope=without_warnings,
        )

    def steps(
        self, model: Model, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        [target] = build(model, x, lengths, covariates, matched=True)
        vector = to_vector(model, target)
        while True:
            with without_warnings():
                smoothed, vector = target._em_iteration(vector)
            yield Step(read_model(model, target, vector, target.start), float(smoothed.llf))

    def _default_fit(self, shape: Model, target: Any, seed: int) -> Call:
        def fit() -> Any:
            iterates: list[np.ndarray] = []
            rng = np.random.default_rng(seed)
            result = target.fit(
                cov_type="none", callback=iterates.append, rng=rng, **self.arguments
            )
            return result, len(iterates)

        def read(raw: Any) -> Fitted:
            result, n_iter = raw
            model = read_model(shape, target, result.params, own_start(target, result.params))
            return Fitted(model, n_iter, bool(result.mle_retvals["converged"]))

        return Call(fit, read, scope=without_warnings)


def _updates(model: Any, target: Any, n_iter: int) -> Call:
    first = to_vector(model, target)

    def run() -> tuple[np.ndarray, np.ndarray]:
        vector, target.start = first, model.start
        for _ in range(n_iter):
            _, vector = target._em_iteration(vector)
        return vector, target.start

    return Call(run, lambda raw: read_model(model, target, *raw), scope=without_warnings)
