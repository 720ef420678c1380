"""emlab's own variational Bayes as a contestant."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emlab.backends.base import Mode
from emlab.backends.values import Call, Covariates, Fitted, Step
from emlab.backends.variational.belief import Belief, VariationalBackend
from emlab.driver.run import MAX_ITER, TOL, Run
from emlab.search.settings import Settings
from emlab.variational.priors import least_deviations
from emlab.variational.problem import VariationalProblem
from emlab.variational.search import Search

_SEARCH = (
    "The search of fit_hmm and fit_mixture, with accelerated updates: it goes on from ordinary "
    "fits with several numbers of states, and empties or splits states while the bound rises. The "
    "time covers all of it; the trace and n_iter cover the winning run alone."
)
_ACCELERATED = "Accelerated: a step that extrapolates is kept only if the bound rises."


@dataclass(frozen=True)
class NativeVariational(VariationalBackend):
    accelerate: bool = False

    name = "native"
    operations = ("em", "fit")
    missing_values = True

    def adjustments(self, mode: Mode = "matched") -> list[str]:
        if mode == "default":
            return [*super().adjustments(mode), _SEARCH]
        return super().adjustments(mode) + ([_ACCELERATED] if self.accelerate else [])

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
        if operation == "em":
            return Call(
                lambda: self._run(model, x, lengths).advance(n_iter, None),
                lambda run: _reached(model, run),
            )

        def traced(run: Run) -> Fitted:
            again = searched(model, x, lengths, seed, keep_models=True)
            path = [model.with_posterior(each.hyperparameters()) for each in again.models]
            final = _reached(model, run)
            converged = run.stop_reason == "converged"
            return Fitted(final, len(run.objective) - 1, converged, path, again.objective)

        return Call(lambda: searched(model, x, lengths, seed), traced)

    def steps(
        self, model: Any, x: np.ndarray, lengths: np.ndarray, covariates: Covariates | None = None
    ) -> Iterator[Step]:
        run = self._run(model, x, lengths)
        while True:
            bound = run.point.objective
            if run.stop_reason == "not_finite":
                raise ValueError("the bound is not finite")
            yield Step(_reached(model, run.advance(1, None)), bound)

    def _run(self, start: Belief, x: np.ndarray, lengths: np.ndarray) -> Run:
        data = start.shape.prepare(x, lengths, keep=True)
        prior = start.with_posterior(start.prior).for_engine
        return Run(VariationalProblem.of(data, prior), start.for_engine, self.accelerate)


def _reached(belief: Belief, run: Run) -> Belief:
    return belief.with_posterior(run.point.model.hyperparameters())


def searched(
    belief: Belief, x: np.ndarray, lengths: np.ndarray, seed: int, keep_models: bool = False
) -> Run:
    """The winning run of the default fit, under the belief's prior. Its posterior is not used."""
    data = belief.shape.prepare(x, lengths, keep=True)
    prior = belief.with_posterior(belief.prior).for_engine
    problem = VariationalProblem.of(data, prior, least_deviations(prior.model, data))
    settings = Settings(None, MAX_ITER, TOL, keep_models)
    return Search(problem, prior.model, np.random.default_rng(seed), settings).best().run
